"""One table in an update of one span: its earlier rows, which of those go, and the rows that were read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from haulage.arrow.json_sql.kinds import kinds_in
from haulage.databases.dialect import dialect_of
from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.spill import spool
from haulage.exports.integrity import bundles
from haulage.exports.manifest import TableEntry
from haulage.exports.reading.source import stored_scan
from haulage.exports.update.changes import with_files
from haulage.exports.update.kept_schema import Columns
from haulage.exports.update.keyset import KeySet, joined, picked, surplus, without
from haulage.exports.update.replaced_rows import (
    Sieve,
    has_values,
    losing_partitions,
    narrowed,
    replaces_earlier,
)
from haulage.exports.update.row_identity import Respellings, loosely_compared
from haulage.exports.update.span import ELSEWHERE
from haulage.exports.writer.table import TableWrite
from haulage.plan.table_plan import TablePlan
from haulage.schema import TEXT, UUID, Table
from haulage.scope.rows import SHORT_LIST
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sql.conditions import each_of, enclosed
from haulage.storage import Store


@dataclass
class TableSplice:
    """The work on one table."""

    store: Store
    context: Context
    write: TableWrite
    entry: TableEntry
    key: Sequence[str]  # by which a row that is read replaces earlier ones; empty if nothing tells
    sieve: Sieve
    new: Scan  # all that was read from the source, set aside
    rescued: list[Scan] = field(default_factory=list)  # those of them that are from outside the span
    opened: set[PartitionKey] = field(default_factory=set)  # the partitions that lose a row

    def stored(self, columns: Iterable[str] = ()) -> Scan:
        """The earlier rows: these columns of them, or else all."""
        held = self.entry.definition
        return stored_scan(self.store, self.entry, narrowed(held, set(columns or held.names)))

    def opened_rows(self) -> Scan:
        files = [file for file in self.entry.files if file.key in self.opened]
        return stored_scan(self.store, with_files(self.entry, files), self.entry.definition)

    def staying(self, columns: Sequence[str]) -> Scan:
        """These columns of the earlier rows that stay."""
        return without(self.stored({*columns, *self.sieve.columns(self.entry.definition)}), self.sieve)

    def leaving(self) -> Scan:
        """The earlier rows that go with no row in their place, set aside."""
        rows = picked(self.opened_rows(), self.sieve)
        for keys in self.sieve.replaced:
            rows = without(rows, keys)
        return spool(rows, self.context)

    def respellings(self) -> Respellings | None:
        """None if only the same values make the same key."""
        loose = loosely_compared(self.write.plan, self.key)
        return Respellings(self.write.plan, self.key, loose) if loose else None

    def open(self) -> None:
        """Finds the partitions that lose a row."""
        entry, context = self.entry, self.context
        unsure = [file for file in entry.files if file.key not in self.opened]
        context.progress.stage(f"{entry.name}: finding the span", sum(file.rows for file in unsure))
        tasks = [
            partial(losing_partitions, self.store, with_files(entry, files), self.sieve)
            for files in bundles(unsure)
        ]
        self.opened.update(*context.run(tasks))

    def replace_by_key(self, rows: Scan) -> None:
        """Makes the earlier rows with the keys of these go."""
        if self.key:
            rows = picked(rows, partial(has_values, self.key))
            replaced = [KeySet.of(rows, self.key, self.context)]
            if respellings := self.respellings():
                replaced.append(respellings.between(self.stored(self.key), rows)[0])
            self.sieve = replace(self.sieve, replaced=(*self.sieve.replaced, *filter(None, replaced)))
        self.open()

    def add(self, rows: Scan) -> bool:
        """Adds those of these rows from outside the span that are not there yet. True if there were any."""
        for keys in self.sieve.replaced:
            rows = without(rows, keys)
        has_key = partial(replaces_earlier, self.key, Sieve(None))
        held = joined(without(self.stored(), self.sieve), self.new)
        rows = joined(picked(rows, has_key), surplus(without(rows, has_key), held, self.context))
        if not (rows := spool(rows, self.context)).rows:
            return False
        self.rescued.append(rows)
        self.new = joined(self.new, rows)
        if self.key:
            self.replace_by_key(rows)
        return True

    def is_repeated(self, columns: Columns) -> bool:
        """Whether a row that was read may have the unique value of one that stays."""
        if not columns:  # an index on expressions, in the source's own SQL
            return True
        nulls_count = any(k.columns == columns and not k.nulls_distinct for k in self.entry.definition.keys)
        if self.key and set(self.key) <= set(columns) and not nulls_count:
            return False
        loose = loosely_compared(self.write.plan, columns)
        new = self.new if nulls_count else picked(self.new, partial(has_values, columns))
        keys = KeySet.of(new, columns, self.context, loose)
        return bool(keys and KeySet.of(picked(self.staying(columns), keys), columns, self.context))

    def fetch(
        self,
        selected: ReadPlan,
        columns: Sequence[str],
        rows: Scan,
        keyed_by: Sequence[str],
        loose: Mapping[str, bool] | None = None,
    ) -> Scan:
        """The table's selected rows whose `columns` equal `keyed_by` in one of these `rows`."""
        keys = KeySet.of(rows, keyed_by, self.context, loose).on(columns)
        feed = next((feed for feed in selected.tables if feed.label == self.entry.name), None)
        if not (keys and feed):
            return Scan(self.new.table, [], 0)
        if listed := _listed(feed, rows, zip(columns, keyed_by, strict=True)):
            where = feed.selection.where
            feed = feed.reselected(where=each_of(where and enclosed(where), listed))
        return read_aside(feed, self.write, self.entry.definition, self.context, keys)


