"""Joins the rows of one span, just read, to the rows that an export holds outside it.

An earlier row goes if it lies in the span, or if a row just read has its key. Two kinds of row are then
rescued: those whose time has moved out of the span, and the parents that the remaining rows need.
Only partitions that lose or gain a row are read whole and written again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from haulage.archive.changes import row_key, with_files
from haulage.archive.export_source import ExportSource, stored_scan
from haulage.archive.integrity import bundles
from haulage.archive.kept_schema import Columns, unique_columns
from haulage.archive.keyset import KeySet, picked, without
from haulage.archive.manifest import Manifest, TableEntry
from haulage.archive.scope.rows import SHORT_LIST, Link, Rows
from haulage.archive.scope.span import Span
from haulage.archive.selection import Selected
from haulage.archive.update import ELSEWHERE, Extent, all_of_time
from haulage.databases.dialect import dialect_of
from haulage.engine.compare.differences import compare
from haulage.engine.read.feed import Feed, count_rows
from haulage.engine.sorting.spill import spool
from haulage.engine.tasks.context import Context
from haulage.engine.write.journal import DataFile, Journal
from haulage.engine.write.partitioner import Partitioner
from haulage.engine.write.table import TableWrite
from haulage.engine.write.template import PartitionKey
from haulage.errors import DataError, HaulageError
from haulage.job.read import Read
from haulage.schema import TEXT, UUID, Table
from haulage.source import Part, Scan, table_named
from haulage.sql.conditions import ALWAYS, each_of, enclosed
from haulage.sql.references import mentioned
from haulage.storage import Store, sha256_of
from haulage.values.arrays import Numbers, present
from haulage.values.expressions import evaluate
from haulage.values.json_sql.kinds import kinds_in
from haulage.values.masks import as_mask


@dataclass(frozen=True)
class _Sieve:
    """A `Mask` of the earlier rows that go."""

    inside: str | None  # the condition for those in the span
    replaced: tuple[KeySet, ...] = ()  # the keys of the rows that were read
    spared: tuple[KeySet, ...] = ()  # rows in the span that stay, unless they are replaced

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        goes = as_mask(evaluate(batch, [self.inside])[0]) if self.inside else np.zeros(len(batch), bool)
        for keys in self.spared:
            goes = goes & ~keys(batch)
        for keys in self.replaced:
            goes = goes | keys(batch)
        return goes

    def columns(self, table: Table) -> set[str]:
        keyed = (name for keys in (*self.replaced, *self.spared) for name in keys.columns)
        return {*keyed, *mentioned(self.inside or "", table.names)}


@dataclass
class _Splice:
    """The work on one table."""

    write: TableWrite
    entry: TableEntry
    key: Sequence[str]  # by which a row that is read replaces earlier ones; empty if nothing tells
    sieve: _Sieve
    new: Scan  # all that was read from the source, set aside
    rescued: list[Scan] = field(default_factory=list)  # those of them that are from outside the span
    opened: set[PartitionKey] = field(default_factory=set)  # the partitions that lose a row


class Splicer:
    def __init__(
        self, store: Store, earlier: Manifest, extent: Extent, journal: Journal, context: Context
    ) -> None:
        self.store, self.extent, self.journal, self.context = store, extent, journal, context
        selected = extent.read
        source = ExportSource(store, earlier, Read(source=store.url()))
        self.entries = source.entries
        self.rows = Rows(source, earlier.catalog.tables, context)
        self.cut: dict[str, str] = selected.cut["time_columns"]
        for label, name in self.cut.items():
            if label not in self.entries or name not in self.entries[label].definition.names:
                raise HaulageError(f"the export has no {label}.{name} to tell the span by; {ELSEWHERE}")
        columns = {label: self.rows.tables[label].column(name) for label, name in self.cut.items()}
        rules = {table_named(name, columns) or "": rule for name, rule in selected.read.rules.items()}
        self.span = Span(self.rows, selected.read.since, str(selected.read.until), columns, rules)
        self.repeated: dict[str, list[Columns]] = {}  # by spliced table: what is no longer unique
        # The rows that are kept may need parents that the source no longer has.
        self.parents: set[str] = set()
        for _ in self.entries:
            self.parents |= {
                link.parent for link in self.rows.links if link.child in {*self.cut, *self.parents}
            }

    def splice(self, writes: Sequence[TableWrite]) -> list[TableWrite]:
        """The writes of the partitions that change, which also list the files of the others."""
        spliced = self.cut.keys() | self.parents
        tables = {w.feed.label: self._begin(w) for w in writes if w.feed.label in spliced}
        for label, table in tables.items():
            if label in self.cut:
                self._rescue_moved(table)
        links = [link for link in self.rows.links if link.child in tables and link.parent in tables]
        rescued = 1
        while rescued:  # a parent that is rescued may need parents of its own
            rescued = sum(self._rescue_parents(k, tables[k.child], tables[k.parent]) for k in links)
        return [self._finish(tables[w.feed.label]) if w.feed.label in tables else w for w in writes]

    def _begin(self, write: TableWrite) -> _Splice:
        label, context = write.feed.label, self.context
        entry = self.entries[label]
        context.progress.stage(label, None)
        fresh = self._read(write.feed, write, entry.definition)
        key = self._key(entry.definition)
        inside = self.span.cut(label, ALWAYS) if label in self.cut else None
        replaced = (KeySet.of(fresh, key, context),) if key else ()
        table = _Splice(write, entry, key, _Sieve(inside, replaced), fresh)
        self._open(table)
        return table

    def _open(self, table: _Splice) -> None:
        """Finds the partitions that lose a row."""
        entry, context = table.entry, self.context
        unsure = [file for file in entry.files if file.key not in table.opened]
        context.progress.stage(f"{entry.name}: finding the span", sum(file.rows for file in unsure))
        tasks = [
            partial(_losing, self.store, with_files(entry, files), table.sieve) for files in bundles(unsure)
        ]
        table.opened.update(*context.run(tasks))

    def _read(self, feed: Feed, write: TableWrite, held: Table, keys: KeySet | None = None) -> Scan:
        """The feed's rows, or those with these keys, set aside in the types that the export has."""
        if not feed.selection.columns:  # a value outside the span may have widened a column
            before = {
                (column.name, column.source_type): column for column in held.columns if column.source_type
            }
            feed.refit(
                [
                    replace(column, type=old.type, form=old.form, near=old.near)
                    for column in feed.stored.columns
                    if (old := before.get((column.name, column.source_type))) and old.form != "native"
                ]
            )

        def set_aside(scan: Scan) -> Scan:
            return spool(picked(scan, keys) if keys else scan, self.context)

        fresh = feed.consume(set_aside, write.carried)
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

    def _key(self, table: Table) -> Sequence[str]:
        """Empty where no row just read can stand for one outside the span."""
        key = row_key(table)
        referred = [link.key.parent_columns for link in self.rows.links if link.parent == table.label]
        if referred:
            return key or referred[0]
        time = table.column(self.cut[table.label])
        if pa.types.is_temporal(time.near or time.type):
            return () if time.name in key and time.form == "native" else key
        # Keyless rows that take their parent's time move with it, and so are replaced as a group.
        link = self._dating_link(table.label)
        return key or (link.key.columns if link else ())

    def _dating_link(self, label: str) -> Link | None:
        """The foreign key by which the table's rows take their parents' time, if they do."""
        links = (link for link in self.rows.links if link.child == label and link.parent in self.cut)
        time = self.rows.tables[label].column(self.cut[label])
        if pa.types.is_temporal(time.near or time.type):
            return None
        return next((link for link in links if time.name in link.key.columns), None)

    def _opened_rows(self, table: _Splice) -> Scan:
        files = [file for file in table.entry.files if file.key in table.opened]
        return stored_scan(self.store, with_files(table.entry, files), table.entry.definition)

    def _staying(self, table: _Splice, columns: Sequence[str]) -> Scan:
        """These columns of the earlier rows that stay."""
        held = table.entry.definition
        narrow = _narrowed(held, {*columns, *table.sieve.columns(held)})
        return without(stored_scan(self.store, table.entry, narrow), table.sieve)

    def _is_repeated(self, table: _Splice, columns: Columns) -> bool:
        """Whether a row that was read may have the unique value of one that stays."""
        if not columns:  # an index on expressions, in the source's own SQL
            return True
        if table.key and set(table.key) <= set(columns):
            return False
        keys = KeySet.of(picked(table.new, partial(_has_values, columns)), columns, self.context)
        return bool(keys and KeySet.of(picked(self._staying(table, columns), keys), columns, self.context))

    def _leaving(self, table: _Splice) -> Scan:
        """The earlier rows that go with no row in their place, set aside."""
        rows = picked(self._opened_rows(table), table.sieve)
        for keys in table.sieve.replaced:
            rows = without(rows, keys)
        return spool(rows, self.context)

    def _rescue_moved(self, table: _Splice) -> None:
        """Adds, as the source has them now, the rows whose time has moved out of the span."""
        label, leaving = table.entry.name, self._leaving(table)
        if not leaving.rows:
            return
        if table.key and (self.cut[label] not in table.key or self._dating_link(label)):
            self._add(table, self._fetch(self._unbounded, table, table.key, leaving, table.key))
        elif others := [name for name in leaving.table.names if name != self.cut[label]]:
            self._rescue_lookalikes(table, leaving, others)

    def _rescue_lookalikes(self, table: _Splice, leaving: Scan, others: Sequence[str]) -> None:
        """With no key, a moved row is one that the export lacks, and that differs only in its time.

        That may be chance, but then it is still a row of the source that the export stands for.
        """
        context, names = self.context, leaving.table.names
        counts = compare(leaving, table.new, (), context, kinds=("extra",)).counts  # unlike hashes, bounded
        if not counts:
            return
        leaving = spool(without(leaving, KeySet.of(table.new, names, context)), context)
        found = self._fetch(self.extent.held, table, others, leaving, others)
        if not found.rows:
            return
        found = without(found, _Sieve(table.sieve.inside))
        stored = stored_scan(self.store, table.entry, table.entry.definition)
        known = KeySet.of(picked(stored, KeySet.of(found, names, context)), names, context)
        table.key = row_key(table.entry.definition)
        self._add(table, spool(without(found, known), context))

    def _rescue_parents(self, link: Link, child: _Splice, parent: _Splice) -> bool:
        """Keeps or adds the parents that the child's rows would lack. True if there were any."""
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        is_rescued = False
        for rows in list(child.rescued):
            known = KeySet.of(picked(parent.new, KeySet.of(rows, ours, context).on(theirs)), theirs, context)
            orphans = spool(without(rows, known.on(ours)), context)
            is_rescued |= self._add(parent, self._fetch(self._unbounded, parent, theirs, orphans, ours))
        if link.parent not in self.cut or not (leaving := KeySet.of(self._leaving(parent), theirs, context)):
            return is_rescued
        if needed := KeySet.of(picked(self._staying(child, ours), leaving.on(ours)), ours, context):
            parent.sieve = replace(parent.sieve, spared=(*parent.sieve.spared, needed.on(theirs)))
        return is_rescued or bool(needed)

    @cached_property
    def _unbounded(self) -> Selected:
        return all_of_time(self.extent.read)

    def _fetch(
        self, selected: Selected, table: _Splice, columns: Sequence[str], rows: Scan, keyed_by: Sequence[str]
    ) -> Scan:
        """The table's selected rows whose `columns` equal `keyed_by` in one of these `rows`."""
        keys = KeySet.of(rows, keyed_by, self.context).on(columns)
        feed = next((feed for feed in selected.feeds if feed.label == table.entry.name), None)
        if not (keys and feed):
            return Scan(table.new.table, [], 0)
        if listed := _listed(feed, rows, zip(columns, keyed_by, strict=True)):
            where = feed.selection.where
            feed = feed.reselected(where=each_of(where and enclosed(where), listed))
        return self._read(feed, table.write, table.entry.definition, keys)

    def _add(self, table: _Splice, rows: Scan) -> bool:
        """Adds those of these rows from outside the span that are not there yet. True if there were any."""
        for keys in table.sieve.replaced:
            rows = without(rows, keys)
        if not (rows := spool(rows, self.context)).rows:
            return False
        table.rescued.append(rows)
        total = (table.new.rows or 0) + rows.rows
        table.new = replace(table.new, parts=[*table.new.parts, *rows.parts], rows=total)
        if table.key:
            keys = KeySet.of(rows, table.key, self.context)
            table.sieve = replace(table.sieve, replaced=(*table.sieve.replaced, keys))
            self._open(table)
        return True

    def _finish(self, table: _Splice) -> TableWrite:
        write, entry, new, context = table.write, table.entry, table.new, self.context
        partitioner = Partitioner(write.template, new.table)
        table.opened.add(())  # a whole table
        table.opened.update(*context.run([partial(_partitions, part, partitioner) for part in new.parts]))
        checks = [
            partial(_checked, self.store, self.journal, files, [f.key in table.opened for f in files])
            for files in bundles(entry.files)
        ]
        untouched = [file for files in context.run(checks) for file in files]
        unique = unique_columns(entry.definition)
        self.repeated[entry.name] = [columns for columns in unique if self._is_repeated(table, columns)]
        old = without(self._opened_rows(table), table.sieve)
        scan = Scan(new.table, [*old.parts, *new.parts], (old.rows or 0) + (new.rows or 0))
        return replace(write, feed=_Spliced(write.feed, scan), untouched=untouched)


