"""The node that puts the rows of several streams one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa

from haulage.arrow.normal import widest
from haulage.arrow.parse import Unparsable, is_number, parse
from haulage.arrow.text import to_text
from haulage.coverage import Coverage, mixed
from haulage.errors import DataError
from haulage.execution.context import Context
from haulage.plan.columns import partial_names, with_partial
from haulage.plan.nodes.base import PlanNode
from haulage.plan.nodes.leaves import MaterializedNode
from haulage.plan.parts import map_batches, with_arrays
from haulage.schema import TEXT, Column, Table, type_name
from haulage.source import Scan


@dataclass(frozen=True, eq=False, repr=False)
class UnionNode(PlanNode):
    """Gives the rows of each stream in turn, under all of their columns.

    A row is NULL in the columns that its stream lacks. Those are partial, so a load does not take the NULLs for values.
    """

    streams: Sequence[MaterializedNode]
    named: Table  # only its name counts

    @cached_property
    def schema(self) -> Table:
        namesakes: dict[str, list[Column]] = {}
        for stream in self.streams:
            for column in stream.schema.columns:
                namesakes.setdefault(column.name, []).append(column)
        table = replace(self.named, columns=tuple(map(_common, namesakes.values())))
        whole = [
            set(each.schema.names) - partial_names(each.schema) for each in self.streams if each.rows.parts
        ]
        return with_partial(
            table, [name for name in table.names if not all(name in names for names in whole)]
        )

    @property
    def inputs(self) -> Sequence[PlanNode]:
        return self.streams

    def run(self, inputs: Sequence[Scan], context: Context) -> Scan:
        conform = partial(_conform, self.schema)
        parts = [part for scan in inputs for part in map_batches(scan, self.schema, conform).parts]
        return Scan(
            self.schema, parts, sum(scan.rows or 0 for scan in inputs), any(scan.local for scan in inputs)
        )

    def own_coverage(self, inputs: Sequence[Coverage]) -> Coverage:
        return mixed(inputs, "its rows come from several streams")


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """The type of them all, text if one is text, or the widest of several kinds of number."""
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if TEXT in kinds:
        return TEXT
    return widest(kinds) if all(map(is_number, kinds)) else None


def _common(columns: list[Column]) -> Column:
    name = columns[0].name
    real = [column for column in columns if column.pinned or not column.hidden] or columns
    if len({column.hidden for column in real}) > 1:
        raise DataError(f"{name!r} is a column in one stream and metadata in another; rename one")
    if (kind := common_type([column.type for column in real])) is None:
        kinds = " and ".join(dict.fromkeys(type_name(column.type) for column in real))
        raise DataError(f"{name!r} is {kinds} in different streams; give it one type with derive")
    column = Column(name, kind, hidden=real[0].hidden, pinned=real[0].pinned)
    if len({(each.form, each.near) for each in real}) == 1:
        return replace(column, form=real[0].form, near=real[0].near)
    return column


def _conform(table: Table, batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = {}
    for column in table.columns:
        if column.name in batch.schema.names and batch.column(column.name).type != column.type:
            text = to_text(batch.column(column.name))
            try:
                arrays[column.name] = parse(text, column.type)
            except Unparsable as error:
                raise DataError(
                    f"{column.name!r} has different types in the streams, and {text[error.position].as_py()} "
                    f"{error.reason}; give it one type with derive"
                ) from None
    return with_arrays(batch, table, arrays)
