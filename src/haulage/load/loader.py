"""Runs a load: plans each table, stages its rows, and merges them all."""

from collections.abc import Callable, Sequence
from collections.abc import Mapping as Pairs
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace

from haulage.coverage import Coverage
from haulage.databases import OWN_PREFIX
from haulage.databases.target import Address, Disconnected, Target, connect_target
from haulage.errors import Cancelled, DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.job.file_input import AS_WRITTEN, FILE, LINE, SHEET
from haulage.job.load import Load
from haulage.load import skip_unchanged as shortcut
from haulage.load.commit import Mark
from haulage.load.conditions.deletable import deletable, set_conditions
from haulage.load.conditions.owned import owned_in_target, with_delete_limits, within_set_parents
from haulage.load.convert_rows import Shaper, TooNarrow
from haulage.load.design import Designer
from haulage.load.direct_copy import can_pour, pour
from haulage.load.file_text import all_twins, twins_in, wanted_as_text
from haulage.load.mapping import Mapping, column_in
from haulage.load.needs import Link, links_of, needed_catalog
from haulage.load.notes import load_notes
from haulage.load.plan import Clock, Plan, Request, plan_table
from haulage.load.refusals import empty_input
from haulage.load.rejects import Refuser, RejectsFile
from haulage.load.result import TableCounts
from haulage.load.route import name_expression, routed
from haulage.load.stage import NeedsRowNumbers, Stage
from haulage.load.staged import Staged
from haulage.load.stager import Stager, Tally
from haulage.load.transaction import Transaction
from haulage.plan.cut import Cut
from haulage.plan.origins import Origins, absent_columns
from haulage.plan.parts import in_order
from haulage.plan.table_plan import TablePlan
from haulage.reporting import receipts
from haulage.results import some
from haulage.schema import Catalog, Column, LeftOut, Table
from haulage.source import Scan, SchemaWidened
from haulage.sql.conditions import each_of
from haulage.sql.names import quote

_BRIEF_ROWS = 10_000  # sending so few again costs less than keeping a list of their chunks


@dataclass(frozen=True)
class Inputs:
    feeds: Sequence[TablePlan]
    catalog: Catalog
    coverage: Callable[[TablePlan], Coverage]
    vet: Callable[[Catalog, str], None]  # sees all definitions before they run, with the target's dialect
    name: str  # tells the source from others, and is the same each time that it is read
    keeps_order: bool  # it gives its rows in an order of their own, as files do and databases do not
    cut: Cut  # what a manifest says of the scope and the span of time that chose its rows
    release: Callable[[], None] | None = None  # ends a read that would block the merge


