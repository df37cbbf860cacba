"""Finds JSON in which an object has a key twice, of which a parsed form keeps only one."""

import json
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, bytes_and_offsets, concatenate, storage_of
from haulage.arrow.masks import as_mask

_BYTES_AT_ONCE = 128 << 10


def repeats_a_key(documents: pa.Array) -> Numbers:
    distinct = pc.unique(storage_of(documents)).drop_null()
    step = 1 + _BYTES_AT_ONCE * len(distinct) // (distinct.nbytes + 1)
    groups = (distinct.slice(start, step) for start in range(0, len(distinct), step))
    found = [text for group in groups if _may_repeat(group) for text in group.to_pylist() if _repeats(text)]
    if not found:
        return np.zeros(len(documents), bool)
    return as_mask(pc.is_in(storage_of(documents), pa.array(found, distinct.type)))


def _may_repeat(documents: pa.Array) -> bool:
    """A member that parsing drops takes its colon with it."""
    listed = b"[%b0]" % bytes_and_offsets(concatenate(documents, ","))[0].tobytes()
    with suppress(ValueError, RecursionError):
        kept = msgspec.json.encode(msgspec.json.decode(listed))
        has_escaped_colon = b"\\u003a" in listed.lower()  # which would hide it
        return has_escaped_colon or kept.count(b":") != listed.count(b":")
    return True


def _repeats(text: str) -> bool:
    spare: list[int] = []

    def members(pairs: list[tuple[str, Any]]) -> None:
        spare.append(len(pairs) - len(dict(pairs)))

    with suppress(ValueError, RecursionError):  # the server judges such text
        json.loads(text, object_pairs_hook=members, parse_int=len)
    return any(spare)
