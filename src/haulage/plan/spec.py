"""The rows and columns that a read asks of one table."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ScanSpec:
    """Which rows and columns of a table are read. A manifest records it."""

    where: str | None = None  # in the source's SQL
    columns: str | None = None
    excluded: tuple[str, ...] = ()  # columns
    order_by: str | None = None
    limit: int | None = None
    filter: str | None = None  # in DuckDB's SQL
    nest: bool = False
    schema: dict[str, Any] = field(default_factory=dict, hash=False)
    required: tuple[str, ...] = ()

    @property
    def repeatable(self) -> bool:
        """False for a limit with no order, which takes any rows."""
        return self.limit is None or bool(self.order_by)
