"""Decides whether the source's row with an archived row's key is that row, or may be another.

Equal keys do not show it, since the key of a purged row can be given to a new one. The evidence is, in order:

1. The row itself: it has a UUID for a key, or still has its time or a value that sets it apart.
2. For a key that the application chooses: the key names the row, unless a purge may have taken the row.
3. For a key from a counter: a dated row that still refers to it, or other rows that show that the counter
   has not come by again.
"""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, valid_mask
from haulage.arrow.masks import as_mask
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.exports.update.counters import KeyCounter
from haulage.exports.update.row_identity import enforced_keys
from haulage.exports.update.row_sets import NO_ROWS, AnyOf, Except, KeySet, Mask, NotNull, picked, without
from haulage.plan.parts import count_rows
from haulage.schema import TEXT, UUID, Table
from haulage.source import Scan

_SAMPLE = 1000  # rows to ask the source for, before asking for all
_MOSTLY = 0.9
# What a row counts for or against the rows before it. One that is unchanged but has twins may be so by chance.
_VOTE, _WEAK_VOTE = 10, 1
_DECISIVE, _SETBACK = 20 * _VOTE, -2 * _VOTE  # see `_first_lead`
_UUID_TEXT = r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"


@dataclass(frozen=True)
class Doubt:
    """Archived rows that the source's rows with their keys are not shown to be."""

    rows: Scan  # spooled
    why: str = ""
    by: str = "what may be other rows with the same key"


