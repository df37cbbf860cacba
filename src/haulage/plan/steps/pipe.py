"""A feed's rows after a pipeline's steps, as a feed again."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from haulage.arrow.column_rules import names_by_rule
from haulage.coverage import Coverage
from haulage.errors import placed
from haulage.execution.context import Context
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.spill import spool
from haulage.job.options import to_plain
from haulage.job.steps import INDEX, Derive, Filter, MayLack, Merge, Pin, Select, Sort, Transform
from haulage.plan.coverage import STEPPED
from haulage.plan.parts import in_order
from haulage.plan.projection import UNSEEN, Projection
from haulage.plan.steps import rowwise
from haulage.plan.steps.changes import blamed, each_batch
from haulage.plan.steps.combine import merged
from haulage.plan.steps.lacking import derived_from, lacking, partial_names, selected_from
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.schema import Catalog, Column, Table
from haulage.source import Scan, SchemaWidened
from haulage.sql.lists import order_terms, split_alias, split_list
from haulage.sql.names import plain_column, quote, quote_all
from haulage.sql.references import mentioned


@dataclass
class ScanSource:
    """Gives any choice of one scan's columns."""

    rows: Scan
    snapshot: dict[str, Any] = field(default_factory=dict)
    stands_for: Coverage = field(default_factory=Coverage)
    filters: bool = True  # a selection's condition was applied where the rows were read

    def catalog(self) -> Catalog:
        return Catalog((self.rows.table,))

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        is_whole = table.names == self.rows.table.names
        return self.rows if is_whole else rowwise.reshaped(self.rows, table.columns)

    def coverage(self, table: Table) -> Coverage:
        return self.stands_for

    def moment(self) -> dict[str, Any]:
        return self.snapshot

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class _PathColumn(Column):
    """The type that a select step's path into JSON turned out to need."""

    step: int = 0


@dataclass(frozen=True)
class _Held:
    rows: Scan
    selection: ScanSpec
    coverage: Coverage


