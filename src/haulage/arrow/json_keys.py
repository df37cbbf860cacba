"""Finds JSON in which an object has a key twice, of which a parsed form keeps only one."""

import json
from collections import Counter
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
    """Marks the documents in which an object, at any depth, has a key twice."""
    distinct = pc.unique(storage_of(documents)).drop_null()
    step = 1 + _BYTES_AT_ONCE * len(distinct) // (distinct.nbytes + 1)
    groups = (distinct.slice(start, step) for start in range(0, len(distinct), step))
    found = [
        text
        for group in groups
        if _may_repeat(group)
        for text in group.to_pylist()
        if repeated_key(text) is not None
    ]
    if not found:
        return np.zeros(len(documents), bool)
    return as_mask(pc.is_in(storage_of(documents), pa.array(found, distinct.type)))


def _may_repeat(documents: pa.Array) -> bool:
    """A quick test of many documents at once. A member that parsing drops takes its colon with it."""
    listed = b"[%b0]" % bytes_and_offsets(concatenate(documents, ","))[0].tobytes()
    with suppress(ValueError, RecursionError):
        kept = msgspec.json.encode(msgspec.json.decode(listed))
        has_escaped_colon = b"\\u003a" in listed.lower()  # which would hide it
        return has_escaped_colon or kept.count(b":") != listed.count(b":")
    return True


def repeated_key(text: str | bytes, nested: bool = True) -> str | None:
    """Returns a key that an object has twice, if any. Without `nested`, only the outermost object counts."""
    found: list[str | None] = []  # for each object, innermost first

    def members(pairs: list[tuple[str, Any]]) -> bool:
        has_repeat = len(dict(pairs)) < len(pairs)
        found.append(Counter(key for key, _ in pairs).most_common(1)[0][0] if has_repeat else None)
        return True

    is_object = False
    with suppress(ValueError, RecursionError):  # whoever reads the text will refuse it
        is_object = json.loads(text, object_pairs_hook=members, parse_int=len) is True
    if not nested:
        return found[-1] if is_object and found else None
    return next((key for key in found if key is not None), None)
