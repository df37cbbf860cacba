"""Refuses an update of one span in which a new row may have taken the key of a kept one."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers
from haulage.arrow.masks import as_mask
from haulage.databases.dialect import dialect_of
from haulage.errors import DataError
from haulage.execution.spill import spool
from haulage.exports.update.extent import ELSEWHERE
from haulage.exports.update.kept_schema import has_gone_back
from haulage.exports.update.row_identity import loosely_compared
from haulage.exports.update.row_sets import AnyOf, KeySet, NotNull, picked, without
from haulage.exports.update.table_splice import TableSplice
from haulage.plan.parts import count_rows, map_batches
from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import unchanged_columns
from haulage.results import count
from haulage.schema import TEXT, UUID, Catalog, Column, Table
from haulage.schema import Sequence as Counter
from haulage.scope.row_queries import Link
from haulage.source import Scan
from haulage.sql.names import literal

# Gives those of a table's archived rows that the source still has: see `MovedRows.survivors`.
Survivors = Callable[[TableSplice, Sequence[str], Scan, Sequence[str]], Scan]
_SAMPLE = 1000  # rows to ask the source for, before asking for all


@dataclass(frozen=True)
class KeyReuse:
    """Looks for signs that the source has given the key of a purged row to a new one.

    In each method, `replaced` are the archived rows from outside the span whose key a new row has.
    """

    earlier: Catalog  # the export's
    tables: Mapping[str, TableSplice]
    links: Sequence[Link]  # between those tables
    survivors: Survivors

    def check(self, table: TableSplice, times: Sequence[str]) -> None:
        """Raises if a kept row may be overwritten. `times` are the columns that place a row in time, if any."""
        if not table.key:
            return
        replaced = picked(without(table.opened_rows(), table.inside), table.superseded)
        if times:
            self._check_dated(table, replaced, times)
        else:
            self._check_undated(table, replaced)

    def _check_dated(self, table: TableSplice, replaced: Scan, times: Sequence[str]) -> None:
        """Checks the kept rows whose time would change."""
        plan, key, context = table.write.plan, table.key, table.context
        if not (replaced := spool(replaced, context)).rows:
            return
        moved = spool(without(replaced, KeySet.of(table.new, [*key, *times], context)), context)
        if not moved.rows:
            return
        if counted := _counted(plan, key):
            kept = without(table.archived(), table.inside)
            why = self._why_restarted(plan, counted.values()) or self._why_reused(plan.stored)
            if not why and not self._has_survivor(table, kept, next(iter(counted)), kept.table.names):
                why = _NO_SURVIVOR
        else:
            why = self._why_purged(table, moved, times)
        if why:
            raise _refusal(plan, key, moved.rows, why)

    def _why_purged(self, table: TableSplice, moved: Scan, times: Sequence[str]) -> str | None:
        """Says why rows that seem to have moved may have been purged, where the application chooses the keys.

        A purge takes the oldest rows. So it has not reached a row if the source still has an older one or, for
        the oldest of all, the next. Nor has it reached a row whose time is its parent's, if that is still there.
        """
        if any(moved.table.column(name).type == UUID for name in table.key):
            return None
        time = moved.table.column(times[0])
        links = [k for k in self.links if k.child == table.entry.name and set(k.key.columns) & set(times)]
        if links and not pa.types.is_temporal(time.near or time.type):
            has_lost_parent = any(self._has_lost_parent(link, moved) for link in links)
            return "the source no longer has the rows that they belonged to" if has_lost_parent else None
        witnesses = without(table.archived(), KeySet.of(moved, table.key, table.context))
        ends = [_lowest(moved, time.name), _lowest(without(witnesses, table.inside), time.name)]
        if None not in ends:  # or else any row shows that the table was not emptied
            witnesses = without(witnesses, _Above(time.name, max(ends)))
        if self._has_survivor(table, witnesses, time.name, [*table.key, time.name]):
            return None
        return "the source has no other row that is as old, so they may have been purged"

    def _has_lost_parent(self, link: Link, rows: Scan) -> bool:
        parent, theirs = self.tables[link.parent], link.key.parent_columns
        is_referred = KeySet.of(picked(rows, NotNull(link.key.columns)), link.key.columns, parent.context)
        parents = spool(picked(parent.archived(theirs), is_referred.on(theirs)), parent.context)
        return count_rows(self.survivors(parent, theirs, parents, theirs)) != parents.rows

    def _has_survivor(self, table: TableSplice, rows: Scan, order: str, compared: Sequence[str]) -> bool:
        """Whether the source still has one of these rows. The last of them by `order` are asked for first."""
        latest = picked(rows, _Above(order, _highest(rows, order, _SAMPLE)))
        if count_rows(self.survivors(table, table.key, spool(latest, table.context), compared)):
            return True
        return bool(count_rows(self.survivors(table, table.key, spool(rows, table.context), compared)))

    def _check_undated(self, table: TableSplice, replaced: Scan) -> None:
        """Checks a table with no time, in which a reused key looks like any other change.

        A row is known to be the same if it is unchanged, or if a row that refers to it is. Keys are handed
        out in order, so those below that row's have not been handed out again.
        """
        plan, key, context = table.write.plan, table.key, table.context
        if not (counted := _counted(plan, key)):
            return
        is_unchanged = KeySet.of(table.new, replaced.table.names, context)
        if not (changed := spool(without(replaced, is_unchanged), context)).rows:
            return
        if why := self._why_restarted(plan, counted.values()):
            raise _refusal(plan, key, changed.rows, why)
        name = next(iter(counted))

        def above(rows: Scan, same: Scan) -> Scan:
            if self._cycles(plan.stored):
                return spool(without(rows, KeySet.of(same, key, context)), context)
            return spool(picked(rows, _Above(name, _highest(same, name))), context)

        doubtful = above(changed, picked(replaced, is_unchanged))
        needed = []
        for link in self.links:
            if link.parent != plan.label:
                continue
            child, ours, theirs = self.tables[link.child], link.key.columns, link.key.parent_columns
            if is_referring := KeySet.of(doubtful, theirs, context).on(ours):
                needed.append(KeySet.of(picked(child.staying(ours), is_referring), ours, context).on(theirs))
                referring = spool(picked(child.archived(), is_referring), context)
                survivors = self.survivors(child, ours, referring, referring.table.names)
                doubtful = above(doubtful, picked(doubtful, KeySet.of(survivors, ours, context).on(theirs)))
        if lost := count_rows(picked(doubtful, AnyOf(tuple(needed)))):
            why = "kept rows refer to them, and the source has none of those as they were"
            raise _refusal(plan, key, lost, why)

    def _why_restarted(self, plan: TablePlan, columns: Iterable[Column]) -> str | None:
        for column in columns:
            now = _counter(plan.label, column, plan.catalog)
            then = _counter(plan.label, column, self.earlier)
            if now and then and has_gone_back(now, then):
                return f"the counter of {column.name} has gone back"
        return None

    def _why_reused(self, table: Table) -> str | None:
        """Says why a counter that has not gone back may still have handed out a key twice."""
        if why := dialect_of(table.dialect).definitions.why_keys_reused(table):
            return why
        return "its sequence cycles" if self._cycles(table) else None

    def _cycles(self, table: Table) -> bool:
        return any((found := _counter(table.label, c, self.earlier)) and found.cycle for c in table.columns)


_NO_SURVIVOR = "the source has none of the kept rows as they were, so its counter may have been restarted"


def _refusal(plan: TablePlan, key: Sequence[str], lost: int, why: str) -> DataError:
    """The error for `lost` kept rows that may be overwritten."""
    return DataError(
        f"the update would replace {count(lost, 'row')} of {plan.label} from outside the span by what "
        f"may be other rows with the same {', '.join(key)}: {why}. The export may hold the only copy, so "
        f"it was left as it is. To keep those rows, {ELSEWHERE}. Only if they are the same rows, add "
        "--allow-removal"
    )


def _counted(plan: TablePlan, key: Sequence[str]) -> dict[str, Column]:
    """By exported name, the source's columns in the key that the database hands out."""
    origins, catalog = unchanged_columns(plan), plan.catalog
    columns = {name: plan.stored.column(origins[name]) for name in key if name in origins}
    return {name: c for name, c in columns.items() if c.identity or _counter(plan.label, c, catalog)}


