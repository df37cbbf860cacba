"""Brings a column that two sides hold in different types to one form, so that equal values hash alike."""

import decimal
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from haulage.schema import JSON, TEXT, Column
from haulage.values.arrays import concatenate, flags, plain
from haulage.values.parse import is_number, parse_each
from haulage.values.text import one_line, to_text

_DECODE = msgspec.json.Decoder(
    float_hook=lambda text: decimal.Decimal(text).normalize(decimal.Context(prec=9999))
).decode
_ENCODE = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
_DIGITS = r"^(-?\d+)(?:\.0*|(\.\d*?[1-9])0*)$"


@dataclass(frozen=True)
class CommonForm:
    """`kind` is the type that both sides' values mean, or None if they already agree."""

    kind: pa.DataType | None = None
    is_json: bool = False
    is_decimal: bool = False  # zeros at the end of its fraction do not count
    by_storage: bool = False  # one SQLite column at two moments, in which 1 and '1' differ

    @classmethod
    def of(cls, ours: Column, theirs: Column, converted: bool) -> "CommonForm":
        same_type = (ours.type, ours.form) == (theirs.type, theirs.form)
        is_json = JSON in (ours.type, theirs.type)
        # jsonb reorders and respaces what it is given.
        if same_type and not (is_json and "jsonb" in theirs.source_type and "jsonb" not in ours.source_type):
            return cls(None, is_json)
        plain_texts = [column for column in (ours, theirs) if (column.type, column.form) == (TEXT, "native")]
        if plain_texts and not converted and "literal" not in (ours.form, theirs.form):
            return cls(TEXT)  # '007' is not 7
        native = [column.type for column in (ours, theirs) if column.type != TEXT]
        kind = JSON if is_json else next(iter(native), TEXT)
        is_decimal = pa.types.is_decimal(kind) or (kind == TEXT and pa.float64() in (ours.near, theirs.near))
        by_storage = ours.source_type == theirs.source_type and "text" not in (ours.form, theirs.form)
        return cls(
            kind, is_json, is_decimal, by_storage and not same_type and "literal" in (ours.form, theirs.form)
        )

    def apply(self, array: pa.Array, column: Column) -> pa.Array:
        if self.kind is None:
            return one_line(plain(array)) if self.is_json else array  # as JSON Lines must write it
        text = literal_text(array) if column.form == "literal" else to_text(array)
        if self.is_json:
            return pa.array([value and _canonical_json(value) for value in text.to_pylist()], TEXT)
        if self.kind not in (TEXT, array.type):
            parsed, unparsable = parse_each(text, self.kind)
            if pa.types.is_timestamp(self.kind) and unparsable.any():  # one side has no zone, and means UTC
                bare = pc.replace_substring_regex(
                    text, r"(Z|\+00(:00)?)?$", "Z" if self.kind.tz else "", max_replacements=1
                )
                again, still_unparsable = parse_each(bare, self.kind)
                parsed, unparsable = pc.coalesce(parsed, again), unparsable & still_unparsable
            text = pc.if_else(flags(unparsable), text, to_text(parsed))
        if self.is_decimal:
            text = pc.replace_substring_regex(text, _DIGITS, r"\1\2")
        return _quoted_if_text(text, array, column) if self.by_storage else text


def _quoted_if_text(text: pa.Array, array: pa.Array, column: Column) -> pa.Array:
    is_text = column.type not in (pa.bool_(), pa.binary()) and not is_number(column.type)
    quoted = pc.starts_with(array, "'") if column.form == "literal" else is_text
    return pc.if_else(quoted, concatenate("'", text, "'"), text)


def literal_text(literals: pa.Array) -> pa.Array:
    """SQLite literals as the text of their values."""
    strings = pc.replace_substring(pc.utf8_slice_codeunits(literals, 1, -1), "''", "'")
    blobs = pc.utf8_lower(pc.replace_substring_regex(literals, r"^X'(.*)'$", r"\\x\1"))
    others = pc.if_else(pc.starts_with(literals, "X'"), blobs, literals)
    return pc.if_else(pc.starts_with(literals, "'"), strings, others)


def _canonical_json(text: str) -> str:
    try:
        return _ENCODE(_DECODE(text)).decode()
    except msgspec.DecodeError:
        return text
