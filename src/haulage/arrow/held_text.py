"""Says how the values of a column that is held as text, for want of an Arrow type, are ordered."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import pyarrow as pa

from haulage.errors import UsageError
from haulage.schema import TEXT, Column
from haulage.sql.names import literal

# The parts of an interval, in seconds. As in PostgreSQL and DuckDB, a month is 30 days.
_ISO_PARTS = (
    (r"(-?[\d.]+)Y", 360 * 86400), (r"^[^T]*?(-?[\d.]+)M", 30 * 86400), (r"(-?[\d.]+)W", 7 * 86400),
    (r"(-?[\d.]+)D", 86400), (r"(-?[\d.]+)H", 3600), (r"T.*?(-?[\d.]+)M", 60), (r"(-?[\d.]+)S", 1),
)  # fmt: skip
_PARTS = (
    ("year", 360 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60),
    ("microsecond", 0.000001),
)  # fmt: skip
_NO_KNOWN_ORDER = re.compile(r"time(\(\d\))? with time zone|inet|cidr|\w*range|.*\[\]")
_ITEMS_AS_TEXT = re.compile(r"(?i)interval|numeric|u?hugeint|bignum|date|time")
_LABEL = re.compile(r"'((?:[^']|'')*)'")


class HeldType(NamedTuple):
    """What a column's text stands for. A span is an interval or a time of day. An enum has `labels`."""

    kind: Literal["number", "moment", "span", "enum", "unordered"]
    labels: tuple[str, ...] = ()


HeldTypes = frozenset[tuple[str, HeldType]]  # by the columns' names


def held_type(column: Column) -> HeldType | None:
    """Returns what the column's text stands for, or None if it has no other order than its own."""
    if pa.types.is_list(column.type) and column.type.value_type == TEXT:
        return HeldType("unordered") if _ITEMS_AS_TEXT.match(column.source_type) else None
    if column.type != TEXT or column.form == "literal":
        return None
    name, near = column.source_type.lower(), column.near
    if name.startswith("enum(") and name.endswith("')"):
        labels = _LABEL.findall(column.source_type)
        return HeldType("enum", tuple(label.replace("''", "'") for label in labels))
    if column.form != "text":
        return None
    if re.fullmatch(r"interval[ a-z(0-9)]*", name) or (near and pa.types.is_time(near)):
        return HeldType("span")
    if near and pa.types.is_temporal(near):
        return HeldType("moment")
    is_number = near and (
        pa.types.is_integer(near) or pa.types.is_floating(near) or pa.types.is_decimal(near)
    )
    if is_number or name == "bignum":
        return HeldType("number")
    return HeldType("unordered") if _NO_KNOWN_ORDER.fullmatch(name) else None


def held_types(columns: Iterable[Column]) -> HeldTypes:
    """Returns the `held_type` of each column that has one."""
    return frozenset((column.name, held) for column in columns if (held := held_type(column)))


def ordering_type(column: Column) -> str:
    """Returns the `source_type` that a copy of the column needs to keep its order, if it needs one."""
    return column.source_type if column.type == TEXT and column.near is None and held_type(column) else ""


def no_order(name: str, place: str) -> UsageError:
    """The refusal to order a column by its text."""
    return UsageError(
        f"{name} is held as text, which does not have the order of its values {place}. "
        f"Leave that to the source, in --where or --query, or write CAST({name} AS VARCHAR) if the text is meant"
    )


def span_seconds(text: str) -> str:
    """Writes SQL for the length of an interval in ISO 8601's spelling or DuckDB's, or of a time since midnight."""
    iso = " + ".join(
        f"CAST(coalesce(nullif(regexp_extract({text}, '{pattern}', 1), ''), '0') AS DECIMAL(28,9)) * {seconds}"
        for pattern, seconds in _ISO_PARTS
    )
    spelled = " + ".join(
        f"CAST(date_part('{part}', CAST({text} AS INTERVAL)) AS DECIMAL(20,0)) * {seconds:f}"
        for part, seconds in _PARTS
    )
    nanoseconds = rf"CAST('0.000000' || regexp_extract({text}, ':\d\d\.\d{{6}}(\d+)$', 1) AS DECIMAL(18,9))"
    return (
        f"CASE WHEN {text} IN ('infinity', '-infinity') "
        f"THEN CAST(replace({text}, 'infinity', '1e25') AS DECIMAL(38,9)) "
        rf"WHEN regexp_full_match({text}, 'P(T?-?[\d.]+[YMWDHS])+') THEN CAST({iso} AS DECIMAL(38,9)) "
        f"ELSE CAST({spelled} AS DECIMAL(38,9)) + {nanoseconds} END"
    )


def duckdb_moment(text: str) -> str:
    """Writes SQL that respells a time for DuckDB, which expects (BC) after the date. PostgreSQL puts BC last."""
    return rf"regexp_replace({text}, '^(\S+)(.*) BC$', '\1 (BC)\2')"


def label_place(text: str, labels: Iterable[str]) -> str:
    """Writes SQL for the place of an enum's label. MySQL's empty label, for a bad value, comes first."""
    places = " ".join(f"WHEN {literal(label)} THEN {place}" for place, label in enumerate(labels, 1))
    refusal = f"error('an enum is compared with ' || {text} || ', which is not one of its labels')"
    return f"CASE WHEN {text} IS NOT NULL THEN CASE {text} {places} WHEN '' THEN 0 ELSE {refusal} END END"
