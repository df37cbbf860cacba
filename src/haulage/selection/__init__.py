"""Works out which rows and columns of a source a read takes."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from haulage.errors import HaulageError, UsageError
from haulage.execution.context import Context
from haulage.job.options import to_plain
from haulage.job.read import Read
from haulage.job.scope import Rule, instant
from haulage.plan.coverage import owned_coverage
from haulage.plan.cut import Cut
from haulage.plan.paths import parents_used
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.privacy.exclusions import resolve_exclusions
from haulage.privacy.withheld import Withheld
from haulage.schema import Catalog, LeftOut, Table
from haulage.source import EXCLUDED, NOT_NAMED, Source, ability_of, choose, table_named
from haulage.sql.names import match_table, quote

if TYPE_CHECKING:
    from haulage.scope.patterns import TextSet

T = TypeVar("T")


@dataclass(frozen=True)
class ReadPlan:
    """The plans of all the tables that a read takes, with what a sink reports or records of them."""

    read: Read  # with anything that was left to the moment filled in, so that it can be repeated
    source: Source | None  # None for rows that no one source gave, such as those of joined streams
    catalog: Catalog
    tables: Sequence[TablePlan]
    cut: Cut = field(default_factory=Cut)  # what a manifest says of scope and time
    why: dict[str, str] = field(default_factory=dict)  # each table is in a scope or span
    notes: Sequence[str] = ()  # for a summary
    subjects: "TextSet | None" = None  # of the graph; None for all
    withheld: Withheld = field(default_factory=Withheld)
    has_tables: bool = False  # --table chooses among the source's tables; of plain files, it names the one
    snapshot: Mapping[str, Any] = field(default_factory=dict)  # stands in for the moment of a missing source

    def moment(self) -> dict[str, Any]:
        """What a manifest records of the snapshot that the rows were read in."""
        return self.source.moment() if self.source else dict(self.snapshot)

    def after_step(self, tables: Sequence[TablePlan]) -> "ReadPlan":
        """The same read with these plans, whose rows the source alone would not give."""
        return replace(self, tables=tables, cut=replace(self.cut, stepped=True))

    def ability(self, kind: Callable[..., T]) -> T | None:
        """The source, if it implements this interface."""
        return ability_of(self.source, kind)

    @property
    def asked(self) -> Read:
        """The read as it was given, which is the same each time a command is run."""
        return replace(self.read, until=None) if self.cut.until_defaulted else self.read

    def same_read(self, recorded: Mapping[str, Any], ignored: Container[str] = ()) -> bool:
        """Whether a manifest's read is this one. An --until that was left to the moment fits any."""
        ours = to_plain(self.read)
        if self.cut.until_defaulted:
            ours["until"] = recorded.get("until")
        return all(ours.get(name) == recorded.get(name) for name in {*ours, *recorded} if name not in ignored)

    def with_until(self, until: str | None) -> "ReadPlan":
        """As an earlier run of the same command cut it."""
        if not until or not self.cut.until_defaulted:
            return self
        earlier = self.over(self.read.since, until)
        return replace(earlier, cut=replace(earlier.cut, until_defaulted=True))

    def over(self, since: str | None, until: str | None) -> "ReadPlan":
        """The same read of the same moment, over another span."""
        read = replace(self.read, since=instant(since) if since else None, until=until and instant(until))
        return (
            plan_read(read, self.source, self.tables[0].context, self.has_tables)
            if self.source and self.tables
            else self
        )

    def planned_rows(self, feed: TablePlan) -> int | None:
        """For a dry run: counted in a scope or span, and otherwise the source's estimate."""
        return counted_rows(feed) if feed.label in self.why else feed.estimate()


def counted_rows(feed: TablePlan) -> int:
    """By reading one narrow column."""
    narrowest = min(feed.stored.visible().columns, key=lambda column: not pa.types.is_primitive(column.type))
    narrow = feed.reselected(columns=quote(narrowest.name), excluded=(), order_by=None, nest=False, schema={})
    return narrow.consume(narrow.count)


def recorded_sql(read: Read) -> list[str]:
    """The conditions of a scope and its rules, which run in the source."""
    return [*(read.root[1:] if read.scope else ()), *(r.where for r in read.rules.values() if r.where)]


def parents_only(read: Read, catalog: Catalog) -> set[str]:
    """The tables that are read only because a path leads to them."""
    tables = {table.label: table for table in catalog.tables}
    named = {label for name in read.tables if (label := table_named(name, tables))}
    sql = (read.columns, read.order_by, read.filter)
    return {parent for label in named for parent in parents_used(tables[label], sql, tables)} - named


