"""One table in an update of one span: its archived rows, which of those go, and the rows that were read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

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
from haulage.exports.update.extent import ELSEWHERE
from haulage.exports.update.kept_schema import Columns
from haulage.exports.update.row_identity import Respellings, loosely_compared, matching_key
from haulage.exports.update.row_sets import (
    NO_ROWS,
    AnyOf,
    Except,
    KeySet,
    Mask,
    NotNull,
    joined,
    picked,
    surplus,
    without,
)
from haulage.exports.writer.table import TableWrite
from haulage.plan.parts import count_rows
from haulage.plan.table_plan import TablePlan
from haulage.schema import TEXT, UUID, Table
from haulage.scope.row_queries import SHORT_LIST
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sql.conditions import each_of, enclosed
from haulage.storage import Store


class ShapeChanged(HaulageError):
    """The source's rows cannot be written together with the archived ones."""


@dataclass
class TableSplice:
    """Works out one table's rows: the archived ones that are not `outgoing`, and the `new` ones."""

    store: Store
    context: Context
    write: TableWrite
    entry: TableEntry
    new: Scan  # all that was read from the source, spooled
    inside: Mask = NO_ROWS  # the rows whose time, as the export knows it, is in the span
    key: Sequence[str] = ()  # by which a new row replaces archived ones, singly or as a group
    entered: Mask = NO_ROWS  # the rows whose parent has moved into the span
    replaced: list[KeySet] = field(default_factory=list)  # the keys of the new rows
    respelled: list[KeySet] = field(default_factory=list)  # old spellings of those keys
    held: list[KeySet] = field(default_factory=list)  # rows that stay as they are, though they were read
    ignored: list[Scan] = field(default_factory=list)  # the source's versions of those
    outdated: int = 0  # how many of the held rows differ from those
    needed: list[KeySet] = field(default_factory=list)  # rows in the span that kept rows refer to
    from_outside: list[Scan] = field(default_factory=list)  # the new rows that were fetched by key
    opened: set[PartitionKey] = field(default_factory=set)  # the partitions that lose a row

    @cached_property
    def identity(self) -> Columns:
        """The columns that identify a row both in the source and in the export. Empty if none do."""
        return matching_key(self.write.plan, self.entry.definition, self._has_repeats)

    @property
    def in_span(self) -> Mask:
        """The archived rows that the update may remove."""
        return AnyOf((self.inside, self.entered))

    @property
    def superseded(self) -> Mask:
        """The archived rows whose key a new row has."""
        return Except(AnyOf((*self.replaced, *self.respelled)), AnyOf(tuple(self.held)))

    @property
    def outgoing(self) -> Mask:
        """The archived rows that go."""
        return AnyOf((Except(self.in_span, AnyOf(tuple(self.needed))), self.superseded))

    def archived(self, columns: Iterable[str] = ()) -> Scan:
        """The archived rows: these columns of them, or else all."""
        held = self.entry.definition
        return stored_scan(self.store, self.entry, _narrowed(held, set(columns or held.names)))

    def opened_rows(self) -> Scan:
        """The archived rows of the partitions that lose one."""
        files = [file for file in self.entry.files if file.key in self.opened]
        return stored_scan(self.store, with_files(self.entry, files), self.entry.definition)

    def staying(self, columns: Sequence[str]) -> Scan:
        """These columns of the archived rows that stay."""
        return without(self.archived({*columns, *self.outgoing.columns}), self.outgoing)

    def leaving(self) -> Scan:
        """The archived rows that go with no row in their place, spooled."""
        return spool(picked(self.opened_rows(), Except(self.outgoing, self.superseded)), self.context)

    def respellings(self) -> Respellings | None:
        """What finds keys that the source now spells otherwise. None if only equal values make an equal key."""
        loose = loosely_compared(self.write.plan, self.key)
        return Respellings(self.write.plan, self.key, loose) if loose else None

    def open_partitions(self) -> None:
        """Finds the partitions that lose a row."""
        entry, context = self.entry, self.context
        unsure = [file for file in entry.files if file.key not in self.opened]
        context.progress.stage(f"{entry.name}: finding the span", sum(file.rows for file in unsure))
        tasks = [
            partial(_losing_partitions, self.store, with_files(entry, files), self.outgoing)
            for files in bundles(unsure)
        ]
        self.opened.update(*context.run(tasks))

    def drop_archived_twins(self) -> None:
        """Takes out of `new` the keyless rows from outside the span that the export has already."""
        replacing = AnyOf((self.inside, NotNull(self.key))) if self.key else self.inside
        others = spool(without(self.new, replacing), self.context)
        if others.rows:
            others = surplus(others, self.archived(), self.context)
            self.new = spool(joined(picked(self.new, replacing), others), self.context)

    def replace_by_key(self, rows: Scan) -> None:
        """Makes the archived rows with the keys of these go."""
        if self.key:
            rows = picked(rows, NotNull(self.key))
            if keys := KeySet.of(rows, self.key, self.context):
                self.replaced.append(keys)
            if respellings := self.respellings():
                self.respelled.append(respellings.between(self.archived(self.key), rows)[0])
        self.open_partitions()

    def add(self, rows: Scan) -> bool:
        """Adds those of these rows from outside the span that are not there yet. True if there were any."""
        rows = without(rows, AnyOf((self.superseded, *self.held)))
        has_key = NotNull(self.key) if self.key else NO_ROWS
        held = joined(without(self.archived(), self.outgoing), self.new)
        rows = joined(picked(rows, has_key), surplus(without(rows, has_key), held, self.context))
        rows = spool(rows, self.context)
        if not rows.rows:
            return False
        self.from_outside.append(rows)
        self.new = joined(self.new, rows)
        if self.key:
            self.replace_by_key(rows)
        return True

    def replaced_by(self, rows: Scan) -> Mask:
        """The archived rows that have the key of one of these, however it is spelled."""
        keys = KeySet.of(rows, self.key, self.context)
        if respellings := self.respellings():
            return AnyOf((keys, respellings.between(self.archived(self.key), rows)[0]))
        return keys

    def hold(self, rows: Scan) -> None:
        """Keeps these archived rows in place of the new ones with their keys."""
        keys = [KeySet.of(rows, self.key, self.context)]
        if respellings := self.respellings():
            keys.append(respellings.between(rows, self.new)[1])
        self.held += keys
        self.outdated += rows.rows or 0
        self.ignored.append(spool(picked(self.new, AnyOf(tuple(keys))), self.context))
        self.new = spool(without(self.new, AnyOf(tuple(keys))), self.context)

    def count_purged(self) -> int:
        """Counts the archived rows that stay, and that the source does not have in any version."""
        ignored = sum(rows.rows or 0 for rows in self.ignored)
        return max(0, count_rows(self.staying(())) - ignored)

    def is_repeated(self, columns: Columns) -> bool:
        """Whether a new row may have the unique value of one that stays."""
        if not columns:  # an index on expressions, in the source's own SQL
            return True
        nulls_count = any(k.columns == columns and not k.nulls_distinct for k in self.entry.definition.keys)
        if self.key and set(self.key) <= set(columns) and not nulls_count:
            return False
        loose = loosely_compared(self.write.plan, columns)
        new = self.new if nulls_count else picked(self.new, NotNull(columns))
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
        """Reads the table's selected rows whose `columns` equal `keyed_by` in one of these `rows`."""
        keys = KeySet.of(rows, keyed_by, self.context, loose).on(columns)
        plan = next((plan for plan in selected.tables if plan.label == self.entry.name), None)
        if not (keys and plan):
            return Scan(self.new.table, [], 0)
        if listed := _key_condition(plan, rows, zip(columns, keyed_by, strict=True)):
            where = plan.selection.where
            plan = plan.reselected(where=each_of(enclosed(where) if where else None, listed))
        return spool_source(plan, self.write, self.entry.definition, self.context, keys)

    def _has_repeats(self, columns: Columns) -> bool:
        rows = picked(self.archived(columns), NotNull(columns))
        return bool(KeySet.of(rows, columns, self.context).repeats())


