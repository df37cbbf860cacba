"""Applies one rule to every table: an archived row outside the span stays as it is, unless its time has moved in.

Only rows with no time at all follow the source. Where the source's row with the same key may be another row,
neither keeping nor replacing is right, and the update is refused. `sameness` weighs the evidence for that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from haulage.arrow.text import to_text
from haulage.compare.normalize import Normalizer, as_exported
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.exports.reading.source import stored_scan
from haulage.exports.update.changes import Version, row_key
from haulage.exports.update.counters import key_counter
from haulage.exports.update.moved_rows import MovedRows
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
from haulage.exports.update.sameness import Doubt, Sameness
from haulage.exports.update.sides import SideFinder
from haulage.exports.update.table_splice import TableSplice
from haulage.plan.parts import map_batches
from haulage.schema import Catalog, Column
from haulage.scope.row_queries import Link
from haulage.source import Scan


@dataclass(frozen=True)
class Overwrites:
    """Keeps the archived rows outside the span from being overwritten, and finds those that it cannot keep."""

    earlier: Catalog  # the export's
    tables: Mapping[str, TableSplice]
    links: Sequence[Link]
    times: Mapping[str, str]  # by table, the column with its rows' own time
    moved: MovedRows
    finder: SideFinder
    context: Context
    _reused: dict[str, Doubt] = field(default_factory=dict)  # by table: what `keep_outside` could not keep

    def keep_outside(self, table: TableSplice) -> None:
        """Ignores the source's changes to the table's rows outside the span. Call it for parents first."""
        label, context = table.entry.name, self.context
        sides = self.finder.sides(label)
        if not table.key or sides.outside is NO_ROWS:
            return
        outside = picked(self._replaced(table), sides.outside)
        rows = spool(surplus(outside, table.new, context), context)
        if not rows.rows:
            return
        # A purge may point a row at the default parent, which is no move into the span.
        links = (link.key for link in self._links_from(table, rows))
        defaulted = [name for key in links if key.on_delete == "SET DEFAULT" for name in key.columns]
        is_defaulted = self._orphaned(table, rows, defaulted)
        has_moved_in = Except(table.replaced_by(picked(table.new, sides.inside)), is_defaulted)
        rows = spool(without(rows, has_moved_in), context)
        if self._is_keyed(table):
            rest = [name for name in rows.table.names if name in table.key or name not in defaulted]
            changed = without(rows, KeySet.of(table.new, rest, context)) if defaulted else rows
            doubt = self._sameness(table, table.key).doubt(changed, table.new)
            if doubt.rows.rows:
                self._reused[label] = doubt
                rows = spool(without(rows, KeySet.of(doubt.rows, table.key, context)), context)
        if rows.rows:
            table.hold(rows)

    def doubt(self, table: TableSplice) -> Doubt | None:
        """The rows that may be overwritten by others. Those with no key are for `removal` to judge."""
        if not self._is_keyed(table):
            return None
        sameness, replaced = self._sameness(table, table.key), self._replaced(table)
        if sameness.counter:  # a row in the span may go, but kept rows must not pass to another
            inside = picked(picked(table.opened_rows(), table.in_span), table.superseded)
            replaced = joined(replaced, picked(inside, self._referred_to(table)))
        if not (reused := self._reused.get(table.entry.name)):
            return sameness.doubt(replaced, table.new)
        replaced = without(replaced, KeySet.of(reused.rows, table.key, self.context))
        return replace(reused, rows=joined(reused.rows, sameness.doubt(replaced, table.new).rows))

    def doubt_written(self, table: TableSplice, new: Version) -> Doubt | None:
        """The same for a table with no time whose columns have changed, or whose key the source lacks.

        It was read whole, and its rows are matched as they are for the counts.
        """
        entry, read = new.entries[table.entry.name], table.new
        if entry.name not in self.tables:
            read = stored_scan(new.store, entry, entry.definition)
        before, after = _comparable(table.archived(), read)
        shared, context = set(before.table.names), self.context
        keys = (table.identity, row_key(entry.definition), row_key(table.entry.definition))
        if not (key := next((key for key in keys if key and shared.issuperset(key)), None)):
            return None
        inside = table.inside if shared.issuperset(table.inside.columns) else NO_ROWS
        sameness = replace(
            self._sameness(table, key),
            table=before.table,
            inside=inside,
            archived=lambda _: before,
            ask=lambda _: after,
        )
        replaced = picked(without(before, inside), KeySet.of(after, key, context))
        if (doubt := sameness.doubt(replaced, after)).rows.rows:
            return doubt
        sides = self.finder.sides(entry.name)
        dropped = AnyOf(tuple(NotNull([name]) for name in table.entry.definition.names if name not in shared))
        rows = spool(picked(picked(table.archived(), sides.outside), dropped), context)
        if not rows.rows and shared.issuperset(sides.outside.columns):
            has_moved_in = KeySet.of(picked(after, sides.inside), key, context)
            rows = without(picked(replaced, sides.outside), has_moved_in)
            rows = spool(surplus(rows, after, context), context)
        return Doubt(rows, "its columns or its key have changed, so they cannot be kept", "changed ones")

    def _is_keyed(self, table: TableSplice) -> bool:
        return bool(table.key) and tuple(table.key) == table.identity

    def _replaced(self, table: TableSplice) -> Scan:
        return picked(without(table.opened_rows(), table.in_span), table.superseded)

    def _sameness(self, table: TableSplice, key: Sequence[str]) -> Sameness:
        return Sameness(
            self.context,
            table.archived,
            partial(self.moved.in_source, table, key),
            table.entry.definition,
            key,
            key_counter(table.write.plan, key, self.earlier),
            self.times.get(table.entry.name),
            table.inside,
            partial(self._vouched_for, table),
            partial(self._orphaned, table),
        )

    def _links_from(self, table: TableSplice, rows: Scan) -> list[Link]:
        """The table's foreign keys to tables that keep rows, as far as these rows have their columns."""
        links = (k for k in self.links if k.child == table.entry.name and k.parent in self.tables)
        return [link for link in links if set(link.key.columns) <= set(rows.table.names)]

    def _links_to(self, table: TableSplice) -> list[Link]:
        return [k for k in self.links if k.parent == table.entry.name and k.child in self.tables]

    def _referred_to(self, table: TableSplice) -> Mask:
        """The table's changed rows that kept rows refer to."""
        context, masks = self.context, []
        if not (links := self._links_to(table)):
            return NO_ROWS
        is_unchanged = KeySet.of(table.new, table.new.table.names, context)
        changed = spool(without(picked(table.opened_rows(), table.superseded), is_unchanged), context)
        for link in links:
            ours, theirs = link.key.columns, link.key.parent_columns
            if wanted := KeySet.of(changed, theirs, context).on(ours):
                referring = picked(self.tables[link.child].staying(ours), wanted)
                masks.append(KeySet.of(referring, ours, context).on(theirs))
        return AnyOf(tuple(masks))

    def _vouched_for(self, table: TableSplice, rows: Scan) -> Mask:
        """Those of the rows that the source still has an unchanged, dated child of.

        A child with no time shows nothing, since a new row may well get one just like it.
        """
        context, masks = self.context, []
        for link in self._links_to(table):
            child, ours, theirs = self.tables[link.child], link.key.columns, link.key.parent_columns
            held = child.entry.definition
            stamps = [c.name for c in held.columns if pa.types.is_timestamp(c.type)]
            if link.child in self.times:
                stamps = [self.times[link.child]]
            if not stamps or not set(theirs) <= set(rows.table.names):
                continue
            dated = picked(child.archived(), AnyOf(tuple(NotNull([name]) for name in stamps)))
            referring = spool(picked(dated, KeySet.of(rows, theirs, context).on(ours)), context)
            is_unchanged = KeySet.of(self.moved.in_source(child, ours, referring), held.names, context)
            masks.append(KeySet.of(picked(referring, is_unchanged), ours, context).on(theirs))
        return AnyOf(tuple(masks))

    def _orphaned(self, table: TableSplice, rows: Scan, columns: Sequence[str]) -> Mask:
        """Those of the rows that refer, in one of the columns, to a parent which the source no longer has."""
        links = (k for k in self._links_from(table, rows) if set(k.key.columns) & set(columns))
        return AnyOf(tuple(self._purged_parents(link, rows) for link in links))

    def _purged_parents(self, link: Link, rows: Scan) -> KeySet:
        """The values of a foreign key in these rows whose parent only the export has."""
        parent, context = self.tables[link.parent], self.context
        ours, theirs = link.key.columns, link.key.parent_columns
        if not (wanted := KeySet.of(picked(rows, NotNull(ours)), ours, context)):
            return wanted
        compared = list(theirs)
        if link.parent in self.times and key_counter(parent.write.plan, parent.identity, self.earlier):
            compared.append(
                self.times[link.parent]
            )  # its key may have gone to a row that the span does not read
        parents = spool(picked(parent.archived(compared), wanted.on(theirs)), context)
        present = KeySet.of(self.moved.in_source(parent, theirs, parents), compared, context)
        return KeySet.of(without(parents, present), theirs, context).on(ours)

    def drop_cut_twins(self, table: TableSplice) -> None:
        """Takes out of a keyless table's new rows those that are kept ones without their links to purged rows."""
        context, names = self.context, table.new.table.names
        if table.entry.name in self.times or self._is_keyed(table):
            return
        for link in self._links_from(table, table.new):
            ours = link.key.columns
            rest = [name for name in names if name not in ours]
            unlinked = spool(without(table.new, NotNull(ours)), context)
            if not (rest and unlinked.rows):
                continue
            alike = spool(picked(table.staying(names), KeySet.of(unlinked, rest, context)), context)
            unlinked = surplus(unlinked, picked(alike, self._purged_parents(link, alike)), context, rest)
            table.new = spool(joined(picked(table.new, NotNull(ours)), unlinked), context)


