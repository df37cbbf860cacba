"""One table's selected rows, ready to be read by whatever writes, loads or compares them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import empty_table
from haulage.arrow.expressions import keep_matching
from haulage.arrow.json_sql.kinds import PathKinds
from haulage.coverage import Coverage
from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.execution.spill import as_batch, spool
from haulage.plan.coverage import selected_coverage
from haulage.plan.lookup import Lookup
from haulage.plan.parts import _First, count_rows, in_order
from haulage.plan.path_kinds import read_kinds, with_kinds
from haulage.plan.paths import Paths, Reference, projected
from haulage.plan.projection import UNSEEN, Projection, narrowed
from haulage.plan.pushdown import pushed_down
from haulage.plan.shape import Declared, Nesting
from haulage.schema import Catalog, Column, Table
from haulage.source import Part, Scan, SchemaWidened, Source
from haulage.sql import Expr
from haulage.sql.clock import volatile
from haulage.sql.lists import all_of, order_terms, split_list
from haulage.sql.names import plain_column, quote
from haulage.sql.references import mentioned

R = TypeVar("R")


@dataclass(frozen=True)
class ScanSpec:
    """Which rows and columns of a table. A manifest records it."""

    where: str | None = None  # in the source's SQL
    columns: str | None = None
    excluded: tuple[str, ...] = ()  # columns
    order_by: str | None = None
    limit: int | None = None
    filter: str | None = None  # in DuckDB's SQL
    nest: bool = False
    schema: dict[str, Any] = field(default_factory=dict, hash=False)
    required: tuple[str, ...] = ()

    @property
    def repeatable(self) -> bool:
        return self.limit is None or bool(self.order_by)


@dataclass(frozen=True)
class _Plan:
    """What is done to a table's rows, in this order."""

    paths: Paths
    lookups: Sequence[Lookup]
    condition: str | None
    projection: Projection
    shapes: Sequence[Nesting | Declared]

    @property
    def output(self) -> Table:
        return (self.shapes[-1] if self.shapes else self.projection).output


