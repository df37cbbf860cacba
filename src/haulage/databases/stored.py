"""What a database's column holds once an import has given it a value. Verify compares rows by this."""

import decimal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import storage_of
from haulage.databases.coercion import ColumnCoercion
from haulage.schema import TEXT, Column

Kernel = Callable[[pa.Array], pa.Array]
_ENCODE = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


@dataclass(frozen=True)
class Storage:
    """The import's own coercion, and what the database then does to the values that it is sent."""

    coercion: ColumnCoercion
    # Gives the coercion's values as a read of the column would, and NULL for one that the database refuses.
    # It may raise `SchemaWidened`, as that read would.
    read_back: Kernel | None = None
    is_local: bool = False  # `read_back` uses the source's connection
    # For both sides: removes a difference that the column does not keep, such as the order of jsonb's keys.
    normalize: Kernel | None = None


@runtime_checkable
class Stores(Protocol):
    """A source that an import can also write to."""

    def storage(self, column: Column, held: Column, given: Column, same_dialect: bool) -> Storage:
        """Say what a column stores.

        `column` is the catalog's, `held` is how it is being read, and `given` is the input's.
        """


def without_padding(text: pa.Array) -> pa.Array:
    """Trim the values of a column that pads each with spaces to one length."""
    return pc.ascii_rtrim(text, " ")


def json_by_value(number: Callable[[str], decimal.Decimal], documents: pa.Array) -> pa.Array:
    """Rewrite JSON without layout, and with sorted keys. `number` says what is kept of a fraction or an exponent."""
    decode = msgspec.json.Decoder(float_hook=number).decode

    def respelled(text: str) -> str:
        try:
            return _ENCODE(decode(text)).decode()
        except (msgspec.DecodeError, RecursionError, decimal.DecimalException):
            return text

    return pa.array([text and respelled(text) for text in storage_of(documents).to_pylist()], TEXT)
