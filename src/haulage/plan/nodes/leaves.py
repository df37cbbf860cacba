"""The nodes at which rows enter a plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from haulage.coverage import Coverage
from haulage.execution.context import Context
from haulage.plan.coverage import condition_on
from haulage.plan.nodes.base import UNORDERED_LIMIT, PlanNode, volatility_of
from haulage.plan.parts import matching
from haulage.schema import Table
from haulage.source import Scan, Source
from haulage.sql import Expr
from haulage.sql.lists import all_of
from haulage.sql.references import mentioned
from haulage.sql.syntax import OWN_DIALECT


def where_dialect(source: Source, table: Table) -> str:
    """The SQL dialect of --where: the source's own if it applies conditions, and otherwise DuckDB's."""
    return table.dialect if source.filters else OWN_DIALECT


@dataclass(frozen=True, eq=False, repr=False)
class ScanNode(PlanNode):
    """Reads some columns of a source's table, in the rows that meet `where`."""

    source: Source
    table: Table  # with all of its columns
    names: Collection[str]  # of those to read
    where: str | None = None
    owned: Coverage | None = None  # in a scope: the rows of `where`, without the parents that came along
    pushed_filter: str | None = None  # a hint: a later filter drops the rows that do not meet this
    pushed_limit: int | None = None  # a hint: no more rows will be read

    @cached_property
    def schema(self) -> Table:
        names = set(self.names)
        if self.where and not self.source.filters:
            names.update(mentioned(self.where, self.table.names))
        return replace(self.table, columns=tuple(c for c in self.table.columns if c.name in names))

    def run(self, inputs: Sequence[Scan], context: Context) -> Scan:
        where = all_of(self.where, self.pushed_filter) if self.pushed_filter else self.where
        rows = replace(self.source.scan(self.schema, where, self.pushed_limit), table=self.schema)
        if self.where and not self.source.filters:
            return matching(rows, self.where)
        return rows

    def own_coverage(self, inputs: Sequence[Coverage]) -> Coverage:
        coverage = self.source.coverage(self.table)
        if self.owned:
            coverage = coverage.within(self.owned)
        elif self.where:
            coverage = coverage.where(
                condition_on(self.table, self.where, where_dialect(self.source, self.table))
            )
        return replace(coverage, resolved=())

    def own_volatility(self) -> str | None:
        if Expr(self.table.query or "", self.table.dialect).has_unordered_limit:
            return UNORDERED_LIMIT
        return volatility_of(
            [self.where, self.table.query], where_dialect(self.source, self.table), self.table
        )


@dataclass(frozen=True, eq=False, repr=False)
class MaterializedNode(PlanNode):
    """Gives rows that are at hand already, usually in scratch files. Their types are final."""

    rows: Scan
    stands_for: Coverage = field(default_factory=Coverage)
    volatility: str | None = None  # of the plan that gave them

    @property
    def schema(self) -> Table:
        return self.rows.table

    def run(self, inputs: Sequence[Scan], context: Context) -> Scan:
        return self.rows

    def own_coverage(self, inputs: Sequence[Coverage]) -> Coverage:
        return self.stands_for

    def own_volatility(self) -> str | None:
        return self.volatility
