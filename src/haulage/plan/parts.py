"""Operations on the parts of a scan."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import slice_batches
from haulage.execution.context import Context
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.sorting.sort import Sorter
from haulage.plan.path_kinds import with_kinds
from haulage.source import Part, Scan
from haulage.sql.lists import order_terms


def in_order(scan: Scan, order_by: str | None, context: Context, limit: int | None = None) -> Scan:
    """The rows as one sorted part."""
    if not order_by:
        return scan
    typed = with_kinds(scan, [term.expression for term in order_terms(order_by)])
    sorter = Sorter(Ordering(order_by, typed.table), context.spill_store(), context.buffer_bytes)
    part = _Sorted(typed, scan.table.names, sorter, limit)
    return replace(scan, parts=[part if limit is None else _First([part], limit)])


def count_rows(part: Part) -> int:
    return sum(map(len, counted(part.batches())))


def counted(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Reports each batch as progress."""
    for batch in batches:
        progress.advance(len(batch))
        yield batch


@dataclass(frozen=True)
class _First:
    parts: Sequence[Part]
    limit: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        return slice_batches((batch for part in self.parts for batch in part.batches()), 0, self.limit)


@dataclass(frozen=True)
class _Sorted:
    scan: Scan
    names: list[str]
    sorter: Sorter
    limit: int | None

    def batches(self) -> Iterator[pa.RecordBatch]:
        keyed = map(self.sorter.ordering.with_keys, self.scan.batches())
        for rows in self.sorter.sorted(keyed, self.limit):
            yield from rows.select(self.names).to_batches(1 << 16)
