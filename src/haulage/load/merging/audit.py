"""Compares what a merge's statements did with what it had planned, and corrects the counts or fails the load."""

from collections import Counter
from collections.abc import Sequence

from haulage.errors import DataError
from haulage.load.merging.statements import MergeSql
from haulage.load.result import TableCounts
from haulage.results import count, some

_INSERTED, _UPDATED = -1, -2  # a staged row's mark


def require_as_planned(sql: MergeSql, counts: TableCounts, changed: Counter[str], swapped: int) -> None:
    """Raise unless each statement changed as many rows as planned. This is for a table with no trigger.

    A cascade within the load can get to a row before its own statement does, so there the result decides.
    """
    target = sql.target
    for outcome, planned, undone in (
        ("inserted", counts.inserted, None),
        ("updated", counts.updated, sql.changed()),
        ("deleted", counts.deleted - swapped, sql.to_delete),
    ):
        done = changed[outcome]
        if done > planned or (done < planned and (not undone or target.session.any_row(undone))):
            raise DataError(
                f"the database {outcome} {count(done, 'row')} of {counts.name}, where the load had planned "
                f"{planned:,}, so nothing was loaded"
            )


class KeyedAudit:
    """Looks up each written row by its key, where a trigger or rule may have acted. Make it before the writes."""

    def __init__(self, sql: MergeSql, counts: TableCounts, only_inserts: bool) -> None:
        self.sql, self.counts, self.only_inserts = sql, counts, only_inserts
        self.written = sql.is_row if only_inserts else f"s.{sql.deletes} < 0"
        self.altered = f"{sql.joined} WHERE {self.written} AND {sql.differs(sql.values)}"  # what follows FROM
        self.bystanders = 0  # the rows that were not written, and changed all the same
        self.found_inserted = 0  # the inserted rows that the table turns out to have under their keys
        if not only_inserts:
            new = f"{sql.outer} WHERE {sql.is_row} AND {sql.is_missing}"
            for planned, rows, mark in (
                (counts.inserted, new, _INSERTED),
                (counts.updated, sql.changed(), _UPDATED),
            ):
                if planned:
                    sql.target.session.execute(sql.mark(f"SELECT s.{sql.number} FROM {rows}", mark))

    def correct_counts(self) -> list[str]:
        """Make the counts say what the table now holds, and return notes for the summary."""
        sql, counts, notes = self.sql, self.counts, []
        has_written = counts.inserted or counts.updated or counts.deleted
        if counts.inserted:
            counts.inserted -= self._count_astray(
                sql.is_row if self.only_inserts else f"s.{sql.deletes} = {_INSERTED}"
            )
            self.found_inserted = counts.inserted + counts.altered
        if not self.only_inserts:
            counts.updated -= self._count_astray(f"s.{sql.deletes} = {_UPDATED}") if counts.updated else 0
            if has_written and counts.unchanged:  # the trigger of one row may change another
                self.bystanders = self._count_astray(f"s.{sql.deletes} = 0", expected=counts.skipped)
                counts.unchanged -= self.bystanders
            if counts.deleted and (kept := sql.target.session.count(sql.to_delete)):
                counts.deleted -= kept
                counts.diverted += sql.target.session.count(
                    f"{sql.to_delete} AND s.{sql.number} >= 0"
                )  # by --delete-when
                notes.append(
                    f"A trigger or rule kept {count(kept, 'row')} of {counts.name} from being deleted"
                )
        columns = []
        if counts.altered:
            tests = ", ".join(
                f"max(CASE WHEN {sql.differs([name])} THEN 1 ELSE 0 END)" for name in sql.values
            )
            marks = sql.target.session.fetch(f"SELECT {tests} FROM {self.altered}")[0]
            columns = [name for name, differs in zip(sql.values, marks, strict=True) if differs]
        return [*notes, *_notes(counts, columns)]

    def _count_astray(self, written: str, expected: int = 0) -> int:
        """Counts the rows that are missing, or that differ, beyond the number that is `expected` to."""
        sql, counts = self.sql, self.counts
        diverted = sql.target.session.count(f"{sql.outer} WHERE {written} AND {sql.is_missing}")
        differing = f"{sql.joined} WHERE {written} AND {sql.differs(sql.values)}"
        altered = int(sql.target.session.value(f"SELECT count(DISTINCT s.{sql.number}) FROM {differing}"))
        altered = max(0, altered - expected)
        counts.diverted += diverted
        counts.altered += altered
        return diverted + altered


class KeylessAudit:
    """Counts the table's rows, and those like the input's, before and after the writes, where no key finds a row."""

    def __init__(self, sql: MergeSql, counts: TableCounts, never_null: Sequence[str]) -> None:
        self.sql, self.counts, self.never_null = sql, counts, never_null
        self._before = self._measure()

    def correct_counts(self) -> list[str]:
        """Make the counts say what the table now holds, and return notes for the summary."""
        counts, planned = self.counts, self.counts.inserted
        gained, alike = (after - before for before, after in zip(self._before, self._measure(), strict=True))
        counts.inserted = max(0, min(alike, planned))
        counts.altered = max(0, min(gained, planned) - counts.inserted)
        counts.diverted = planned - counts.inserted - counts.altered
        return _notes(counts, [])

    def _measure(self) -> tuple[int, int]:
        sql = self.sql
        if not self.counts.inserted:
            return 0, 0
        return sql.target.session.count(sql.table), int(
            sql.target.session.value(sql.count_equal_rows(self.never_null))
        )


def _notes(counts: TableCounts, columns: Sequence[str]) -> list[str]:
    notes = []
    if counts.altered:
        place = f", in {some(columns)}" if columns else ""
        notes.append(
            f"A trigger or rule left {count(counts.altered, 'row')} of {counts.name} with other values than the "
            f"input's{place}"
        )
    if counts.diverted:
        notes.append(
            f"A trigger or rule of {counts.name} dropped {count(counts.diverted, 'row')} of the input, sent it "
            "elsewhere or changed its key"
        )
    return notes
