"""What a load reports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from haulage.load.result import OUTCOMES, TableCounts
from haulage.results import TABLES_SHOWN, Result, aligned, count, some
from haulage.schema import LeftOut
from haulage.source import left_out_lines


@dataclass(kw_only=True)
class ImportResult(Result):
    """The counts of an import, in all and for each table."""

    target: str
    status: Literal["loaded", "planned"] = "loaded"
    mode: str = "add"
    rows: int = field(init=False)  # of the input
    inserted: int = field(init=False)
    updated: int = field(init=False)
    unchanged: int = field(init=False)
    skipped: int = field(init=False)
    repeated: int = field(init=False)
    rejected: int = field(init=False)
    deleted: int = field(init=False)
    altered: int = field(init=False)
    diverted: int = field(init=False)
    tables: list[TableCounts]
    rejects: str | None = None  # the file, if it has rows
    left_out: Sequence[LeftOut] = ()
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("rows", *OUTCOMES):
            setattr(self, name, sum(getattr(table, name) for table in self.tables))
        self.rejects = self.rejects if self.rejected and self.status == "loaded" else None

    @property
    def exit_code(self) -> int:
        return 4 if self.rejects else 0

    def summary(self) -> list[str]:
        only = self.tables[0] if len(self.tables) == 1 else None
        tables = count(len(self.tables), "table")
        if only:
            tables = f"the new table {only.name}" if only.created else only.name
        what = f"{count(self.rows, 'row')} into {tables} of {self.target}: {_outcomes(self)}"
        lines = [
            f"Would import {what}" if self.status == "planned" else f"Imported {what} ({self.seconds:.1f} s)"
        ]
        if 1 < len(self.tables) <= TABLES_SHOWN or (self.status == "planned" and not only):
            rows = [
                (t.name, "new" if t.created else "", count(t.rows, "row"), _outcomes(t)) for t in self.tables
            ]
            lines += aligned(rows, right=[2])
        if self.status == "planned":
            lines += self._strategy_lines()
        if self.rejects:
            lines.append(f"Rejected rows, with the reasons: {self.rejects}")
        return [*lines, *self.notes, *left_out_lines(self.left_out)]

    def _strategy_lines(self) -> list[str]:
        names = defaultdict(list)
        for table in self.tables:
            if table.strategy:
                names[table.strategy].append(table.name)
        return [f"Strategy for {some(tables)}: {strategy}" for strategy, tables in names.items()]


def _outcomes(counts: ImportResult | TableCounts) -> str:
    numbers = {name: getattr(counts, name) for name in OUTCOMES}
    return ", ".join(f"{number:,} {name}" for name, number in numbers.items() if number or name == "inserted")
