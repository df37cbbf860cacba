"""Sort keys, as DuckDB SQL, for numbers and times that are held as text or inside JSON."""

import re

import pyarrow as pa

from haulage.arrow.json_sql.uses import SORT_KEYS
from haulage.schema import Table
from haulage.sql.names import quote

# The parts of an ISO 8601 interval, in seconds. As in PostgreSQL, a month is 30 days.
_INTERVAL_FIELDS = (
    (r"(-?\d+)Y", 360 * 86400), (r"^[^T]*?(-?\d+)M", 30 * 86400), (r"(-?\d+)D", 86400),
    (r"(-?\d+)H", 3600), (r"T.*?(-?\d+)M", 60), (r"(-?[\d.]+)S", 1),
)  # fmt: skip


def json_order(expression: str) -> list[str]:
    """Return the sort keys for a JSON value: numbers by value, then the rest by text."""
    return [key.format(f"CAST(({expression}\n) AS JSON)") for key in SORT_KEYS]


def text_order(table: Table, name: str) -> list[str]:
    """Return the sort keys that put a text column of numbers or times in their own order, if it is one."""
    described, column = table.column(name), quote(name)
    near = pa.float64() if described.form == "literal" else described.near
    if described.form == "text" and re.fullmatch(r"interval[ a-z(0-9)]*", described.source_type):
        spans = (
            rf"coalesce(TRY_CAST(regexp_extract({column}, '{p}', 1) AS DOUBLE), 0) * {s}"
            for p, s in _INTERVAL_FIELDS
        )
        return [
            f"CASE WHEN {column} LIKE '%infinity' THEN {column}::DOUBLE "
            f"WHEN {column} LIKE 'P%' THEN {' + '.join(spans)} END"
        ]
    if near is None or pa.types.is_nested(near) or pa.types.is_time(near):
        return []
    if pa.types.is_temporal(near):  # PostgreSQL puts BC last; DuckDB expects (BC) after the date
        return [rf"TRY_CAST(regexp_replace({column}, '^(\S+)(.*) BC$', '\1 (BC)\2') AS TIMESTAMPTZ)"]
    # Numbers that tie as doubles go by their digits: the whole part's length, then the digits as text.
    unsigned = f"ltrim({column}, '-')"
    digits = f"printf('%06d', length(split_part({unsigned}, '.', 1))) || replace({unsigned}, '.', '')"
    mirrored = f"translate({digits}, '0123456789', '9876543210') || ':'"
    return [
        f"TRY_CAST({column} AS DOUBLE)",
        f"CASE WHEN {column} LIKE '-%' THEN {mirrored} ELSE {digits} END",
    ]
