"""Pins the file that each row went to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import index_array
from haulage.arrow.json_tokens import from_texts
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey, Template
from haulage.exports.data_file import DataFile
from haulage.job.steps import PinFile
from haulage.plan.steps.rowwise import with_arrays, with_column
from haulage.schema import TEXT, Column, Table
from haulage.source import Scan
from haulage.storage import Store


@dataclass(frozen=True)
class Placement:
    """Where a write put one table."""

    template: Template
    files: Sequence[DataFile]  # those of a partition in row order
    dest: Store


def with_files(scan: Scan, step: PinFile, placement: Placement) -> Scan:
    """The scan has the rows that were written, in the order in which they were."""
    files, template = placement.files, placement.template
    texts = {
        step.name: [file.path.rpartition("/")[2] for file in files],
        step.path: [placement.dest.url(file.path) for file in files],
    }
    values = {name: from_texts(texts[name]) for name in texts if name}
    by_key: dict[PartitionKey, list[tuple[int, int]]] = {}
    for number, file in enumerate(files):
        key = tuple(file.partition[placeholder.name] for placeholder in template.placeholders)
        by_key.setdefault(key, []).append((number, file.rows))
    table = scan.table
    for name in values:
        table = with_column(table, Column(name, TEXT, hidden=True, pinned=True))
    return replace(scan, table=table, parts=[_Placed(scan, table, template, by_key, values)])


@dataclass(frozen=True)
class _Placed:
    scan: Scan
    table: Table
    template: Template
    files: Mapping[PartitionKey, Sequence[tuple[int, int]]]  # each file's number and its count of rows
    values: Mapping[str, pa.Array]  # by file number

    def batches(self) -> Iterator[pa.RecordBatch]:
        partitioner = Partitioner(self.template, self.scan.table)
        seen: Counter[PartitionKey] = Counter()
        for batch in filter(len, self.scan.batches()):
            places, keys = partitioner.group(batch)
            groups = np.split(np.argsort(places, kind="stable"), np.bincount(places).cumsum()[:-1])
            numbers = np.empty(len(batch), np.int64)
            for key, rows in zip(keys, groups, strict=True):
                files, counts = np.array(self.files[key]).T
                numbers[rows] = files[counts.cumsum().searchsorted(seen[key] + np.arange(len(rows)), "right")]
                seen[key] += len(rows)
            arrays = {name: array.take(index_array(numbers)) for name, array in self.values.items()}
            yield with_arrays(batch, self.table, arrays)
