"""One staged table's part in the merge: what its mode makes of each row."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from haulage.databases.target import Reference, Target
from haulage.errors import DataError
from haulage.job.load import Load
from haulage.load import kept_values, references, refusals, unique_values
from haulage.load.audit import KeyedAudit, KeylessAudit, require_as_planned
from haulage.load.design import is_enforced
from haulage.load.diverted import DivertedRows
from haulage.load.history import History
from haulage.load.keyless import KeylessRows
from haulage.load.ledger import Ledger
from haulage.load.rejects import rows_numbered
from haulage.load.stage import REJECTED, Stage
from haulage.load.staged import Staged
from haulage.load.statements import MOST_TERMS, Statements
from haulage.results import count
from haulage.schema import ForeignKey, Table
from haulage.sql.conditions import ALWAYS

EARLY, LATE = 1, 2  # a row that others refer to is deleted once they have been updated
_PAGE = 100_000  # refused rows that are fetched at a time

Write = tuple[str, str]  # the outcome that a statement gives its rows, and the statement


class TableMerge:
    """Made before the merge's transaction, for one try at it. All that depends on the table waits for `settle`."""

    def __init__(self, staged: Staged, stage: Stage, load: Load, target: Target) -> None:
        self.staged, self.stage, self.load, self.target = staged, stage, load, target
        self.plan = plan = staged.plan
        self.sql = Statements(plan, stage.table, target)
        self.counts = staged.first_counts()
        self.notes: list[str] = []
        self.history = History(plan, load, target) if load.history_table else None
        self.keyless = None if plan.key else KeylessRows(staged, self.sql, Ledger(plan.table, target))
        may_divert = plan.key and plan.request.has_triggers and load.mode != "append"
        self.diverted = DivertedRows(self.sql) if may_divert else None
        self.updates = load.updates
        self.may_delete = not plan.is_new and bool(staged.within or load.delete_when)
        self.children: list[Reference] = []
        self.has_triggers = False
        self.swaps = False  # it deletes all that it may, and inserts every row
        self.only_inserts = plan.is_new or not plan.key or load.mode == "append"
        self.changed: Counter[str] = Counter()  # by outcome: how many rows the database says were changed
        self._repeats_may_remain = bool(plan.key) and load.mode != "append"
        self._is_sifted = False  # some rows have left the stage, as they count as loaded
        self._passed_on: list[list[str]] = []  # the unique columns whose values pass from row to row
        self._swapped_rows = self._reinserted = self._diverted_before = 0
        self._audit: KeyedAudit | KeylessAudit | None = None

    def settle(self, children: Sequence[Reference], has_triggers: bool) -> None:
        """Decide what is to be written, under the lock and before any table changes."""
        plan, sql, target, within = self.plan, self.sql, self.target, self.staged.within
        self.children, self.has_triggers = references.worth_checking(children, target), has_triggers
        is_empty = plan.is_new or not target.session.any_row(sql.table)
        refusals.refuse_empty_file(self)
        self.swaps = self._can_swap(bool(children))
        self.only_inserts |= is_empty or self.swaps
        if target.time_spellings and not (
            is_empty or (self.swaps and plan.key) or self.load.mode == "append"
        ):
            target.time_spellings.copy_to_stage(
                plan.table, self.stage.table, plan.key or sql.stored_names, bool(plan.key)
            )
        if self.keyless:
            self._settle_keyless(self.keyless, is_empty)
        if self.stage.is_bare:
            return
        is_deferred = any(key.deferrable for key in plan.table.keys)
        # Into an empty table, its own key finds a repeat at no cost.
        is_guarded = self.only_inserts and is_enforced(plan.table, plan.key) and not is_deferred
        if not self.only_inserts:  # first, or a NULL that a file gives would pass for one that another lacks
            kept_values.fill_from_table(sql)
        has_placeholders = self.staged.stages_rejected_keys and self.counts.rejected
        is_doubtful = has_triggers or has_placeholders or self.load.delete_when or within
        if not is_guarded or is_doubtful or target.address.dry_run:
            self.drop_repeats()
        if has_placeholders:
            target.session.execute(f"DELETE FROM {sql.stage} WHERE {sql.deletes} = {REJECTED}")
        if not target.address.dry_run:  # a default may draw from a sequence
            kept_values.fill_defaults(sql, self.only_inserts)
        if self.only_inserts:
            self._unstage_diverted_before(is_empty)
            return
        if self.load.delete_when:
            refusals.refuse_deletes_outside(self)
        if self.load.mode == "upsert":
            refusals.refuse_other_owners(self)
        if self.updates:
            refusals.refuse_takeover(self)
            refusals.refuse_new_identities(self)
            kept_values.refuse_partial_values(sql, None)
        if within:
            is_keyed = " AND ".join(f"{target.sql.quote(name)} IS NOT NULL" for name in plan.key)
            target.session.execute(sql.stage_missing_keys(f"{within} AND {is_keyed}", self.stage.doubtful))
        self._unstage_diverted_before(is_empty)
        if self.may_delete:
            for child, key in self.children:
                referred = f"{sql.with_children(sql.joined, child, key)} WHERE s.{sql.deletes} > 0"
                target.session.execute(sql.mark(f"SELECT s.{sql.number} FROM {referred}", LATE))

    def drop_repeats(self) -> bool:
        """Whether there were any."""
        sql, target = self.sql, self.target
        is_due, self._repeats_may_remain = self._repeats_may_remain, False
        if not is_due or not target.session.any_row(f"({sql.repeated_keys()}) AS g"):
            return False
        if not self.plan.request.is_ordered and (
            pair := target.session.fetch(target.sql.first(sql.contradictions(), 1))
        ):
            raise refusals.contradiction(self, pair[0])
        self.counts.repeated += target.session.execute(sql.unstage(sql.superseded()))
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
            staged = target.session.count(f"{sql.stage} AS s WHERE {sql.is_row}")
        matched = changed = deleted = deleting = 0
        if not self.only_inserts:
            pairs, matched, changed = self._count_matches()
            if pairs > matched:
                key = ", ".join(self.plan.key)
                raise DataError(
                    f"{counts.name} has several rows with the same ({key}); name a true key with --key"
                )
            if changed and self.load.mode == "add":
                refusals.refuse_conflicts(self)
                return self.count()
            if self.may_delete:
                deleted = target.session.count(sql.doomed)
            if self.may_delete and self.load.delete_when:
                deleting = target.session.count(f"{sql.doomed} AND s.{sql.number} >= 0")
        if swapped := self.swapped():
            self._swapped_rows = target.session.count(f"{sql.table} WHERE {swapped}")
        counts.inserted, counts.deleted = staged - matched, deleted + self._swapped_rows
        counts.updated, counts.skipped = (changed, 0) if self.updates else (0, changed)
        counts.diverted = self._diverted_before
        counts.unchanged = offered - counts.inserted - changed - deleting - counts.diverted
        return None

    def refuse_orphans(self, key: ForeignKey, parent: Table, theirs: "TableMerge | None") -> bool:
        """Whether any row that would be written lacks its parent."""
        sql = self.sql
        parents = [(self.target.sql.name(parent), "1 = 1")]
        if theirs and not theirs.stage.is_bare:
            parents.append((theirs.sql.stage, f"p.{sql.deletes} <= 0"))
        orphans = f"{self.pending()} AND {sql.lacks_parent(key, parents)}"
        return self.refuse_all(orphans, f"({', '.join(key.columns)}) refers to no row of {parent.label}")

    def delete_early(self) -> None:
        """The first step of writing: the deletes that need not wait."""
        sql, swapped = self.sql, self.swapped()
        self.changed.clear()
        if self.history:
            self._record_history(self.history, swapped)
        if swapped:
            references.refuse_swap_with_children(self, swapped)
            deleted = self.target.session.execute(f"DELETE FROM {sql.table} WHERE {swapped}")
            is_doubtful = self.has_triggers or deleted != self._swapped_rows
            if is_doubtful and self.target.session.any_row(f"{sql.table} WHERE {swapped}"):
                raise DataError(
                    f"a trigger or rule keeps rows of {self.counts.name} that --mode {self.load.mode} must delete, "
                    "so nothing was loaded"
                )
        if self.counts.deleted and not self.only_inserts:
            self.changed["deleted"] += self.target.session.execute(sql.delete(EARLY))

    def prepare_writes(self, merges: Mapping[str, "TableMerge"]) -> None:
        """The second step, once every table has had the first."""
        if self.counts.updated:
            references.refuse_cascading_update(self, merges)
        is_keyed = bool(self.plan.key) and self.load.mode != "append"
        # One table's trigger may write to another of the load's tables.
        if is_keyed and not self.plan.is_new and any(merge.has_triggers for merge in merges.values()):
            self._audit = KeyedAudit(self.sql, self.counts, self.only_inserts)
        elif self.has_triggers:
            self._audit = KeylessAudit(self.sql, self.counts, self.staged.never_null)
        self.free_unique_values()

    def find_passed_values(self) -> bool:
        """After a refusal: whether, for the first time, rows turn out to give up unique values."""
        sql = self.sql
        if self._passed_on or self.only_inserts:
            return False
        for names in unique_values.unique_groups(self.plan.table, self.target.dialect):
            if set(self.plan.key) <= set(names) or not set(names) & set(sql.values):
                continue
            leaving = unique_values.leaving(sql, names if self.updates else [])
            if self.target.session.any_row(f"{sql.joined} WHERE {leaving}"):
                self._passed_on.append(names)
        return bool(self._passed_on)

    def free_unique_values(self) -> None:
        sql, self._reinserted = self.sql, 0
        for names in self._passed_on:
            leaving = unique_values.leaving(sql, names if self.updates else [])
            if unique_values.park(sql, names, leaving):
                continue
            # No spare value would do. A row that the input has whole, and that nothing refers to, can be put back.
            if self._is_whole and not (self.children or self.has_triggers):
                moving = self.target.sql.delete(
                    self.plan.table, self.stage.table, sql.on, f"{sql.is_row} AND {leaving}"
                )
                self._reinserted += self.target.session.execute(moving)

    def writes(self, among: str = "1 = 1") -> list[Write]:
        """The third step."""
        writes = [("updated", self.sql.update(among))] if self.counts.updated else []
        if (self.counts.inserted or self._reinserted) and not self.stage.is_bare:
            writes.append(("inserted", self.sql.insert(self.only_inserts, among)))
        return writes

    def late_deletes(self, merges: Mapping[str, "TableMerge"]) -> list[Write]:
        """The last step. Refuses a delete that would reach, or be stopped by, a row that is to stay."""
        if not self.counts.deleted or self.only_inserts or not self.children:
            return []
        references.refuse_delete_with_children(self, merges)
        return [("deleted", self.sql.delete(LATE))]

    def check_counts(self) -> None:
        """Once all is written: make the counts those of the database, or fail."""
        if self._audit:
            planned = self.counts.deleted
            self.counts.diverted -= self._diverted_before  # those have their note
            self.notes += self._audit.correct_counts()
            is_untrue = self.counts.diverted or self.counts.deleted < planned
            if self.history and self.counts.altered and isinstance(self._audit, KeyedAudit):
                self.history.correct(self.sql, self._audit.altered)
                is_untrue = is_untrue or self._audit.bystanders
            else:
                is_untrue = is_untrue or self.counts.altered
            if self.history and is_untrue:
                raise DataError(f"{self.notes[-1]}, so --history-table would not record what happened")
            self.counts.diverted += self._diverted_before
        elif not self.stage.is_bare:
            self.changed["inserted"] -= self._reinserted
            require_as_planned(self.sql, self.counts, self.changed, self._swapped_rows)

    def refuse(self, reasons: Mapping[int, str]) -> None:
        numbers = sorted(reasons)
        each = (reasons[number] for number in numbers)
        for rows in self.input_rows(numbers):
            self.staged.tally.rejects += self.staged.refuser.refuse(
                rows, [next(each) for _ in range(len(rows))]
            )
        for start in range(0, len(numbers), 1000):
            listed = ", ".join(map(str, numbers[start : start + 1000]))
            self.target.session.execute(f"DELETE FROM {self.sql.stage} WHERE {self.sql.number} IN ({listed})")
        self.counts.rejected += len(numbers)

    def record(self) -> None:
        """Enter the input in the ledger, if its rows cannot be found in the table by a key."""
        if self.keyless:
            self.keyless.record(self.counts, self.stage.is_bare)
        elif (
            self.diverted
            and isinstance(self._audit, KeyedAudit)
            and self.counts.diverted > self._diverted_before
        ):
            # The database counts a row that went in under another key, and not one that a trigger dropped.
            rekeyed = self.changed["inserted"] > self._audit.found_inserted
            self.diverted.record(self._audit.written, rekeyed)

    @property
    def _is_whole(self) -> bool:
        """Whether deleting a row and inserting the input's loses nothing."""
        plan = self.plan
        is_partial = bool(plan.request.absent) or any(field.given.partial for field in plan.fields)
        return not is_partial and all(
            column.generated or column.name in plan.names for column in plan.table.columns
        )

    def _can_swap(self, has_children: bool) -> bool:
        """Otherwise `replace` changes only what differs, as `sync` does."""
        sql, within = self.sql, self.staged.within
        if not (self.may_delete and within):
            return False
        if not self.plan.key:
            return True
        is_plain = self._is_whole and not (has_children or self.history or self.load.delete_when)
        if self.load.mode != "replace" or not is_plain or not self.target.effects.sees_all_references():
            return False
        outside = (
            f"{sql.stage} AS s JOIN {sql.rows_where(self.target.sql.dialect.lacking(within))} ON {sql.on}"
        )
        return within == ALWAYS or not self.target.session.any_row(outside)

    def _settle_keyless(self, rows: KeylessRows, is_empty: bool) -> None:
        sql, ledger, mode, swapped = self.sql, rows.ledger, self.load.mode, self.swapped()
        if swapped and mode == "sync" and not is_empty and self._holds_the_input():
            self.swaps, self._is_sifted = False, True
            rows.unstage_all()
        elif swapped:
            kept_values.refuse_partial_values(sql, swapped)
            kept_values.refuse_unloaded_values(sql, swapped)
            if is_empty or swapped == ALWAYS:
                ledger.forget()
        else:
            if is_empty:  # rows that a trigger sent elsewhere were never here to be deleted
                ledger.forget(keep=[e for e in ledger.entries if e.details.diverted and self.has_triggers])
            if mode == "append" or (is_empty and not ledger.entries):
                return
            self._is_sifted = True
            if mode == "skip" and not is_empty:
                rows.unstage_rows_in_table()
            else:
                self.notes += rows.unstage_known_rows()

    def _unstage_diverted_before(self, is_empty: bool) -> None:
        """A row whose key a trigger changed is sent again only if the row that it became may be gone, or going."""
        if not self.diverted:
            return
        loses_rows = (
            is_empty or self.swaps or (self.may_delete and self.target.session.any_row(self.sql.doomed))
        )
        self._diverted_before = self.diverted.unstage(but_rekeyed=loses_rows)
        if self._diverted_before:
            self._is_sifted = True
            self.notes.append(
                f"A trigger or rule of {self.counts.name} diverted {count(self._diverted_before, 'row')} of this input "
                f"before, so they were not sent again. To send them, empty {self.diverted.table.label}"
            )

    def _holds_the_input(self) -> bool:
        """With no key: whether the rows that would be swapped are the very same."""
        sql, within, rows = self.sql, self.staged.within or ALWAYS, self.counts.rows
        return (
            not self.plan.added
            and self.target.session.count(f"{sql.table} WHERE {within}") == rows
            and self.target.session.count(f"({sql.already_there([], within)}) AS a") == rows
        )

    def _count_matches(self) -> tuple[int, ...]:
        """Pairs of rows with one key, the staged rows among them, and the pairs that differ."""
        sql, plan = self.sql, self.plan
        is_unique = is_enforced(plan.table, plan.key) and not self.target.effects.has_heirs(plan.table)
        keys = "count(*)" if is_unique else f"count(DISTINCT s.{sql.number})"
        pairs, differs = f"{sql.joined} WHERE {sql.is_row}", sql.differs(sql.values)
        is_wide = 2 * len(plan.names) > MOST_TERMS  # then both sides' columns must not leave the join
        changed = (
            f"(SELECT count(*) FROM {sql.changed()})" if is_wide else f"count(CASE WHEN {differs} THEN 1 END)"
        )
        return self.target.session.fetch(f"SELECT count(*), {keys}, {changed} FROM {pairs}")[0]

    def swapped(self) -> str | None:
        """The rows that are deleted without a key to name them."""
        within = self.staged.within
        if self.swaps:
            return within
        loose = [name for name in self.plan.key if self.plan.table.column(name).nullable]
        if not (within and loose) or self.only_inserts:
            return None
        return f"{within} AND ({' OR '.join(f'{self.target.sql.quote(name)} IS NULL' for name in loose)})"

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

    def refuse_all(self, origin: str, reason: str) -> bool:
        before = self.counts.rejected
        select = f"SELECT s.{self.sql.number} FROM {origin} ORDER BY 1"
        while self.target.session.any_row(origin):
            page = self.target.session.fetch(
                self.target.sql.first(select, _PAGE if self.staged.refuser.store else 1)
            )
            self.refuse({number: reason for (number,) in page})
        return self.counts.rejected > before

    def input_rows(self, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        return rows_numbered(self.staged.scan.parts, np.array(numbers, np.int64))
