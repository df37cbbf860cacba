"""Says on which side of the span's edge a row lies: by its own time, or by that of the rows it belongs to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from haulage.execution.context import Context
from haulage.exports.update.row_sets import NO_ROWS, AnyOf, Except, KeySet, Mask, Not, NotNull, joined, picked
from haulage.exports.update.table_splice import TableSplice
from haulage.scope.row_queries import Link


@dataclass(frozen=True)
class Sides:
    """A table's rows in the span and outside it, archived or new. A row with no time at all is in neither."""

    inside: Mask = NO_ROWS
    outside: Mask = NO_ROWS


@dataclass
class SideFinder:
    """Works out each table's `Sides`. A row's parent is in the span if it was, or is now."""

    tables: Mapping[str, TableSplice]
    own_times: Collection[str]  # the tables whose rows have a time of their own
    links: Sequence[Link]  # those by which a row may take its parent's time
    context: Context
    _found: dict[str, Sides] = field(default_factory=dict)

    def sides(self, label: str) -> Sides:
        """The sides of one table. Its parents' new rows must be final."""
        if label in self.own_times:
            inside = self.tables[label].inside
            return Sides(inside, Not(inside))
        if label not in self._found:
            self._found[label] = Sides()  # so that a cycle ends
            links = (link for link in self.links if link.child == label and link.parent in self.tables)
            by_parent = [self._along(link) for link in links]
            if by_parent := [sides for sides in by_parent if sides.outside is not NO_ROWS]:
                outside = AnyOf(tuple(sides.outside for sides in by_parent))
                inside = Except(AnyOf(tuple(sides.inside for sides in by_parent)), outside)
                self._found[label] = Sides(inside, outside)
        return self._found[label]

    def _along(self, link: Link) -> Sides:
        """The sides of the child's rows by this parent alone."""
        parent, sides = self.tables[link.parent], self.sides(link.parent)
        if sides.outside is NO_ROWS:
            return Sides()
        ours, theirs = link.key.columns, link.key.parent_columns
        rows = joined(parent.archived({*theirs, *sides.inside.columns, *sides.outside.columns}), parent.new)
        inside = not_outside = KeySet.of(picked(rows, sides.inside), theirs, self.context)
        if link.parent not in self.own_times:
            not_outside = KeySet.of(picked(rows, Not(sides.outside)), theirs, self.context)
        return Sides(inside.on(ours), Except(NotNull(ours), not_outside.on(ours)))