def read_aside(
    feed: TablePlan, write: TableWrite, held: Table, context: Context, keys: KeySet | None = None
) -> Scan:
    """The feed's rows, or those with these keys, set aside in the types that the export has."""
    if not feed.selection.columns:  # a value outside the span may have widened a column
        before = {(column.name, column.source_type): column for column in held.columns if column.source_type}
        feed.widen(
            [
                replace(column, type=old.type, form=old.form, near=old.near)
                for column in feed.stored.columns
                if (old := before.get((column.name, column.source_type))) and old.form != "native"
            ]
        )

    def set_aside(scan: Scan) -> Scan:
        return spool(picked(scan, keys) if keys else scan, context)

    fresh = feed.consume(set_aside, write.extra_expressions)
    if address := next(iter(kinds_in(fresh.table.columns)), None):
        raise HaulageError(
            f"the layout of {held.label} computes with {address.label}, whose type depends on all of its "
            f"values, so one span cannot be updated alone. Export to another folder, with a cast in the "
            f"layout, as in CAST({address.label} AS BIGINT)"
        )
    for column in fresh.table.columns:
        if column.hidden:
            raise HaulageError(
                f"the layout of {held.label} uses {column.name}, which the export lacks; {ELSEWHERE}"
            )
    is_same = [(c.name, c.type, c.form) for c in fresh.table.columns] == [
        (c.name, c.type, c.form) for c in held.columns
    ]
    if not is_same and (fresh.rows or not keys):
        raise HaulageError(f"the columns of {held.label} have changed since the export; {ELSEWHERE}")
    return fresh


def has_repeats(store: Store, entry: TableEntry, context: Context, columns: Columns) -> bool:
    """Whether two of the export's rows have the same values in these columns."""
    rows = stored_scan(store, entry, narrowed(entry.definition, set(columns)))
    return KeySet.of(picked(rows, partial(has_values, columns)), columns, context).has_repeats


def _listed(feed: TablePlan, rows: Scan, pairs: Iterable[tuple[str, str]]) -> str | None:
    """A condition that spares the source from sending all of its rows. None if there is no short, sure one.

    Each of `pairs` is a column of the feed, and the column of `rows` that has the wanted values.
    """
    if feed.selection.columns or feed.selection.schema or (rows.rows or 0) > SHORT_LIST:
        return None
    sql = dialect_of(feed.stored.dialect if feed.source.filters else "duckdb")
    for name, wanted in pairs:
        column = rows.table.column(wanted)
        is_text = column.type == TEXT and sql.comparisons.text_takes_any_string
        is_plain = pa.types.is_integer(column.type) or column.type == UUID or is_text
        if is_plain and column.form == "native" and feed.stored.column(name).type == column.type:
            values = {value for batch in rows.batches() for value in batch.column(wanted).to_pylist()}
            if None not in values:
                return sql.among([name], {(sql.value(value),) for value in values})
    return None
