"""Finds the rows outside an update's span that it must read or keep all the same.

They are those whose time has moved out of the span, and the parents that the remaining rows need.
Rows that take their time from a parent cross the span's edge with it, all together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from haulage.compare.differences import compare
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.exports.update.extent import Extent, all_of_time
from haulage.exports.update.row_sets import NO_ROWS, AnyOf, KeySet, NotNull, joined, picked, surplus, without
from haulage.exports.update.table_splice import TableSplice, spool_source
from haulage.plan.parts import count_rows
from haulage.scope.row_queries import Link
from haulage.selection import ReadPlan
from haulage.source import Scan


@dataclass
class MovedRows:
    """Asks the source for rows outside the span, and adds them to the tables' new rows."""

    extent: Extent
    tables: Mapping[str, TableSplice]
    times: Mapping[str, str]  # the time columns, by table
    dating: Mapping[str, Link]  # by table, the foreign key by which its rows take their parents' time
    context: Context

    def follow_moves(self) -> None:
        """Adds the rows that have left the span, and replaces the children of those that crossed its edge."""
        for label, table in self.tables.items():
            link = self.dating.get(label)
            if label in self.times and not (link and link.parent in self.tables):
                self._add_moved_out(table)
                self._move_children(table, picked(table.new, table.inside), Scan(table.new.table, [], 0))

    def keep_parents(self, links: Sequence[Link]) -> None:
        """Keeps or adds the parents that the remaining rows need along these links."""
        found = 1
        while found:  # such a parent may need parents of its own
            found = sum(self._keep_parents_along(link) for link in links)

    def in_source(self, table: TableSplice, by: Sequence[str], rows: Scan) -> Scan:
        """The source's rows, of any time, that agree with one of these spooled rows in the columns `by`."""
        return table.fetch(self._all_of_time, by, rows, by)

    @cached_property
    def _all_of_time(self) -> ReadPlan:
        return all_of_time(self.extent.read)

    def _move_children(self, parent: TableSplice, in_span: Scan, carried: Scan) -> None:
        """Where a row has crossed the span's edge, replaces all that take their time from it, at any depth.

        `in_span` are those of the parent's new rows that are in the span now, and `carried` those that
        have just crossed with a parent of their own.
        """
        context = self.context
        for label, child in self.tables.items():
            link = self.dating.get(label)
            if not link or link.parent != parent.entry.name:
                continue
            ours, theirs = link.key.columns, link.key.parent_columns
            is_inside = KeySet.of(in_span, theirs, context)
            is_outside = KeySet.of(without(parent.new, is_inside), theirs, context)
            going = picked(parent.opened_rows(), parent.outgoing)
            left = picked(picked(going, parent.inside), is_outside)
            entered = picked(without(going, parent.inside), AnyOf((is_inside, parent.entered)))
            entered = spool(picked(entered, NotNull(theirs)), context)
            if entered.rows:
                child.entered = KeySet.of(entered, theirs, context).on(ours)
                child.open_partitions()
            moved = spool(joined(entered, picked(joined(left, carried), NotNull(theirs))), context)
            found = Scan(child.new.table, [], 0)
            if moved.rows:
                found = child.fetch(self._all_of_time, ours, moved, theirs)
                child.add(found)
            self._add_moved_out(child)
            self._move_children(child, picked(child.new, is_inside.on(ours)), found)

    def _add_moved_out(self, table: TableSplice) -> None:
        """Adds, as the source has them now, the rows whose time has moved out of the span."""
        label, leaving = table.entry.name, table.leaving()
        if not leaving.rows:
            return
        if table.key and (self.times[label] not in table.key or label in self.dating):
            self._add_by_key(table, picked(leaving, NotNull(table.key)))
            leaving = spool(without(leaving, NotNull(table.key)), self.context)
        if leaving.rows:
            self._add_lookalikes(table, leaving)

    def _add_by_key(self, table: TableSplice, leaving: Scan) -> None:
        key, respellings = table.key, table.respellings()
        found = table.fetch(self._all_of_time, key, leaving, key, respellings.loose if respellings else None)
        if respellings:
            same, respelled = KeySet.of(leaving, key, self.context), respellings.between(leaving, found)[1]
            found = picked(found, AnyOf((same, respelled)))
        table.add(found)

    def _add_lookalikes(self, table: TableSplice, leaving: Scan) -> None:
        """Adds the rows that may be those that left, where no key follows a row from one time to another.

        A likeness may be chance, but then the row is still one of the source's that the export stands for.
        """
        context, time = self.context, self.times[table.entry.name]
        # Unlike a set of hashes, this comparison takes bounded memory, and mostly it ends the search.
        if not compare(leaving, table.new, (), context, kinds=("extra",)).counts:
            return
        gone = spool(surplus(leaving, table.new, context), context)
        others = [name for name in leaving.table.names if name != time]
        key = table.key or table.identity
        if time in key and len(key) > 1:
            found = self._moved_within_key(table, key, gone, others)
        else:
            found = table.fetch(self.extent.held, others, gone, others) if others else Scan(gone.table, [], 0)
        if found.rows:
            table.key = key  # one that includes the time still says which archived row a found one replaces
            table.add(without(found, table.inside))
        if not key or list(key) == [time]:
            self._add_moved_and_changed(table, gone, spool(surplus(table.new, leaving, context), context))

    def _moved_within_key(
        self, table: TableSplice, key: Sequence[str], gone: Scan, others: Sequence[str]
    ) -> Scan:
        """The source's rows that share the rest of their key with one that left, and are new or its lookalike."""
        context, rest = self.context, [name for name in key if name != self.times[table.entry.name]]
        gone = spool(without(gone, KeySet.of(table.new, key, context)), context)
        found = table.fetch(self.extent.held, rest, gone, rest)
        alike = KeySet.of(gone, others, context)
        held = KeySet.of(picked(table.archived(key), KeySet.of(found, key, context)), key, context)
        return spool(joined(picked(found, alike), without(without(found, alike), held)), context)

    def _add_moved_and_changed(self, table: TableSplice, gone: Scan, arrived: Scan) -> None:
        """If keyless rows are gone with no successor among those that `arrived`, adds any that they may be now.

        Those are the source's rows that the export lacks, at the times for which the two have different numbers
        of rows. Where the numbers agree, a row has only changed, and would be doubled.
        """
        context, label = self.context, table.entry.name
        time = [self.times[label]]
        others = [name for name in gone.table.names if name not in time]
        unmatched = surplus(gone, arrived, context, others) if others else gone
        if not count_rows(surplus(spool(unmatched, context), arrived, context, time)):
            return
        plan = next(plan for plan in self.extent.held.tables if plan.label == label)
        outside = without(spool_source(plan, table.write, table.entry.definition, context), table.inside)
        held = joined(table.staying(time), table.new)
        uneven = [surplus(outside, held, context, time), surplus(held, outside, context, time)]
        table.add(picked(outside, AnyOf(tuple(KeySet.of(rows, time, context) for rows in uneven))))

    def _keep_parents_along(self, link: Link) -> bool:
        """Keeps or adds the parents that the child's rows would lack. True if there were any."""
        child, parent = self.tables[link.child], self.tables[link.parent]
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        has_added = False
        for rows in list(child.from_outside):
            known = KeySet.of(picked(parent.new, KeySet.of(rows, ours, context).on(theirs)), theirs, context)
            orphans = spool(without(rows, known.on(ours)), context)
            has_added |= parent.add(parent.fetch(self._all_of_time, theirs, orphans, ours))
        if parent.inside is NO_ROWS:
            return has_added
        going = parent.leaving()
        if going.rows and not parent.key:  # these were read again
            going = without(going, KeySet.of(parent.new, theirs, context))
        if not (leaving := KeySet.of(going, theirs, context)):
            return has_added
        if needed := KeySet.of(picked(child.staying(ours), leaving.on(ours)), ours, context):
            parent.needed.append(needed.on(theirs))
        return has_added or bool(needed)
