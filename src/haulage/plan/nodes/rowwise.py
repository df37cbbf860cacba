"""The nodes that look at one row at a time, and so keep the parts and their order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa

from haulage.coverage import Coverage
from haulage.execution.context import Context
from haulage.plan.coverage import STEPPED
from haulage.plan.nodes.base import UnaryNode, volatility_of
from haulage.plan.parts import BatchFunction, map_batches, matching, with_place
from haulage.plan.projection import Projection
from haulage.schema import Table
from haulage.source import Scan, SchemaWidened


@dataclass(frozen=True, eq=False, repr=False)
class FilterNode(UnaryNode):
    """Keeps the rows that meet a condition in DuckDB's SQL."""

    condition: str

    def apply(self, rows: Scan, context: Context) -> Scan:
        return replace(matching(rows, self.condition), rows=None)

    def covers(self, given: Coverage) -> Coverage:
        return given.subset(STEPPED)

    def own_volatility(self) -> str | None:
        return volatility_of([self.condition])


@dataclass(frozen=True, eq=False, repr=False)
class ProjectNode(UnaryNode):
    """Gives the results of a list of columns, paths and expressions."""

    projection: Projection
    key: str  # under which the executor remembers the types that its paths into JSON turn out to need
    changed: Collection[str]  # the input's names that may no longer have their values

    @cached_property
    def schema(self) -> Table:
        return self.projection.output

    def apply(self, rows: Scan, context: Context) -> Scan:
        if self.projection.changes_nothing and rows.table.names == self.schema.names:
            return rows
        return map_batches(rows, self.schema, partial(_project, self.projection, self.key))

    def covers(self, given: Coverage) -> Coverage:
        return given.changing(self.changed)

    def own_volatility(self) -> str | None:
        return volatility_of(self.projection.computed)


def _project(projection: Projection, key: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    try:
        return projection.apply(batch.select(projection.input.names))
    except SchemaWidened as widened:
        raise SchemaWidened(widened.columns, key) from None


@dataclass(frozen=True, eq=False, repr=False)
class MapNode(UnaryNode):
    """Applies a picklable function to each batch. With no function, it only describes the rows anew."""

    output: Table
    function: BatchFunction | None = None
    # Given only if every row stays: the names that may no longer have their values. Else coverage is unknown.
    changed: Collection[str] | None = None
    expressions: Sequence[str] = ()  # the SQL that the function evaluates

    @cached_property
    def schema(self) -> Table:
        return self.output

    def apply(self, rows: Scan, context: Context) -> Scan:
        return map_batches(rows, self.output, self.function) if self.function else rows

    def covers(self, given: Coverage) -> Coverage:
        return super().covers(given) if self.changed is None else given.changing(self.changed)

    def own_volatility(self) -> str | None:
        return volatility_of(self.expressions)


@dataclass(frozen=True, eq=False, repr=False)
class PlaceNode(UnaryNode):
    """Ends a pipeline's step, whose location it puts into the errors of the nodes below it."""

    place: str

    def apply(self, rows: Scan, context: Context) -> Scan:
        return with_place(rows, self.place)

    def covers(self, given: Coverage) -> Coverage:
        return given
