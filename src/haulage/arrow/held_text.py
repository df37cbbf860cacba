"""Says how the values of a column that is held as text, for want of an Arrow type, are ordered."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from haulage.errors import UsageError
from haulage.schema import TEXT, Column, Domain, Enum, Table
from haulage.sql.lists import split_list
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
_ITEMS_AS_TEXT = re.compile(r"(?i)interval|numeric|u?hugeint|bignum|date|time|money|enum\(|unordered")
_FIELD_NAME = re.compile(r'^("(?:[^"]|"")*"|\S+)\s+')
UNORDERED = "unordered"  # as `Column.ordered_as`: its text stands for values whose order is not known
_LABEL = re.compile(r"'((?:[^']|'')*)'")


class HeldType(NamedTuple):
    """What a column's text stands for. A span is an interval or a time of day. An enum has `labels`.

    A nested value has such text inside it.
    """

    kind: Literal["number", "money", "moment", "span", "enum", "unordered", "nested"]
    labels: tuple[str, ...] = ()

    @property
    def spelled(self) -> str:
        """The value of `Column.ordered_as` that says this."""
        if self.kind == "enum":
            return f"enum({', '.join(map(literal, self.labels))})"
        names = {"number": "numeric", "money": "money", "moment": "timestamp", "span": "interval"}
        return names.get(self.kind, UNORDERED)


HeldTypes = frozenset[tuple[str, HeldType]]  # by the names that `with_members` gives


def held_type(column: Column) -> HeldType | None:
    """Returns what the column's text stands for, or None if it has no other order than its own."""
    spelled = column.ordered_as or column.source_type
    if pa.types.is_list(column.type) and column.type.value_type == TEXT:
        return HeldType("unordered") if _ITEMS_AS_TEXT.match(spelled) else None
    if pa.types.is_nested(column.type):
        return HeldType("nested") if any(map(held_type, _members(column))) else None
    if column.type != TEXT or column.form == "literal":
        return None
    name, near = spelled.lower(), column.near
    if name.startswith("enum(") and name.endswith("')"):
        return HeldType("enum", tuple(label.replace("''", "'") for label in _LABEL.findall(spelled)))
    if column.form != "text" and not column.ordered_as:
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
    if name == "money":
        return HeldType("money")
    if name == UNORDERED or _NO_KNOWN_ORDER.fullmatch(name):
        return HeldType("unordered")
    if column.ordered_as and name in ("numeric", "hugeint", "uhugeint"):
        return HeldType("number")
    if column.ordered_as and name.startswith(("date", "time")):
        return HeldType("span" if name in ("time", "time_ns") else "moment")
    return None


def common_order(columns: Iterable[Column]) -> str | None:
    """Returns `ordered_as` for one text column that takes the values of all these. None if one is plain text."""
    found = set()
    for column in columns:
        held = held_type(column if column.type == TEXT else column.as_text())
        if not held:
            return None
        found.add(held)
    return found.pop().spelled if len(found) == 1 else UNORDERED


def _members(column: Column) -> list[Column]:
    """A struct's fields, as columns named `a.field`, or a map's values or a list's items, as one named `a.*`."""
    kind, spelled = column.type, column.ordered_as or column.source_type
    inside = spelled.partition("(")[2][:-1]
    is_unordered = spelled == UNORDERED
    if pa.types.is_struct(kind) and is_unordered:
        found = [(field.name, field.type, UNORDERED) for field in kind]
    elif pa.types.is_struct(kind) and spelled.startswith(("STRUCT(", "UNION(")) and inside:
        # From the end, since a union's tag comes before its members.
        pairs = zip(reversed(list(kind)), reversed(split_list(inside)), strict=False)
        found = [(field.name, field.type, _FIELD_NAME.sub("", item)) for field, item in pairs]
    elif pa.types.is_map(kind) and (is_unordered or spelled.startswith("MAP(")):
        found = [("*", kind.item_type, UNORDERED if is_unordered else split_list(inside)[-1])]
    elif pa.types.is_list(kind) and kind.value_type != TEXT:
        found = [("*", kind.value_type, re.sub(r"\[\d*\]$", "", spelled))]
    else:
        found = []
    return [Column(f"{column.name}.{name}", member, ordered_as=order) for name, member, order in found]


def with_members(columns: Iterable[Column]) -> Iterator[Column]:
    """Yields each column, and then what is nested in it."""
    for column in columns:
        yield column
        yield from with_members(_members(column))


def held_types(columns: Iterable[Column]) -> HeldTypes:
    """Returns the `held_type` of each column, and each member of one, that has one."""
    return frozenset((column.name, held) for column in with_members(columns) if (held := held_type(column)))


def ordering_type(column: Column) -> str:
    """Returns the `ordered_as` that a copy of the column needs to keep its order, if it needs one."""
    if not (held := held_type(column)):
        return ""
    return held.spelled if column.type == TEXT else column.ordered_as or column.source_type


def with_named_orders(table: Table, enums: Iterable[Enum], domains: Iterable[Domain]) -> Table:
    """Gives the columns whose types are these enums and domains, or arrays of them, those types' orders."""
    orders = {enum.name: HeldType("enum", enum.labels).spelled for enum in enums}
    for domain in domains:  # each comes after its base
        orders[domain.name] = _order_named(domain.base_type, orders) or domain.base_type
    if not orders:
        return table
    columns = (
        replace(column, ordered_as=_order_named(column.source_type, orders) or column.ordered_as)
        for column in table.columns
    )
    return replace(table, columns=tuple(columns))


def _order_named(source_type: str, orders: dict[str, str]) -> str:
    if source_type.endswith("[]") and source_type[:-2] in orders:
        return f"{orders[source_type[:-2]]}[]"
    return orders.get(source_type, "")


def without_labels(column: Column) -> Column:
    """Returns the column as a manifest has it. An enum's labels may be private, and only its own entry has them."""
    return replace(column, ordered_as=UNORDERED) if "enum(" in column.ordered_as.lower() else column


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


def money_digits(text: str) -> str:
    """Writes SQL that respells an amount such as -$1,200.50 as a number."""
    return f"translate({text}, '$,', '')"


def duckdb_moment(text: str) -> str:
    """Writes SQL that respells a time for DuckDB, which expects (BC) after the date. PostgreSQL puts BC last."""
    return rf"regexp_replace({text}, '^(\S+)(.*) BC$', '\1 (BC)\2')"


def label_place(text: str, labels: Iterable[str]) -> str:
    """Writes SQL for the place of an enum's label. MySQL's empty label, for a bad value, comes first."""
    places = " ".join(f"WHEN {literal(label)} THEN {place}" for place, label in enumerate(labels, 1))
    refusal = f"error('an enum is compared with ' || {text} || ', which is not one of its labels')"
    return f"CASE WHEN {text} IS NOT NULL THEN CASE {text} {places} WHEN '' THEN 0 ELSE {refusal} END END"
