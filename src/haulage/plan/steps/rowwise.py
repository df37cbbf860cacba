"""Steps that look at one row at a time, and so keep the parts and their order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import empty_table, index_array
from haulage.arrow.expressions import evaluate, keep_matching, select
from haulage.arrow.json_sql.kinds import Address, Kinds, PathKinds
from haulage.arrow.json_sql.uses import Use
from haulage.errors import HaulageError, UsageError
from haulage.execution.spill import as_batch
from haulage.job.steps import INDEX
from haulage.plan.path_kinds import read_kinds
from haulage.plan.projection import Projection, holds_part, narrowed
from haulage.plan.steps.changes import each_batch
from haulage.schema import JSON, TEXT, Column, Table
from haulage.source import Part, Scan, SchemaWidened
from haulage.sql.lists import split_list
from haulage.sql.names import plain_column, quote
from haulage.sql.references import mentioned


def with_arrays(batch: pa.RecordBatch, table: Table, arrays: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """The columns of `table`: from `arrays`, else from the batch, else NULL."""
    known = dict(zip(batch.schema.names, batch.columns, strict=True)) | dict(arrays)
    columns = [known[c.name] if c.name in known else pa.nulls(len(batch), c.type) for c in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.arrow_schema)


def reshaped(scan: Scan, columns: Iterable[Column]) -> Scan:
    """With just these columns. New ones are NULL."""
    table = replace(scan.table, columns=tuple(columns))
    table = narrowed(table, set(scan.table.names) - set(table.names))
    return each_batch(scan, table, partial(with_arrays, table=table, arrays={}))


def filtered(scan: Scan, condition: str) -> Scan:
    scan, kinds = _with_kinds_read(scan, condition, "text")
    keep_matching(as_batch(empty_table(scan.table.arrow_schema)), condition, kinds)  # fails early
    keep = partial(keep_matching, condition=condition, kinds=kinds)
    return replace(each_batch(scan, scan.table, keep), rows=None)


def derived(scan: Scan, values: Mapping[str, str], hidden: bool = False) -> Scan:
    """Each expression sees those before it. Those that do not need to share one query."""
    table, together, kinds = scan.table, dict[str, str](), dict[Address, Kinds]()
    for name, sql in values.items():
        if mentioned(sql, together) or mentioned(quote(name), together):
            scan, together, kinds = each_batch(scan, table, partial(_derive, table, together, kinds)), {}, {}
        scan, found = _with_kinds_read(scan, sql, "value")
        table = with_column(table, replace(_column_of(table, name, sql, found), hidden=hidden, pinned=hidden))
        together[name] = sql
        kinds.update(found)
    return each_batch(scan, table, partial(_derive, table, together, kinds))


def _with_kinds_read(scan: Scan, sql: str, use: Use) -> tuple[Scan, PathKinds]:
    """A step is planned before any reader can start a table again, so a `SchemaWidened` is left for that reader."""
    try:
        return scan, read_kinds(scan, [sql], use)
    except SchemaWidened as wider:
        return replace(scan, parts=[_Misfitting(wider)]), {}


@dataclass(frozen=True)
class _Misfitting:
    wider: SchemaWidened

    def batches(self) -> Iterator[pa.RecordBatch]:
        raise self.wider


def _column_of(table: Table, name: str, sql: str, kinds: PathKinds) -> Column:
    if copied := plain_column(sql, table.names):  # text that stands for numbers still sorts as them
        original = table.column(copied)
        return Column(name, original.type, form=original.form, near=original.near, partial=original.partial)
    if len(result := select(empty_table(table.arrow_schema), [sql], kinds).schema) != 1:
        raise UsageError(f"{sql} must give one value, not {len(result)}")
    column = Column(name, result.types[0])
    return replace(column, partial=holds_part(column, sql, table))


def with_column(table: Table, column: Column) -> Table:
    """In its namesake's place, or last. As in SQL, letter case makes no difference to a name."""
    if not (name := plain_column(quote(column.name), table.names)):
        return table.widened([column])
    if column.hidden and not table.column(name).hidden:
        raise HaulageError(f"{name!r} is a column, so metadata cannot have that name")
    columns = tuple(column if old.name == name else old for old in table.columns)
    return narrowed(replace(table, columns=columns), {name})


def _derive(
    table: Table, values: Mapping[str, str], kinds: PathKinds, batch: pa.RecordBatch
) -> pa.RecordBatch:
    arrays = evaluate(batch, list(values.values()), kinds, "value")
    return with_arrays(batch, table, dict(zip(values, arrays, strict=True)))


def padded(scan: Scan, names: Iterable[str]) -> Scan:
    """With a hidden column of NULLs for each of the names that it lacks. A path into a column is not lacking."""
    known = {name.casefold() for name in scan.table.names}
    nested = {c.name.casefold() for c in scan.table.columns if c.type == JSON or pa.types.is_struct(c.type)}
    absent = {
        name.casefold(): name
        for name in names
        if name.casefold() not in known and name.casefold().partition(".")[0] not in nested
    }
    columns = [Column(name, TEXT, hidden=True) for name in absent.values()]
    return reshaped(scan, [*scan.table.columns, *columns]) if columns else scan


def projection_of(table: Table, columns: str, settled: Mapping[str, Column]) -> Projection:
    """Metadata stay hidden, unless the list names them. `*` means the other columns."""
    items = [
        quoted
        for item in split_list(columns)
        for quoted in (map(quote, table.visible().names) if item == "*" else [item])
    ]
    used = [mentioned(item, table.names) for item in items]
    named = {name for names in used for name in names} if table.names not in used else set()
    shown = [replace(c, hidden=False) if c.name in named else c for c in table.columns]
    hidden = [quote(column.name) for column in table.columns if column.hidden]
    return Projection(replace(table, columns=tuple(shown)), "\n, ".join(items), hidden, settled)


def numbered(scan: Scan) -> Scan:
    """With each row's place in the stream, which takes reading the parts in turn."""
    table = with_column(scan.table, Column(INDEX, pa.int64(), hidden=True))
    return replace(scan, table=table, parts=[_Numbered(scan.parts, table)])


@dataclass(frozen=True)
class _Numbered:
    parts: Sequence[Part]
    table: Table

    def batches(self) -> Iterator[pa.RecordBatch]:
        first = 1
        for batch in (batch for part in self.parts for batch in part.batches()):
            yield with_arrays(batch, self.table, {INDEX: index_array(np.arange(first, first + len(batch)))})
            first += len(batch)
