"""What jobs return. `--json` prints these as they are; otherwise the command prints their summaries."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

TABLES_SHOWN = 20  # the most tables that a summary lists one by one


@dataclass(kw_only=True)
class Result:
    """The base of every result."""

    seconds: float = 0.0

    @property
    def exit_code(self) -> int:
        """The code that the command exits with."""
        return 0

    def summary(self) -> list[str]:
        """Return the lines that the command prints."""
        raise NotImplementedError


@dataclass(kw_only=True)
class JobResult(Result):
    """The results of a job's writes and loads."""

    steps: list[Any] = field(default_factory=list)  # the result of each write or load, in order

    @property
    def exit_code(self) -> int:
        """The highest of its steps' exit codes."""
        return max((step.exit_code for step in self.steps), default=0)

    def summary(self) -> list[str]:
        return [line for step in self.steps for line in step.summary()]


def count(number: int, noun: str) -> str:
    """Format a number with its noun: `1 row`, `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    """Format a number of bytes in the largest unit that fits: `1.5 MB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def some(names: Iterable[str], shown: int = 6) -> str:
    """List the first few names, and say how many more there are."""
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def aligned(rows: Iterable[Iterable[str]], right: Iterable[int] = ()) -> list[str]:
    """Format rows as indented, aligned columns. Those numbered in `right` are aligned to the right."""
    cells = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    return [
        "  "
        + "  ".join(pad(cell, width) for cell, pad, width in zip(row, pads, widths, strict=True)).rstrip()
        for row in cells
    ]
