"""A set of keys, held as hashes, and the filters that pick rows by it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.engine.tasks.context import Context
from haulage.source import Part, Scan
from haulage.values.arrays import Numbers, flags
from haulage.values.hashing import row_hashes

Mask = Callable[[pa.RecordBatch], Numbers]  # says of each row whether it is picked


@dataclass(frozen=True)
class KeySet:
    """A `Mask` of the rows whose `columns` hold one of the keys. It takes 16 bytes for each key."""

    columns: Sequence[str]
    hashes: Numbers  # see `_hashes`; sorted

    @classmethod
    def of(cls, scan: Scan, columns: Sequence[str], context: Context) -> "KeySet":
        found = context.run([partial(_part_hashes, part, columns) for part in scan.parts], scan.local)
        joined: Numbers = np.concatenate([_NONE, *found], axis=1)
        return cls(columns, joined[:, joined[0].argsort()].copy())  # each row contiguous

    def __bool__(self) -> bool:
        return bool(self.hashes.size)

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        if not self:
            return np.zeros(len(batch), bool)
        hashes = _hashes(batch, self.columns)
        nearest = self.hashes.take(self.hashes[0].searchsorted(hashes[0]), axis=1, mode="clip")
        is_held: Numbers = (nearest == hashes).all(axis=0)
        return is_held

    def on(self, columns: Sequence[str]) -> "KeySet":
        """The same keys, looked for in other columns, as at the other end of a foreign key."""
        return replace(self, columns=columns)


def picked(scan: Scan, mask: Mask) -> Scan:
    return replace(scan, parts=[_Picked(part, mask, True) for part in scan.parts])


def without(scan: Scan, mask: Mask) -> Scan:
    return replace(scan, parts=[_Picked(part, mask, False) for part in scan.parts])


@dataclass(frozen=True)
class _Picked:
    part: Part
    mask: Mask
    wanted: bool

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, self.part.batches()):
            progress.advance(0)
            if len(kept := batch.filter(flags(self.mask(batch) == self.wanted))):
                yield kept


_NONE: Numbers = np.empty((2, 0), np.uint64)


def _part_hashes(part: Part, columns: Sequence[str]) -> Numbers:
    hashes = (_hashes(batch, columns) for batch in filter(len, part.batches()))
    return np.concatenate([_NONE, *hashes], axis=1)


def _hashes(batch: pa.RecordBatch, columns: Sequence[str]) -> Numbers:
    """Two rows of 64 bits for each key, since with one, two keys in a large table could agree by chance."""
    arrays = [batch.column(name) for name in columns]
    # The two ends of a foreign key may be integers of different widths.
    arrays = [a.cast(pa.int64(), safe=False) if pa.types.is_integer(a.type) else a for a in arrays]
    return np.stack([row_hashes(arrays, seed) for seed in (1, 2)])