@dataclass
class Outcome:
    tables: list[TableCounts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class _Entry:
    """One table of the target, and where its rows come from."""

    feed: TablePlan
    given: Table  # as far as is known before staging
    placed: Table  # only its name counts
    scan: Scan | None = None  # its share of a feed that goes to many tables
    used: set[str] | None = None  # the columns in which that share has values
    existing: Table | None = None  # known once other imports are shut out
    has_triggers: bool = False
    absent: Pairs[str, set[int]] = field(default_factory=dict)  # see `Request`


def load_tables(load: Load, inputs: Inputs, context: Context) -> Outcome:
    if not load.deletes and all(map(_is_blank, inputs.feeds)):
        return Outcome([TableCounts(feed.label) for feed in inputs.feeds])
    rejects = RejectsFile(load.rejects) if load.rejects else None
    with ExitStack() as opened:
        target = opened.enter_context(
            closing(connect_target(Address(load.target, load.timeout, context.runtime.dry_run)))
        )
        loader = _Loader(load, inputs, target, context, rejects)
        try:
            outcome = loader.run()
        except (Cancelled, Disconnected):
            raise  # the stages stay, for the rerun
        except Exception:
            loader.clean_up(succeeded=False)
            raise
        loader.clean_up(succeeded=True)
        if loader.mark and load.mode == "append":
            # With the connection and its lock, so that a second append does not take the mark for its own.
            receipts().append(loader.mark)
            opened.pop_all()
        return outcome


class _Loader:
    def __init__(
        self, load: Load, inputs: Inputs, target: Target, context: Context, rejects: RejectsFile | None
    ) -> None:
        self.load, self.inputs, self.rejects = load, inputs, rejects
        self.target, self.context = target, context
        self.designer, self.clock = Designer(target), Clock.of(load)
        self._expressions = [load.delete_when, load.target_table and name_expression(load.target_table)[1]]
        self._unread = [feed.table(self._carried(feed)) for feed in inputs.feeds]
        self.mapping = Mapping(load.rename, load.set, self._unread)
        self._stages: dict[str, Stage] = {}
        self.mark: Mark | None = None
        self._is_poured = False
        # With other values for --set, a file is another input.
        self._constants = repr(sorted(load.set.items())) if load.set else ""
        self._undo: list[str] = []
        self._placed_tables: list[Table] = []
        self._notes: list[str] = []
        self._catalog = inputs.catalog  # once the tables are planned, only what they need

    def run(self) -> Outcome:
        target, dry_run = self.target, self.target.address.dry_run
        feeds = zip(self.inputs.feeds, self._unread, strict=True)
        entries = self._locked([entry for feed, given in feeds for entry in self._entries(feed, given)])
        self._check_plans(entries)
        if self._catalog.tables and not dry_run:
            self._undo = target.tables.prepare(self._catalog.tables, self._catalog)
        existing = [entry.existing for entry in entries if entry.existing and not dry_run]
        with target.background_jobs.paused(existing) if target.background_jobs else nullcontext():
            staged = [self._stage_entry(entry) for entry in entries]
            if self.inputs.release:
                self.inputs.release()
            if self.load.deletes and staged and not any(each.tally.rows for each in staged):
                raise empty_input(staged[0].label, self.load)
            if self._is_poured or not staged:
                return self._outcome(staged, {}, [])
            return self._merge_in_the_end(staged)

    def clean_up(self, succeeded: bool) -> None:
        def drop_all(target: Target) -> None:
            target.session.rollback()
            for stage in self._stages.values():
                stage.drop(target, succeeded)
            if self.mark and not (self.load.mode == "append" and self.mark.may_be_committed):
                self.mark.drop(target)
            for statement in () if succeeded else self._undo:
                target.session.execute(statement)

        with suppress(HaulageError):  # the next import of the table drops what stays
            try:
                drop_all(self.target)
            except Disconnected:
                with closing(connect_target(self.target.address)) as other:
                    other.locks.exclude_imports(self._placed_tables)
                    drop_all(other)

    def _carried(self, feed: TablePlan) -> list[str]:
        places = [name for name in (FILE, LINE, SHEET) if name in feed.stored.names]
        twins = [c.name for c in feed.stored.columns if c.hidden and c.name.startswith(AS_WRITTEN)]
        return [*map(quote, places + twins), *filter(None, self._expressions)]

    def _entries(self, feed: TablePlan, given: Table) -> list[_Entry]:
        template = self.load.target_table
        if not template:
            return [_Entry(feed, given, self._placed(self.mapping.table(given)))]
        self.context.progress.stage(f"reading {feed.label}", None)
        if twins := all_twins(feed):
            feed.widen(twins)
        shares = feed.consume(
            lambda scan: routed(self._ordered(feed, scan), template, self.context), self._carried(feed)
        )
        return [_Entry(feed, scan.table, self._placed(table), scan, used) for table, scan, used in shares]

    def _placed(self, table: Table) -> Table:
        if table.name.casefold().startswith(OWN_PREFIX) or "\0" in table.label:
            raise DataError(f"{table.label!r} cannot be the name of a table; use --rename")
        return self.target.catalog.placed(table)

    def _locked(self, entries: list[_Entry]) -> list[_Entry]:
        """Each with its table, if that exists."""
        self.context.progress.stage("waiting for other imports", None)
        self._placed_tables = placed = [entry.placed for entry in entries]
        self.target.locks.exclude_imports(placed)
        found = self.target.catalog.describe(placed)
        existing = list(filter(None, found))
        has_triggers = iter(self.target.effects.with_triggers(existing) if existing else ())
        for place, (entry, table) in enumerate(zip(entries, found, strict=True)):
            if table:
                absent = absent_columns(entry.feed, entry.given, self._constants)
                entries[place] = replace(
                    entry, existing=table, has_triggers=next(has_triggers), absent=absent
                )
        _refuse_shared_tables([(entry.existing or entry.placed).label for entry in entries])
        return entries

    def _check_plans(self, entries: list[_Entry]) -> None:
        """All that can fail before a row is read does so here."""
        load, dialect = self.load, self.target.dialect
        requests = [self._request(entry, entry.given) for entry in entries]
        self.mapping.refuse_unused(load.key)
        self._catalog = needed_catalog(self.inputs.catalog, requests, load.add_columns, dialect)
        self.inputs.vet(self._catalog, dialect)
        self.designer.leave_out_unvalidated(self._catalog.domains)
        for entry, request in zip(entries, requests, strict=True):
            plan, _ = self._plan(entry, request)
            if columns := self._wanted_as_text(entry, plan):
                entry.feed.widen(columns)

    def _request(self, entry: _Entry, scanned: Table) -> Request:
        given, existing = scanned.visible(), entry.existing
        if existing and entry.used is not None:  # each table takes its own columns of a shared input
            own = [c for c in given.columns if c.name in entry.used or column_in(existing, c.name)]
            given = replace(given, columns=tuple(own))
        named = replace(self.mapping.table(given), namespace=entry.placed.namespace, name=entry.placed.name)
        constants, key = self.mapping.constants(given, existing), self.mapping.key(self.load.key, given)
        is_ordered = bool(entry.feed.selection.order_by)
        twins = twins_in(scanned, entry.feed)
        return Request(
            given, named, existing, constants, key, is_ordered, entry.absent, entry.has_triggers, twins
        )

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
        if not load.deletes:
            return plan, None
        return plan, deletable(self.inputs.coverage(entry.feed), plan, load, self.target)

    def _owned(self, entry: _Entry, plan: Plan, within: str | None) -> str | None:
        """The rows outside which no row may be updated, if there is such a limit.

        A plain upsert has none: a filter such as "changed since" picks rows whose stored versions lie outside it.
        """
        load, cut = self.load, self.inputs.cut
        if load.deletes:
            if not (load.delete_within and within):
                return within
            is_owners = set_conditions(plan, self.target)
            return f"({within} OR {each_of(*is_owners)})" if is_owners else None
        if not (load.updates and cut.scope):
            return None
        unset = replace(plan, fields=tuple(each for each in plan.fields if each.constant is None))
        with suppress(HaulageError):  # the scope cannot be stated in the target's terms
            return deletable(self.inputs.coverage(entry.feed), unset, load, self.target)
        return None

    def _wanted_as_text(self, entry: _Entry, plan: Plan) -> list[Column]:
        if entry.scan or plan.is_new:
            return []
        return wanted_as_text(entry.feed, plan, self.load.delete_when)

    def _ordered(self, feed: TablePlan, scan: Scan) -> Scan:
        return in_order(scan, feed.selection.order_by, self.context)

    def _stage_entry(self, entry: _Entry) -> Staged:
        def stage(scan: Scan) -> Staged:
            while True:
                try:
                    return self._send(entry, self._unsent(entry, scan))
                except TooNarrow as narrow:
                    self.designer.tentative[entry.placed.label, narrow.args[0]] = None

        return stage(entry.scan) if entry.scan else entry.feed.consume(stage, self._carried(entry.feed))

    def _unsent(self, entry: _Entry, scan: Scan) -> Staged:
        """Planned again, since a scan knows more of its types."""
        load = self.load
        plan, within = self._plan(entry, self._request(entry, scan.table))
        if columns := self._wanted_as_text(entry, plan):  # first met late in the input
            raise SchemaWidened(columns)
        if not entry.scan:
            # A refused row is looked up by reading again, which must give the same order.
            is_read_again = self.inputs.release or (scan.local and self.rejects)
            scan = self._ordered(entry.feed, spool(scan, self.context) if is_read_again else scan)
        advice = "Use --rejects to set such rows aside and load the rest"
        if load.deletes:
            advice = f"--mode {load.mode} takes only an input that can be loaded whole"
        store = self.context.spill_store() if self.rejects and not load.deletes else None
        refuser = Refuser(scan.table, [each.given.name for each in plan.key_fields], store, advice)
        chosen, owned = entry.feed.selection, self._owned(entry, plan, within)
        source = (self.inputs.name, entry.feed.label, entry.feed.stored.query, chosen.where, chosen.filter)
        return Staged(
            plan=plan,
            scan=scan,
            shaper=Shaper(plan.fields, plan.key, load.delete_when),
            refuser=refuser,
            origins=Origins.of(scan.table, repr(source), self._constants),
            is_append=load.mode == "append",
            keeps_order=self.inputs.keeps_order,
            within=within,
            owned=owned,
            claimed=owned if self.inputs.cut else None,
        )

    def _send(self, entry: _Entry, staged: Staged) -> Staged:
        """By the cheapest way that is open: not at all, straight into the table, or to a stage."""
        load, target, plan, scan = self.load, self.target, staged.plan, staged.scan
        held = None
        spares_same_rows = not load.delete_when and load.mode not in ("append", "replace")
        if spares_same_rows and not (plan.is_new or plan.added):
            held = shortcut.compare(plan, scan, staged.shaper, target, self.context, bool(staged.within))
        if held and held.same.all():
            return replace(staged, tally=Tally(rows=held.rows, held=held.rows), held=held)
        if plan.request.is_ordered or load.history_table or load.delete_when or plan.on_insert:
            return self._fill(staged, held)  # only the merge can do these
        is_only_table = len(self.inputs.feeds) == 1 and not entry.scan
        wants_stage = self.rejects or load.buffer_rows or target.address.dry_run
        if is_only_table and not wants_stage and can_pour(staged, target):
            self.context.progress.stage(f"loading {plan.table.label}", scan.rows)
            if poured := pour(staged, self._catalog, target, lambda sent: self._new_mark([sent])):
                staged, notes = poured
                self._notes += notes
                self._is_poured = True
                return staged
        needs_hashes = not plan.key and staged.refuser.store  # to keep refused rows out of the ledger
        linked = replace(plan.table, foreign_keys=plan.request.named.foreign_keys)
        return self._fill(
            staged,
            held,
            is_bare=plan.is_new
            and not needs_hashes
            and bool(target.swap_in and target.swap_in.accepts(linked)),
        )

    def _fill(self, staged: Staged, held: shortcut.Held | None = None, is_bare: bool = False) -> Staged:
        plan, target, label = staged.plan, self.target, staged.plan.table.label
        if (earlier := self._stages.get(label)) and not earlier.chunks:
            earlier.drop(target)
        stage = None
        if not (plan.is_new and target.address.dry_run):  # its types may not exist yet
            may_be_brief, has_doubts = self._may_be_brief(staged), bool(held and held.doubtful)
            stage = Stage.of(plan, target, is_bare=is_bare, may_be_brief=may_be_brief, has_doubts=has_doubts)
            self._stages[label] = stage
        # The ledger and an append's mark know an input by its rows.
        hashes_rows = not plan.key or self.load.mode == "append" or plan.request.has_triggers
        stager = Stager(
            target.address,
            stage,
            staged.shaper,
            staged.refuser,
            held,
            self.load.buffer_rows,
            staged.origins,
            hashes_rows,
            staged.stages_rejected_keys,
        )
        try:
            tally = stager.fill(plan, staged.scan, target, self.context)
        except NeedsRowNumbers:
            return self._fill(staged, held)
        return replace(staged, stage=stage, tally=tally, held=held)

    def _may_be_brief(self, staged: Staged) -> bool:
        """The first table's stage is always one that a rerun can resume."""
        scan, is_first = staged.scan, next(iter(self._stages), staged.label) == staged.label
        is_small = scan.rows is not None and scan.rows <= _BRIEF_ROWS and len(scan.parts) < 2
        return is_small and not is_first and not self.load.buffer_rows

    def _new_mark(self, staged: Sequence[Staged]) -> Mark:
        self.mark = Mark(staged, self.load.mode == "append", self.target)
        return self.mark

    def _merge_in_the_end(self, staged: Sequence[Staged]) -> Outcome:
        """Where a fast route turns out not to apply, its table is staged again by the plain one."""
        while True:
            try:
                return self._merge(staged)
            except NeedsRowNumbers:
                again = [each.label for each in staged if each.stage and each.stage.is_bare]
            except shortcut.TableChanged as changed:
                again = list(changed.args)
            staged = [self._fill(each) if each.label in again else each for each in staged]

    def _merge(self, staged: Sequence[Staged]) -> Outcome:
        target, mark = self.target, self._new_mark(staged)
        self.context.progress.stage("merging", None)
        counts, notes = self._appended_before(staged, mark), []
        if counts:
            notes.append(
                f"An earlier run had appended these rows to {some(counts)}, and was stopped before it said so. "
                "They were not added again"
            )
        links = links_of([each.plan for each in staged], self.designer, target)
        if self.inputs.cut.scope:
            staged = self._with_owned_children(staged, links)
        if self.load.set and not self.load.delete_within:
            staged = within_set_parents(staged, links, target)
        if self.load.delete_when and (self.load.set or self.load.delete_within):
            staged = with_delete_limits(staged, links, self.load, target)
        pending = [each for each in staged if each.label not in counts]
        transaction = Transaction(pending, links, self._catalog, self.load, target, mark)

        def write_rejects() -> None:
            parts = [part for merge in transaction.merges.values() for part in merge.staged.tally.rejects]
            if self.rejects and (parts or (self.rejects.path.exists() and not counts)):
                self.rejects.write(parts)

        if pending:
            transaction.run(write_rejects)
        for label, merge in transaction.merges.items():
            counts[label] = merge.counts
            notes += merge.notes
        return self._outcome(staged, counts, notes)

    def _appended_before(self, staged: Sequence[Staged], mark: Mark) -> dict[str, TableCounts]:
        """The counts of a run that committed and never reported, for the tables that still have rows."""
        earlier, found = {counts.name: counts for counts in mark.earlier}, {}
        for each in staged:
            counts = None if each.plan.is_new else earlier.get(each.label)
            if counts and (
                counts.diverted or self.target.session.any_row(self.target.sql.name(each.plan.table))
            ):
                found[each.label] = counts
        return found

    def _with_owned_children(
        self, staged: Sequence[Staged], links: Pairs[str, Sequence[Link]]
    ) -> list[Staged]:
        claimed = {each.label: each.claimed for each in staged if each.claimed}
        owned = owned_in_target([each.plan.table for each in staged], claimed, links, self.target)
        return [
            replace(each, owned=owned[each.label], within=each.within and owned[each.label])
            if each.claimed
            else each
            for each in staged
        ]

    def _outcome(
        self, staged: Sequence[Staged], merged: Pairs[str, TableCounts], notes: list[str]
    ) -> Outcome:
        notes = self._notes + notes + load_notes(staged, self.load, self.target)
        counts = [merged.get(each.label) or each.first_counts() for each in staged]
        return Outcome(counts, notes, list(self.designer.left_out))


def _is_blank(feed: TablePlan) -> bool:
    """Such as `[]`, which has neither rows nor columns."""
    return not feed.stored.visible().columns and not feed.consume(feed.count)


def _refuse_shared_tables(labels: list[str]) -> None:
    if len(set(labels)) < len(labels):
        shared = next(label for label in labels if labels.count(label) > 1)
        raise UsageError(
            f"two tables of the input would go to {shared}; use --rename or --exclude, or --one-table"
        )
