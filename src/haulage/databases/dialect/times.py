"""How a database's rows are cut to a span of time."""

from collections.abc import Callable, Collection

import pyarrow as pa

from haulage.schema import TEXT, Column

# Returns the different values that a column of an export has, in the rows that meet a condition.
DistinctValues = Callable[[str], Collection[str]]


class TimeRules:
    """Writes the SQL that reads a column as a time. `name` is always the column's name, quoted."""

    has_zero_dates = False  # a date before the year 1 stands for no time

    def time(self, name: str, column: Column) -> str | None:
        """Write the column's time, which is NULL where it has none. Return None if it cannot hold times."""
        kind = column.near or column.type
        return name if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else None

    def count(self, name: str, column: Column) -> str | None:
        """Write the column's value as a count of units since 1970. Return None if it cannot hold numbers."""
        kind = column.near or column.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return name if is_number else None

    def compare(self, time: str, name: str, operator: str, microseconds: int) -> str | None:
        """Compare what `time` wrote with a moment. Return None if that takes only a date or a timestamp."""
        return None

    def beyond_range(self, name: str, column: Column, operator: str, microseconds: int) -> str | None:
        """Compare a column with a moment that its type cannot state. Return None if it can."""
        return None

    def exported_time(self, name: str, column: Column, values: DistinctValues) -> str | None:
        """Write Haulage's own SQL that reads a time which was exported as text, as the database reads it.

        Return None if that is not known.
        """
        return None


def may_hold_times(column: Column) -> bool:
    """Whether a column has dates, timestamps, or text that may spell them."""
    kind = column.near or column.type
    return bool(kind == TEXT or pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def text_as_time(name: str) -> str:
    """Write Haulage's own SQL that reads text as a time, or as NULL if it is none."""
    return f"TRY_CAST({name} AS TIMESTAMPTZ)"