class Pipe(TablePlan):
    """Nothing is read until a write or load reads it, or it is settled for several of them.

    As in any feed, a sort is left to the reader. It is done here once a step needs the rows in order.
    """

    def __init__(
        self, origin: TablePlan, carried: Sequence[str] = (), place: str = "", lacked: Collection[str] = ()
    ) -> None:
        """`lacked` are the columns that only some of the origin's files have."""
        self.context = origin.context
        self._is_settled = False
        self._origin: TablePlan | _Held = origin
        self._carried, self._place, self._lacked = carried, place, lacked
        self._steps: tuple[tuple[Transform, str], ...] = ()  # each with its place
        self._path_types: dict[int, dict[str, Column]] = {}  # by step
        self._start_over()

    @classmethod
    def over(cls, scan: Scan, context: Context, coverage: Coverage | None = None) -> Self:
        """Rows that no one source gave, with their types settled."""
        pipe = cls(TablePlan(ScanSource(scan), scan.table, ScanSpec(), context))
        return pipe.holding(scan, coverage or Coverage(STEPPED))

    @property
    def lacks_types(self) -> bool:
        """Whether a path into JSON must be read before an expression can use it."""
        before = self._origin.rows.table.columns if isinstance(self._origin, _Held) else ()
        return any(column.source_type == UNSEEN and column not in before for column in self.stored.columns)

    def then(self, step: Transform, place: str = "") -> Self:
        pipe = copy.copy(self.settled() if self.lacks_types else self)
        pipe._steps, pipe._is_settled = (*pipe._steps, (step, place)), False
        pipe._apply(len(pipe._steps) - 1)
        if isinstance(step, Select):
            pipe._read_only_what_is_used()
        return pipe

    def settled(self) -> Self:
        """The same rows, set aside in order, so that the source is read once however many read them."""
        if self._is_settled:
            return self
        self.context.progress.stage(f"{self.label}: reading", self.rows.rows)
        pipe = self.holding(self.consume(lambda _: spool(self.in_order(), self.context)))
        pipe._is_settled = True
        return pipe

    def holding(self, scan: Scan, coverage: Coverage | None = None) -> Self:
        """With these rows in place of its own. They are in order, and their types are settled.

        If they are other rows than it had, `coverage` says what they stand for.
        """
        pipe = copy.copy(self)
        pipe.rows, pipe._is_sorted, pipe._is_settled = scan, True, False
        if coverage:
            pipe.selection, pipe._coverage = replace(pipe.selection, where=None), coverage
        pipe._steps, pipe._path_types = (), {}
        pipe._origin = _Held(pipe.rows, pipe.selection, pipe.coverage)
        return pipe

    def in_order(self) -> Scan:
        return self.rows if self._is_sorted else in_order(self.rows, self.selection.order_by, self.context)

    @property
    def source(self) -> ScanSource:  # type: ignore[override]
        return ScanSource(self.rows)

    @property
    def stored(self) -> Table:  # type: ignore[override]
        return self.rows.table

    @property
    def coverage(self) -> Coverage:
        return self._coverage

    def table(self, carried: Sequence[str] = ()) -> Table:
        return self._reader().table(carried)

    def estimate(self) -> int | None:
        return self.rows.rows

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        return self._reader().scan(carried)

    def widen(self, columns: Sequence[Column], derived: bool = False) -> None:
        if columns and isinstance(columns[0], _PathColumn):
            types = self._path_types.setdefault(columns[0].step, {})
            types.update((column.name, Column(column.name, column.type)) for column in columns)
        elif isinstance(self._origin, TablePlan):
            self._origin.widen(columns, derived)
        self._start_over()

    def _reader(self) -> TablePlan:
        return TablePlan(self.source, self.stored, ScanSpec(order_by=self.selection.order_by), self.context)

    def _read_only_what_is_used(self) -> None:
        """After a select, and only once the steps have been checked against all of the columns."""
        origin = self._origin
        if not isinstance(origin, TablePlan):
            return
        chosen = origin.selection
        if chosen.columns or chosen.nest or chosen.schema or chosen.limit is not None:
            return
        names = origin.table().visible().names
        expressions = [sql for step, _ in self._steps for sql in _sql_of(step)]
        expressions += [term.expression for term in order_terms(chosen.order_by)]
        used = {name for sql in expressions for name in mentioned(sql, names)}
        if used and used != set(names):
            self._origin = copy.copy(origin)
            self._origin.selection = replace(chosen, columns=quote_all(n for n in names if n in used))
            self._start_over()

    def _start_over(self) -> None:
        self.selection, self._coverage = self._origin.selection, self._origin.coverage
        self._is_sorted = isinstance(self._origin, _Held)
        if isinstance(self._origin, _Held):
            self.rows = self._origin.rows
        else:
            scan = self._origin.consume(lambda scan: scan, self._carried)
            # Past a step, the source can no longer be asked for a column in another type.
            columns = tuple(
                replace(c, inferred=False, hidden=c.hidden or c.pinned) for c in scan.table.columns
            )
            self.rows = replace(scan, table=replace(scan.table, columns=columns))
            lacked = {*self._lacked, *partial_names(self._origin.stored)}
            if self.selection.columns:
                lacked = selected_from(lacked, self.selection.columns)
            self.rows = blamed(lacking(self.rows, lacked), self._place)
            if self.selection.columns:  # whoever reads these rows again must not compute them again
                self._passes_only(self.selection.columns, self._origin.stored)
                self.selection = replace(self.selection, columns=None)
        for number in range(len(self._steps)):
            self._apply(number)

    def _apply(self, number: int) -> None:
        step, place = self._steps[number]
        with placed(place):
            if not isinstance(step, MayLack) and INDEX in str(to_plain(step)):
                self._finish_sort()
                self.rows = rowwise.numbered(self.rows)
            match step:
                case Filter():
                    self.rows = rowwise.filtered(self.rows, step.where)
                    self._forget_selection()
                case Select():
                    self._select(step, number)
                case Derive() | Pin():
                    self._derive(step)
                case MayLack():
                    padded = rowwise.padded(self.rows, step.names)
                    self.rows = lacking(padded, set(padded.table.names) - set(self.stored.names))
                case Sort():
                    self._sort(step.order_by)
                case Merge():
                    self._finish_sort()
                    self.rows = merged(self.rows, step.key, self.context)
                    self._forget_selection()
        self.rows = blamed(self.rows, place)

    def _select(self, step: Select, number: int) -> None:
        self._finish_sort()
        columns = step.columns or quote_all(names_by_rule(self.stored, step.rule or ""))
        projection = rowwise.projection_of(self.stored, columns, self._path_types.get(number, {}))
        before, lacked = self.stored.visible(), selected_from(partial_names(self.stored), columns)
        self.rows = each_batch(self.rows, projection.output, partial(_project, projection, number))
        self.rows = lacking(self.rows, lacked)
        self._passes_only(columns, before)

    def _derive(self, step: Derive | Pin) -> None:
        if mentioned(self.selection.order_by or "", step.values):
            self._finish_sort()
        lacked = derived_from(partial_names(self.stored), step.values)
        self.rows = lacking(rowwise.derived(self.rows, step.values, hidden=isinstance(step, Pin)), lacked)
        self._changes(step.values)

    def _sort(self, order_by: str) -> None:
        Ordering(order_by, self.stored)  # fails early
        order_by = "\n, ".join(filter(None, [order_by, self.selection.order_by]))
        self.selection, self._is_sorted = replace(self.selection, order_by=order_by), False

    def _finish_sort(self) -> None:
        self.rows, self.selection = self.in_order(), replace(self.selection, order_by=None)

    def _passes_only(self, columns: str, table: Table) -> None:
        items = split_list(columns)
        kept = table.names if "*" in items else [plain_column(item, table.names) for item in items]
        self._changes(name for name in table.names if name not in kept)

    def _changes(self, names: Iterable[str]) -> None:
        names = list(names)
        self._coverage = self._coverage.changing(names)
        if mentioned(self.selection.where or "", names):
            self._forget_selection()

    def _forget_selection(self) -> None:
        """The read's condition no longer says which rows these are."""
        self.selection = replace(self.selection, where=None)
        self._coverage = self._coverage.forgotten(STEPPED)


def _sql_of(step: Transform) -> list[str]:
    """Expressions that name every column whose presence makes a difference to the step."""
    match step:
        case Filter():
            return [step.where]
        case Select():
            items = split_list(step.columns or "*")
            return [*items, *(split_alias(item)[0] for item in items)]
        case Derive() | Pin():
            return list(step.values.values())
        case MayLack():
            return list(map(quote, step.names))
        case Sort():
            return [term.expression for term in order_terms(step.order_by)]
        case Merge():
            return split_list(step.key)


def _project(projection: Projection, step: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    try:
        return projection.apply(batch.select(projection.input.names))
    except SchemaWidened as wider:
        raise SchemaWidened(
            [_PathColumn(c.name, c.type, step=step) for c in wider.columns], derived=True
        ) from None