@dataclass
class Sameness:
    """Weighs the evidence for one table. It asks the source only for what is needed to decide."""

    context: Context
    archived: Callable[[Collection[str]], Scan]  # these columns of the export's rows, or else all
    ask: Callable[[Scan], Scan]  # the source's rows with the keys of these, whatever their time
    table: Table
    key: Sequence[str]
    counter: KeyCounter | None
    time: str | None  # the column with its own time, if a span cuts by one
    inside: Mask  # the archived rows in the span
    # Of some archived rows: those that an unchanged dated row of the source refers to,
    vouched_for: Callable[[Scan], Mask]
    # and those that refer, in one of these columns, to a row that the source no longer has.
    orphaned: Callable[[Scan, Sequence[str]], Mask]

    def doubt(self, replaced: Scan, new: Scan) -> Doubt:
        """Those of the `replaced` rows that are not shown to be the `new` rows with their keys."""
        if not count_rows(replaced):
            return Doubt(Scan(replaced.table, [], 0))
        rows = self._spooled(without(replaced, self.unchanged(new)))
        if rows.rows:
            rows = self._spooled(without(rows, self._recognized(rows, new)))
        if not rows.rows:
            return Doubt(rows)
        if self.counter:
            return self._doubt_counted(rows, self.counter)
        if not self.time:
            return Doubt(self._adopted(rows, new), "the source no longer has the rows that they belonged to")
        if self._has_older_survivor(rows, self.time):
            return Doubt(Scan(rows.table, [], 0))
        return Doubt(rows, "the source has no other row that is as old, so they may have been purged")

    def unchanged(self, new: Scan) -> Mask:
        """The archived rows that are among the `new`, apart from foreign keys that have been set to NULL."""
        return self._alike(new, self.table.names)

    def _alike(self, new: Scan, names: Sequence[str]) -> Mask:
        """The archived rows that agree with a new one in these columns, but for its NULLs in foreign keys."""
        links = [name for name in self._links if name in names and name not in self.key]
        masks = []
        for nulls in _null_patterns(new, links):
            rows = without(new, AnyOf(tuple(NotNull([name]) for name in nulls)))
            masks.append(KeySet.of(rows, [name for name in names if name not in nulls], self.context))
        return AnyOf(tuple(masks))

    def _adopted(self, rows: Scan, new: Scan) -> Scan:
        """The rows that have gone from a purged parent to another, and changed their time or content too."""
        dating, content = self.inside.columns, [name for name in self.table.names if name not in self._links]
        rows = self._spooled(without(rows, self._alike(new, [*self.key, *self._links])))
        redated = Except(self.orphaned(rows, dating), self._alike(new, [*self.key, *dating]))
        rewritten = Except(self.orphaned(rows, self._links), self._alike(new, [*self.key, *content]))
        return self._spooled(picked(rows, AnyOf((redated, rewritten))))

    def _recognized(self, rows: Scan, new: Scan) -> Mask:
        """Those of these changed rows that show by themselves that they are the same."""
        if any(_holds_uuids(rows, name) for name in self.key if name not in self._links):
            return NotNull(self.key)
        if self.time:  # a new row would have a new time, whatever else it shares
            return KeySet.of(picked(new, NotNull([self.time])), [*self.key, self.time], self.context)
        if not self.counter:
            return NO_ROWS
        masks = []
        for name in self.table.names:
            if name in self.key or not self._may_set_apart(name, self.counter):
                continue
            # A row that has gone to another parent as well is as likely to be a new one.
            kept = self._alike(picked(new, NotNull([name])), [*self.key, *self._links, name])
            if count_rows(picked(rows, kept)):
                masks.append(Except(kept, self._commonplace(name, self.counter)))
        return AnyOf(tuple(masks))

    def _may_set_apart(self, name: str, counter: KeyCounter) -> bool:
        """Whether the column can hold a name or the like. Numbers and days are often shared, or counted anew."""
        column = self.table.column(name)
        if name in self._links:
            return self._is_unique(name)
        if counter.is_steady and self._is_unique(name):
            return True
        return column.type in (TEXT, UUID) or pa.types.is_timestamp(column.type)

    def _commonplace(self, name: str, counter: KeyCounter) -> Mask:
        """The rows whose value in this column a new row might have as well."""
        values = KeySet.of(picked(self.archived([name]), NotNull([name])), [name], self.context)
        repeats = values.repeats()
        fewest = 2 if counter.is_steady else 3
        is_varied = len(values) >= fewest and len(values) - len(repeats) >= _MOSTLY * len(values)
        if not (is_varied or self._is_unique(name)):
            return NotNull([name])
        if name in self._links:
            return repeats
        return AnyOf((repeats, _Spells((name, counter.column))))

    def _doubt_counted(self, rows: Scan, counter: KeyCounter) -> Doubt:
        """Weighs the other rows of the table, and those that refer to it. The cheapest evidence comes first."""
        if counter.why_any_reused:
            return Doubt(self._spooled(without(rows, self.vouched_for(rows))), counter.why_any_reused)
        restarted = "too few of the other rows are as they were, so its counter may have been restarted"
        why = counter.why_last_reused or restarted
        if self.time and self._has_older_survivor(rows, self.time):
            if counter.is_steady:
                return Doubt(Scan(rows.table, [], 0))
        elif self.time:
            # Earlier spans may have brought in rows from after a restart, so later keys show nothing.
            return Doubt(self._spooled(without(rows, self.vouched_for(rows))), why)
        everything = self.archived(())
        samples = [everything]
        if not counter.descends and (bound := _highest(self.archived(self.key), counter.column, _SAMPLE)):
            samples.insert(0, picked(everything, _Above(counter.column, bound)))
        for sample in samples:
            rows = self._spooled(self._unproved(rows, self._spooled(sample), counter, sample is everything))
            if not rows.rows:
                break
        return Doubt(rows, why)

    def _unproved(self, rows: Scan, witnesses: Scan, counter: KeyCounter, are_all: bool) -> Scan:
        """Those of the `rows` whose keys may have come again, by what has become of the `witnesses`.

        Keys are handed out in order. So a row that is the same shows that no earlier key has come again.
        """
        now, none = self.ask(witnesses), Scan(rows.table, [], 0)
        keys, votes, is_present = self._votes(witnesses, now, counter)
        # A restarted counter that has caught up has handed out every key again, and so has left few gaps.
        gap_vote = _WEAK_VOTE if counter.has_advanced else 0
        if (place := _first_lead(np.where(is_present, votes, gap_vote))) is not None:
            rows = self._from(rows, keys[place].as_py(), counter)
        if not count_rows(rows):
            return none
        present = picked(witnesses, KeySet.of(now, self.key, self.context))
        if counter.is_steady and not self.time:  # only a restart reuses keys, and that empties the table
            # With no position to go by, the last keys may be missing because the counter has not reached them.
            unreached = 0 if counter.has_advanced else int(is_present.argmax())
            if are_all and np.sign(votes[is_present]).sum() > unreached:
                was_not_emptied = True
            else:
                was_not_emptied = not unreached and count_rows(picked(present, self.vouched_for(present))) > 0
            if was_not_emptied:
                return none
        later = self._from(present, _last(rows, counter, reverse=True), counter)
        is_proved = self.vouched_for(later)
        if self.time:
            is_proved = AnyOf((is_proved, self.unchanged(picked(now, NotNull([self.time])))))
        if (last := _last(picked(later, is_proved), counter)) is not None:
            rows = without(self._from(rows, last, counter), is_proved)
        return rows

    def _votes(self, witnesses: Scan, now: Scan, counter: KeyCounter) -> tuple[pa.Array, Numbers, Numbers]:
        """From the last key back: the keys, how far each row looks the same, and whether the source has the key."""
        context, unchanged = self.context, self.unchanged(now)
        present = KeySet.of(now, self.key, context)
        recognized = self._recognized(self._spooled(without(picked(witnesses, present), unchanged)), now)
        content = [name for name in self.table.names if name not in self.key]
        twins = KeySet.of(witnesses, content, context).repeats() if content else NotNull(self.key)
        keys, votes, is_present = [], [], []
        for batch in filter(len, witnesses.batches()):
            is_same = unchanged(batch)
            cases = [is_same & twins(batch), is_same | recognized(batch)]
            votes.append(np.select(cases, [_WEAK_VOTE, _VOTE], -_VOTE))
            keys.append(batch[counter.column])
            is_present.append(present(batch))
        values = pa.concat_arrays(keys)
        order = pc.array_sort_indices(values, "ascending" if counter.descends else "descending").to_numpy()
        return values.take(order), np.concatenate(votes)[order], np.concatenate(is_present)[order]

    def _from(self, rows: Scan, key: Any, counter: KeyCounter) -> Scan:
        """The rows that got this key, or a later one."""
        earlier = _Above(counter.column, key) if counter.descends else _Below(counter.column, key)
        return without(rows, earlier)

    def _has_older_survivor(self, moved: Scan, time: str) -> bool:
        """Whether the source still has a row that is as old as these or, for the oldest of all, the next.

        A purge takes the oldest rows, so then it has not reached them.
        """
        witnesses = without(self.archived(()), KeySet.of(moved, self.key, self.context))
        ends = [_lowest(moved, time), _lowest(without(witnesses, self.inside), time)]
        if None not in ends:  # or else any row shows that the table was not emptied
            witnesses = without(witnesses, _Above(time, max(ends)))
        samples = [witnesses]
        if (bound := _highest(witnesses, time, _SAMPLE)) is not None:
            samples.insert(0, picked(witnesses, _Above(time, bound)))
        for sample in map(self._spooled, samples):
            if count_rows(picked(sample, KeySet.of(self.ask(sample), [*self.key, time], self.context))):
                return True
        return False

    @cached_property
    def _links(self) -> list[str]:
        """The columns of the table's foreign keys."""
        names = (name for link in self.table.foreign_keys for name in link.columns)
        return [name for name in dict.fromkeys(names) if name in self.table.names]

    def _is_unique(self, name: str) -> bool:
        return (name,) in enforced_keys(self.table)

    def _spooled(self, rows: Scan) -> Scan:
        return spool(rows, self.context)


