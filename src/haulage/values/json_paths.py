"""Follows a dotted path into JSON text. DuckDB could, but it rounds long numbers on the way."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from haulage.schema import JSON, TEXT
from haulage.values.arrays import plain, typed
from haulage.values.json_tokens import from_pieces, token_text, without_nulls

_NULL = msgspec.Raw(b"null")
_SHAPES = {
    TEXT: '^"',
    pa.bool_(): "^(true|false)$",
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?[\d.]{1,15}$",  # few enough digits to survive a float
}


def extract(documents: pa.Array, path: Sequence[str]) -> pa.Array:
    """The JSON text at the path. NULL where there is none, or it is `null`."""
    values: list[Any] = plain(documents).fill_null("null").cast(pa.binary()).to_pylist()
    for key in path:
        holder = msgspec.defstruct("Holder", [("value", msgspec.Raw, _NULL)], rename={"value": key}, gc=False)
        decode = msgspec.json.Decoder(holder | list[msgspec.Raw] | str | float | int | bool | None).decode
        if re.fullmatch(r"-?[0-9]+", key):
            values = [_item(decode(value), int(key)) for value in values]
        else:
            values = [getattr(decode(value), "value", _NULL) for value in values]
    return without_nulls(from_pieces(values))


def _item(value: Any, index: int) -> Any:
    """A number picks from a list, from 0, and names a key of an object."""
    if isinstance(value, list):
        return value[index] if -len(value) <= index < len(value) else _NULL
    return getattr(value, "value", _NULL)


def narrowest_type(json: pa.Array, so_far: pa.DataType | None) -> pa.DataType | None:
    """The plainest type that holds these values, and those that `so_far` held. None while all are NULL."""
    if json.null_count == len(json):
        return so_far
    candidates = (
        list(_SHAPES) if so_far is None else [so_far, pa.float64()] if so_far == pa.int64() else [so_far]
    )
    fitting = (
        kind
        for kind in candidates
        if kind != JSON and pc.all(pc.match_substring_regex(json, _SHAPES[kind])).as_py()
    )
    return next(fitting, JSON)


def as_type(json: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == JSON:
        return typed(json, JSON)
    return token_text(json) if kind == TEXT else json.cast(kind)
