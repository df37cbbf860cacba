"""Merges every staged table in one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from haulage import progress
from haulage.databases.target import Access, Disconnected, Locks, Refused, Target
from haulage.errors import HaulageError
from haulage.job.load import Load
from haulage.load.commit import Mark, under_locks
from haulage.load.find_bad_rows import refuse_culprits
from haulage.load.merge import TableMerge, Write
from haulage.load.needs import Link
from haulage.load.plan import require_same_definitions
from haulage.load.refusals import refuse_strays
from haulage.load.skip_unchanged import TableChanged
from haulage.load.stage import NeedsRowNumbers
from haulage.load.staged import Staged
from haulage.schema import Catalog, ForeignKey, Table


class Transaction:
    def __init__(
        self,
        staged: Sequence[Staged],
        links: Mapping[str, Sequence[Link]],
        catalog: Catalog,
        load: Load,
        target: Target,
        mark: Mark,
    ) -> None:
        """`links` are each table's foreign keys: those that it has, or those that a new one is to get."""
        self.staged, self.links, self.catalog = staged, links, catalog
        self.load, self.target, self.mark = load, target, mark
        self.merges = self._new_merges()
        self._checked = self._links_to_check()

    def run(self, before_commit: Callable[[], None]) -> None:
        target = self.target
        for merge in self.merges.values():
            if merge.plan.key and not merge.plan.is_new and target.session.any_row(merge.sql.table):
                target.loader.index_stage(merge.stage.table, merge.plan.key)
        for _, key, _, theirs in self._checked:
            if theirs and not theirs.stage.is_bare:
                target.loader.index_stage(theirs.stage.table, key.parent_columns)
        if target.address.dry_run:
            under_locks(target, self._start_try, self._rehearse)
            return
        if self.merges and not target.tables.is_transactional:
            with self._blaming_bare_stages():
                self._create()
            self.mark.create(target)
        under_locks(target, self._start_try, lambda: self._merge(before_commit))
        if not target.tables.is_transactional:
            self._complete_after_commit()

    def _new_merges(self) -> dict[str, TableMerge]:
        merges = {}
        for each in self.staged:
            if each.stage:  # a table's rejects start again from those of its staging
                fresh = replace(each, tally=replace(each.tally, rejects=list(each.tally.rejects)))
                merges[each.label] = TableMerge(fresh, each.stage, self.load, self.target)
        return merges

    def _start_try(self, retries: int) -> Locks:
        """Forgets the last try, and returns the locks for this one. Each retry keeps out more writers."""
        if retries:
            self.merges = self._new_merges()
            self._checked = self._links_to_check()
        if self.target.address.dry_run:
            return []
        load, locks = self.load, {}
        for each in self.staged:
            if each.plan.is_new:
                continue
            if each.plan.added:
                access = Access.ALTER
            elif load.updates or load.delete_when:
                access = Access.CHANGE
            elif load.mode != "append" or each.plan.request.has_triggers or retries:
                access = Access.INSERT
            else:
                access = Access.APPEND
            locks[each.label] = each.plan.table, access
        for merge in self.merges.values():
            if (history := merge.history) and history.existing:
                locks[history.table.label] = history.table, Access.ALTER if history.lacking else Access.APPEND
            for _, parent in self.links[merge.staged.label]:
                is_outside = parent.label not in locks and parent.label not in self.merges
                if (
                    retries > 1 and is_outside and self.target.catalog.may_read(parent)
                ):  # its rows are locked too
                    locks[parent.label] = parent, Access.CHANGE
        return list(locks.values())

    def _rehearse(self) -> None:
        self._settle()
        self._refuse_orphans()
        for merge in self.merges.values():
            merge.count()
        self.target.session.rollback()

    def _merge(self, before_commit: Callable[[], None]) -> None:
        target, merges = self.target, list(self.merges.values())
        self._check_earlier_reads()
        if target.tables.is_transactional:
            with self._blaming_bare_stages():
                self._create()
        self._settle()
        self._write()
        for merge in merges:
            refuse_strays(merge)
            merge.check_counts()
            merge.record()
            merge.stage.mark_merged(target)
        if target.tables.is_transactional:
            with self._blaming_bare_stages():
                self._complete()
        before_commit()
        if merges:
            self._commit()
        else:
            target.session.rollback()

    def _check_earlier_reads(self) -> None:
        """What was learnt of the tables before the lock must still hold."""
        require_same_definitions([each.plan for each in self.staged], self.target)
        changed = [each.label for each in self.staged if each.held and not each.held.still_holds(self.target)]
        if changed:
            raise TableChanged(*changed)

    def _settle(self) -> None:
        existing = [merge.plan.table for merge in self.merges.values() if not merge.plan.is_new]
        labels, children, triggers = [table.label for table in existing], {}, {}
        if existing:
            triggers = dict(zip(labels, self.target.effects.with_triggers(existing), strict=True))
        if existing and (self.load.updates or self.load.delete_when):
            children = dict(zip(labels, self.target.effects.referring(existing), strict=True))
        for label, merge in self.merges.items():
            merge.settle(children.get(label, []), triggers.get(label, False))
            progress.advance(0)

    def _write(self) -> None:
        """Again and again, for as long as the database refuses rows that can be set aside."""
        while True:
            self._refuse_orphans()
            for merge in self.merges.values():
                merge.count()
            try:
                with self.target.session.savepoint():
                    return self._apply()
            except Refused:
                ordered = [merge for group, _ in self._parents_first() for merge in group]
                if not refuse_culprits([merge for merge in ordered if not merge.stage.is_bare], self.target):
                    raise

    @contextmanager
    def _blaming_bare_stages(self) -> Iterator[None]:
        try:
            yield
        except Refused:
            if any(merge.stage.is_bare for merge in self.merges.values()):
                raise NeedsRowNumbers from None
            raise

    def _create(self) -> None:
        target = self.target
        histories: set[str] = set()
        ledgers = [merge.keyless.ledger for merge in self.merges.values() if merge.keyless]
        for ledger in {ledger.table.label: ledger for ledger in ledgers}.values():
            ledger.create()
        for label, merge in self.merges.items():
            table = merge.plan.table
            if merge.diverted and not target.tables.is_transactional:  # later, DDL would commit the merge
                merge.diverted.create()
            if merge.stage.is_bare and target.swap_in:
                target.swap_in.promote(merge.stage.table, table, is_resumable=bool(merge.stage.chunks))
            elif merge.plan.is_new:
                target.tables.create(replace(table, foreign_keys=tuple(key for key, _ in self.links[label])))
            for column in merge.plan.added:
                target.tables.add_column(table, column)
            if merge.history:
                if merge.history.table.label in histories:
                    raise HaulageError(
                        "each table needs a history of its own: put {table} in --history-table"
                    )
                histories.add(merge.history.table.label)
                merge.history.create()

    def _complete(self) -> None:
        for label, merge in self.merges.items():
            if merge.plan.is_new:
                self.target.tables.add_foreign_keys(merge.plan.table, self.links[label])
        for merge in self.merges.values():
            plan, counts = merge.plan, merge.counts
            if self.target.sequences and (plan.is_new or counts.inserted or counts.updated or counts.altered):
                merge.notes += self.target.sequences.advance(plan.table, self.catalog, plan.is_new)
        if self.merges:
            list(self.merges.values())[-1].notes += self.target.tables.publish()

    def _complete_after_commit(self) -> None:
        try:
            self._complete()
        except Disconnected as error:
            if any(merge.plan.is_new for merge in self.merges.values()):
                raise Disconnected(
                    f"{error}. Existing tables have taken their rows, but the new ones may be missing; "
                    "run the same command again to finish"
                ) from None

    def _apply(self) -> None:
        groups = self._parents_first()
        children_first = [merge for group, _ in reversed(groups) for merge in group]
        for merge in children_first:
            merge.delete_early()
        for merge in children_first:
            merge.prepare_writes(self.merges)
        for group, is_tangled in groups:
            self._run([(merge, write) for merge in group for write in merge.writes()], is_tangled)
            progress.advance(0)
        self._run(
            [(merge, write) for merge in children_first for write in merge.late_deletes(self.merges)], True
        )
        self.target.constraints.check_deferred()

    def _run(self, writes: Sequence[tuple[TableMerge, Write]], is_tangled: bool) -> None:
        """Runs the statements, and notes how many rows each changed."""
        statements = [statement for _, (_, statement) in writes]
        if is_tangled and statements:
            counts = self.target.constraints.run_together(statements)
        else:
            counts = [self.target.session.execute(statement) for statement in statements]
        for (merge, (outcome, _)), rows in zip(writes, counts, strict=True):
            merge.changed[outcome] += rows

    def _refuse_orphans(self) -> None:
        """A row that is refused may leave others without a parent."""
        while sum(merge.refuse_orphans(key, parent, theirs) for merge, key, parent, theirs in self._checked):
            progress.advance(0)

    def _links_to_check(self) -> list[tuple[TableMerge, ForeignKey, Table, TableMerge | None]]:
        target = self.target
        is_restore = target.constraints.keeps_orphans and all(
            merge.plan.is_new and merge.plan.request.given.dialect == target.dialect
            for merge in self.merges.values()
        )
        checked = []
        for label, merge in () if is_restore else self.merges.items():
            for key, parent in () if merge.stage.is_bare else self.links[label]:
                theirs = self.merges.get(parent.label)
                is_written = set(key.columns) <= set(merge.plan.names)
                is_known = (
                    set(key.parent_columns) <= set(theirs.plan.names)
                    if theirs
                    else target.catalog.may_read(parent)
                )
                is_binding = key.validated or not merge.plan.is_new
                if is_written and is_known and is_binding and len(key.columns) == len(key.parent_columns):
                    checked.append((merge, key, parent, theirs))
        return checked

    def _parents_first(self) -> list[tuple[list[TableMerge], bool]]:
        """Groups of tables, each with whether its rows may refer to each other. New tables have no keys yet."""
        waiting = {
            label: set() if merge.plan.is_new else {parent.label for _, parent in self.links[label]}
            for label, merge in self.merges.items()
        }
        groups = []
        while ready := [
            label for label, parents in waiting.items() if not (parents - {label}) & waiting.keys()
        ]:
            groups += [([self.merges[label]], label in waiting.pop(label)) for label in ready]
        return groups + ([([self.merges[label] for label in waiting], True)] if waiting else [])

    def _commit(self) -> None:
        self.mark.commit([merge.counts for merge in self.merges.values()], self.target)
