"""Pins the file that each row went to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import index_array
from haulage.arrow.json_tokens import from_texts
from haulage.coverage import Coverage
from haulage.errors import UsageError
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey, Template
from haulage.job.steps import Pin, PinFile
from haulage.plan.columns import with_column
from haulage.plan.nodes.base import UnaryNode
from haulage.plan.parts import with_arrays
from haulage.plan.table_plan import TablePlan
from haulage.schema import TEXT, Column, Table
from haulage.sink import Placement
from haulage.source import Scan


def with_files(plan: TablePlan, step: PinFile, placements: Mapping[str, Placement] | None) -> TablePlan:
    """Add the step's metadata. With no `placements`, as when nothing is really written, they are NULL."""
    if placements is None:
        return plan.then(Pin(values=dict.fromkeys(filter(None, (step.name, step.path)), "NULL::TEXT")))
    if plan.label not in placements:
        raise UsageError("pin_file needs a write of loose files, or of one file, just before it")
    return plan.then(partial(PinFileNode, step=step, placement=placements[plan.label]))


@dataclass(frozen=True, eq=False, repr=False)
class PinFileNode(UnaryNode):
    """Adds each row's file. Its input has the rows that were written, in the order in which they were."""

    step: PinFile
    placement: Placement

    @cached_property
    def schema(self) -> Table:
        table = self.input.schema
        for name in filter(None, (self.step.name, self.step.path)):
            table = with_column(table, Column(name, TEXT, hidden=True, pinned=True))
        return table

    def apply(self, rows: Scan, context: Context) -> Scan:
        files, template = self.placement.files, self.placement.template
        texts = {
            self.step.name: [file.path.rpartition("/")[2] for file in files],
            self.step.path: [self.placement.dest.url(file.path) for file in files],
        }
        values = {name: from_texts(texts[name]) for name in texts if name}
        by_key: dict[PartitionKey, list[tuple[int, int]]] = {}
        for number, file in enumerate(files):
            key = tuple(file.partition[placeholder.name] for placeholder in template.placeholders)
            by_key.setdefault(key, []).append((number, file.rows))
        return replace(rows, parts=[_PinnedPart(rows, self.schema, template, by_key, values)])

    def covers(self, given: Coverage) -> Coverage:
        return given.changing(filter(None, (self.step.name, self.step.path)))


@dataclass(frozen=True)
class _PinnedPart:
    """Finds each row's file, by counting the rows of its partition."""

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
