"""Adds the values of each row's parent, in bounded memory. The rows keep their order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage import progress
from haulage.arrow.arrays import concatenate, empty_table, first_true, index_array, regrouped
from haulage.arrow.text import to_json, to_text
from haulage.databases.dialect import dialect_of
from haulage.errors import DataError
from haulage.execution.context import Context
from haulage.execution.spill import SpilledPart, as_batch, spool
from haulage.plan.steps.changes import each_batch
from haulage.schema import TEXT, Column, ForeignKey, Table
from haulage.source import BATCH_BYTES, Part, Scan
from haulage.sql.names import quote, quote_all

_KEY, _PLACE = "#lookup key", "#lookup place"
Sort = Callable[[Scan, str, Context], Scan]


@dataclass(frozen=True)
class Lookup:
    key: ForeignKey
    parents: Scan  # set aside: the key's columns, and then those to add
    dialect: str

    @property
    def added(self) -> tuple[Column, ...]:
        columns = self.parents.table.columns[len(self.key.columns) :]
        return tuple(Column(c.name, c.type, form=c.form, near=c.near, hidden=True) for c in columns)

    def applied(self, scan: Scan, context: Context, sort: Sort) -> Scan:
        """Each task holds a small parent whole. With a large one, both sides are sorted by key and merged."""
        table = scan.table.widened(self.added)
        theirs = self.parents.table.columns[: len(self.key.columns)]
        is_number = len(theirs) == 1 and all(
            pa.types.is_signed_integer(column.type)
            for column in (*theirs, scan.table.column(self.key.columns[0]))
        )
        ours = _Key(self.key.columns, pa.int64() if is_number else TEXT)
        parents = _Key([column.name for column in theirs], ours.type).added_to(self.parents)
        match = _Match(ours, self.key.parent, self.added, self._may_differ(scan.table))
        pages = (page for part in self.parents.parts if isinstance(part, SpilledPart) for page in part.pages)
        if sum(size for _, size in pages) <= context.buffer_bytes // 2:
            return replace(scan, table=table, parts=[_Held(part, parents, match) for part in scan.parts])
        parents = spool(sort(parents, quote(_KEY), context), context)
        rows = sort(ours.added_to(scan), f"{quote(_KEY)} NULLS FIRST", context)
        merged = replace(rows, table=rows.table.widened(self.added), parts=[_Merged(rows, parents, match)])
        ordered = sort(spool(merged, context), quote(_PLACE), context)
        return spool(each_batch(ordered, table, methodcaller("select", table.names)), context)

    def _may_differ(self, table: Table) -> bool:
        """Whether the database might take keys for equal that are spelled differently."""
        pairs = zip(map(table.column, self.key.columns), self.parents.table.columns, strict=False)
        return any(
            not (pa.types.is_integer(ours.type) and pa.types.is_integer(theirs.type))
            and ((ours.type, ours.form) != (theirs.type, theirs.form) or theirs.collation or self._is_lax)
            for ours, theirs in pairs
        )

    @property
    def _is_lax(self) -> bool:
        return dialect_of(self.dialect).comparisons.has_lenient_keys


@dataclass(frozen=True)
class _Key:
    """One value that is equal on both sides where the key is: the number itself, or else text."""

    columns: Sequence[str]
    type: pa.DataType

    def of(self, rows: pa.RecordBatch) -> pa.Array:
        if self.type != TEXT:
            return rows.column(self.columns[0]).cast(self.type)
        texts = [to_text(rows.column(name)) for name in self.columns]
        return texts[0] if len(texts) == 1 else concatenate(*map(to_json, texts))

    def added_to(self, scan: Scan) -> Scan:
        added = [Column(_KEY, self.type, hidden=True), Column(_PLACE, pa.int64(), hidden=True)]
        return replace(scan, table=scan.table.widened(added), parts=[_Keyed(scan, self)])


@dataclass(frozen=True)
class _Keyed:
    scan: Scan
    key: _Key

    def batches(self) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in self.scan.batches():
            keyed = batch.append_column(_KEY, self.key.of(batch))
            yield keyed.append_column(_PLACE, index_array(np.arange(done, done := done + len(batch))))


@dataclass(frozen=True)
class _Match:
    key: _Key
    parent: str
    added: Sequence[Column]
    is_strict: bool

    def __call__(self, rows: pa.RecordBatch, parents: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """A key that is NULL, or has no parent, gives NULLs."""
        keys = self.key.of(rows)
        places = pc.index_in(keys, parents.column(_KEY), skip_nulls=True)
        if self.is_strict and (lost := first_true(pc.and_(keys.is_valid(), places.is_null()))) is not None:
            raise DataError(
                f"no key of {self.parent} is spelled exactly as {', '.join(self.key.columns)} = "
                f"{keys[lost].as_py()!r}; join the tables with --query"
            ).quoting(quote_all(self.key.columns))
        # Every row may have the same wide parent, so the results are cut to the size of a batch.
        row_bytes = rows.nbytes // max(len(rows), 1) + parents.nbytes // max(len(parents), 1)
        step = BATCH_BYTES // max(row_bytes, 1) + 1
        for start in range(0, len(rows), step):
            some = rows.slice(start, step)
            for column in self.added:
                values = parents.column(column.name).take(places.slice(start, step))
                some = some.append_column(column.name, values)
            yield some


@dataclass(frozen=True)
class _Held:
    part: Part
    parents: Scan
    match: _Match

    def batches(self) -> Iterator[pa.RecordBatch]:
        parents = as_batch(pa.Table.from_batches(self.parents.batches(), self.parents.table.arrow_schema))
        # Arrow hashes the parents' keys for each call, so a call takes about as many bytes of rows.
        for rows in regrouped(self.part.batches(), max(parents.nbytes, BATCH_BYTES)):
            yield from self.match(as_batch(rows), parents)


@dataclass(frozen=True)
class _Merged:
    rows: Scan
    parents: Scan
    match: _Match

    def batches(self) -> Iterator[pa.RecordBatch]:
        pages = (page.filter(page.column(_KEY).is_valid()) for page in self.parents.batches())
        pages = (page for page in pages if len(page))
        none = as_batch(empty_table(self.parents.table.arrow_schema))
        page = next(pages, none)
        for rows in self.rows.batches():
            while len(rows):
                progress.advance(0)
                keys = rows.column(_KEY)
                beyond = first_true(pc.greater(keys, page.column(_KEY)[-1])) if len(page) else None
                if beyond != 0:
                    yield from self.match(rows.slice(0, beyond), page)
                if beyond is None:
                    break
                rows, page = rows.slice(beyond), next(pages, none)