def _highest(rows: Scan, name: str, place: int = 1) -> Any:
    """The column's highest value, or the one at this place from the top. None if there are too few."""
    top: list[Any] = []
    for batch in rows.batches():
        values = batch[name].drop_null()
        top = heapq.nlargest(place, [*top, *values.sort("descending")[:place].to_pylist()])
    return top[-1] if len(top) == place else None


def _lowest(rows: Scan, name: str) -> Any:
    """The column's lowest value. None if it has none."""
    lows = (pc.min(batch[name]).as_py() for batch in rows.batches())
    return min((low for low in lows if low is not None), default=None)


@dataclass(frozen=True)
class _Above:
    """The rows whose value in a column is above a bound. With no bound, all rows."""

    name: str
    bound: Any

    @property
    def columns(self) -> Sequence[str]:
        return [self.name]

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        if self.bound is None:
            return np.ones(len(batch), bool)
        return as_mask(pc.greater(batch[self.name], pa.scalar(self.bound, batch[self.name].type)))


def has_counted_key(table: Table, catalog: Catalog) -> bool:
    """Whether the database hands out the table's primary key, or a part of it."""
    return any(c.identity or _counter(table.label, c, catalog) for c in map(table.column, table.key_columns))


def _counter(label: str, column: Column, catalog: Catalog) -> Counter | None:
    for counter in catalog.sequences:
        is_drawn_on = counter.name and f"nextval({literal(counter.name)}" in (column.default or "")
        if counter.owner == (label, column.name) or is_drawn_on:
            return counter
    return None


def refuse_shared_prefixes(plan: TablePlan, held: Table, staying: Scan, new: Scan) -> None:
    """Refuses a new row whose key equals a kept one's, where the primary key compares only the start of a column."""
    lengths = dialect_of(held.dialect).definitions.key_prefixes(held)
    if not lengths:
        return

    def shortened(scan: Scan) -> Scan:
        return map_batches(scan, scan.table, partial(_shortened, lengths))

    key = held.key_columns
    taken = KeySet.of(shortened(new), key, plan.context, loosely_compared(plan, key))
    if count_rows(picked(shortened(staying), taken)):
        raise DataError(
            f"a new row of {held.label} shares the start of its primary key with a kept one; {ELSEWHERE}"
        )


def _shortened(lengths: Mapping[str, int], batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with each of these columns cut to its first characters or bytes."""
    for name, length in lengths.items():
        cut = pc.utf8_slice_codeunits if batch[name].type == TEXT else pc.binary_slice
        batch = batch.set_column(batch.schema.get_field_index(name), name, cut(batch[name], 0, length))
    return batch
