"""Walks the length-prefixed fields of many rows at once."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, from_bytes_and_offsets, from_numpy

_WINDOW = 64  # bytes of each row fetched at once: hardly slower than fetching four
PADDING = 2 * _WINDOW  # spare bytes after a block, so that looking past its end is harmless
_WIDEST_FIXED = 16


class Block:
    """The bytes of many rows."""

    def __init__(self, data: Numbers) -> None:
        self.bytes = data

    def raw(self, positions: Numbers, width: int) -> Numbers:
        """Return this many bytes from each position."""
        every_offset = np.ndarray((len(self.bytes) - width + 1,), f"V{width}", self.bytes, strides=(1,))
        return every_offset[positions]

    def read(self, positions: Numbers, dtype: str) -> Numbers:
        """The big-endian number at each position."""
        return self.raw(positions, int(dtype[1:])).view(">" + dtype).astype(dtype)


@dataclass(frozen=True)
class Fields:
    """One field of each row."""

    block: Block
    window: Numbers  # some bytes of each row, from `origins` on
    origins: Numbers
    offset: int  # of the values in the window
    lengths: Numbers | int  # one number if all agree; 0 for NULL
    valid: Numbers | None  # None if no value is NULL
    all_null: bool = False

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def starts(self) -> Numbers:
        """Where each value begins in the block."""
        return self.origins + self.offset

    def raw(self, dtype: str) -> Numbers:
        """The values' first bytes, up to 16, as a view."""
        return np.ndarray(len(self), dtype, self.window, self.offset, (_WINDOW,))

    def slices(self, kind: pa.DataType) -> pa.Array:
        """The values as text or bytes."""
        count, lengths = len(self), self.lengths
        if isinstance(lengths, int) and 0 < lengths <= _WINDOW - self.offset:
            offsets = np.arange(0, (count + 1) * lengths, lengths, dtype=np.int32)
            return from_bytes_and_offsets(kind, self.raw(f"V{lengths}").copy(), offsets)
        # The whole block is an array of values and the gaps between them: take every other one.
        starts = self.starts
        bounds = np.empty(2 * count, np.int32)
        bounds[0::2] = starts
        bounds[1::2] = starts + lengths
        wanted = from_numpy(pa.int32(), _evens(1 << count.bit_length())[:count], self.valid)
        return from_bytes_and_offsets(kind, self.block.bytes, bounds).take(wanted)


class Cursor:
    """While a field is equally long in all rows, the next lies at one offset in the bytes already fetched."""

    def __init__(self, block: Block, positions: Numbers) -> None:
        self.block, self.origins = block, positions
        self.window: Numbers | None = None
        self.offset = 0
        self.behind: Numbers | None = None  # the last fields' lengths, if they differed

    def next(self) -> Fields:
        """Step to the next field of every row."""
        if self.window is None or self.behind is not None or self.offset + 4 + _WIDEST_FIXED > _WINDOW:
            self.origins = self.origins + (self.offset if self.behind is None else self.behind + self.offset)
            self.window, self.offset, self.behind = self.block.raw(self.origins, _WINDOW), 0, None
        lengths = np.ndarray(len(self.origins), ">i4", self.window, self.offset, (_WINDOW,)).astype(np.int32)
        shortest, longest = int(lengths.min()), int(lengths.max())
        self.offset += 4
        place = (self.block, self.window, self.origins, self.offset)
        if shortest == longest:
            self.offset += max(longest, 0)
            return Fields(*place, max(longest, 0), None, all_null=longest < 0)
        self.behind = lengths if shortest >= 0 else np.maximum(lengths, 0)
        return Fields(*place, self.behind, None if shortest >= 0 else lengths >= 0)


@functools.cache
def _evens(count: int) -> Numbers:
    return np.arange(0, 2 * count, 2, dtype=np.int32)
