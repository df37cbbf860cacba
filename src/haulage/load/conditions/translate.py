"""Restates a condition for a target, only where it must pick the same rows there.

Nothing of the original text is kept: names are looked up, and constants are read as values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from haulage.coverage import Condition
from haulage.databases.target import Target
from haulage.load.conditions.comparisons import ComparedColumn, Guard
from haulage.load.conditions.parsing import NotPortable, column_on_both_sides, parsed_condition, rules_of
from haulage.schema import JSON, TEXT, Column, Table
from haulage.sql import Expr
from haulage.sql.syntax import OWN_DIALECT

_OPERATORS = {"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}
_TOO_COMPLEX = "it does more than compare columns with constants"


@dataclass(frozen=True)
class Restated:
    """A condition in the target's SQL."""

    sql: str
    guards: tuple[Guard, ...]  # it is exact for the rows that meet all of these

    @property
    def guarded(self) -> str:
        """The condition, such that it is true only where the source's is sure to be."""
        return " AND ".join([*(guard.sql for guard in self.guards), self.sql])

    @property
    def lenient(self) -> str:
        """The condition, such that it is false only where the source's is sure to be."""
        return " OR ".join([*(f"NOT {guard.sql}" for guard in self.guards), self.sql])


def portable_condition(condition: Condition, table: Table, target: Target, is_new: bool = False) -> Restated:
    """Restate comparisons of columns with constants, joined by AND, OR and NOT.

    Raises `NotPortable` for all else. `table` is the target's, and `is_new` if Haulage designed it.
    """
    translator = _Translator(condition, table, target, is_new)
    rules_of(target.dialect)  # which refuses a target that does not say how it compares
    try:
        sql = translator.condition(parsed_condition(condition, table))
    except RecursionError:
        raise NotPortable(_TOO_COMPLEX) from None
    except NotPortable as error:
        raise NotPortable(str(error) or _TOO_COMPLEX) from None
    guards = (guard for operand in translator.operands.values() for guard in operand.guards)
    return Restated(sql, tuple(dict.fromkeys(guards)))


class _Translator:
    """Walks one condition's tree, and keeps each column's guards."""

    def __init__(self, condition: Condition, table: Table, target: Target, is_new: bool) -> None:
        self.given, self.table, self.target, self.is_new = condition, table, target, is_new
        self.operands: dict[str, ComparedColumn] = {}

    def condition(self, node: Any) -> str:
        """Write SQL that can stand beside AND and OR, and is NULL just where the source's is."""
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
            case "eq" if node.expression.key == "any":  # as a catalog may spell IN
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
        # A load makes NULL of JSON's null. A database may take a row of NULLs, or a zero date, for NULL.
        is_odd = (
            source.form == "text" and not operand.in_source.kind(source) and self.given.dialect != OWN_DIALECT
        )
        if is_odd or (source.type == JSON and operand.held.type != JSON):
            raise NotPortable(f"the two sides may differ on when {source.name} is NULL")
        return f"{operand.name} IS NULL"

    def _operand(self, node: Any) -> ComparedColumn:
        bare = node.unnest()
        is_cast = bare.key == "cast" and bare.to.sql() == "TEXT"  # as a catalog may spell a varchar
        if is_cast:
            bare = bare.this.unnest()
        if bare.key != "column":
            raise NotPortable
        source, held = column_on_both_sides(bare, self.given, self.table)
        if is_cast and not (rules_of(self.given.dialect).keeps_text_casts and _is_plain_text(source)):
            raise NotPortable
        if source.name not in self.operands:
            self.operands[source.name] = ComparedColumn(
                source, self.given.dialect, held, self.target, self.is_new
            )
        return self.operands[source.name]


def _is_plain_text(column: Column) -> bool:
    return column.type == TEXT and column.form == "native"


def _is_true(sql: str) -> str:
    """Write IS TRUE in SQL that every engine has."""
    return f"CASE WHEN {sql} THEN 1 ELSE 0 END = 1"


def _items(array: Any) -> list[Any]:
    array = array.unnest()
    if array.key == "cast" and array.to.sql() == "ARRAY<TEXT>":
        array = array.this.unnest()
    if array.key != "array" or not array.expressions:
        raise NotPortable
    return list(array.expressions)