class TablePlan:
    """Rows come in the source's order: `selection.order_by` is for the reader to apply (see `in_order`)."""

    def __init__(self, source: Source, stored: Table, selection: ScanSpec, context: Context) -> None:
        self.source = source
        self.stored = stored  # as the source has it
        self.selection = selection
        self.context = context
        # What of a parent table a path to these columns may read. A scope hides other owners' rows.
        self.within_reach: Callable[[Table, Sequence[str]], str | None] = _all_rows
        self._settled: dict[str, Column] = {}
        self._lookups: dict[Reference, Lookup] = {}
        self._sampled: set[str] = set()  # the paths into JSON whose types have been looked for
        self.owned: Coverage | None = None  # in a scope: its own rows, without the parents that came along

    @property
    def label(self) -> str:
        return self.stored.label

    @property
    def catalog(self) -> Catalog:
        """The tables that a path along foreign keys can reach."""
        return self.source.catalog()

    @property
    def dialect(self) -> str:
        """The SQL dialect of `selection.where`."""
        return self.stored.dialect if self.source.filters else "duckdb"

    def ability(self, kind: type[R]) -> R | None:
        """The source, if the rows come straight from it and it implements this interface."""
        return self.source if isinstance(self.source, kind) else None

    def tables_read(self, columns: str) -> list[Table]:
        """The source's tables that a --columns list reads, each with just the columns read. No row is read."""
        source = _Recorder(self.source)
        stored = replace(self.stored, columns=(_FIRST, *self.stored.columns))
        TablePlan(
            source, stored, ScanSpec(columns=columns, excluded=self.selection.excluded), self.context
        ).scan()
        return [
            replace(t, columns=tuple(c for c in t.columns if c.name != _FIRST.name)) for t in source.asked
        ]

    def restricted(self, reach: Callable[[Table, Sequence[str]], str | None]) -> "TablePlan":
        """The same plan, whose paths along foreign keys see only the parents' rows that `reach` allows."""
        plan = self.reselected()
        plan.within_reach = reach
        return plan

    @property
    def coverage(self) -> Coverage:
        """Which rows of the table these stand for."""
        stored, selection = self.source.coverage(self.stored), self.selection
        dialect = self.stored.dialect if self.source.filters else "duckdb"
        if self.owned:
            stored, selection = stored.within(self.owned), replace(selection, where=None)
        return selected_coverage(stored, self.stored, selection, dialect)

    @property
    def why_unrepeatable(self) -> str | None:
        """Why the same data might give other rows next time."""
        selection = self.selection
        if not selection.repeatable or Expr(self.stored.query or "", self.stored.dialect).has_unordered_limit:
            return "a limit with no order"
        dialect = self.stored.dialect if self.source.filters else "duckdb"
        own = (volatile(sql, dialect, self.stored.columns) for sql in (selection.where, self.stored.query))
        used = [*own, *(volatile(sql, "duckdb") for sql in (selection.filter, selection.columns))]
        return next((f"it uses {name}" for name in used if name), None)

    def reselected(self, **changes: Any) -> "TablePlan":
        """The same table, with other values for some fields of its selection."""
        feed = TablePlan(self.source, self.stored, replace(self.selection, **changes), self.context)
        feed.within_reach, feed.owned = self.within_reach, self.owned
        return feed

    def table(self, carried: Sequence[str] = ()) -> Table:
        """What a scan would give, as far as is known without reading."""
        return self._typed_plan(carried).output

    def estimate(self) -> int | None:
        """How many rows there may be, if that is known without reading."""
        try:
            rows = self.source.scan(self.stored.visible(), self.selection.where).rows
        except SchemaWidened:
            return None
        return rows if rows is None or self.selection.limit is None else min(rows, self.selection.limit)

    def with_rows(self, scan: Scan) -> "TablePlan":
        """A plan that gives these rows, which are ready to be written, in place of its own."""
        return _Spliced(self, scan)

    def try_scan(self, carried: Sequence[str] = ()) -> Scan | None:
        """The rows, unless a type turns out too narrow while their read is planned."""
        try:
            return self.scan(carried)
        except SchemaWidened:
            return None

    def count(self, scan: Scan) -> int:
        """Reads every row of one of its scans, on all workers."""
        return sum(self.context.run([partial(count_rows, part) for part in scan.parts], scan.local))

    def consume(
        self,
        action: Callable[[Scan], R],
        carried: Sequence[str] = (),
        scan: Scan | None = None,
        after: SchemaWidened | None = None,
    ) -> R:
        """Call `action`, and call it again whenever a late value changes a column's type.

        `carried` are expressions that it evaluates: columns that only they use come along, hidden.
        `scan` is for the first call, if one was made already.
        """
        if after:
            self.widen(after.columns, after.derived)
            scan = None
        while True:
            try:
                return action(with_kinds(scan or self.scan(carried), self._with_order(carried)))
            except SchemaWidened as wider:
                self.widen(wider.columns, wider.derived)
                scan = None

    def widen(self, columns: Sequence[Column], derived: bool = False) -> None:
        if derived:
            self._settled.update((column.name, column) for column in columns)
        else:
            self.stored = self.stored.widened(columns)

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        scan, limit = self._unlimited(self._typed_plan(carried)), self.selection.limit
        return scan if limit is None else self._limited(scan, limit)

    def _unlimited(self, plan: _Plan) -> Scan:
        where, order_by, limit = self.selection.where, self.selection.order_by, self.selection.limit
        condition, projection = plan.condition, plan.projection
        wanted = {*projection.input.names, *plan.paths.roots, *mentioned(condition or "", self.stored.names)}
        read = replace(self.stored, columns=tuple(c for c in self.stored.columns if c.name in wanted))
        if self.selection.filter and self.source.filters and read.dialect != "duckdb":
            where = all_of(where, pushed_down(self.selection.filter, read))
        scan = replace(self.source.scan(read, where, None if order_by or condition else limit), table=read)
        if plan.paths.local:
            scan = projected(scan, plan.paths.within_rows(read, self._settled))
        for lookup in plan.lookups:
            scan = lookup.applied(scan, self.context, in_order)
        kinds = read_kinds(scan, [condition] if condition else [])
        if condition:
            keep_matching(as_batch(empty_table(scan.table.arrow_schema)), condition, kinds)  # fails early
        parts = scan.parts
        if condition or plan.paths or plan.shapes or not projection.changes_nothing:
            parts = [_Shaped(part, condition, kinds, projection, plan.shapes) for part in parts]
        return replace(scan, table=plan.output, parts=parts)

    def _with_order(self, carried: Sequence[str]) -> list[str]:
        """All the expressions that the reader will evaluate."""
        return [*(term.expression for term in order_terms(self.selection.order_by)), *carried]

    def _typed_plan(self, carried: Sequence[str]) -> _Plan:
        """An expression over a result of --columns needs its type, so read as far as a value of it."""
        later = self._with_order(carried)
        while True:
            plan = self._plan(carried)
            unseen = {
                c.name for c in plan.projection.output.columns if c.source_type == UNSEEN
            } - self._sampled
            is_needed = any(mentioned(sql, unseen) and not plain_column(sql, unseen) for sql in later)
            if not (is_needed and self.selection.columns):
                return plan
            try:
                for _ in self._unlimited(plan).batches():
                    progress.advance(0)
                self._sampled |= unseen
            except SchemaWidened as wider:
                self.widen(wider.columns, wider.derived)

    def _plan(self, carried: Sequence[str]) -> _Plan:
        selection, excluded = self.selection, set(self.selection.excluded)
        columns = tuple(replace(c, hidden=True) if c.name in excluded else c for c in self.stored.columns)
        if all(column.hidden for column in columns) and excluded:
            raise HaulageError(f"every column of {self.label} is excluded; exclude the table instead")
        carried = self._with_order(carried)
        items = split_list(selection.columns) if selection.columns else []
        items, references = self._paths([]).expanded(items, selection.nest)
        paths = self._paths([*items, selection.filter, *carried], carried if selection.nest else ())
        lookups = [self._lookup(reference, paths) for reference in paths.references]
        added = [*self._typed(paths), *(column for lookup in lookups for column in lookup.added)]
        table = narrowed(replace(self.stored, columns=(*columns, *added)), excluded)
        listed = "\n, ".join(paths.rewritten(item, table) for item in items)
        projection = Projection(table, listed, carried, self._settled)
        shapes: list[Nesting | Declared] = (
            [Nesting(projection.output, self.stored, references, carried)] if selection.nest else []
        )
        if selection.schema:
            shapes.append(
                Declared((shapes[0] if shapes else projection).output, selection.schema, selection.required)
            )
        where, kept = None if self.source.filters else selection.where, selection.filter
        condition = all_of(where, paths.rewritten(kept, table)) if kept else where
        return _Plan(paths, lookups, condition, projection, shapes)

    def _paths(self, sql: Sequence[str | None], after_nesting: Sequence[str] = ()) -> Paths:
        return Paths(self.stored, sql, lambda: self.source.catalog().tables, after_nesting)

    def _lookup(self, reference: Reference, paths: Paths) -> Lookup:
        """The parent is read once, from the same source and so at the same moment."""
        if reference not in self._lookups:
            keys = [(f"#key {name}", name) for name in reference.key.parent_columns]
            items = ", ".join(f"{quote(rest)} AS {quote(name)}" for name, rest in (*keys, *reference.rests))
            parent = paths.parent(reference.key)
            where = self.within_reach(parent, [rest for _, rest in reference.rests])
            feed = TablePlan(self.source, parent, ScanSpec(where, items), self.context)
            feed.within_reach = self.within_reach
            parents = feed.consume(lambda scan: spool(scan, self.context))
            self._lookups[reference] = Lookup(reference.key, parents, self.stored.dialect)
        return self._lookups[reference]

    def _typed(self, paths: Paths) -> list[Column]:
        """The columns of the paths within a row. An expression needs a type, so read as far as a value."""

        def columns() -> tuple[Column, ...]:
            return paths.within_rows(self.stored, self._settled).output.columns[len(self.stored.columns) :]

        def unseen() -> set[str]:
            return {column.name for column in columns() if column.source_type == UNSEEN} - self._sampled

        while paths.local and (names := unseen()):
            read = replace(
                self.stored, columns=tuple(c for c in self.stored.columns if c.name in paths.roots)
            )
            try:
                scan = self.source.scan(read, self.selection.where, sys.maxsize)
                for _ in projected(scan, paths.within_rows(read, self._settled)).batches():
                    progress.advance(0)
                self._sampled |= names
            except SchemaWidened as wider:
                self.widen(wider.columns, wider.derived)
        return [replace(column, hidden=True) for column in columns()] if paths.local else []

    def _limited(self, scan: Scan, limit: int) -> Scan:
        rows = min(limit, scan.rows or limit)
        if not self.selection.order_by or not limit:
            return replace(scan, parts=[_First(scan.parts, limit)], rows=rows)
        # Ties go by value, so that the same rows are picked each time.
        key = scan.table.primary_key
        flat = [column.name for column in scan.table.visible().columns if not pa.types.is_nested(column.type)]
        order_by = "\n, ".join([self.selection.order_by, *map(quote, key.columns if key else flat)])
        if len(scan.parts) > 1:
            leaders = [
                in_order(replace(scan, parts=[part]), order_by, self.context, limit) for part in scan.parts
            ]
            scan = spool(replace(scan, parts=[leader.parts[0] for leader in leaders]), self.context)
        return replace(in_order(scan, order_by, self.context, limit), rows=rows)