def plan_read(read: Read, source: Source, context: Context, has_tables: bool) -> ReadPlan:
    catalog = source.catalog()
    followed = (label for table in catalog.tables for label in parents_used(table, [read.columns], {}))
    if (read.exclude or read.rules) and ".*" in (read.columns or "") and any(followed):
        raise UsageError("with --exclude or rules, list the parent's columns in --columns in place of .*")
    if not read.scope and (parents := parents_only(read, catalog)):
        passed = [LeftOut("table", label, NOT_NAMED) for label in sorted(parents)]
        named = tuple(table for table in catalog.tables if table.label not in parents)
        catalog = replace(catalog, tables=named, left_out=(*catalog.left_out, *passed))
    tables = {table.label: table for table in catalog.tables if table.columns}
    rules = _rules(read, catalog)
    wanted, left_out = _wanted(read, catalog, rules, has_tables)
    withheld = resolve_exclusions(read, source, catalog, rules)
    mirrors = {label: origin for label, origin in withheld.mirrors.items() if label in wanted}
    wanted = [label for label in wanted if label not in mirrors]
    left_out += [
        LeftOut("table", t, f"it shows {origin}, which is excluded") for t, origin in mirrors.items()
    ]
    excluded = withheld.excluded
    common = ScanSpec(columns=read.columns, limit=read.limit, filter=read.filter)
    common = replace(common, nest=read.nest, schema=read.schema, required=read.required)

    def taking(chosen: Mapping[str, tuple[Table, str | None]], absent: Sequence[LeftOut] = ()) -> ReadPlan:
        feeds, columns = [], []
        for label, (table, where) in chosen.items():
            rule = rules.get(label, Rule())
            names = excluded.get(label, ())
            selection = replace(
                common, where=where, excluded=tuple(names), order_by=rule.order_by or read.order_by
            )
            feeds.append(TablePlan(source, table, selection, context))
            withheld.check_columns(feeds[-1])
            withheld.check_shared(feeds[-1])
            reason = "left out by a rule" if rule.exclude else EXCLUDED
            columns += [LeftOut("column", f"{label}.{name}", reason) for name in names]
        everything = (*left_out, *columns, *absent, *catalog.left_out)
        stored = tuple(feed.stored for feed in feeds)
        return ReadPlan(
            read,
            source,
            replace(catalog, tables=stored, left_out=everything),
            feeds,
            withheld=withheld,
            has_tables=has_tables,
        )

    if not (read.scope or read.time_columns or read.graph_subjects):
        return taking({label: (tables[label], read.where) for label in wanted})
    from haulage.scope import plan, row_queries, secrets, trimming

    moment = bool(read.time_columns) and not read.until
    read = replace(read, until=_start(source, read)) if moment else read
    questions = row_queries.RowQueries(source, list(tables.values()), context, excluded)
    secrets.check_patterns(read, questions, withheld)
    planner = plan.ScopePlanner(read, questions, rules, wanted, excluded)
    made = planner.plan
    selected = taking(made.tables, made.left_out)
    if made.cut:
        plans = [
            replace(each, owned=owned_coverage(made.cut, each.stored, each.dialect))
            for each in selected.tables
        ]
        selected = replace(selected, tables=plans)
    if planner.owner:
        plans, withheld = secrets.guard_secrets(selected.tables, withheld, planner.within_reach)
        selected = replace(selected, tables=plans)
        trimmed = trimming.trim_catalog(
            selected.catalog, selected.tables, questions, tables[planner.owner.root]
        )
        selected = replace(selected, catalog=trimmed, withheld=withheld)
    return replace(
        selected,
        cut=replace(made.cut, until_defaulted=moment),
        why=made.why,
        notes=made.notes,
        subjects=made.subjects,
    )


def _start(source: Source, read: Read) -> str:
    """By the database's own clock, which is the one that stamps its rows."""
    now = instant((source.filters and source.moment().get("at")) or datetime.now(UTC))
    if read.since and read.since >= now:
        raise HaulageError(f"--since {read.since} is in the future, and --until defaults to now")
    return now


def _rules(read: Read, catalog: Catalog) -> dict[str, Rule]:
    labels = [table.label for table in catalog.tables]
    absent = {item.name: None for item in catalog.left_out}
    rules = {}
    for name, rule in read.rules.items():
        if table_named(name, dict.fromkeys(labels)) or not table_named(name, absent):
            if (label := match_table(name, labels)) in rules:
                raise HaulageError(f"there are two rules for {label}; make them one")
            rules[label] = rule
    return rules


def _wanted(
    read: Read, catalog: Catalog, rules: Mapping[str, Rule], has_tables: bool
) -> tuple[list[str], list[LeftOut]]:
    """The tables that may be exported, and the others."""
    labels = [table.label for table in catalog.tables]
    left_out: list[LeftOut] = []
    if read.scope and not read.query and (has_tables or read.exclude):
        named = read if has_tables else replace(read, tables=())
        labels, left_out = choose(dict.fromkeys(labels, "table"), named)
    reasons = {table.label: "it has no columns" for table in catalog.tables if not table.columns}
    reasons |= {label: rule.leave_out for label, rule in rules.items() if rule.leave_out}
    left_out += [LeftOut("table", label, reasons[label]) for label in labels if label in reasons]
    return [label for label in labels if label not in reasons], left_out
