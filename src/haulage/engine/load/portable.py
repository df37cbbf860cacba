"""Restates simple SQL for another engine, only where it must mean the same there.

Nothing of the original text is kept: names are looked up, and constants are read as values.
"""

import re
from typing import Any

import pyarrow as pa

from haulage.databases.target import Target
from haulage.engine.load.convert import convert_one
from haulage.engine.load.mapping import column_in
from haulage.errors import DataError
from haulage.schema import TEXT, Column, Table
from haulage.values.parse import is_number

_OPERATORS = {"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


class _NotPortable(Exception):
    pass


def portable_condition(sql: str, dialect: str, table: Table, target: Target) -> str | None:
    """Comparisons of the target table's columns with constants, joined by AND, OR and NOT."""
    try:
        return _Restater(dialect, table, target).condition(_parsed(sql, dialect))
    except (_NotPortable, DataError, RecursionError):
        return None


def portable_default(sql: str, dialect: str, column: Column, target: Target) -> str | None:
    if pa.types.is_timestamp(column.type) and re.fullmatch(r"current_timestamp|now\(\)", sql, re.IGNORECASE):
        return "CURRENT_TIMESTAMP"
    try:
        return _Restater(dialect, Table("", ()), target).constant(_parsed(sql, dialect), column)
    except (_NotPortable, DataError, RecursionError):
        return None


def _parsed(sql: str, dialect: str) -> Any:
    import sqlglot

    try:
        return sqlglot.parse_one(f"({sql}\n)", dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        raise _NotPortable from None


class _Restater:
    def __init__(self, dialect: str, table: Table, target: Target) -> None:
        self.dialect, self.table, self.target = dialect, table, target

    def condition(self, node: Any) -> str:
        kind = node.key
        if kind == "paren":
            return self.condition(node.this)
        if kind in ("and", "or"):
            return "(" + f" {kind.upper()} ".join(map(self.condition, node.flatten())) + ")"
        if kind == "not":
            return f"NOT ({self.condition(node.this)})"
        if kind == "is" and node.expression.key == "null":
            is_not = " NOT" * bool(node.args.get("negate"))
            return f"{self.target.quote(self._column(node.this).name)} IS{is_not} NULL"
        if kind == "in" and node.expressions:
            return self._among(node.this, node.expressions)
        if kind == "eq" and node.expression.key == "any":  # as PostgreSQL spells IN
            return self._among(node.this, _items(node.expression.this))
        if kind == "neq" and node.expression.name.upper() == "ALL" and len(node.expression.expressions) == 1:
            return f"NOT ({self._among(node.this, _items(node.expression.expressions[0]))})"
        if kind == "between" and not node.args.get("symmetric"):
            ends = (("gte", node.args["low"]), ("lte", node.args["high"]))
            return "(" + " AND ".join(self._compare(way, node.this, end) for way, end in ends) + ")"
        if kind in _OPERATORS:
            return self._compare(kind, node.this, node.expression)
        raise _NotPortable

    def constant(self, node: Any, column: Column) -> str:
        while node.key == "paren" or (node.key == "cast" and _keeps_value(node, column)):
            node = node.this
        sign, node = ("-", node.this) if node.key == "neg" else ("", node)
        if node.key not in ("literal", "boolean"):
            raise _NotPortable
        text = sign + str(node.this)
        if getattr(column.type, "tz", None) and not re.search(r":\d\d(\.\d+)? ?(Z|[+-][\d:]+)$", text):
            text += "Z" if ":" in text else " 00:00Z"  # every source is read in UTC
        slot = self.target.slot(column, Column("", TEXT), False)
        return self.target.constant(convert_one(text, slot, column.name), slot.column)

    def _among(self, left: Any, items: list[Any]) -> str:
        column = self._column(left)
        return f"{self._exact(column)} IN ({', '.join(self.constant(item, column) for item in items)})"

    def _compare(self, way: str, left: Any, right: Any) -> str:
        column = self._column(left)
        if way in ("eq", "neq"):
            return f"{self._exact(column)} {_OPERATORS[way]} {self.constant(right, column)}"
        is_time = pa.types.is_temporal(column.type)
        # Engines order text differently, and SQLite compares times as text.
        is_ordered = is_time or (is_number(column.type) and "TEXT" not in column.source_type.upper())
        if not is_ordered or (
            is_time and self.dialect == "sqlite" and (way in ("gt", "lte") or "T" in right.name)
        ):
            raise _NotPortable
        return f"{self.target.quote(column.name)} {_OPERATORS[way]} {self.constant(right, column)}"

    def _column(self, node: Any) -> Column:
        bare = node.unnest()
        if is_cast := bare.key == "cast" and bare.to.sql() == "TEXT":  # as PostgreSQL spells a varchar
            bare = bare.this.unnest()
        if bare.key != "column" or not (name := column_in(self.table, bare.name)):
            raise _NotPortable
        column = self.table.column(name)
        if is_cast and (column.type, column.form) != (TEXT, "native"):
            raise _NotPortable
        return column

    def _exact(self, column: Column) -> str:
        name = self.target.quote(column.name)
        is_plain_text = column.type == TEXT and column.form == "native"
        return self.target.exact_text(column, name) if is_plain_text else name


def _items(array: Any) -> list[Any]:
    array = array.unnest()
    if array.key == "cast" and array.to.sql() == "ARRAY<TEXT>":
        array = array.this.unnest()
    if array.key != "array" or not array.expressions:
        raise _NotPortable
    return list(array.expressions)


def _keeps_value(cast: Any, column: Column) -> bool:
    """A cast that only states a constant's type, unlike `'2.5'::int` or `'... 10:00'::date`."""
    kind, text = cast.to.this.name, cast.this.unnest().name
    if cast.to.expressions or re.search("BPCHAR|CITEXT", cast.to.sql().upper()):  # unlike text can be equal
        return False
    if "INT" in kind:
        return bool(re.fullmatch(r"-?\d+", text))
    if kind == "DATE":
        return ":" not in text
    return kind != "FLOAT" and (
        kind != "TIMESTAMP" or not getattr(column.type, "tz", None) or "+" not in text
    )
