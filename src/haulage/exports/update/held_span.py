"""Cuts an export's own rows to a span of time, exactly where their source would cut them.

The source evaluates a span in its own SQL, and the export's files are filtered in DuckDB. The two agree on
real dates and timestamps. A time that was exported as text has to be read by the source's rules.
"""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from decimal import Decimal

import pyarrow as pa

from haulage.job.scope import Rule
from haulage.schema import TEXT, Column
from haulage.scope.rows import Rows
from haulage.scope.span import SQLITE_FRACTION, SQLITE_SECONDS, Span

# What DuckDB and SQLite read as the same time, if it is a valid one.
_ISO_TIME = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]+)?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])?)?)?"
)
# MySQL orders dates field by field, so one like 2019-03-00 or 2019-02-31 comes just before the 1st of a month.
_MYSQL_TIME = """CASE WHEN {0} < '0001' THEN NULL ELSE coalesce(
    TRY_CAST({0} AS TIMESTAMPTZ),
    CAST(TRY_CAST({0}[1:4] || '-01-01' AS TIMESTAMP) - INTERVAL 1 {1} + to_months(
        greatest(TRY_CAST({0}[6:7] AS INTEGER) - CASE WHEN {0}[9:10] = '00' THEN 1 ELSE 0 END, 0)
    ) AS TIMESTAMPTZ)
) END"""
# DuckDB reads neither PostgreSQL's BC nor its highest years.
_POSTGRES_TIME = """CASE WHEN {0} LIKE '% BC' THEN TIMESTAMPTZ '-infinity'
    WHEN {0} IS NOT NULL THEN coalesce(TRY_CAST({0} AS TIMESTAMPTZ), TIMESTAMPTZ 'infinity') END"""


class HeldSpan(Span):
    """`dialect` is that of the engine which cuts the source's rows."""

    def __init__(
        self,
        rows: Rows,
        since: str | None,
        until: str,
        columns: Mapping[str, Column],
        rules: Mapping[str, Rule],
        dialect: str,
    ) -> None:
        super().__init__(rows, since, until, columns, rules)
        self.dialect = dialect

    def _time(self, label: str) -> str:
        time, column = super()._time(label), self.columns[label]  # which refuses what is no time
        if column.type != TEXT or self._unit(label):
            return time
        name = self.sql.quote(column.name)
        if self.dialect == "mysql":
            return _MYSQL_TIME.format(name, "DAY" if column.near == pa.date32() else "MICROSECOND")
        if self.dialect == "postgres":
            return _POSTGRES_TIME.format(name)
        if self.dialect == "sqlite":
            return self._sqlite_time(label, column)
        return time

    def _sqlite_time(self, label: str, column: Column) -> str:
        """SQLite itself is asked about each value that is not a valid ISO time."""
        name = self.sql.quote(column.name)
        text = f"trim({name}, '''')" if column.form == "literal" else name
        time = f"CASE WHEN regexp_full_match({text}, '{_ISO_TIME}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
        unusual = f"{time} IS NULL AND regexp_matches({text}, '^[0-9]{{4}}-')"
        values = self.rows.read(
            label,
            [column.name],
            unusual,
            lambda scan: {value for batch in scan.batches() for value in batch[0].to_pylist()},
        )
        cases = []
        query = f"SELECT {SQLITE_SECONDS.format('?1')}, {SQLITE_FRACTION.format('?1')}"
        with closing(sqlite3.connect(":memory:")) as sqlite:
            for value in sorted(values):
                plain = value.strip("'") if column.form == "literal" else value
                seconds, fraction = sqlite.execute(query, [plain]).fetchone()
                if seconds is not None:
                    instant = f"make_timestamptz({seconds * 10**6 + int(Decimal(str(fraction)) * 10**6)})"
                    cases.append(f"WHEN {self.sql.literal(value)} THEN {instant}")
        return f"CASE {name} {' '.join(cases)} ELSE {time} END" if cases else time
