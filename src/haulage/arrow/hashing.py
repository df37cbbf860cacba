"""Hashes rows by value, to compare tables that do not fit in memory.

The hashes are the same on every machine and in every release, so they may be stored. They guard
against accident, not against forgery: a comparison that must resist that picks a random seed.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import (
    Numbers,
    bytes_and_offsets,
    from_bytes_and_offsets,
    index_array,
    storage_of,
    to_numpy,
    valid_mask,
)
from haulage.arrow.json_nulls import with_json_nulls_marked
from haulage.arrow.text import to_json

_STEP = 0x9E3779B97F4A7C15
_NULL = 0x6A09E667F3BCC908
_SAMPLE = 1024  # text this repetitive at its start is hashed once per distinct value
_LONG_WORDS = 256  # values this long are quicker to take one by one
_CACHED_WORDS = 1 << 14
# A value's last word holds up to seven bytes, and their count in the eighth.
_ENDINGS = from_bytes_and_offsets(
    pa.binary(),
    b"".join(bytes([*[0] * (7 - spare), spare]) for spare in range(8)),
    np.cumsum([0, *range(8, 0, -1)]),
)


def row_hashes(
    columns: Sequence[pa.Array | pa.ChunkedArray], seed: int = 0, before: Numbers | None = None
) -> Numbers:
    """Returns a uint64 per row. Sums of them, which wrap, compare two bags of rows in any order.

    `before` are the hashes of columns that come before these.
    """
    hashes = np.full(len(columns[0]), seed, np.uint64) if before is None else before.copy()
    for column in columns:
        hashes += np.uint64(_STEP)
        hashes ^= value_hashes(column, seed)
        _mix(hashes)
    return hashes


def value_hashes(column: pa.Array | pa.ChunkedArray, seed: int = 0) -> Numbers | np.uint64:
    """Returns 64 bits per value, or one value for a column of NULLs. `row_hashes` mixes them."""
    array = storage_of(column)
    if len(array) and not array.null_count:
        return _words(array, seed)
    null = np.uint64(_mix(np.array([_NULL ^ seed], np.uint64))[0])
    return null if array.null_count == len(array) else np.where(valid_mask(array), _words(array, seed), null)


def _words(array: pa.Array, seed: int) -> Numbers:
    kind = array.type
    if pa.types.is_dictionary(kind):
        codes = array.indices.fill_null(0) if array.null_count else array.indices
        return cast(Numbers, _words(array.dictionary, seed).take(codes.to_numpy()))
    if pa.types.is_nested(kind):
        return _text_hashes(to_json(with_json_nulls_marked(array)), seed)
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        if len(array) > 2 * _SAMPLE and len(pc.unique(array.slice(0, _SAMPLE))) < _SAMPLE // 4:
            return _words(array.dictionary_encode(), seed)
        return _text_hashes(array, seed)
    if pa.types.is_boolean(kind):
        return _words(array.cast(pa.int8()), seed)
    if pa.types.is_floating(kind):
        floats = to_numpy(array, f"f{kind.byte_width}").astype(np.float64, copy=False)
        nan = np.isnan(floats)
        return (np.where(nan, np.nan, floats) if nan.any() else floats).view(np.uint64)
    if kind.byte_width <= 8:
        signedness = "u" if pa.types.is_unsigned_integer(kind) else "i"
        return to_numpy(array, f"{signedness}{kind.byte_width}").astype(np.int64, copy=False).view(np.uint64)
    hashes = np.full(len(array), seed, np.uint64)
    for word in to_numpy(array, np.uint64, kind.byte_width // 8).reshape(len(array), -1).T:
        hashes += np.uint64(_STEP)
        hashes ^= word
        _mix(hashes)
    return hashes


def _text_hashes(array: pa.Array, seed: int) -> Numbers:
    """Mixes every eight bytes with their place in the value, all at once, and sums them by value."""
    lengths = to_numpy(pc.binary_length(array), np.int32)
    spare = (lengths * valid_mask(array) if array.null_count else lengths) & 7
    endings = _ENDINGS.take(index_array(spare))
    data, offsets = bytes_and_offsets(
        pc.binary_join_element_wise(array.view(pa.binary()), endings, b"", null_handling="replace")
    )
    words = np.require(data.view("<u8"), requirements="W")
    firsts, counts = offsets[:-1] >> 3, np.diff(offsets) >> 3
    keys = _mix(np.arange(1, counts.max() + 1, dtype=np.uint64) * np.uint64(_STEP) + np.uint64(seed))
    if len(words) > _LONG_WORDS * len(array):
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            words[first : first + count] ^= keys[:count]
    else:
        words ^= keys.take(np.arange(len(words), dtype=np.int32) - np.repeat(firsts, counts))
    return np.add.reduceat(_mix(words), firsts)


def _mix(words: Numbers) -> Numbers:
    """SplitMix64's finaliser, in place."""
    for start in range(0, len(words), _CACHED_WORDS):
        some = words[start : start + _CACHED_WORDS]
        some ^= some >> 30
        some *= np.uint64(0xBF58476D1CE4E5B9)
        some ^= some >> 27
        some *= np.uint64(0x94D049BB133111EB)
        some ^= some >> 31
    return words
