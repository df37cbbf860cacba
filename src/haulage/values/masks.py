"""Picks out some of a column's values with numpy masks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.values.arrays import Numbers, flags, from_numbers, from_spans, present


def as_mask(truths: pa.Array) -> Numbers:
    """NULL is false."""
    bits = np.unpackbits(np.frombuffer(truths.buffers()[1] or b"", np.uint8), bitorder="little")
    mask = bits[truths.offset : truths.offset + len(truths)].view(bool)
    return mask & present(truths) if truths.null_count else mask


def matches(text: pa.Array, pattern: str) -> Numbers:
    """Which values the pattern covers from end to end."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def marks(mask: Numbers, mark: str) -> pa.Array:
    """`mark` wherever the mask is true, and otherwise the empty string."""
    offsets = np.concatenate([[0], np.cumsum(mask)]) * len(mark.encode())
    return from_spans(pa.string(), mark.encode() * np.count_nonzero(mask), offsets)


def picked(array: pa.Array, mask: Numbers) -> pa.Array:
    return array if mask.all() else array.filter(flags(mask))


def only(array: pa.Array, mask: Numbers) -> pa.Array:
    """NULL wherever the mask is false."""
    return array if mask.all() else array.take(from_numbers(pa.int64(), np.arange(len(array)), mask))


def replaced(array: pa.Array, mask: Numbers, values: pa.Array) -> pa.Array:
    """With `values`, in order, wherever the mask is true."""
    return pc.replace_with_mask(array, flags(mask), values)
