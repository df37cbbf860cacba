"""Finds the rows outside an update's span that it must read or keep all the same.

They are those whose time has moved out of the span, and the parents that the remaining rows need.
Rows that take their time from a parent cross the span's edge with it, all together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from haulage.compare.differences import compare
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.exports.update.keyset import KeySet, joined, picked, surplus, without
from haulage.exports.update.replaced_rows import Sieve, has_values
from haulage.exports.update.row_identity import matching_key
from haulage.exports.update.span import Extent, all_of_time
from haulage.exports.update.table_splice import TableSplice, has_repeats, read_aside
from haulage.scope.rows import Link
from haulage.selection import ReadPlan
from haulage.source import Scan


@dataclass
class Rescuer:
    extent: Extent
    cut: Mapping[str, str]  # the time columns, by table
    dating: Mapping[str, Link]  # by table, the foreign key by which its rows take their parents' time
    context: Context

    def rescue(self, tables: Mapping[str, TableSplice], links: Sequence[Link]) -> None:
        """Adds the rows that have moved, and then the parents that are needed along these `links`."""
        for label, table in tables.items():
            link = self.dating.get(label)
            if label in self.cut and not (link and link.parent in tables):
                self._rescue_moved(table)
                in_span = picked(table.new, Sieve(table.sieve.inside))
                self._move_children(table, in_span, Scan(table.new.table, [], 0), tables)
        rescued = 1
        while rescued:  # a parent that is rescued may need parents of its own
            rescued = sum(self._rescue_parents(k, tables[k.child], tables[k.parent]) for k in links)

    def _move_children(
        self, parent: TableSplice, in_span: Scan, carried: Scan, tables: Mapping[str, TableSplice]
    ) -> None:
        """Where a row has crossed the span's edge, replaces all that take their time from it, at any depth.

        `in_span` are those of the parent's new rows that are in the span now, and `carried` those that
        have just crossed with a parent of their own.
        """
        context, sieve = self.context, parent.sieve
        for label, child in tables.items():
            link = self.dating.get(label)
            if not link or link.parent != parent.entry.name:
                continue
            ours, theirs = link.key.columns, link.key.parent_columns
            is_inside = KeySet.of(in_span, theirs, context)
            is_outside = KeySet.of(without(parent.new, is_inside), theirs, context)
            going = picked(parent.opened_rows(), sieve)
            left = picked(picked(going, Sieve(sieve.inside)), is_outside)
            entered = picked(without(going, Sieve(sieve.inside)), Sieve(None, (is_inside, *sieve.entered)))
            entered = spool(picked(entered, partial(has_values, theirs)), context)
            if entered.rows:
                child.sieve = replace(child.sieve, entered=(KeySet.of(entered, theirs, context).on(ours),))
                child.open()
            moved = spool(
                joined(entered, picked(joined(left, carried), partial(has_values, theirs))), context
            )
            found = Scan(child.new.table, [], 0)
            if moved.rows:
                found = child.fetch(self._unbounded, ours, moved, theirs)
                child.add(found)
            self._rescue_moved(child)
            self._move_children(child, picked(child.new, is_inside.on(ours)), found, tables)

    def _rescue_moved(self, table: TableSplice) -> None:
        """Adds, as the source has them now, the rows whose time has moved out of the span."""
        label, leaving = table.entry.name, table.leaving()
        if not leaving.rows:
            return
        if table.key and (self.cut[label] not in table.key or label in self.dating):
            has_key = partial(has_values, table.key)
            self._rescue_by_key(table, picked(leaving, has_key))
            leaving = spool(without(leaving, has_key), self.context)
        if leaving.rows:
            self._rescue_lookalikes(table, leaving)

    def _rescue_by_key(self, table: TableSplice, leaving: Scan) -> None:
        key, respellings = table.key, table.respellings()
        found = table.fetch(self._unbounded, key, leaving, key, respellings.loose if respellings else None)
        if respellings:
            same, respelled = KeySet.of(leaving, key, self.context), respellings.between(leaving, found)[1]
            found = joined(picked(found, same), picked(without(found, same), respelled))
        table.add(found)

    def _rescue_lookalikes(self, table: TableSplice, leaving: Scan) -> None:
        """With no key, a moved row is one that the export lacks, and that differs only in its time.

        With a key that includes the time, it may differ in anything but the rest of that key.
        That may be chance, but then it is still a row of the source that the export stands for.
        """
        context, label = self.context, table.entry.name
        others = [name for name in leaving.table.names if name != self.cut[label]]
        counts = compare(leaving, table.new, (), context, kinds=("extra",)).counts  # unlike hashes, bounded
        if not counts:
            return
        leaving = spool(surplus(leaving, table.new, context), context)
        key = table.key or matching_key(
            table.write.plan, table.entry.definition, partial(has_repeats, table.store, table.entry, context)
        )
        if self.cut[label] in key and len(key) > 1:
            found = self._moved_within_key(table, key, leaving, others)
        elif others:
            found = table.fetch(self.extent.held, others, leaving, others)
        else:  # the table has only a time, so any row may be one
            feed = next(feed for feed in self.extent.held.tables if feed.label == label)
            found = read_aside(feed, table.write, table.entry.definition, self.context)
        if not found.rows:
            return
        table.key = key  # one that includes the time still says which earlier row a rescued one replaces
        table.add(without(found, Sieve(table.sieve.inside)))

    def _moved_within_key(
        self, table: TableSplice, key: Sequence[str], leaving: Scan, others: Sequence[str]
    ) -> Scan:
        """The source's rows that share the rest of their key with one that left, and are new or its lookalike."""
        context, rest = self.context, [name for name in key if name != self.cut[table.entry.name]]
        leaving = spool(without(leaving, KeySet.of(table.new, key, context)), context)
        found = table.fetch(self.extent.held, rest, leaving, rest)
        alike = KeySet.of(leaving, others, context)
        held = KeySet.of(picked(table.stored(key), KeySet.of(found, key, context)), key, context)
        return spool(joined(picked(found, alike), without(without(found, alike), held)), context)

    def _rescue_parents(self, link: Link, child: TableSplice, parent: TableSplice) -> bool:
        """Keeps or adds the parents that the child's rows would lack. True if there were any."""
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        is_rescued = False
        for rows in list(child.rescued):
            known = KeySet.of(picked(parent.new, KeySet.of(rows, ours, context).on(theirs)), theirs, context)
            orphans = spool(without(rows, known.on(ours)), context)
            is_rescued |= parent.add(parent.fetch(self._unbounded, theirs, orphans, ours))
        if link.parent not in self.cut:
            return is_rescued
        going = parent.leaving()
        if going.rows and not parent.key:  # these were read again
            going = without(going, KeySet.of(parent.new, theirs, context))
        if not (leaving := KeySet.of(going, theirs, context)):
            return is_rescued
        if needed := KeySet.of(picked(child.staying(ours), leaving.on(ours)), ours, context):
            parent.sieve = replace(parent.sieve, spared=(*parent.sieve.spared, needed.on(theirs)))
        return is_rescued or bool(needed)

    def survivors(self, table: TableSplice, columns: Sequence[str], rows: Scan) -> Scan:
        """Those of these earlier rows that the source still has, unchanged. It is asked by `columns`."""
        found = table.fetch(self._unbounded, columns, rows, columns)
        return picked(rows, KeySet.of(found, rows.table.names, self.context))

    @cached_property
    def _unbounded(self) -> ReadPlan:
        return all_of_time(self.extent.read)