class _Spliced(Feed):
    def __init__(self, feed: Feed, scan: Scan) -> None:
        super().__init__(feed.source, feed.stored, feed.selection, feed.context)
        self._scan = scan

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        return self._scan


def _listed(feed: Feed, rows: Scan, pairs: Iterable[tuple[str, str]]) -> str | None:
    """A condition that spares the source from sending all of its rows. None if there is no short, sure one.

    Each of `pairs` is a column of the feed, and the column of `rows` that has the wanted values.
    """
    if feed.selection.columns or feed.selection.schema or (rows.rows or 0) > SHORT_LIST:
        return None
    sql = dialect_of(feed.stored.dialect if feed.source.filters else "duckdb")
    for name, wanted in pairs:
        column = rows.table.column(wanted)
        is_text = column.type == TEXT and sql.name in ("sqlite", "duckdb")  # a server's may be any type
        is_plain = pa.types.is_integer(column.type) or column.type == UUID or is_text
        if is_plain and column.form == "native" and feed.stored.column(name).type == column.type:
            values = {value for batch in rows.batches() for value in batch.column(wanted).to_pylist()}
            if None not in values:
                return sql.among([name], {(sql.value(value),) for value in values})
    return None


def _has_values(columns: Sequence[str], batch: pa.RecordBatch) -> Numbers:
    has_all: Numbers = np.all([present(batch.column(name)) for name in columns], axis=0)
    return has_all


