"""Plans and runs the second half of a write: each partition's rows, in order, into its files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, index_array
from haulage.execution.partitioning.partitioner import key_hash
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.sorting.sort import Sorter
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import FileWriter, Partition
from haulage.exports.writer.journal import Ending
from haulage.exports.writer.large import FILE_COST, LargeWrite, cost_of, is_large
from haulage.exports.writer.shuffle import SMALL_PAGE, Scattered, Shuffle, Spilled, pages_within
from haulage.source import PART_BYTES

_TINY_ROWS = 200


@dataclass(frozen=True)
class _Member:
    hash: int
    key: PartitionKey
    partition: Partition
    cost: int


@dataclass(frozen=True)
class Gather:
    """A task. Each group is one partition, or small neighbours that fit in memory together."""

    shuffle: Shuffle
    writer: FileWriter
    files: Sequence[str]
    pages: Numbers
    groups: Sequence[Sequence[_Member]]

    def __call__(self) -> list[DataFile]:
        return self.writer.journal.noted(self._files())

    def _files(self) -> Iterator[Ending]:
        for group in self.groups:
            for member, rows in self._split(group) if len(group) > 1 else [(group[0], None)]:
                yield from self.writer.write(partial(self._restored, member, rows), member.partition)

    def _restored(self, member: _Member, held: pa.Table | None) -> Iterator[pa.Table]:
        shuffle, partition, ordering = self.shuffle, member.partition, self.shuffle.within_partition
        spilled = Spilled(shuffle, self.files, self.pages, member.hash, partition.rows)
        if held is None and partition.bytes <= shuffle.buffer_bytes:
            held = ordering.sort(pa.Table.from_batches([pa.concat_batches([*spilled.tables()])]))
        if held is not None:
            return iter([shuffle.restored(held, member.key)])
        tables = spilled.tables()
        if ordering and not spilled.is_in_order():
            tables = Sorter(ordering, shuffle.store, shuffle.buffer_bytes).sorted(tables)
        return shuffle.restored_in_steps(tables, member.key, partition.row_bytes)

    def _split(self, group: Sequence[_Member]) -> Iterator[tuple[_Member, pa.Table]]:
        batches, headers = zip(
            *self.shuffle.fetch(self.files, self.pages, group[0].hash, group[-1].hash), strict=True
        )
        hashes, counts = np.concatenate(headers, axis=1)
        hashes = np.repeat(hashes, counts.astype(np.int64))
        rows, ordering = pa.Table.from_batches(batches), self.shuffle.within_partition
        del batches
        # For tiny partitions, one sort of them all is quicker than a look at each.
        sorts_all = bool(ordering) and len(rows) < _TINY_ROWS * len(group)
        order = ordering.positions(rows).to_numpy() if sorts_all else np.arange(len(rows))
        rows = rows.take(index_array(order[np.argsort(hashes[order], kind="stable")]))
        starts = accumulate((member.partition.rows for member in group), initial=0)
        for member, start in zip(group, starts, strict=False):
            own = rows.slice(start, member.partition.rows)
            yield member, own if sorts_all else ordering.sort(own)


def plan(
    shuffle: Shuffle,
    writer: FileWriter,
    scattered: Scattered,
    partitions: dict[PartitionKey, Partition],
    workers: int,
) -> tuple[list[Gather], list[LargeWrite]]:
    """Tasks of about equal size, the largest first, and the partitions that are too large for one."""
    members = [_Member(key_hash(key), key, each, cost_of(writer, each)) for key, each in partitions.items()]
    members.sort(key=lambda member: member.hash)
    if any(one.hash == other.hash for one, other in pairwise(members)):
        raise AssertionError("two partitions' keys have the same hash")
    pages, total = np.concatenate(scattered.pages), _cost(members)
    # Alone, a partition with only a few rows in each of its pages would read all the rest for nothing.
    small = min(shuffle.buffer_bytes // 2, max(8, len(scattered.pages) // 2) * SMALL_PAGE)
    task_cost = max(1 << 20, min(PART_BYTES, total // (8 * workers)))
    bundles: list[list[list[_Member]]] = []
    large: list[_Member] = []
    room = 0
    for is_apart, neighbours in groupby(members, lambda member: is_large(member.cost, total)):
        if is_apart:
            large += neighbours
            continue
        for group in _groups(neighbours, small, min(task_cost, shuffle.buffer_bytes // 2)):
            if (cost := _cost(group)) > room:
                bundles.append([])
                room = task_cost
            bundles[-1].append(group)
            room -= cost
    tasks = [
        Gather(
            shuffle,
            writer,
            scattered.files,
            pages_within(pages, groups[0][0].hash, groups[-1][-1].hash),
            groups,
        )
        for groups in sorted(bundles, key=lambda groups: -sum(map(_cost, groups)))
    ]
    return tasks, [
        LargeWrite(
            writer, each.key, each.partition, Spilled.counted(shuffle, scattered.files, pages, each.hash)
        )
        for each in large
    ]


def _cost(members: Sequence[_Member]) -> int:
    return sum(member.cost for member in members)


def _groups(members: Iterable[_Member], small: int, capacity: int) -> Iterator[list[_Member]]:
    group: list[_Member] = []
    room = 0
    for member in members:
        size = member.partition.bytes + (FILE_COST // 16 if member.partition.bytes < small else capacity)
        if size > room and group:
            yield group
        if size > room:
            group, room = [], capacity
        group.append(member)
        room -= size
    yield group
