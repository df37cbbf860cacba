"""Takes JSON objects apart into one column per key, each value still as its own text."""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, from_bytes_and_offsets, from_numpy
from haulage.arrow.json_keys import repeated_key
from haulage.arrow.json_tokens import first_bytes, from_utf8, unescaped
from haulage.arrow.masks import picked, replaced
from haulage.formats.json.records import JsonRecords
from haulage.formats.reading.base import MAX_KEYS, Cells
from haulage.formats.reading.streams import find
from haulage.schema import TEXT

VALUE = "value"  # the column of records that are not objects
_STRUCT_KEYS = 200  # msgspec looks through a struct's names one by one, from the last that it met
_QUOTE = ord('"')


class Members:
    """The values of some records. `places` tells which of them are each key's."""

    def __init__(self, data: bytes, places: dict[str, Numbers]) -> None:
        """`data` is the values, each ended by a NUL, which JSON never holds. An empty one is missing."""
        self.data, self.places = data, places
        ends = find(data, 0)
        self._bounds = np.zeros(2 * len(ends) + 1, np.int32)  # of the values and the gaps between them
        self._bounds[1::2], self._bounds[2::2] = ends, ends + 1
        self._first = np.frombuffer(data, np.uint8).take(self._bounds[:-1:2])
        self._has_escapes = b"\\" in data
        self.count = np.count_nonzero(self._first)

    @property
    def longest_nested(self) -> int:
        """The size in bytes of the longest array or object."""
        return int(np.diff(self._bounds)[::2].max(initial=0, where=self._first | 0x20 == ord("{")))

    @functools.cached_property
    def _unquoted(self) -> pa.Array:
        bounds, strings = self._bounds.copy(), self._first == _QUOTE
        bounds[:-1:2] += strings
        bounds[1::2] -= strings
        return from_bytes_and_offsets(TEXT, self.data, bounds)

    def tokens(self, name: str) -> pa.Array:
        """Returns a key's values as their JSON text, with NULL where the key is missing."""
        places = self.places[name]
        return _taken(
            from_bytes_and_offsets(TEXT, self.data, self._bounds), places, self._first.take(places) != 0
        )

    def cells(self, name: str) -> Cells:
        """Returns a key's values for type inference, with strings unquoted."""
        places = self.places[name]
        first = self._first.take(places)
        strings, valid = first == _QUOTE, (first != 0) & (first != ord("n"))
        text = _taken(self._unquoted, places, valid)
        if self._has_escapes and (count := np.count_nonzero(strings)):
            is_mixed = count < len(text) - text.null_count
            text = replaced(text, strings, unescaped(picked(text, strings))) if is_mixed else unescaped(text)
        return Cells(text, strings, first | 0x20 == ord("{"), functools.partial(self.tokens, name))


def _taken(values_and_gaps: pa.Array, places: Numbers, valid: Numbers) -> pa.Array:
    return values_and_gaps.take(from_numpy(pa.int32(), places * 2, None if valid.all() else valid))


def members(records: JsonRecords, expected: Sequence[str]) -> Members:
    """Takes records apart by key. It is twice as fast if every key is `expected`."""
    found = _by_struct(records, tuple(expected))
    if found is None:
        most_keys = max(MAX_KEYS, len(expected))
        try:
            found = _by_dict(records, records.decoded(dict[str, msgspec.Raw]), most_keys)
        except msgspec.ValidationError:
            values = records.decoded()
            is_object = first_bytes(from_utf8(values)) == ord("{")
            decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
            objects = [decode(v) if keyed else {VALUE: v} for v, keyed in zip(values, is_object, strict=True)]
            found = _by_dict(records, objects, most_keys)
    _refuse_repeated_keys(records, found)
    return found


@functools.lru_cache(16)
def _struct(names: tuple[str, ...]) -> Any:
    renamed = {f"f{place}": name for place, name in enumerate(names)}
    fields = [(field, msgspec.Raw, msgspec.Raw()) for field in renamed]
    try:
        return msgspec.defstruct("Record", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
    except ValueError:  # a name that needs escaping
        return None


def _by_struct(records: JsonRecords, names: tuple[str, ...]) -> Members | None:
    is_sparse = len(names) > max(_STRUCT_KEYS, 2 * bytes(records.items[0]).count(b":"))
    if not names or is_sparse or not (struct := _struct(names)):
        return None
    try:
        data = records.decoded(struct, _joined)
    except msgspec.ValidationError:
        return None
    places = np.arange(len(records) * len(names), dtype=np.int32).reshape(len(records), -1).T
    return Members(data, dict(zip(names, places, strict=True)))


def _joined(rows: Iterator[Any]) -> bytes:
    return b"\0".join([*map(b"\0".join, map(msgspec.structs.astuple, rows)), b""])


def _by_dict(records: JsonRecords, objects: list[dict[str, msgspec.Raw]], most_keys: int) -> Members:
    keys = list(chain.from_iterable(objects))
    codes = {name: code for code, name in enumerate(dict.fromkeys(keys))}
    if len(codes) > most_keys:
        raise records.file.error(records.lines[0], f"the records from here on have over {MAX_KEYS:,} keys")
    data = b"\0".join([*chain.from_iterable(map(dict.values, objects)), b"", b""])
    places = np.full((len(codes), len(objects)), len(keys), np.int32)  # the empty value at the end
    rows = np.repeat(np.arange(len(objects)), list(map(len, objects)))
    places[list(map(codes.__getitem__, keys)), rows] = np.arange(len(keys))
    return Members(data, dict(zip(codes, places, strict=True)))


def _refuse_repeated_keys(records: JsonRecords, found: Members) -> None:
    """Refuses a record with a key twice, of which decoders keep the last.

    It shows in quotes that no column accounts for.
    """

    def quotes(text: bytes) -> int:
        return int(np.count_nonzero(np.frombuffer(text, np.uint8) == _QUOTE))

    if quotes(found.data) + 2 * found.count == quotes(b"".join(records.items)):
        return
    for item, line in zip(records.items, records.lines.tolist(), strict=True):
        # A nested value is kept as its text, so it loses nothing.
        if (name := repeated_key(bytes(item), nested=False)) is not None:
            raise records.file.error(
                line, f"the key {name!r} occurs twice, so one of its values would be lost"
            )
