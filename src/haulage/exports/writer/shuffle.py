"""Spills a table's rows into one bucket for each partition, and counts them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import regrouped
from haulage.execution.buckets import BucketSpill, BucketWriter, Constants, bucket_writer, fill_constants
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner, key_hash
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.sorting.sort import Sorter
from haulage.plan.parts import counted
from haulage.source import Part, Scan
from haulage.storage import Store


class Shuffled(NamedTuple):
    """Spilled rows, with the size of each partition. A partition's bucket is the hash of its key."""

    spill: BucketSpill
    rows: Counter[PartitionKey]
    bytes: Counter[PartitionKey]  # in memory, with the columns that were not stored


@dataclass(frozen=True)
class Shuffle:
    """How one table's rows are spilled and restored. A column with one value in a partition is not stored."""

    partitioner: Partitioner
    ordering: Ordering
    store: Store
    buffer_bytes: int
    constants: Constants = field(default_factory=dict)  # of the whole table: known once all rows are spilled

    @cached_property
    def within_partition(self) -> Ordering:
        """The order of a partition's spilled rows."""
        return self.ordering.without({*self.partitioner.constants, *self.constants})

    @property
    def sorter(self) -> Sorter:
        """An external sort of a partition's spilled rows."""
        return Sorter(self.within_partition, self.store, self.buffer_bytes)

    def run(self, scan: Scan, context: Context) -> Shuffled:
        """Spill the whole scan, on all workers."""
        spills = []
        rows: Counter[PartitionKey] = Counter()
        sizes: Counter[PartitionKey] = Counter()
        tasks = [partial(self._spill_part, part) for part in scan.parts or [scan]]
        for shuffled in context.run(tasks, scan.local):
            spills.append(shuffled.spill)
            rows.update(shuffled.rows)
            sizes.update(shuffled.bytes)
        return Shuffled(BucketSpill.concatenate(spills).without_constants(), rows, sizes)

    def restored(self, rows: pa.Table, key: PartitionKey) -> pa.Table:
        """Add back the columns that were not stored to some rows of that partition."""
        values = {name: key[place] for name, place in self.partitioner.constants.items()} | self.constants
        schema = self.ordering.schema
        return pa.Table.from_arrays(fill_constants(rows, schema, values), schema=schema)

    def restored_in_steps(
        self, batches: Iterable[pa.Table | pa.RecordBatch], key: PartitionKey, row_bytes: float
    ) -> Iterator[pa.Table]:
        """Restore any number of rows. `row_bytes` counts the missing columns, which may be nearly all of a row."""
        room = self.buffer_bytes // 4
        steps = regrouped(batches, room, int(room / max(row_bytes, 4)) + 1)
        return (self.restored(rows.combine_chunks(), key) for rows in steps)

    def _spill_part(self, part: Part) -> Shuffled:
        stored = [column for column in self.ordering.schema if column.name not in self.partitioner.constants]
        rows: Counter[PartitionKey] = Counter()
        sizes: Counter[PartitionKey] = Counter()
        with bucket_writer(self.store, pa.schema(stored or [self.ordering.schema[0]])) as writer:
            for buffer in regrouped(counted(part.batches()), self.buffer_bytes):
                for key, count, size in self._spill_buffer(buffer, writer):
                    rows[key] += count
                    sizes[key] += size
                del buffer  # before the next one fills
        return Shuffled(writer.spill(), rows, sizes)

    def _spill_buffer(self, rows: pa.Table, writer: BucketWriter) -> Iterable[tuple[PartitionKey, int, int]]:
        """Return each partition's key, with its number of rows and their size."""
        places, keys = self.partitioner.group(rows)
        hashes = np.array([key_hash(key) for key in keys], np.uint64)
        counts, stored_sizes = writer.add(self.ordering.with_keys(rows), places, hashes)
        omitted_per_row = max(rows.nbytes / len(rows) - stored_sizes.sum() / len(rows), 0)
        sizes = (stored_sizes + omitted_per_row * counts).astype(np.int64)
        return zip(keys, counts.tolist(), sizes.tolist(), strict=True)
