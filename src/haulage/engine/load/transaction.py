"""Merges every staged table in one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from haulage import progress
from haulage.databases.target import Disconnected, NeedsRowNumbers, Refused, Target
from haulage.engine.load.culprits import refuse_culprits
from haulage.engine.load.merge import TableMerge
from haulage.engine.load.needs import Link
from haulage.errors import HaulageError
from haulage.schema import Catalog, ForeignKey, Table


class Transaction:
    def __init__(
        self,
        merges: Sequence[TableMerge],
        links: Mapping[str, Sequence[Link]],
        catalog: Catalog,
        target: Target,
    ) -> None:
        """`links` are each table's foreign keys: those that it has, or those that a new one is to get."""
        self.merges = {merge.plan.table.label: merge for merge in merges}
        self.links, self.catalog, self.target = links, catalog, target
        self._checked = self._links_to_check()

    def run(self, before_commit: Callable[[], None]) -> None:
        target, merges = self.target, list(self.merges.values())
        existing = [merge.plan.table for merge in merges if not merge.plan.is_new]
        held = [merge.plan.table for merge in merges if merge.updates and not merge.plan.is_new]
        for merge in merges:
            if merge.plan.key and not merge.plan.is_new and target.any_row(merge.sql.table):
                target.index_stage(merge.stage.table, merge.plan.key)
        for _, key, _, theirs in self._checked:
            if theirs and not theirs.stage.is_bare:
                target.index_stage(theirs.stage.table, key.parent_columns)
        if target.address.dry_run:
            return self._rehearse()
        made: list[Table] = []
        try:
            if not target.transactional_ddl:
                self._create(made)
            target.begin_merge(existing, held)
            self._merge(made)
            before_commit()
            self._commit()
        except Exception:
            with suppress(HaulageError):
                target.rollback()
                for table in () if target.transactional_ddl else reversed(made):
                    target.drop(table)
            raise
        if not target.transactional_ddl:
            self._complete()
        return None

    def _rehearse(self) -> None:
        self.target.begin_merge(written=[], held=[])
        try:
            for merge in self.merges.values():
                merge.settle()
            self._refuse_orphans()
            for merge in self.merges.values():
                merge.count()
        finally:
            self.target.rollback()

    def _merge(self, made: list[Table]) -> None:
        target, merges = self.target, list(self.merges.values())
        if target.transactional_ddl:
            with self._blaming_bare_stages():
                self._create(made)
        for merge in merges:
            merge.settle()
            progress.advance(0)
        while True:
            self._refuse_orphans()
            for merge in merges:
                merge.count()
            try:
                with target.attempt():
                    self._apply()
                break
            except Refused:
                ordered = [merge for group, _ in self._parents_first() for merge in group]
                if not refuse_culprits([merge for merge in ordered if not merge.stage.is_bare], target):
                    raise
        for merge in merges:
            merge.refuse_strays()
            merge.record()
            merge.stage.mark_merged(target)
        if target.transactional_ddl:
            with self._blaming_bare_stages():
                self._complete()

    @contextmanager
    def _blaming_bare_stages(self) -> Iterator[None]:
        try:
            yield
        except Refused:
            if any(merge.stage.is_bare for merge in self.merges.values()):
                raise NeedsRowNumbers from None
            raise

    def _create(self, made: list[Table]) -> None:
        target = self.target
        histories: set[str] = set()
        for ledger in {m.ledger.table.label: m.ledger for m in self.merges.values() if m.ledger}.values():
            ledger.create()
        for label, merge in self.merges.items():
            table = merge.plan.table
            if merge.stage.is_bare:
                target.adopt(merge.stage.table, table)
            elif merge.plan.is_new:
                target.create(replace(table, foreign_keys=tuple(key for key, _ in self.links[label])))
                made.append(table)
            for column in merge.plan.added:
                target.add_column(table, column)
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
                self.target.add_foreign_keys(merge.plan.table, self.links[label])
        for merge in self.merges.values():
            if merge.plan.is_new or merge.counts.inserted:
                merge.notes += self.target.finish(merge.plan.table, self.catalog, merge.plan.is_new)

    def _apply(self) -> None:
        groups = self._parents_first()
        children_first = [merge for group, _ in reversed(groups) for merge in group]
        for merge in children_first:
            merge.delete_early()
        for group, is_tangled in groups:
            statements = [statement for merge in group for statement in merge.writes()]
            if is_tangled:
                self.target.run_together(statements)
            else:
                for statement in statements:
                    self.target.execute(statement)
            progress.advance(0)
        self.target.run_together([sql for merge in children_first for sql in merge.late_deletes(self.merges)])
        self.target.check_deferred()

    def _refuse_orphans(self) -> None:
        """A row that is refused may leave others without a parent."""
        while sum(merge.refuse_orphans(key, parent, theirs) for merge, key, parent, theirs in self._checked):
            progress.advance(0)

    def _links_to_check(self) -> list[tuple[TableMerge, ForeignKey, Table, TableMerge | None]]:
        target = self.target
        is_restore = target.keeps_orphans and all(
            merge.plan.is_new and merge.plan.request.given.dialect == target.dialect
            for merge in self.merges.values()
        )
        checked = []
        for label, merge in () if is_restore else self.merges.items():
            for key, parent in () if merge.stage.is_bare else self.links[label]:
                theirs = self.merges.get(parent.label)
                is_written = set(key.columns) <= set(merge.plan.names)
                is_known = (
                    set(key.parent_columns) <= set(theirs.plan.names) if theirs else target.may_read(parent)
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
        stage = next(merge.stage for merge in self.merges.values() if merge.stage.chunks)

        def has_landed(other: Target) -> bool:
            return not other.is_private(stage.table) and stage.is_merged(other)

        commit_surely(self.target, [merge.plan.table for merge in self.merges.values()], has_landed)


def commit_surely(target: Target, tables: Sequence[Table], has_landed: Callable[[Target], bool]) -> None:
    """If the reply is lost, another connection looks for proof of the commit."""
    try:
        target.commit()
    except Disconnected as lost:
        with closing(target.address.open()) as other:
            other.lock(tables)  # once it has them, the old session has ended
            if not has_landed(other):
                raise Disconnected(
                    f"{lost}. There is no sign that the load committed; run it again"
                ) from None
