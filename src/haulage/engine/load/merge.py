"""One staged table's part in the merge: what its mode makes of each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from haulage.databases.target import Target
from haulage.engine.load.bounds import EVERYTHING, unless
from haulage.engine.load.design import is_enforced
from haulage.engine.load.history import History
from haulage.engine.load.keyless import unstage_known_rows
from haulage.engine.load.ledger import Digest, Ledger
from haulage.engine.load.plan import Plan
from haulage.engine.load.rejects import Refuser, rows_numbered
from haulage.engine.load.result import TableCounts
from haulage.engine.load.shape import Shaper
from haulage.engine.load.stage import Stage
from haulage.engine.load.stager import Tally
from haulage.engine.load.statements import MOST_TERMS, Statements
from haulage.errors import DataError
from haulage.job.load import Load
from haulage.results import count, some
from haulage.schema import ForeignKey, Table
from haulage.source import Scan

EARLY, LATE = 1, 2  # a row that others refer to is deleted once they have been updated
_PAGE = 100_000  # refused rows that are fetched at a time


@dataclass(frozen=True)
class Staged:
    plan: Plan
    scan: Scan
    shaper: Shaper
    refuser: Refuser
    within: str | None  # the rows that may be deleted, as a condition on the table
    stage: Stage | None = None  # None: there is nothing to merge
    tally: Tally = field(default_factory=Tally)


class TableMerge:
    """Reads the catalog when it is made, which is before the merge's transaction."""

    def __init__(self, staged: Staged, stage: Stage, load: Load, target: Target) -> None:
        self.staged, self.stage, self.load, self.target = staged, stage, load, target
        self.plan = plan = staged.plan
        self.sql = Statements(plan, stage.table, target)
        self.counts = first_counts(staged)
        self.notes: list[str] = []
        self.history = History(plan, load, target) if load.history_table else None
        self.ledger = None if plan.key else Ledger(plan.table, target)
        self.children: list[tuple[Table, ForeignKey]] = []
        self.may_delete = not plan.is_new and bool(staged.within or load.delete_when)
        for child in target.referring(plan.table) if self.may_delete else ():
            self.children += [(child, key) for key in child.foreign_keys if key.parent == plan.table.label]
        # Otherwise `replace` changes only what differs, as deleting a row would lose more than the input has.
        is_whole = all(column.generated or column.name in plan.names for column in plan.table.columns)
        is_plain = is_whole and not (self.children or self.history or load.delete_when)
        is_swappable = not plan.key or (load.mode == "replace" and is_plain)
        # It deletes all that it may, and inserts every row.
        self.swaps = self.may_delete and bool(staged.within) and is_swappable
        self.updates = load.mode in ("upsert", "sync", "replace")
        self.only_inserts = plan.is_new or self.swaps or not plan.key or load.mode == "append"
        self._repeats_may_remain = bool(plan.key) and load.mode != "append"
        self._is_sifted = False  # with no key: rows that the table had have left the stage
        self._known = Digest()  # with no key: the input's rows that the table had

    def settle(self) -> None:
        """Decide what is to be written, before any table changes."""
        plan, sql, target, within = self.plan, self.sql, self.target, self.staged.within
        is_empty = plan.is_new or not target.any_row(sql.table)
        if self.swaps and plan.key and within != EVERYTHING:  # a row may move in from outside
            outside = sql.rows_where(unless(within))
            if target.any_row(f"{sql.stage} AS s JOIN {outside} ON {sql.on}"):
                self.swaps = self.only_inserts = False
        self.only_inserts |= is_empty
        if self.swaps and self.load.mode == "sync" and not is_empty and self._holds_the_input():
            self.swaps, self._is_sifted = False, True
            target.execute(f"DELETE FROM {sql.stage}")
            return
        if self.ledger and (is_empty or (self.swaps and within == EVERYTHING)):
            self.ledger.forget()
        if self.stage.is_bare:
            return
        if self.ledger and not (is_empty or self.swaps or self.load.mode == "append"):
            self._is_sifted = True
            never_null = [name for name in plan.names if name not in self.staged.tally.with_nulls]
            self._known, self.notes = unstage_known_rows(
                sql, self.ledger, never_null, by_content=self.load.mode == "skip"
            )
        is_deferred = any(key.deferrable for key in plan.table.keys)
        # Into an empty table, its own key finds a repeat at no cost.
        is_guarded = self.only_inserts and is_enforced(plan.table, plan.key) and not is_deferred
        if not is_guarded or self.load.delete_when or within or target.address.dry_run:
            self.drop_repeats()
        if within and not self.only_inserts:
            is_keyed = " AND ".join(f"{target.quote(name)} IS NOT NULL" for name in plan.key)
            target.execute(sql.stage_missing_keys(f"{within} AND {is_keyed}", self.stage.doubtful))
        for child, key in () if self.only_inserts else self.children:
            referred = f"{sql.with_children(sql.joined, child, key)} WHERE s.{sql.deletes} > 0"
            target.execute(sql.mark(f"SELECT s.{sql.number} FROM {referred}", LATE))

    def drop_repeats(self) -> bool:
        """Whether there were any."""
        sql, target = self.sql, self.target
        is_due, self._repeats_may_remain = self._repeats_may_remain, False
        if not is_due or not target.any_row(f"({sql.repeated_keys()}) AS g"):
            return False
        if not self.plan.request.is_ordered and (pair := target.fetch(target.first(sql.contradictions(), 1))):
            rows = [row for number in pair[0] for row in self._input_rows([number])]
            refuser = self.staged.refuser
            places = " and ".join(dict.fromkeys(refuser.places(row)[0] for row in rows))
            raise DataError(
                f"{places}: the input has the key {self._key_text(rows[0])} more than once, with different values. "
                "Use --order-by to keep the last, or name another key with --key"
            )
        self.counts.repeated += target.execute(sql.unstage(sql.superseded()))
        return True

    def count(self) -> None:
        """Also refuses the rows that `add` finds with other values."""
        sql, target, counts = self.sql, self.target, self.counts
        offered = counts.rows - counts.repeated - counts.rejected
        if self.stage.is_bare:
            counts.inserted = offered
            return None
        staged = offered - self.staged.tally.held
        if self._is_sifted or self.load.delete_when:
            staged = target.count(f"{sql.stage} AS s WHERE {sql.is_row}")
        matched = changed = deleted = deleting = 0
        if not self.only_inserts:
            pairs, matched, changed = self._count_matches()
            if pairs > matched:
                key = ", ".join(self.plan.key)
                raise DataError(
                    f"{counts.name} has several rows with the same ({key}); name a true key with --key"
                )
            if changed and self.load.mode == "add":
                self._refuse_conflicts()
                return self.count()
            if self.may_delete:
                deleted = target.count(sql.doomed)
            if self.may_delete and self.load.delete_when:
                deleting = target.count(f"{sql.doomed} AND s.{sql.number} >= 0")
        if swapped := self.swapped():
            deleted += target.count(f"{sql.table} WHERE {swapped}")
        counts.inserted, counts.deleted = staged - matched, deleted
        counts.updated, counts.skipped = (changed, 0) if self.updates else (0, changed)
        counts.unchanged = offered - counts.inserted - changed - deleting
        return None

    def refuse_orphans(self, key: ForeignKey, parent: Table, theirs: "TableMerge | None") -> bool:
        """Whether any row that would be written lacks its parent."""
        sql = self.sql
        parents = [(self.target.name(parent), "1 = 1")]
        if theirs and not theirs.stage.is_bare:
            parents.append((theirs.sql.stage, f"p.{sql.deletes} = 0"))
        orphans = f"{self.pending()} AND {sql.lacks_parent(key, parents)}"
        return self.refuse_all(orphans, f"({', '.join(key.columns)}) refers to no row of {parent.label}")

    def delete_early(self) -> None:
        sql, swapped = self.sql, self.swapped()
        if self.history:
            self._record_history(self.history, swapped)
        if swapped:
            for child, key in self.children:
                self._refuse_cascade(sql.with_children(sql.rows_where(swapped), child, key), child)
            self.target.execute(f"DELETE FROM {sql.table} WHERE {swapped}")
        if self.counts.deleted and not self.only_inserts:
            self.target.execute(sql.delete(EARLY))

    def writes(self, among: str = "1 = 1") -> list[str]:
        updates = [self.sql.update(among)] if self.counts.updated else []
        inserts = self.counts.inserted and not self.stage.is_bare
        return updates + ([self.sql.insert(self.only_inserts, among)] if inserts else [])

    def late_deletes(self, merges: Mapping[str, "TableMerge"]) -> list[str]:
        """Refuses a delete that would reach, or be stopped by, a row that is to stay."""
        sql = self.sql
        if not self.counts.deleted or self.only_inserts or not self.children:
            return []
        for child, key in self.children:
            origin, stays = sql.with_children(sql.joined, child, key), ""
            if (theirs := merges.get(child.label)) and not theirs.only_inserts:
                on = sql.equal("c", theirs.plan.key, "d", theirs.plan.key)
                origin += f" LEFT JOIN {theirs.sql.stage} AS d ON {on} AND d.{sql.deletes} > 0"
                stays = f" AND d.{sql.number} IS NULL"
            self._refuse_cascade(f"{origin} WHERE s.{sql.deletes} > 0{stays}", child)
        return [sql.delete(LATE)]

    def refuse(self, reasons: Mapping[int, str]) -> None:
        numbers = sorted(reasons)
        each = (reasons[number] for number in numbers)
        for rows in self._input_rows(numbers):
            self.staged.tally.rejects += self.staged.refuser.refuse(
                rows, [next(each) for _ in range(len(rows))]
            )
        for start in range(0, len(numbers), 1000):
            listed = ", ".join(map(str, numbers[start : start + 1000]))
            self.target.execute(f"DELETE FROM {self.sql.stage} WHERE {self.sql.number} IN ({listed})")
        self.counts.rejected += len(numbers)

    def refuse_strays(self) -> None:
        """With no key, a row that the next run would not delete would then be there twice."""
        if self.swaps and self.load.delete_within and not self.plan.key:
            strays = self.counts.inserted - self.target.count(f"{self.sql.table} WHERE {self.staged.within}")
            if strays > 0:
                raise DataError(
                    f"{self.counts.name} has no key, and the input has {count(strays, 'row')} outside --delete-within, "
                    "which each run would add again. Leave such rows out with --where, or name a key with --key"
                )

    def record(self) -> None:
        """The rows that were refused are no part of the entry, so that they can come later."""
        if self.ledger:
            added = self.staged.tally.digest
            if not self.stage.is_bare and (self._is_sifted or self.counts.rejected):
                added = Digest.within(self.sql.stage, self.target)
            self.ledger.record(self._known + added, added, self.plan.clock.moment.isoformat())

    def _holds_the_input(self) -> bool:
        """With no key: whether the rows that would be swapped are the very same."""
        sql, within, rows = self.sql, self.staged.within or EVERYTHING, self.counts.rows
        return (
            not self.plan.added
            and self.target.count(f"{sql.table} WHERE {within}") == rows
            and self.target.count(f"({sql.already_there([], within)}) AS a") == rows
        )

    def _count_matches(self) -> tuple[int, ...]:
        """Pairs of rows with one key, the staged rows among them, and the pairs that differ."""
        sql, plan = self.sql, self.plan
        keys = "count(*)" if is_enforced(plan.table, plan.key) else f"count(DISTINCT s.{sql.number})"
        pairs, differs = f"{sql.joined} WHERE {sql.is_row}", sql.differs(sql.values)
        is_wide = 2 * len(plan.names) > MOST_TERMS  # then both sides' columns must not leave the join
        changed = (
            f"(SELECT count(*) FROM {sql.changed()})" if is_wide else f"count(CASE WHEN {differs} THEN 1 END)"
        )
        return self.target.fetch(f"SELECT count(*), {keys}, {changed} FROM {pairs}")[0]

    def swapped(self) -> str | None:
        """The rows that are deleted without a key to name them."""
        within = self.staged.within
        if self.swaps:
            return within
        loose = [name for name in self.plan.key if self.plan.table.column(name).nullable]
        if not (within and loose) or self.only_inserts:
            return None
        return f"{within} AND ({' OR '.join(f'{self.target.quote(name)} IS NULL' for name in loose)})"

    def pending(self) -> str:
        """What follows FROM, for the staged rows that would be written."""
        sql = self.sql
        if self.only_inserts:
            return f"{sql.stage} AS s WHERE {sql.is_row}"
        changes = f" OR {sql.differs(sql.values)}" if self.updates else ""
        return f"{sql.outer} WHERE {sql.is_row} AND ({sql.is_missing}{changes})"

    def _record_history(self, history: History, swapped: str | None) -> None:
        sql = self.sql
        if swapped:
            history.record("delete", sql.rows_where(swapped), sql)
        if self.only_inserts:
            history.record("insert", self.pending(), sql)
            return
        history.record("delete", sql.doomed, sql)
        if self.counts.updated:
            history.record("update", sql.changed(), sql)
        history.record("insert", f"{sql.outer} WHERE {sql.is_row} AND {sql.is_missing}", sql)

    def _refuse_conflicts(self) -> None:
        sql, target = self.sql, self.target
        conflicts = sql.changed()
        if self.staged.refuser.store:
            self.refuse_all(conflicts, f"{self.counts.name} has this key with other values")
            return
        tests = ", ".join(f"CASE WHEN {sql.differs([name])} THEN 1 ELSE 0 END" for name in sql.values)
        number = target.value(f"SELECT min(s.{sql.number}) FROM {conflicts}")
        marks = target.fetch(f"SELECT {tests} FROM {sql.joined} WHERE s.{sql.number} = {number}")[0]
        row = next(self._input_rows([number]))
        columns = some(name for name, differs in zip(sql.values, marks, strict=True) if differs)
        raise DataError(
            f"{self.staged.refuser.places(row)[0]}: {self.counts.name} already has the key {self._key_text(row)}, "
            f"with other values in {columns}. Use --mode upsert to update such rows, or --mode skip to keep them"
        )

    def refuse_all(self, origin: str, reason: str) -> bool:
        before = self.counts.rejected
        select = f"SELECT s.{self.sql.number} FROM {origin} ORDER BY 1"
        while self.target.any_row(origin):
            page = self.target.fetch(self.target.first(select, _PAGE if self.staged.refuser.store else 1))
            self.refuse({number: reason for (number,) in page})
        return self.counts.rejected > before

    def _refuse_cascade(self, origin: str, child: Table) -> None:
        if self.target.any_row(origin):
            raise DataError(
                f"the load would delete rows of {self.counts.name} that rows of {child.label} still refer to. "
                f"Load {child.label} in the same run without those rows, delete them first, or use --mode upsert"
            )

    def _input_rows(self, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        return rows_numbered(self.staged.scan.parts, np.array(numbers, np.int64))

    def _key_text(self, row: pa.RecordBatch) -> str:
        refuser = self.staged.refuser
        return f"({refuser.values(row, refuser.key)[0]})" if refuser.key else "that --set gives"


def first_counts(staged: Staged) -> TableCounts:
    """As far as staging tells."""
    plan, tally = staged.plan, staged.tally
    counts = TableCounts(
        plan.table.label, plan.is_new, tally.rows, unchanged=tally.held, rejected=tally.rejected
    )
    counts.inserted = tally.rows - tally.held - tally.rejected
    return counts
