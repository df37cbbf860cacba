"""Reads a source's condition by the rules of the engine that evaluated it."""

from typing import Any

from haulage.coverage import Condition
from haulage.coverage.terms import tree_of
from haulage.databases.dialect import dialect_of
from haulage.databases.dialect.conditions import ConditionRules
from haulage.load.planning.names import column_in
from haulage.schema import Column, Table
from haulage.sql import Expr
from haulage.sql.syntax import syntax_of


class NotPortable(Exception):
    """SQL may mean something else in the target. Its argument says why, if more can be said."""


def rules_of(dialect: str) -> ConditionRules:
    """Return how a dialect reads conditions. Raises `NotPortable` if it does not say."""
    rules = dialect_of(dialect).conditions
    if rules is None:
        raise NotPortable(f"it is not known how {dialect} compares values")
    return rules


def parsed_condition(condition: Condition, table: Table) -> Any:
    """Parse a condition on the target's table. Raises `NotPortable` if a server's settings decide how."""
    rules = rules_of(condition.dialect)
    for token in Expr(condition.sql, condition.dialect).tokens:
        if setting := rules.deciding_setting(token, table):
            raise NotPortable(f"{token.text} means what the server's {setting} says")
    if (tree := tree_of(f"({condition.sql}\n)", condition.dialect)) is None:
        raise NotPortable("it could not be parsed")
    return tree


def written(node: Any, dialect: str) -> str:
    """Write a part of a parsed condition as SQL again."""
    return str(node.sql(syntax_of(dialect).parser))


def column_on_both_sides(node: Any, condition: Condition, table: Table) -> tuple[Column, Column]:
    """Return the column that a node names, as the source has it and as the target's table has it."""
    source = Table("", condition.columns)
    is_field = syntax_of(condition.dialect).grammar.has_dotted_fields and node.table
    if is_field or not (name := column_in(source, node.name)):
        raise NotPortable(f"{written(node, condition.dialect)} is not a column of the source's table")
    if not (held := column_in(table, name)):
        raise NotPortable(f"the target has no such column: {name}")
    return source.column(name), table.column(held)


def source_columns(node: Any, condition: Condition) -> list[Column]:
    """List the source's columns that a node may name. One in a scope's subquery may have none."""
    return [column for column in condition.columns if column.name.casefold() == node.name.casefold()]
