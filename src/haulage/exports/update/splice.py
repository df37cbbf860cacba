"""Joins the rows of one span, just read, to the rows that an export holds outside it.

An archived row goes if it lies in the span, or if a new row has its key. `moved_rows` finds the exceptions.
`overwrites` keeps it all the same if both lie outside the span.
Rows with no key, or a NULL in it, are matched whole and counted, since they may have twins.
Only partitions that lose or gain a row are read whole and written again.

A table has one of three roles:

- A dated table has a time column, which may be a foreign key to another dated table.
- A parent is one that dated rows refer to, directly or not. None of its rows lies in the span.
- Any other is undated. A row of it lies in the span if the dated rows that it belongs to do.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from haulage.errors import DataError, HaulageError
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey
from haulage.exports.data_file import DataFile
from haulage.exports.integrity import bundles
from haulage.exports.reading.source import ExportSource
from haulage.exports.update.changes import Changes, Version
from haulage.exports.update.extent import ELSEWHERE, Extent
from haulage.exports.update.gaps import refuse_gap
from haulage.exports.update.held_span import HeldSpan
from haulage.exports.update.kept_schema import Columns, unique_columns
from haulage.exports.update.moved_rows import MovedRows
from haulage.exports.update.overwrites import Overwrites
from haulage.exports.update.row_identity import refuse_shared_prefixes, require_same_time
from haulage.exports.update.row_sets import (
    NO_ROWS,
    BelongsTo,
    KeySet,
    Mask,
    NotNull,
    Where,
    joined,
    picked,
    without,
)
from haulage.exports.update.sameness import Doubt
from haulage.exports.update.sides import SideFinder
from haulage.exports.update.table_splice import ShapeChanged, TableSplice, spool_source
from haulage.exports.writer.journal import Journal
from haulage.exports.writer.table import TableWrite
from haulage.job.read import Read
from haulage.plan.parts import count_rows
from haulage.scope.row_queries import Link, RowQueries
from haulage.source import Part, Scan, table_named
from haulage.sql.conditions import ALWAYS
from haulage.sql.references import mentioned
from haulage.storage import Store, sha256_of


class Splicer:
    """Turns the writes of one span into writes of all that the export is to hold."""

    def __init__(self, old: Version, extent: Extent, context: Context) -> None:
        self.old, self.extent, self.context = old, extent, context
        selected = extent.read
        source = ExportSource(old.store, old.manifest, Read(source=old.store.url()))
        self.entries = source.entries
        self.rows = RowQueries(source, old.manifest.catalog.tables, context)
        self.times = selected.cut.time_columns
        for label, name in self.times.items():
            if label not in self.entries or name not in self.entries[label].definition.names:
                raise HaulageError(f"the export has no {label}.{name} to tell the span by; {ELSEWHERE}")
        self.dating = {label: link for label in self.times if (link := self._dating_link(label))}
        for plan in selected.tables:
            if plan.label in self.times:
                require_same_time(plan, self.times[plan.label], self.rows, self.dating.get(plan.label))
        columns = {label: self.rows.tables[label].column(name) for label, name in self.times.items()}
        rules = {table_named(name, columns) or "": rule for name, rule in selected.read.rules.items()}
        assert selected.source  # an update is the only step of its job
        dialect = RowQueries(selected.source, selected.catalog.tables, context).sql.name
        self.span = HeldSpan(
            self.rows, selected.read.since, str(selected.read.until), columns, rules, dialect
        )
        self.tables: dict[str, TableSplice] = {}
        self.moved = MovedRows(extent, self.tables, self.times, self.dating, context)
        self.own_times = {label: name for label, name in self.times.items() if label not in self.dating}
        self._begun: dict[str, TableSplice] = {}  # also those that could not be spliced
        self._time_links = list(filter(self._passes_time, self.rows.links))
        finder = SideFinder(self._begun, self.own_times, self._time_links, context)
        self.overwrites = Overwrites(
            old.manifest.catalog, self.tables, self.rows.links, self.own_times, self.moved, finder, context
        )
        self._doubts: dict[str, Doubt | None] = {}
        self._reshaped: dict[str, ShapeChanged] = {}  # by table that is written as the source has it
        self.repeated: dict[str, list[Columns]] = {}  # by table with kept rows: what is no longer unique
        self.kept_undated: dict[str, int] = {}  # by undated table: its kept rows that the source lacks

    def splice(self, writes: Sequence[TableWrite], journal: Journal) -> list[TableWrite]:
        """The writes of the partitions that change, which also list the files of the others.

        A write that cannot be spliced is returned as it is, and `removal` judges its result.
        """
        by_label = {write.plan.label: write for write in writes}
        dated_and_parents = self._with_ancestors(self.times)
        for label, write in by_label.items():
            if label in dated_and_parents:
                self._begin(self._unread(write, self._inside(label)))
        self.moved.follow_moves()
        undated = self._undated(by_label.keys() - dated_and_parents)
        for label in undated:
            self._begin_undated(by_label[label])
        links = [link for link in self.rows.links if {link.child, link.parent} <= self.tables.keys()]
        self.moved.keep_parents(links)
        for label in _parents_first(self.tables, self._time_links):
            self.overwrites.keep_outside(self.tables[label])
        if any(table.held for table in self.tables.values()):
            self.moved.keep_parents(links)
        for table in self.tables.values():
            self.overwrites.drop_cut_twins(table)
        for link in links:
            self._refuse_orphans(link)
        dated = {label: table for label, table in self.tables.items() if label in self.own_times}
        refuse_gap(self.old.manifest, self.extent.read, self.span, dated)
        for label, table in self.tables.items():
            held = table.entry.definition
            refuse_shared_prefixes(table.write.plan, held, table.staying(held.key_columns), table.new)
            self._doubts[label] = self.overwrites.doubt(table)
        for label, table in self.tables.items():
            by_label[label] = self._finish(table, journal, label in undated)
        return list(by_label.values())

    def doubts(self, new: Version, changes: Mapping[str, Changes]) -> dict[str, Doubt]:
        """By table, the rows outside the span that the written version replaces by what may be others."""
        for label, error in self._reshaped.items():
            has_kept_children = any(k.parent == label and k.child in self.repeated for k in self.rows.links)
            if changes[label].losing and has_kept_children:
                raise DataError(str(error))  # kept rows might lose their parents
        for label, table in self._begun.items():
            if label not in self.times and changes[label].changed and not self._doubts.get(label):
                self._doubts[label] = self.overwrites.doubt_written(table, new)
        return {label: doubt for label, doubt in self._doubts.items() if doubt and doubt.rows.rows}

    def _with_ancestors(self, labels: Iterable[str]) -> set[str]:
        found = set(labels)
        while parents := {link.parent for link in self.rows.links if link.child in found} - found:
            found |= parents
        return found

    def _undated(self, labels: Collection[str]) -> list[str]:
        """Those of the undated tables whose archived rows are to be kept, with parents before their children."""
        kept = [label for label, entry in self.entries.items() if label in labels and entry.restorable]
        return _parents_first(kept, self.rows.links)

    def _passes_time(self, link: Link) -> bool:
        """Whether the child's rows take their time from this parent. A customer takes none from its last order."""
        if link.child in self.times:
            return link == self.dating.get(link.child)
        if link.parent in self.times:
            return link.child not in self._with_ancestors([link.parent])
        return link.child != link.parent

    def _inside(self, label: str) -> Mask:
        if label not in self.times:
            return NO_ROWS
        condition = self.span.cut(label, ALWAYS)
        return Where(condition, mentioned(condition, self.rows.tables[label].names))

    def _begin_undated(self, write: TableWrite) -> None:
        label = write.plan.label
        parents = []
        for link in self.rows.links:
            parent = self.tables.get(link.parent)
            if link.child == label and parent and parent.inside is not NO_ROWS:
                theirs = link.key.parent_columns
                rows = joined(parent.archived({*theirs, *parent.in_span.columns}), parent.new)
                keys = KeySet.of(picked(rows, parent.in_span), theirs, self.context)
                parents.append(keys.on(link.key.columns))
        table = self._unread(write, BelongsTo(tuple(parents)) if parents else NO_ROWS)
        try:
            self._begin(table)
        except ShapeChanged as error:
            self._reshaped[label] = error

    def _unread(self, write: TableWrite, inside: Mask) -> TableSplice:
        entry = self.entries[write.plan.label]
        return TableSplice(self.old.store, self.context, write, entry, Scan(entry.definition, [], 0), inside)

    def _begin(self, table: TableSplice) -> None:
        """Reads a table's new rows, and marks the archived ones that they replace."""
        label, write, entry, context = table.entry.name, table.write, table.entry, self.context
        context.progress.stage(label, None)
        self._begun[label] = table
        table.key = self._replacing_key(table)
        if label not in self.times and not table.key:
            return  # a changed row could not be told from a purged one, and would be kept twice
        table.new = spool_source(write.plan, write, entry.definition, context)
        if label not in self.times or self._is_parent(label):  # then rows from outside the span were read too
            table.drop_archived_twins()
        table.replace_by_key(table.new)
        self.tables[label] = table

    def _replacing_key(self, table: TableSplice) -> Sequence[str]:
        """The columns by which new rows replace archived ones. Empty if none can stand for one outside the span."""
        held, key = table.entry.definition, table.identity
        referred = [link.key.parent_columns for link in self.rows.links if link.parent == held.label]
        if held.label not in self.times:  # all of its rows are read, so they can be replaced in groups
            return key or next(iter(referred), table.inside.columns)
        if referred or self._is_parent(held.label):  # whose rows may come along from outside the span
            return key
        time = held.column(self.times[held.label])
        if pa.types.is_temporal(time.near or time.type):
            return () if time.name in key and time.form == "native" else key
        # Keyless rows that take their parent's time move with it, and so are replaced as a group.
        link = self.dating.get(held.label)
        return key or (link.key.columns if link else ())

    def _is_parent(self, label: str) -> bool:
        """Whether a foreign key in the source refers to the table."""
        tables = self.extent.read.tables[0].catalog.tables
        return any(key.parent == label for table in tables for key in table.foreign_keys)

    def _dating_link(self, label: str) -> Link | None:
        """The foreign key by which the table's rows take their parents' time, if they do."""
        links = (link for link in self.rows.links if link.child == label and link.parent in self.times)
        time = self.rows.tables[label].column(self.times[label])
        if pa.types.is_temporal(time.near or time.type):
            return None
        return next((link for link in links if time.name in link.key.columns and link.parent != label), None)

    def _refuse_orphans(self, link: Link) -> None:
        """Refuses if rows refer to a value, other than the key, that only the parent's unwritten version has."""
        child, parent = self.tables[link.child], self.tables[link.parent]
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        if set(theirs) <= set(parent.key) or not parent.key:
            return
        both = list(dict.fromkeys([*parent.key, *theirs]))
        going = picked(picked(parent.opened_rows(), parent.outgoing), NotNull(theirs))
        gone = KeySet.of(without(going, KeySet.of(parent.new, both, context)), theirs, context)
        changed = f"a value of {link.parent} ({', '.join(theirs)}) that has changed since the export"
        if gone and count_rows(picked(child.staying(ours), gone.on(ours))):
            raise DataError(f"rows of {link.child} from outside the span refer to {changed}; {ELSEWHERE}")
        for ignored in parent.ignored:
            unwritten = without(
                picked(ignored, NotNull(theirs)), KeySet.of(parent.staying(both), both, context)
            )
            if count_rows(picked(child.new, KeySet.of(unwritten, theirs, context).on(ours))):
                raise DataError(
                    f"rows of {link.child} refer to {changed}, in a row outside the span; {ELSEWHERE}"
                )

    def _finish(self, table: TableSplice, journal: Journal, is_undated: bool) -> TableWrite:
        """The write of the table's staying and new rows."""
        write, entry, new, context = table.write, table.entry, table.new, self.context
        partitioner = Partitioner(write.template, new.table)
        table.opened.add(())  # a whole table
        table.opened.update(*context.run([partial(_partitions, part, partitioner) for part in new.parts]))
        checks = [
            partial(_untouched, self.old.store, journal, files, [f.key in table.opened for f in files])
            for files in bundles(entry.files)
        ]
        untouched = [file for files in context.run(checks) for file in files]
        if is_undated:
            self.kept_undated[entry.name] = table.count_purged()
        if not is_undated or self.kept_undated[entry.name] or table.held:
            unique = unique_columns(entry.definition)
            self.repeated[entry.name] = [columns for columns in unique if table.is_repeated(columns)]
        scan = replace(joined(without(table.opened_rows(), table.outgoing), new), table=new.table)
        return replace(write, plan=write.plan.with_rows(scan), untouched=untouched)


def _parents_first(labels: Iterable[str], links: Sequence[Link]) -> list[str]:
    pending = list(labels)
    ordered: list[str] = []
    while pending:
        waiting = {k.child for k in links if k.parent in pending and k.parent != k.child}
        ordered += [label for label in pending if label not in waiting] or pending[:1]  # a cycle
        pending = [label for label in pending if label not in ordered]
    return ordered


def _partitions(part: Part, partitioner: Partitioner) -> set[PartitionKey]:
    return {key for batch in filter(len, part.batches()) for key in partitioner.group(batch)[1]}


def _untouched(
    store: Store, journal: Journal, files: Sequence[DataFile], are_opened: Sequence[bool]
) -> list[DataFile]:
    """Keeps the files that are not opened, and checks the others, so that no damage passes into a new file."""
    kept = []
    for file, is_opened in zip(files, are_opened, strict=True):
        if not is_opened and (adopted := journal.keep(file)):
            kept.append(adopted)
        elif not is_opened or sha256_of(store, file.path) != file.sha256:
            raise DataError(f"{store.url(file.path)} is damaged; restore it from a copy, or {ELSEWHERE}")
    return kept
