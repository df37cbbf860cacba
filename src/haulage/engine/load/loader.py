"""Runs a load: plans each table, stages its rows, and merges them all."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from haulage.databases import OWN_PREFIX
from haulage.databases.target import Address, Disconnected, NeedsRowNumbers, Target
from haulage.engine.context import Context
from haulage.engine.feed import Feed, in_order
from haulage.engine.load import shortcut
from haulage.engine.load.bounds import EVERYTHING, Bounds, deletable
from haulage.engine.load.design import Designer
from haulage.engine.load.mapping import Mapping, column_in
from haulage.engine.load.merge import Staged, TableMerge, first_counts
from haulage.engine.load.needs import links_of, needed_catalog
from haulage.engine.load.plan import Clock, Plan, Request, plan_table
from haulage.engine.load.pour import can_pour, pour
from haulage.engine.load.rejects import Refuser, RejectsFile
from haulage.engine.load.result import TableCounts
from haulage.engine.load.route import name_expression, routed
from haulage.engine.load.shape import Shaper, TooNarrow
from haulage.engine.load.stage import Stage, Stager, Tally
from haulage.engine.load.transaction import Transaction
from haulage.engine.spill import spool
from haulage.errors import Cancelled, DataError, HaulageError, UsageError
from haulage.job.file_input import FILE, LINE, SHEET
from haulage.job.load import Load
from haulage.results import count
from haulage.schema import TEXT, Catalog, Column, LeftOut, Table
from haulage.source import Misfit, Scan
from haulage.values.sql_text import mentioned, quote

_BRIEF_ROWS = 10_000  # sending so few again costs less than keeping a list of their chunks


@dataclass(frozen=True)
class Inputs:
    feeds: Sequence[Feed]
    catalog: Catalog
    bounds: Callable[[Feed], Bounds]
    vet: Callable[[Catalog, str], None]  # sees all definitions before they run, with the target's dialect
    release: Callable[[], None] | None = None  # ends a read that would block the merge


@dataclass
class Outcome:
    tables: list[TableCounts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class _Entry:
    """One table of the target, and where its rows come from."""

    feed: Feed
    given: Table  # as far as is known before staging
    placed: Table  # only its name counts
    scan: Scan | None = None  # its share of a feed that goes to many tables
    used: set[str] | None = None  # the columns in which that share has values


def load_tables(load: Load, inputs: Inputs, context: Context) -> Outcome:
    if load.mode not in ("sync", "replace") and all(map(_is_blank, inputs.feeds)):
        return Outcome([TableCounts(feed.label) for feed in inputs.feeds])
    rejects = RejectsFile(load.rejects) if load.rejects else None
    with closing(Address(load.target, load.timeout, context.runtime.dry_run).open()) as target:
        loader = _Loader(load, inputs, target, context, rejects)
        try:
            outcome = loader.run()
        except (Cancelled, Disconnected):
            raise  # the stages stay, for the rerun
        except Exception:
            loader.clean_up(succeeded=False)
            raise
        loader.clean_up(succeeded=True)
        return outcome


class _Loader:
    def __init__(
        self, load: Load, inputs: Inputs, target: Target, context: Context, rejects: RejectsFile | None
    ) -> None:
        self.load, self.inputs, self.target, self.context, self.rejects = (
            load,
            inputs,
            target,
            context,
            rejects,
        )
        self.designer, self.clock = Designer(target), Clock.of(load)
        self.deletes = load.mode in ("sync", "replace")
        self._expressions = [load.delete_when, load.target_table and name_expression(load.target_table)[1]]
        self._unread = [feed.table(self._carried(feed)) for feed in inputs.feeds]
        self.mapping = Mapping(load.rename, load.set, self._unread)
        self._stages: dict[str, Stage] = {}
        self._witness: str | None = None  # the first staged table: its list of chunks proves the commit
        self._undo: list[str] = []
        self._notes: list[str] = []
        self._catalog = inputs.catalog  # once the tables are planned, only what they need

    def run(self) -> Outcome:
        target = self.target
        entries = [
            e for pair in zip(self.inputs.feeds, self._unread, strict=True) for e in self._entries(*pair)
        ]
        self.context.progress.stage("waiting for other imports", None)
        target.lock([entry.placed for entry in entries])
        existing = target.describe([entry.placed for entry in entries])
        _refuse_shared_tables(
            [(table or entry.placed).label for entry, table in zip(entries, existing, strict=True)]
        )
        requests = [
            self._request(entry, entry.given, table) for entry, table in zip(entries, existing, strict=True)
        ]
        self.mapping.refuse_unused(self.load.key)
        catalog = self._catalog = needed_catalog(
            self.inputs.catalog, requests, self.load.add_columns, target.dialect
        )
        self.inputs.vet(catalog, target.dialect)
        for domain in catalog.domains:
            for check in (check for check in domain.checks if not check.validated):
                self.designer.left_out[
                    LeftOut("check", f"{domain.name} ({check.name})", "it is NOT VALID")
                ] = None
        for entry, request in zip(entries, requests, strict=True):  # all that can fail early does
            self._ask_for_text(entry, self._plan(entry, request)[0])
        if catalog.tables and not target.address.dry_run:
            self._undo = target.prepare(catalog.tables, catalog)
        with target.loading([table for table in existing if table and not target.address.dry_run]):
            return self._load(list(zip(entries, existing, strict=True)))

    def _load(self, entries: Sequence[tuple[_Entry, Table | None]]) -> Outcome:
        staged = []
        for entry, existing in entries:
            staged.append(each := self._stage_entry(entry, existing))
            if each.stage and not self._witness:
                self._witness = each.stage.label
        if self.inputs.release:
            self.inputs.release()
        self._refuse_empty_input(staged)
        try:
            return self._merge(staged)
        except NeedsRowNumbers:
            staged = [self._restaged(each) if each.stage and each.stage.is_bare else each for each in staged]
            return self._merge(staged)

    def clean_up(self, succeeded: bool) -> None:
        def drop_all(target: Target) -> None:
            target.rollback()
            for stage in self._stages.values():
                stage.drop(target, succeeded)
            for statement in () if succeeded else self._undo:
                target.execute(statement)

        with suppress(HaulageError):  # the next import of the table drops what stays
            try:
                drop_all(self.target)
            except Disconnected:
                with closing(self.target.address.open()) as other:
                    drop_all(other)

    def _carried(self, feed: Feed) -> list[str]:
        places = [quote(name) for name in (FILE, LINE, SHEET) if name in feed.stored.names]
        return [*places, *filter(None, self._expressions)]

    def _entries(self, feed: Feed, given: Table) -> list[_Entry]:
        template = self.load.target_table
        if not template:
            return [_Entry(feed, given, self._placed(self.mapping.table(given)))]
        self.context.progress.stage(f"reading {feed.label}", None)
        shares = feed.consume(
            lambda scan: routed(self._ordered(feed, scan), template, self.context), self._carried(feed)
        )
        return [_Entry(feed, scan.table, self._placed(table), scan, used) for table, scan, used in shares]

    def _placed(self, table: Table) -> Table:
        if table.name.casefold().startswith(OWN_PREFIX) or "\0" in table.label:
            raise DataError(f"{table.label!r} cannot be the name of a table; use --rename")
        return self.target.placed(table)

    def _request(self, entry: _Entry, scanned: Table, existing: Table | None) -> Request:
        given = scanned.visible()
        if existing and entry.used is not None:  # each table takes its own columns of a shared input
            own = [c for c in given.columns if c.name in entry.used or column_in(existing, c.name)]
            given = replace(given, columns=tuple(own))
        named = replace(self.mapping.table(given), namespace=entry.placed.namespace, name=entry.placed.name)
        constants, key = self.mapping.constants(given, existing), self.mapping.key(self.load.key, given)
        return Request(given, named, existing, constants, key, bool(entry.feed.selection.order_by))

    def _plan(self, entry: _Entry, request: Request) -> tuple[Plan, str | None]:
        """With the rows that may be deleted."""
        load = self.load
        plan = plan_table(request, load, self.target, self.designer, self.clock)
        needs_key = load.delete_when or (load.mode == "upsert" and len(self.inputs.feeds) == 1)
        if needs_key and not plan.key:
            option = "--delete-when" if load.delete_when else "--mode upsert"
            raise UsageError(
                f"{option} needs a key, and the input has none for {plan.table.label}; use --key"
            )
        return plan, deletable(
            self.inputs.bounds(entry.feed), plan, load, self.target
        ) if self.deletes else None

    def _ask_for_text(self, entry: _Entry, plan: Plan) -> None:
        """An existing table's types decide, except for the expressions that a file's own types serve."""
        if not entry.scan and (columns := self._as_text(entry.feed, plan)):
            entry.feed.refit(columns)

    def _as_text(self, feed: Feed, plan: Plan) -> list[Column]:
        selection, stored = feed.selection, feed.stored
        expressions = (selection.where, selection.filter, selection.columns, selection.order_by)
        used = {
            name
            for sql in filter(None, (*expressions, self.load.delete_when))
            for name in mentioned(sql, stored.names)
        }
        added = {column.name for column in plan.added}
        return [
            replace(each.given, type=TEXT, form="text", near=each.slot.column.type, inferred=False)
            for each in (() if plan.is_new else plan.fields)
            if each.given.inferred and each.given in stored.columns and each.given.name not in used
            if each.slot.column.source_type and each.name not in added
        ]

    def _ordered(self, feed: Feed, scan: Scan) -> Scan:
        return in_order(scan, feed.selection.order_by, self.context)

    def _stage_entry(self, entry: _Entry, existing: Table | None) -> Staged:
        def stage(scan: Scan) -> Staged:
            while True:
                try:
                    return self._stage_scan(entry, existing, scan)
                except TooNarrow as narrow:
                    self.designer.tentative[entry.placed.label, narrow.args[0]] = None

        return stage(entry.scan) if entry.scan else entry.feed.consume(stage, self._carried(entry.feed))

    def _stage_scan(self, entry: _Entry, existing: Table | None, scan: Scan) -> Staged:
        load, target = self.load, self.target
        plan, within = self._plan(entry, self._request(entry, scan.table, existing))
        if not entry.scan:
            if columns := self._as_text(entry.feed, plan):  # first met late in the input
                raise Misfit(columns)
            # A refused row is looked up by reading again, which must give the same order.
            is_read_again = self.inputs.release or (scan.local and self.rejects)
            scan = self._ordered(entry.feed, spool(scan, self.context) if is_read_again else scan)
        advice = "Use --rejects to set such rows aside and load the rest"
        if self.deletes:
            advice = f"--mode {load.mode} takes only an input that can be loaded whole"
        store = self.context.spill_store() if self.rejects and not self.deletes else None
        key = [
            each.given.name
            for name in plan.key
            for each in plan.fields
            if each.name == name and each.constant is None
        ]
        staged = Staged(plan, scan, None, Tally(), Refuser(scan.table, key, store, advice), within)
        held = None
        if not (plan.is_new or plan.added or load.delete_when or load.mode in ("append", "replace")):
            held = shortcut.compare(plan, scan, self._shaper(plan), bool(within), target, self.context)
        if held and held.same.all():
            return replace(staged, tally=Tally(held.rows, held.rows))
        is_simple = not (plan.request.is_ordered or load.history_table or load.delete_when or plan.on_insert)
        is_alone = len(self.inputs.feeds) == 1 and not (entry.scan or self.rejects or load.buffer_rows)
        if is_simple and is_alone and not target.address.dry_run and can_pour(staged, target):
            self.context.progress.stage(f"loading {plan.table.label}", scan.rows)
            if poured := pour(staged, self._shaper(plan), self._catalog, target):
                self._notes += poured[1]
                return replace(staged, tally=Tally(poured[0]))
        is_bare = plan.is_new and is_simple and bool(plan.key or not store)
        is_bare = is_bare and target.can_adopt(
            replace(plan.table, foreign_keys=plan.request.named.foreign_keys)
        )
        return self._fill(staged, is_bare, held)

    def _restaged(self, staged: Staged) -> Staged:
        return self._fill(staged, False, None)

    def _fill(self, staged: Staged, is_bare: bool, held: shortcut.Held | None) -> Staged:
        plan, target = staged.plan, self.target
        stage, label, rows = None, plan.table.label, staged.scan.rows
        if (earlier := self._stages.get(label)) and not earlier.chunks:
            earlier.drop(target)
        if not (plan.is_new and target.address.dry_run):  # its types may not exist yet
            is_small = rows is not None and rows <= _BRIEF_ROWS and len(staged.scan.parts) < 2
            is_brief = is_small and self._witness not in (None, label) and not self.load.buffer_rows
            stage = self._stages[label] = Stage.of(
                plan, target, is_bare, is_brief, bool(held and held.doubtful)
            )
        stager = Stager(
            target.address, stage, self._shaper(plan), staged.refuser, held, self.load.buffer_rows
        )
        try:
            return replace(staged, stage=stage, tally=stager.fill(plan, staged.scan, target, self.context))
        except NeedsRowNumbers:
            return self._fill(staged, False, held)

    def _shaper(self, plan: Plan) -> Shaper:
        return Shaper(plan.fields, plan.key, self.load.delete_when)

    def _refuse_empty_input(self, staged: Sequence[Staged]) -> None:
        """One table of several may be empty if a database says so, or if it is in the target too."""
        is_all_empty = not any(each.tally.rows for each in staged)
        for each in staged if self.deletes else ():
            rows = f"{self.target.name(each.plan.table)} WHERE {each.within}"
            is_doubtful = each.within and not each.tally.rows and each.plan.request.given.dialect == "duckdb"
            if is_all_empty or (is_doubtful and self.target.any_row(rows)):
                raise DataError(
                    f"the input has no rows for {each.plan.table.label}, and --mode {self.load.mode} will not "
                    "empty a table. Delete its rows yourself if that is meant, or --exclude it"
                )

    def _merge(self, staged: Sequence[Staged]) -> Outcome:
        target = self.target
        self.context.progress.stage("merging", None)
        links = links_of([each.plan for each in staged], self.designer, target)
        # On a second try, a table's rejects start again from those of its staging.
        fresh = [
            replace(each, tally=replace(each.tally, rejects=list(each.tally.rejects))) for each in staged
        ]
        merges = [TableMerge(each, each.stage, self.load, target) for each in fresh if each.stage]

        def write_rejects() -> None:
            parts = [part for each in fresh for part in each.tally.rejects]
            if self.rejects and (parts or self.rejects.path.exists()):
                self.rejects.write(parts)

        if merges:
            Transaction(merges, links, self._catalog, target).run(write_rejects)
        merged = {merge.plan.table.label: merge.counts for merge in merges}
        notes = self._notes + [note for merge in merges for note in merge.notes]
        notes += [
            f"Deleted from {each.plan.table.label} only where {' '.join(each.within.split())[:200]}"
            for each in staged
            if each.within not in (None, EVERYTHING) and each.within
        ]
        if kept := sum(each.tally.kept for each in staged):
            notes.append(f"Resumed: {count(kept, 'chunk')} had been staged by an earlier run")
        counts = [merged.get(each.plan.table.label) or first_counts(each) for each in staged]
        return Outcome(counts, notes, list(self.designer.left_out))


def _is_blank(feed: Feed) -> bool:
    """Such as `[]`, which has neither rows nor columns."""
    return not feed.stored.visible().columns and not feed.consume(feed.count)


def _refuse_shared_tables(labels: list[str]) -> None:
    if len(set(labels)) < len(labels):
        shared = next(label for label in labels if labels.count(label) > 1)
        raise UsageError(
            f"two tables of the input would go to {shared}; use --rename or --exclude, or --one-table"
        )
