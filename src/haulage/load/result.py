"""What a load did to one table."""

from dataclasses import dataclass

OUTCOMES = (
    "inserted",
    "updated",
    "unchanged",
    "skipped",
    "repeated",
    "rejected",
    "altered",
    "diverted",
    "deleted",
)


@dataclass
class TableCounts:
    """Each of the input's `rows` has one outcome. `deleted` counts rows of the table."""

    name: str
    created: bool = False
    rows: int = 0
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    skipped: int = 0  # the table has other values for the key, and keeps them
    repeated: int = 0  # the input has the key again: with the same values, or later by --order-by
    rejected: int = 0
    deleted: int = 0
    altered: int = 0  # written, but a trigger or rule left the row with other values
    diverted: int = 0  # written, but not in the table: a trigger or rule dropped it, or sent it elsewhere
    strategy: str | None = None  # how the rows were sent, or would be: a value of `LoadStrategy`
