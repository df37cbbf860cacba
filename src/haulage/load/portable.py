"""Restates a condition for a target, only where it must pick the same rows there.

Nothing of the original text is kept: names are looked up, and constants are read as values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from haulage.coverage import Condition
from haulage.coverage.terms import tree_of
from haulage.databases.target import Target
from haulage.load.constants import NotPortable
from haulage.load.mapping import column_in
from haulage.load.operands import Guard, Operand
from haulage.schema import JSON, TEXT, Column, Table
from haulage.sql import Expr

_OPERATORS = {"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}
_TOO_COMPLEX = "it does more than compare columns with constants"


@dataclass(frozen=True)
class Restated:
    sql: str
    guards: tuple[Guard, ...]  # it is exact for the rows that meet all of these

    @property
    def guarded(self) -> str:
        """True only where the source's condition is sure to be."""
        return " AND ".join([*(guard.sql for guard in self.guards), self.sql])

    @property
    def lenient(self) -> str:
        """False only where the source's condition is sure to be."""
        return " OR ".join([*(f"NOT {guard.sql}" for guard in self.guards), self.sql])


def portable_condition(condition: Condition, table: Table, target: Target, is_new: bool = False) -> Restated:
    """Comparisons of columns with constants, joined by AND, OR and NOT. Raises `NotPortable` for all else.

    `table` is the target's, and `is_new` if Haulage designed it.
    """
    restater = _Restater(condition, table, target, is_new)
    try:
        sql = restater.condition(parsed_condition(condition, table))
    except RecursionError:
        raise NotPortable(_TOO_COMPLEX) from None
    except NotPortable as error:
        raise NotPortable(str(error) or _TOO_COMPLEX) from None
    guards = (guard for operand in restater.operands.values() for guard in operand.guards)
    return Restated(sql, tuple(dict.fromkeys(guards)))


def parsed_condition(condition: Condition, table: Table) -> Any:
    """Its tree, if its meaning does not depend on a server's settings."""
    if condition.dialect == "mysql":
        for token in Expr(condition.sql, condition.dialect).tokens:
            is_string = token.kind == "string"
            may_be_name = is_string and token.text.startswith('"') and column_in(table, token.value)
            if may_be_name or token.text == "||" or (is_string and "\\" in token.text):
                raise NotPortable(f"{token.text} means what the server's sql_mode says")
    if (tree := tree_of(f"({condition.sql}\n)", condition.dialect)) is None:
        raise NotPortable("it could not be parsed")
    return tree


def columns_named(node: Any, condition: Condition, table: Table) -> tuple[Column, Column]:
    """The column that a node names, as the source and as the target have it."""
    source = Table("", condition.columns)
    is_field = condition.dialect == "duckdb" and node.table  # `a.b` is a path into the column a
    if is_field or not (name := column_in(source, node.name)):
        raise NotPortable(f"{node.sql(condition.dialect)} is not a column of the source's table")
    if not (held := column_in(table, name)):
        raise NotPortable(f"the target has no such column: {name}")
    return source.column(name), table.column(held)


class _Restater:
    def __init__(self, condition: Condition, table: Table, target: Target, is_new: bool) -> None:
        self.given, self.table, self.target, self.is_new = condition, table, target, is_new
        self.operands: dict[str, Operand] = {}

    def condition(self, node: Any) -> str:
        """SQL that can stand beside AND and OR as it is. It is NULL just where the source's is."""
        sql = self._affirmed(node)
        return f"NOT ({sql})" if node.args.get("negate") else sql

    def _affirmed(self, node: Any) -> str:
        match node.key:
            case "paren":
                return self.condition(node.this)
            case "and" | "or":
                return "(" + f" {node.key.upper()} ".join(map(self.condition, node.flatten())) + ")"
            case "not":
                return f"NOT ({self.condition(node.this)})"
            case "is" if node.expression.key == "null":
                return self._is_null(node.this)
            case "is" if node.expression.key == "boolean":
                sql = self.condition(node.this)
                return _is_true(sql if node.expression.this else f"NOT ({sql})")
            case "nullsafeeq":
                return _is_true(self._compare("=", node.this, node.expression))
            case "nullsafeneq":
                return f"NOT ({_is_true(self._compare('=', node.this, node.expression))})"
            case "in" if node.expressions:
                return self._among(node.this, node.expressions)
            case "eq" if node.expression.key == "any":  # as PostgreSQL spells IN
                return self._among(node.this, _items(node.expression.this))
            case "neq" if node.expression.name.upper() == "ALL" and len(node.expression.expressions) == 1:
                return f"NOT ({self._among(node.this, _items(node.expression.expressions[0]))})"
            case "between" if not node.args.get("symmetric"):
                low = self._compare(">=", node.this, node.args["low"])
                return f"({low} AND {self._compare('<=', node.this, node.args['high'])})"
            case "column" if self._operand(node).source.type == pa.bool_():
                return self._compare("<>", node, Expr("FALSE").tree)
            case key if key in _OPERATORS:
                return self._compare(_OPERATORS[key], node.this, node.expression)
        raise NotPortable

    def _among(self, left: Any, items: Sequence[Any]) -> str:
        return self._operand(left).compared("IN", items)

    def _compare(self, operator: str, left: Any, right: Any) -> str:
        if left.is_int and right.is_int:  # as a scope says "all" and "none"
            return f"{int(left.to_py())} {operator} {int(right.to_py())}"
        if right.key == "column":
            operator, left, right = _MIRRORED.get(operator, operator), right, left
        return self._operand(left).compared(operator, [right])

    def _is_null(self, node: Any) -> str:
        operand = self._operand(node)
        source = operand.source
        # A load makes NULL of JSON's null. To PostgreSQL a row of NULLs is NULL, and to MySQL a zero date.
        is_odd = source.form == "text" and not operand.theirs.kind(source) and self.given.dialect != "duckdb"
        if is_odd or (source.type == JSON and operand.held.type != JSON):
            raise NotPortable(f"the two sides may differ on when {source.name} is NULL")
        return f"{operand.name} IS NULL"

    def _operand(self, node: Any) -> Operand:
        bare = node.unnest()
        is_cast = bare.key == "cast" and bare.to.sql() == "TEXT"  # as PostgreSQL spells a varchar
        if is_cast:
            bare = bare.this.unnest()
        if bare.key != "column":
            raise NotPortable
        source, held = columns_named(bare, self.given, self.table)
        if is_cast and (self.given.dialect not in ("postgres", "duckdb") or not _is_plain_text(source)):
            raise NotPortable
        if source.name not in self.operands:
            self.operands[source.name] = Operand(source, self.given.dialect, held, self.target, self.is_new)
        return self.operands[source.name]


def _is_plain_text(column: Column) -> bool:
    return column.type == TEXT and column.form == "native"


def _is_true(sql: str) -> str:
    """IS TRUE, in SQL that every engine has."""
    return f"CASE WHEN {sql} THEN 1 ELSE 0 END = 1"


def _items(array: Any) -> list[Any]:
    array = array.unnest()
    if array.key == "cast" and array.to.sql() == "ARRAY<TEXT>":
        array = array.this.unnest()
    if array.key != "array" or not array.expressions:
        raise NotPortable
    return list(array.expressions)
