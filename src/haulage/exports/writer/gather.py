"""Reads a partition's rows back from the shuffle, sorted and with all their columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import index_array, regrouped
from haulage.execution.buckets import LARGE_PAGE, SMALL_PAGE, Bucket, BucketSpill
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import key_hash
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.sorting.sort import SortedRows, SortedRun, Sorter
from haulage.exports.writer.files import Partition
from haulage.exports.writer.shuffle import Shuffle
from haulage.source import PART_BYTES, Part

_TINY_ROWS = 200
_OVERHEAD_BYTES = 4 << 10  # of each partition that is held in memory with its neighbours


class PartitionRows(NamedTuple):
    """One partition's spilled rows, as a `Part`. A tuple, since there may be a hundred thousand."""

    shuffle: Shuffle
    spill: BucketSpill
    key: PartitionKey
    bucket: int
    partition: Partition
    rank: int  # of its bucket among all: neighbours share pages
    is_small: bool  # read alone, it would use only a little of each of its pages
    loaded: pa.Table | None = None  # its rows in order, if they were read with its neighbours'

    def batches(self) -> Iterator[pa.Table]:
        shuffle, ordering = self.shuffle, self.shuffle.within_partition
        if self.loaded is not None:
            return iter([shuffle.restored(self.loaded, self.key)])
        batches = self.spill.batches(self.bucket)
        if self.partition.bytes <= shuffle.buffer_bytes:
            rows = pa.Table.from_batches([pa.concat_batches(list(batches))])
            return iter([shuffle.restored(ordering.sort(rows), self.key)])
        if ordering and not _is_sorted(ordering, self.spill.batches(self.bucket)):
            batches = shuffle.sorter.sorted(batches)
        return shuffle.restored_in_steps(batches, self.key, self.partition.row_bytes)

    @contextmanager
    def sorted_in_parallel(
        self, shares: Sequence[tuple[int, int]], context: Context
    ) -> Iterator[Callable[[int, int], Part]]:
        """Sort the rows with one task for each share, and give a function from a range of them to a part."""
        bucket, ordering, sorter = (
            self.spill.bucket(self.bucket),
            self.shuffle.within_partition,
            self.shuffle.sorter,
        )
        overlapping = (bucket.between(max(start - 1, 0), end) for start, end in shares)
        checks = (partial(_is_range_sorted, ordering, rows) for rows in overlapping)
        if not ordering or all(list(context.run(checks))):
            yield partial(self._range, bucket)
            return
        runs = context.run(partial(_sort_into_runs, sorter, bucket.between(*share)) for share in shares)
        merged = sorter.merged(list(chain.from_iterable(runs)), context.run)
        yield partial(self._range, merged)
        merged.delete()

    def _range(self, rows: Bucket | SortedRows, start: int, end: int) -> Part:
        return _RowRange(self.shuffle, self.key, rows.between(start, end), self.partition.row_bytes)


@dataclass(frozen=True)
class _RowRange:
    """Some consecutive rows of a sorted partition."""

    shuffle: Shuffle
    key: PartitionKey
    rows: Bucket | SortedRows
    row_bytes: float

    def batches(self) -> Iterator[pa.Table]:
        return self.shuffle.restored_in_steps(self.rows.batches(), self.key, self.row_bytes)


def partition_rows(
    shuffle: Shuffle, spill: BucketSpill, partitions: Mapping[PartitionKey, Partition]
) -> Iterator[PartitionRows]:
    """Yield the rows of each partition, in the order of their buckets."""
    keys = {key_hash(key): key for key in partitions}
    if len(keys) < len(partitions):
        raise AssertionError("two partitions' keys have the same hash")
    buckets = sorted(keys)
    small_bytes = min(shuffle.buffer_bytes // 2, max(8, spill.buffers // 2) * SMALL_PAGE)
    # Neighbours share one section of the page index, so that no task is sent all of it.
    sections = [size // PART_BYTES for size in accumulate(partitions[keys[each]].bytes for each in buckets)]
    for _, section in groupby(range(len(buckets)), sections.__getitem__):
        ranks = list(section)
        narrowed = spill.narrowed(buckets[ranks[0]], buckets[ranks[-1]])
        for rank in ranks:
            key = keys[buckets[rank]]
            partition = partitions[key]
            is_small = partition.bytes < small_bytes
            yield PartitionRows(shuffle, narrowed, key, buckets[rank], partition, rank, is_small)


def load_neighbours_together(parts: Iterable[Part]) -> Iterator[Part]:
    """Yield the same parts, but read small neighbouring partitions ahead, so that each page is read once."""
    group: list[PartitionRows] = []
    filled = 0
    for part in parts:
        if isinstance(part, PartitionRows) and part.is_small:
            size = part.partition.bytes + _OVERHEAD_BYTES
            is_next = bool(group) and group[-1].spill is part.spill and group[-1].rank + 1 == part.rank
            if not is_next or filled + size > part.shuffle.buffer_bytes // 2:
                yield from _load(group)
                group, filled = [], 0
            group.append(part)
            filled += size
        else:
            yield from _load(group)
            group = []
            yield part
    yield from _load(group)


def _load(group: Sequence[PartitionRows]) -> Iterator[PartitionRows]:
    if len(group) < 2:
        yield from group
        return
    ordering = group[0].shuffle.within_partition
    batches, headers = zip(*group[0].spill.read(group[0].bucket, group[-1].bucket), strict=True)
    buckets, counts = np.concatenate(headers, axis=1)
    buckets = np.repeat(buckets, counts.astype(np.int64))
    rows = pa.Table.from_batches(batches)
    del batches
    # For tiny partitions, one sort of them all is quicker than a look at each.
    sorts_all = bool(ordering) and len(rows) < _TINY_ROWS * len(group)
    order = ordering.positions(rows).to_numpy() if sorts_all else np.arange(len(rows))
    rows = rows.take(index_array(order[np.argsort(buckets[order], kind="stable")]))
    start = 0
    for member in group:
        own = rows.slice(start, member.partition.rows)
        yield member._replace(loaded=own if sorts_all else ordering.sort(own))
        start += member.partition.rows


def _is_sorted(ordering: Ordering, batches: Iterable[pa.RecordBatch]) -> bool:
    """Reading twice is cheap beside a sort, and rows often lie in the order that is wanted."""
    previous: list[pa.Table] = []
    for rows in regrouped(batches, LARGE_PAGE):
        if not ordering.is_sorted(pa.concat_tables([*previous, rows])):
            return False
        previous = [rows.slice(len(rows) - 1)]
    return True


def _is_range_sorted(ordering: Ordering, rows: Bucket) -> bool:
    return _is_sorted(ordering, rows.batches())


def _sort_into_runs(sorter: Sorter, rows: Bucket) -> list[SortedRun]:
    return sorter.runs(rows.batches())