def _first_lead(votes: Numbers) -> int | None:
    """The first place at which the rows that look the same outnumber the others, and not just by chance.

    A lead is chance if it turns into a setback before it has become decisive.
    """
    lead = np.cumsum(votes)
    if len(decisive := np.flatnonzero(lead >= _DECISIVE)):
        lead = lead[: decisive[0] + 1]
    last_setback = np.flatnonzero(lead <= _SETBACK).max(initial=-1)
    places = np.flatnonzero(lead >= _VOTE)
    return next((int(place) for place in places if place > last_setback), None)


def _null_patterns(rows: Scan, names: Sequence[str]) -> set[tuple[str, ...]]:
    """Each combination of these columns that is NULL in some row."""
    found: set[tuple[str, ...]] = {()}
    if not names:
        return found
    for batch in rows.batches():
        if nullable := [name for name in names if batch[name].null_count]:
            for pattern in np.unique([~valid_mask(batch[name]) for name in nullable], axis=1).T:
                found.add(tuple(name for name, is_null in zip(nullable, pattern, strict=True) if is_null))
    return found


def _holds_uuids(rows: Scan, name: str) -> bool:
    kind = rows.table.column(name).type
    if kind != TEXT:
        return bool(kind == UUID)
    return not any(pc.match_substring_regex(batch[name], _UUID_TEXT).false_count for batch in rows.batches())


def _values(rows: Scan, name: str) -> Iterator[pa.Array]:
    return filter(len, (batch[name].drop_null() for batch in rows.batches()))


def _highest(rows: Scan, name: str, place: int = 1) -> Any:
    """The column's highest value, or the one at this place from the top. None if there are too few."""
    top: list[Any] = []
    for values in _values(rows, name):
        top = heapq.nlargest(place, [*top, *values.sort("descending")[:place].to_pylist()])
    return top[-1] if len(top) == place else None


def _lowest(rows: Scan, name: str) -> Any:
    """The column's lowest value. None if it has none."""
    return min((pc.min(values).as_py() for values in _values(rows, name)), default=None)


def _last(rows: Scan, counter: KeyCounter, reverse: bool = False) -> Any:
    """Of these rows' keys, the one that was handed out last or, in `reverse`, first."""
    return _highest(rows, counter.column) if counter.descends == reverse else _lowest(rows, counter.column)


@dataclass(frozen=True)
class _Above:
    """The rows whose value in a column is above a bound."""

    name: str
    bound: Any

    @property
    def columns(self) -> Sequence[str]:
        return [self.name]

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        return as_mask(pc.greater(batch[self.name], pa.scalar(self.bound, batch[self.name].type)))


class _Below(_Above):
    """The rows whose value in a column is below a bound."""

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        return as_mask(pc.less(batch[self.name], pa.scalar(self.bound, batch[self.name].type)))


@dataclass(frozen=True)
class _Spells:
    """The rows whose value in one column ends in the number in another, as INV-007 does. It comes again with that."""

    columns: Sequence[str]

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        text, number = (batch[name] for name in self.columns)
        if pa.types.is_integer(text.type):
            text = text.cast(TEXT)
        if text.type != TEXT or not pa.types.is_integer(number.type):
            return np.zeros(len(batch), bool)
        digits = pc.replace_substring_regex(text, r"(?s)^(?:.*\D)?0*(\d+)$", r"\1")
        return as_mask(pc.equal(pc.ascii_ltrim(digits, "0"), number.cast(TEXT)))
