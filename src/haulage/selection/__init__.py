"""What a read takes of a source: a plan for each table. `planning` works that out."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from haulage.job.options import to_plain
from haulage.job.read import Read
from haulage.job.scope import instant
from haulage.plan.cut import Cut
from haulage.plan.table_plan import TablePlan
from haulage.privacy.withheld import Withheld
from haulage.schema import Catalog
from haulage.source import Source, ability_of
from haulage.sql.names import quote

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
    why: dict[str, str] = field(default_factory=dict)  # by table: why it is in the scope or span
    notes: Sequence[str] = ()  # for a summary
    subjects: "TextSet | None" = None  # of the graph; None for all
    withheld: Withheld = field(default_factory=Withheld)
    replan: "Callable[[Read], ReadPlan] | None" = None  # plans another read of the same open source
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

    def same_read(self, recorded: Mapping[str, Any], ignored: Container[str] = ()) -> bool:
        """Whether a manifest's read is this one. An --until that was left to the moment fits any."""
        ours = to_plain(self.read)
        if self.cut.until_defaulted:
            ours["until"] = recorded.get("until")
        return all(ours.get(name) == recorded.get(name) for name in {*ours, *recorded} if name not in ignored)

    def with_until(self, until: str | None) -> "ReadPlan":
        """The same read with the --until that an earlier run of the same command took from its moment."""
        if not until or not self.cut.until_defaulted:
            return self
        earlier = self.over(self.read.since, until)
        return replace(earlier, cut=replace(earlier.cut, until_defaulted=True))

    def over(self, since: str | None, until: str | None) -> "ReadPlan":
        """The same read of the same moment, over another span."""
        read = replace(
            self.read, since=instant(since) if since else None, until=instant(until) if until else None
        )
        return self.replan(read) if self.replan and self.tables else self

    def planned_rows(self, plan: TablePlan) -> int | None:
        """A table's rows, for a dry run: counted in a scope or span, and otherwise the source's estimate."""
        return counted_rows(plan) if plan.label in self.why else plan.estimate()


def counted_rows(plan: TablePlan) -> int:
    """Count a plan's rows, by reading one narrow column."""
    narrowest = min(plan.stored.visible().columns, key=lambda column: not pa.types.is_primitive(column.type))
    narrow = plan.reselected(columns=quote(narrowest.name), excluded=(), order_by=None, nest=False, schema={})
    return narrow.consume(narrow.count)


def recorded_sql(read: Read) -> list[str]:
    """The conditions of a scope and its rules, which run in the source."""
    return [*(read.root[1:] if read.scope else ()), *(r.where for r in read.rules.values() if r.where)]
