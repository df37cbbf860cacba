"""Refuses an update of one span in which a new row may have taken the key of a kept one."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from haulage.exports.update.kept_schema import has_gone_back
from haulage.exports.update.keyset import KeySet, picked, without
from haulage.exports.update.replaced_rows import Sieve
from haulage.exports.update.row_identity import loosely_compared
from haulage.exports.update.span import ELSEWHERE
from haulage.plan.parts import count_rows
from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import unchanged_columns
from haulage.results import count
from haulage.schema import TEXT, Catalog, Column, ForeignKey, Table
from haulage.schema import Sequence as Counter
from haulage.source import Part, Scan
from haulage.sql.names import literal

Survivors = Callable[[Scan], Scan]  # those of the export's rows that the source still has, unchanged
_SAMPLE = 1000  # rows to ask the source for, before asking for all


@dataclass(frozen=True)
class Referrers:
    """The export's rows of a table that refers to another."""

    key: ForeignKey
    held: Scan
    staying: Scan
    survivors: Survivors


@dataclass(frozen=True)
class KeyReuse:
    """A database that hands out keys may give that of a purged row to a new one.

    In each method, `replaced` are the export's rows from outside the span whose `key` is that of a `new` row.
    """

    earlier: Catalog  # the export's
    times: Mapping[str, str]  # the time columns, by table

    def refuse_dated(
        self, feed: TablePlan, key: Sequence[str], replaced: Scan, new: Scan, kept: Scan, survivors: Survivors
    ) -> None:
        """For a table with a time. `kept` are all of the export's rows from outside the span."""
        context = feed.context
        if not (counted := _counted(feed, key)) or not (replaced := spool(replaced, context)).rows:
            return
        lost = count_rows(without(replaced, KeySet.of(new, [*key, self.times[feed.label]], context)))
        if not lost:
            return
        why = self._why_restarted(feed, counted.values()) or self._why_reused(feed.stored)
        if why:
            raise _refusal(feed, key, lost, why)
        # Only a row that the export knows shows that the table was not emptied. Any other may have come late.
        name = next(iter(counted))
        latest = picked(kept, partial(_is_above, name, _highest(kept, name, _SAMPLE)))
        if not (count_rows(survivors(spool(latest, context))) or count_rows(survivors(kept))):
            raise _refusal(feed, key, lost, _NO_SURVIVOR)

    def refuse_undated(
        self, feed: TablePlan, key: Sequence[str], replaced: Scan, new: Scan, referrers: Sequence[Referrers]
    ) -> None:
        """For a parent with no time, in which a reused key looks like any other change.

        A row is known to be the same if it is unchanged, or if a row that refers to it is. Keys are handed
        out in order, so those below that row's have not been handed out again.
        """
        context = feed.context
        if not (counted := _counted(feed, key)):
            return
        is_unchanged = KeySet.of(new, replaced.table.names, context)
        if not (changed := spool(without(replaced, is_unchanged), context)).rows:
            return
        if why := self._why_restarted(feed, counted.values()):
            raise _refusal(feed, key, changed.rows, why)
        name = next(iter(counted))

        def above(rows: Scan, same: Scan) -> Scan:
            if self._cycles(feed.stored):
                return spool(without(rows, KeySet.of(same, key, context)), context)
            return spool(picked(rows, partial(_is_above, name, _highest(same, name))), context)

        doubtful = above(changed, picked(replaced, is_unchanged))
        needed = []
        for each in referrers:
            ours, theirs = each.key.columns, each.key.parent_columns
            if is_referring := KeySet.of(doubtful, theirs, context).on(ours):
                needed.append(KeySet.of(picked(each.staying, is_referring), ours, context).on(theirs))
                survivors = each.survivors(spool(picked(each.held, is_referring), context))
                doubtful = above(doubtful, picked(doubtful, KeySet.of(survivors, ours, context).on(theirs)))
        if lost := count_rows(picked(doubtful, Sieve(None, tuple(needed)))):
            why = "kept rows refer to them, and the source has none of those as they were"
            raise _refusal(feed, key, lost, why)

    def _why_restarted(self, feed: TablePlan, columns: Iterable[Column]) -> str | None:
        for column in columns:
            now = _counter(feed.label, column, feed.catalog)
            then = _counter(feed.label, column, self.earlier)
            if now and then and has_gone_back(now, then):
                return f"the counter of {column.name} has gone back"
        return None

    def _why_reused(self, table: Table) -> str | None:
        """For a counter that is no lower than it was."""
        if why := dialect_of(table.dialect).definitions.why_keys_reused(table):
            return why
        return "its sequence cycles" if self._cycles(table) else None

    def _cycles(self, table: Table) -> bool:
        return any((found := _counter(table.label, c, self.earlier)) and found.cycle for c in table.columns)