def _all_rows(table: Table, paths: Sequence[str]) -> None:
    return None


@dataclass(frozen=True)
class _Shaped:
    part: Part
    condition: str | None
    kinds: PathKinds
    projection: Projection
    shapes: Sequence[Nesting | Declared]

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.part.batches():
            kept = keep_matching(batch, self.condition, self.kinds) if self.condition else batch
            progress.advance(0)
            if len(kept):
                kept = self.projection.apply(kept.select(self.projection.input.names))
                for shape in self.shapes:
                    kept = shape.apply(kept)
                yield kept


# An item that uses no column reads the table's first all the same, for the number of rows.
_FIRST = Column("#first", pa.int8(), hidden=True)


@dataclass
class _Recorder:
    source: Source
    asked: list[Table] = field(default_factory=list)  # each with the columns that were asked for
    filters: bool = True

    def catalog(self) -> Catalog:
        return self.source.catalog()

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        self.asked.append(table)
        return Scan(table, [], 0)

    def coverage(self, table: Table) -> Coverage:
        return Coverage()

    def moment(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        pass


class _Spliced(TablePlan):
    def __init__(self, feed: TablePlan, scan: Scan) -> None:
        super().__init__(feed.source, feed.stored, feed.selection, feed.context)
        self._scan = scan

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        return self._scan
