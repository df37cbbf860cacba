"""A record's values as one run of bytes, and back.

Each value stands as text at its column's place in the waypoint, whatever table it came in.
A NULL is nothing, and those at the end are left out: a new column changes no record.
"""

from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import concatenate, from_numpy, storage_of
from haulage.arrow.masks import as_mask, only
from haulage.arrow.parse import Unparsable, parse
from haulage.arrow.text import to_json
from haulage.schema import TEXT, Column
from haulage.source import SchemaWidened

_BETWEEN, _EMPTY = b"\xff", b"\xfe"  # UTF-8 has neither


def packed(texts: Mapping[str, pa.Array], places: Mapping[str, int], rows: int) -> pa.Array:
    """Pack each row into a record. `places` has each column's position among the waypoint's."""
    parts, last = [], -1
    for name, place in sorted(places.items(), key=lambda item: item[1]):
        if absent := place - last - 1:
            parts.append(_BETWEEN * (absent - 1))
        text, last = texts[name].view(pa.binary()), place
        has_empty = pc.min(pc.binary_length(text)).as_py() == 0
        parts.append(pc.if_else(pc.equal(text, b""), _EMPTY, text) if has_empty else text)
    joined = pc.binary_join_element_wise(
        *parts or [pa.nulls(rows, pa.binary())], _BETWEEN, null_handling="replace"
    )
    return pc.ascii_rtrim(joined.view(TEXT), _BETWEEN).view(pa.binary())


def unpacked(records: pa.Array, places: Mapping[Column, int]) -> dict[str, pa.Array]:
    """Unpack these columns of records. Raises `SchemaWidened` if a value does not fit its column's type."""
    lists = pc.split_pattern(
        records.view(pa.binary()), _BETWEEN, max_splits=max(places.values(), default=0) + 1
    )
    offsets, values = lists.offsets.to_numpy(), lists.values
    values = only(values, as_mask(pc.not_equal(values, b"")))
    if (is_empty := pc.equal(values, _EMPTY)).true_count:
        values = pc.if_else(is_empty, b"", values)
    arrays = {}
    for column, place in places.items():
        at = offsets[:-1] + place
        try:
            text = values.take(from_numpy(pa.int32(), at, at < offsets[1:])).cast(TEXT)
            arrays[column.name] = parse(text, column.type)
        except Unparsable:  # loads gave the column several types, and no one of them holds every value
            raise SchemaWidened([column.as_text()]) from None
    return arrays


def from_json(names: Sequence[str], *objects: str) -> bytes:
    """Repack a record of the first version, which held JSON objects of strings."""
    values = {
        name: text.encode() or _EMPTY for each in objects for name, text in msgspec.json.decode(each).items()
    }
    return _BETWEEN.join([values.get(name, b"") for name in names]).rstrip(_BETWEEN)


def key_text(texts: Sequence[pa.Array]) -> pa.Array:
    """One value as text, or several as a JSON array. NULL if any of them is."""
    if len(texts) == 1:
        return storage_of(texts[0])
    return concatenate("[", concatenate(*map(to_json, texts), separator=","), "]")