_NO_SURVIVOR = "the source has none of the kept rows as they were, so its counter may have been restarted"


def _refusal(feed: TablePlan, key: Sequence[str], lost: int, why: str) -> DataError:
    return DataError(
        f"the update would replace {count(lost, 'row')} of {feed.label} from outside the span by what "
        f"may be other rows with the same {', '.join(key)}: {why}. The export may hold the only copy, so "
        f"it was left as it is. To keep those rows, {ELSEWHERE}. Only if they are the same rows, add "
        "--allow-removal"
    )


def _counted(feed: TablePlan, key: Sequence[str]) -> dict[str, Column]:
    """By exported name, the source's columns in the key that the database hands out."""
    origins, catalog = unchanged_columns(feed), feed.catalog
    columns = {name: feed.stored.column(origins[name]) for name in key if name in origins}
    return {name: c for name, c in columns.items() if c.identity or _counter(feed.label, c, catalog)}


def _highest(rows: Scan, name: str, place: int = 1) -> Any:
    """The column's highest value, or the one at this place from the top. None if there are too few."""
    top: list[Any] = []
    for batch in rows.batches():
        values = batch[name].drop_null()
        top = heapq.nlargest(place, [*top, *values.sort("descending")[:place].to_pylist()])
    return top[-1] if len(top) == place else None


def _is_above(name: str, bound: Any, batch: pa.RecordBatch) -> Numbers:
    if bound is None:
        return np.ones(len(batch), bool)
    return as_mask(pc.greater(batch[name], pa.scalar(bound, batch[name].type)))


def has_counted_key(table: Table, catalog: Catalog) -> bool:
    """Whether the database hands out the table's primary key, or a part of it."""
    return any(c.identity or _counter(table.label, c, catalog) for c in map(table.column, table.key_columns))


def _counter(label: str, column: Column, catalog: Catalog) -> Counter | None:
    for counter in catalog.sequences:
        is_drawn_on = counter.name and f"nextval({literal(counter.name)}" in (column.default or "")
        if counter.owner == (label, column.name) or is_drawn_on:
            return counter
    return None


def refuse_shared_prefixes(feed: TablePlan, held: Table, staying: Scan, new: Scan) -> None:
    """A primary key may compare only the start of a column. `staying` are the export's rows that stay."""
    lengths = dialect_of(held.dialect).definitions.key_prefixes(held)
    if not lengths:
        return

    def shortened(scan: Scan) -> Scan:
        return replace(scan, parts=[_Shortened(part, lengths) for part in scan.parts])

    key = held.key_columns
    taken = KeySet.of(shortened(new), key, feed.context, loosely_compared(feed, key))
    if count_rows(picked(shortened(staying), taken)):
        raise DataError(
            f"a new row of {held.label} shares the start of its primary key with a kept one; {ELSEWHERE}"
        )


@dataclass(frozen=True)
class _Shortened:
    part: Part
    lengths: Mapping[str, int]  # by column

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.part.batches():
            for name, length in self.lengths.items():
                cut = pc.utf8_slice_codeunits if batch[name].type == TEXT else pc.binary_slice
                batch = batch.set_column(
                    batch.schema.get_field_index(name), name, cut(batch[name], 0, length)
                )
            yield batch
