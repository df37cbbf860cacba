"""Picks out some of a column's values with numpy masks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, boolean_array, from_bytes_and_offsets, from_numpy, valid_mask


def as_mask(truths: pa.Array) -> Numbers:
    """Converts a boolean array to a numpy mask, in which NULL is false."""
    bits = np.unpackbits(np.frombuffer(truths.buffers()[1] or b"", np.uint8), bitorder="little")
    mask = bits[truths.offset : truths.offset + len(truths)].view(bool)
    return mask & valid_mask(truths) if truths.null_count else mask


def matches(text: pa.Array, pattern: str) -> Numbers:
    """Marks the values that the pattern covers from end to end."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def marks(mask: Numbers, mark: str) -> pa.Array:
    """Returns `mark` wherever the mask is true, and otherwise the empty string."""
    offsets = np.concatenate([[0], np.cumsum(mask)]) * len(mark.encode())
    return from_bytes_and_offsets(pa.string(), mark.encode() * np.count_nonzero(mask), offsets)


def picked(array: pa.Array, mask: Numbers) -> pa.Array:
    """Returns the values that the mask marks, as a shorter array."""
    return array if mask.all() else array.filter(boolean_array(mask))


def only(array: pa.Array, mask: Numbers) -> pa.Array:
    """Returns the array with NULL wherever the mask is false."""
    return array if mask.all() else array.take(from_numpy(pa.int64(), np.arange(len(array)), mask))


def replaced(array: pa.Array, mask: Numbers, values: pa.Array) -> pa.Array:
    """Returns the array with `values`, in order, wherever the mask is true."""
    return pc.replace_with_mask(array, boolean_array(mask), values)
