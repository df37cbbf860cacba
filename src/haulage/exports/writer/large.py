"""Shares out a partition that would keep one worker busy long after the others had finished."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise

import pyarrow as pa

from haulage import progress
from haulage.execution.context import Context
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.sorting.sort import Merge, Run, Sorter
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import FileWriter, Partition
from haulage.exports.writer.joined import kept_file, write_joined
from haulage.exports.writer.shuffle import Shuffle, Spilled

FILE_COST = 64 << 10  # making a file takes about as long as writing this many bytes
# Neither depends on the workers, since how a file is shared out is part of its digest.
SHARE_COST = 32 << 20
_LARGE_FRACTION = 8


def cost_of(writer: FileWriter, partition: Partition) -> int:
    layout = writer.layout
    return partition.bytes + FILE_COST * (layout.files or partition.rows // (layout.max_rows or 1 << 62) + 1)


def is_large(cost: int, total_cost: int) -> bool:
    return cost > max(SHARE_COST, total_cost // _LARGE_FRACTION)


@dataclass(frozen=True)
class _Share:
    """A stretch of the partition's rows, in order and with all columns."""

    shuffle: Shuffle
    key: PartitionKey
    rows: Spilled | Merge
    row_bytes: float

    def batches(self) -> Iterator[pa.Table]:
        return self.shuffle.restored_in_steps(self.rows.tables(), self.key, self.row_bytes)


@dataclass(frozen=True)
class LargeWrite:
    writer: FileWriter
    key: PartitionKey
    partition: Partition
    spilled: Spilled

    def run(self, context: Context) -> Iterator[DataFile]:
        rows = self._in_order(context)
        if self.writer.layout.is_capped:
            with closing(context.run(self._file_tasks(rows))) as results:
                yield from chain.from_iterable(results)
        else:
            yield from self._one_file([self._share(rows, *ends) for ends in self._stretches()], context)
        if isinstance(rows, Merge):
            rows.delete()

    def _stretches(self) -> list[tuple[int, int]]:
        """A power of two in length, so that the same rows are cut alike though their size is an estimate."""
        rows = self.partition.rows
        step = 1 << (rows * SHARE_COST // max(self.partition.bytes, 1) // 2).bit_length()
        return list(pairwise([*range(0, rows, step), rows]))

    def _share(self, rows: Spilled | Merge, start: int, end: int) -> _Share:
        return _Share(self.spilled.shuffle, self.key, rows.between(start, end), self.partition.row_bytes)

    def _in_order(self, context: Context) -> Spilled | Merge:
        spilled, shuffle, stretches = self.spilled, self.spilled.shuffle, self._stretches()
        overlapping = (spilled.between(max(start - 1, 0), end) for start, end in stretches)
        if not shuffle.within_partition or all([*context.run(each.is_in_order for each in overlapping)]):
            return spilled
        sorter = Sorter(shuffle.within_partition, shuffle.store, shuffle.buffer_bytes)
        runs = context.run(partial(_runs, sorter, spilled.between(*ends)) for ends in stretches)
        return sorter.merged([*chain.from_iterable(runs)], context.run)

    def _one_file(self, shares: Sequence[_Share], context: Context) -> list[DataFile]:
        writer, earlier, partition = self.writer, self.partition.earlier, replace(self.partition, earlier=())
        digests = (partial(_digest, writer, partition, share) for share in shares)
        if earlier and (kept := kept_file(writer, earlier, context.run(digests))):
            progress.advance(kept.rows)
            return [kept]
        return write_joined(writer, partition, shares, context)

    def _file_tasks(self, rows: Spilled | Merge) -> Iterator["partial[list[DataFile]]"]:
        """Where files are cut by size, each one's start depends on all before it."""
        writer, partition = self.writer, self.partition
        sizes = writer.file_rows(partition)
        starts = list(accumulate(sizes, initial=0))
        step = (
            len(sizes)
            if writer.layout.max_bytes
            else len(sizes) * SHARE_COST // cost_of(writer, partition) // 2
        )
        for first, end in pairwise([*range(0, len(sizes), max(step, 1)), len(sizes)]):
            share = self._share(rows, starts[first], starts[end])
            yield partial(_write, writer, partition, share, sizes[first:end], first)


def _runs(sorter: Sorter, rows: Spilled) -> list[Run]:
    return sorter.runs(rows.tables())


def _digest(writer: FileWriter, partition: Partition, share: _Share) -> str:
    digest = writer.digest(partition, 0)
    for rows in share.batches():
        digest.add(rows)
    return digest.text()


def _write(
    writer: FileWriter, partition: Partition, share: _Share, sizes: Sequence[int], first: int
) -> list[DataFile]:
    return writer.journal.noted(writer.write(share.batches, partition, sizes, first))