def spool_source(
    plan: TablePlan, write: TableWrite, held: Table, context: Context, keys: KeySet | None = None
) -> Scan:
    """Spools the plan's rows, or those with these keys, in the types of `held`, the export's definition."""
    if not plan.selection.columns:  # a value outside the span may have widened a column
        before = {(column.name, column.source_type): column for column in held.columns if column.source_type}
        plan.widen(
            [
                replace(column, type=old.type, form=old.form, near=old.near)
                for column in plan.stored.columns
                if (old := before.get((column.name, column.source_type))) and old.form != "native"
            ]
        )

    def spooled(scan: Scan) -> Scan:
        return spool(picked(scan, keys) if keys else scan, context)

    fresh = plan.consume(spooled, write.extra_expressions)
    if address := next(iter(kinds_in(fresh.table.columns)), None):
        raise ShapeChanged(
            f"the layout of {held.label} computes with {address.label}, whose type depends on all of its "
            f"values, so one span cannot be updated alone. Export to another folder, with a cast in the "
            f"layout, as in CAST({address.label} AS BIGINT)"
        )
    if hidden := [column.name for column in fresh.table.columns if column.hidden]:
        raise ShapeChanged(
            f"the layout of {held.label} uses {hidden[0]}, which the export lacks; {ELSEWHERE}"
        )
    if _shape(fresh.table) != _shape(held) and (fresh.rows or not keys):
        raise ShapeChanged(f"the columns of {held.label} have changed since the export; {ELSEWHERE}")
    return fresh


def _shape(table: Table) -> list[tuple[str, pa.DataType, str]]:
    return [(column.name, column.type, column.form) for column in table.columns]


def _narrowed(table: Table, names: set[str]) -> Table:
    return replace(table, columns=tuple(c for c in table.columns if c.name in names) or table.columns[:1])


def _losing_partitions(store: Store, entry: TableEntry, outgoing: Mask) -> set[PartitionKey]:
    """The partitions that lose a row. Only the columns that decide it are read."""
    narrow = _narrowed(entry.definition, set(outgoing.columns))
    return {
        file.key
        for file in entry.files
        if count_rows(without(stored_scan(store, with_files(entry, [file]), narrow), outgoing)) != file.rows
    }


def _key_condition(plan: TablePlan, rows: Scan, pairs: Iterable[tuple[str, str]]) -> str | None:
    """A condition that saves the source from sending all of its rows. None if there is no short, exact one.

    Each of `pairs` is a column of the plan, and the column of `rows` that has the wanted values.
    """
    if plan.selection.columns or plan.selection.schema or (rows.rows or 0) > SHORT_LIST:
        return None
    sql = dialect_of(plan.dialect)
    for name, wanted in pairs:
        column = rows.table.column(wanted)
        is_text = column.type == TEXT and sql.comparisons.text_takes_any_string
        is_plain = pa.types.is_integer(column.type) or column.type == UUID or is_text
        if is_plain and column.form == "native" and plan.stored.column(name).type == column.type:
            values = {value for batch in rows.batches() for value in batch.column(wanted).to_pylist()}
            if None not in values:
                return sql.among([name], {(sql.value(value),) for value in values})
    return None