def _comparable(first: Scan, second: Scan) -> tuple[Scan, Scan]:
    """Both scans with only the columns that they share. One whose type differs is given as text."""
    shared = [(c, second.table.column(c.name)) for c in first.table.columns if c.name in second.table.names]
    retyped = {
        ours.name: as_exported(ours, theirs) for ours, theirs in shared if not _hash_alike(ours, theirs)
    }

    def narrowed(scan: Scan, side: int) -> Scan:
        columns = (pair[side] for pair in shared)
        table = replace(first.table, columns=tuple(c.as_text() if c.name in retyped else c for c in columns))
        normalizers = {name: pair[side] for name, pair in retyped.items()}
        return map_batches(scan, table, partial(_narrowed, table.names, normalizers))

    return narrowed(first, 0), narrowed(second, 1)


def _hash_alike(first: Column, second: Column) -> bool:
    are_integers = pa.types.is_integer(first.type) and pa.types.is_integer(second.type)
    return bool(are_integers or (first.type, first.form) == (second.type, second.form))


def _narrowed(
    names: Sequence[str], normalizers: Mapping[str, Normalizer], batch: pa.RecordBatch
) -> pa.RecordBatch:
    texts = {name: to_text(normalizer.apply(batch[name])[0]) for name, normalizer in normalizers.items()}
    return pa.record_batch([texts.get(name, batch[name]) for name in names], names)
