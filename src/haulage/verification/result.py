"""The result of verify, and its summary."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from haulage.compare.differences import Differences, Example
from haulage.compare.matching import KINDS
from haulage.execution.partitioning.template import Value
from haulage.exports.integrity import Damage
from haulage.exports.manifest import TableEntry
from haulage.results import Result, count, some
from haulage.schema import LeftOut

_SHOWN = 10
_MEANINGS = {
    "source": {"missing": "only in the source", "extra": "only in the export"},
    "target": {"missing": "not in the target"},
}


@dataclass
class PartitionReport:
    """How many rows differ in one partition."""

    values: dict[str, Value]
    changed: int = 0
    missing: int = 0
    extra: int = 0


@dataclass
class TableReport:
    """How one table of the export compares with the source or target."""

    name: str
    compared: bool = True
    rows: int = 0  # in the export
    other_rows: int = 0  # in the source or target
    missing: int = 0  # from the export or, with --loaded, from the target
    extra: int = 0  # in the export
    changed: int = 0
    partitions: list[PartitionReport] = field(default_factory=list)  # those that differ
    examples: list[Example] = field(default_factory=list)  # each column's pair is export, database
    problems: list[str] = field(default_factory=list)  # differences other than of rows
    notes: list[str] = field(default_factory=list)

    def record(self, found: Differences, partition_names: Sequence[str]) -> None:
        """Fills in the counts and examples from a comparison."""
        self.rows, self.other_rows, self.examples = found.our_rows, found.their_rows, found.examples
        totals = sum(found.counts.values(), Counter())
        self.changed, self.missing, self.extra = (totals[kind] for kind in KINDS)
        self.partitions = [
            PartitionReport(
                dict(zip(partition_names, key, strict=True)), *(found.counts[key][kind] for kind in KINDS)
            )
            for key in sorted(found.counts, key=str)
            if key
        ]

    def take_exported(self, other: "TableReport") -> None:
        """Takes the changed and extra rows from another comparison, and keeps its own missing ones."""
        self.other_rows += self.extra - other.extra
        self.changed, self.extra = other.changed, other.extra
        self.examples = [example for example in self.examples if example.kind == "missing"] + other.examples
        partitions = {str(p.values): p for p in other.partitions}
        for own in self.partitions:
            if own.missing:
                partitions.setdefault(str(own.values), PartitionReport(own.values)).missing = own.missing
        self.partitions = [partitions[values] for values in sorted(partitions)]

    @property
    def differs(self) -> bool:
        """Whether any difference was found."""
        return bool(self.missing or self.extra or self.changed or self.problems)


def mismatched(name: str, problem: str) -> TableReport:
    """The report of a table that differs in more than its rows."""
    return TableReport(name, compared=False, problems=[problem])


def unproved(name: str, reason: str) -> TableReport:
    """The report of a table that could not be compared."""
    return TableReport(name, compared=False, notes=[f"not compared, since {reason}"])


def uncomparable(entry: TableEntry, damaged: Container[str]) -> TableReport | None:
    """The report of a table whose exported rows cannot be read, or None if they can."""
    if any(file.path in damaged for file in entry.files):
        return unproved(entry.name, "some of its files are damaged")
    if not entry.restorable:
        return unproved(entry.name, f"{entry.file_output.format} does not read back exactly")
    return None


@dataclass(kw_only=True)
class VerifyResult(Result):
    """What verify found. It is true if the export is intact and all that was asked for matches."""

    export: str
    ok: bool = field(init=False)
    files: int = 0
    rows: int = 0
    damage: list[Damage] = field(default_factory=list)  # to the files
    compared_with: str | None = None  # "source" or "target"
    tables: list[TableReport] = field(default_factory=list)  # how each compares
    graph: list[str] = field(default_factory=list)  # how the graph differs
    left_out: list[LeftOut] = field(default_factory=list)  # the source's files and sheets that were not read
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ok = not self._differs and all(table.compared for table in self.tables)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def exit_code(self) -> int:
        """0 if all is well, 3 for damage or a difference, and 1 if something could not be compared."""
        if self.ok:
            return 0
        return 3 if self._differs else 1

    @property
    def _differs(self) -> bool:
        return bool(self.damage or self.graph or any(table.differs for table in self.tables))

    def summary(self) -> list[str]:
        if self.damage:
            lines = [
                f"DAMAGED: {self.export}",
                *_first([f"{d.path}: {d.problem}" for d in self.damage], "  "),
            ]
        else:
            lines = [
                f"Intact: {self.export} has its {count(self.files, 'data file')} and {count(self.rows, 'row')}"
            ]
        differing = [table for table in self.tables if table.differs]
        if differing or self.graph:
            lines.append(f"DIFFERENT: the {self.compared_with or 'graph'} does not match the export")
            lines += [line for table in differing for line in self._table(table)]
            lines += [f"  graph: {line}" for line in self.graph]
        elif compared := [table for table in self.tables if table.compared]:
            verb = "matches" if self.compared_with == "source" else "holds"
            rows = count(sum(table.rows for table in compared), "row")
            lines.append(f"The {self.compared_with} {verb} all {rows} of {count(len(compared), 'table')}")
        if not self.ok and not self._differs:
            names = some(table.name for table in self.tables if not table.compared)
            lines.append(f"UNPROVED: the rows of {names} could not be compared with the {self.compared_with}")
        lines += _first([f"Not read: {item.name} ({item.reason})" for item in self.left_out], "")
        return [*lines, *(f"Note: {t.name}: {note}" for t in self.tables for note in t.notes), *self.notes]

    def _table(self, table: TableReport) -> Iterator[str]:
        yield from (f"  {table.name}: {problem}" for problem in table.problems)
        if counts := self._counts(table):
            yield f"  {table.name}: {counts}"
        yield from _first([f"in {_pairs(p.values)}: {self._counts(p)}" for p in table.partitions], "    ")
        for example in table.examples:
            changes = "; ".join(
                f"{name} is {_shown(ours)} in the export and {_shown(theirs)} in the {self.compared_with}"
                for name, (ours, theirs) in example.columns.items()
            )
            line = f"    {example.kind}: {_pairs(example.key)}"
            yield f"{line}: {changes}" if changes else line

    def _counts(self, report: TableReport | PartitionReport) -> str:
        meanings = _MEANINGS[self.compared_with or "source"]
        return ", ".join(
            f"{number:,} {kind}" + (f" ({meanings[kind]})" if kind in meanings else "")
            for kind in KINDS
            if (number := getattr(report, kind))
        )


def _first(lines: list[str], indent: str) -> list[str]:
    more = [f"and {len(lines) - _SHOWN:,} more; --json lists all"] if len(lines) > _SHOWN else []
    return [indent + line for line in (*lines[:_SHOWN], *more)]


def _pairs(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={_shown(value)}" for name, value in values.items())


def _shown(value: Value) -> str:
    return "NULL" if value is None else repr(value)