def _partitions(part: Part, partitioner: Partitioner) -> set[PartitionKey]:
    return {key for batch in filter(len, part.batches()) for key in partitioner.group(batch)[1]}


def _narrowed(table: Table, names: set[str]) -> Table:
    return replace(table, columns=tuple(c for c in table.columns if c.name in names) or table.columns[:1])


def _losing(store: Store, entry: TableEntry, sieve: _Sieve) -> set[PartitionKey]:
    """The partitions that lose a row. Only the columns that decide it are read."""
    narrow = _narrowed(entry.definition, sieve.columns(entry.definition))
    return {
        file.key
        for file in entry.files
        if count_rows(without(stored_scan(store, with_files(entry, [file]), narrow), sieve)) != file.rows
    }


def _checked(
    store: Store, journal: Journal, files: Sequence[DataFile], are_opened: Sequence[bool]
) -> list[DataFile]:
    """The files that stay as they are. Damage to the others must not pass into a new file."""
    kept = []
    for file, is_opened in zip(files, are_opened, strict=True):
        if not is_opened and (adopted := journal.keep(file)):
            kept.append(adopted)
        elif not is_opened or sha256_of(store, file.path) != file.sha256:
            raise DataError(f"{store.url(file.path)} is damaged; restore it from a copy, or {ELSEWHERE}")
    return kept
