"""Decides whether a condition can run as it is in another database of its own engine, and pick the same rows."""

import re
from typing import Any

from haulage.coverage import UNKNOWN_COLLATION, Condition
from haulage.coverage.terms import TIME_TERMS, is_row_term, term_of
from haulage.databases.dialect import dialect_of
from haulage.load.conditions.parsing import (
    NotPortable,
    column_on_both_sides,
    parsed_condition,
    rules_of,
    source_columns,
    written,
)
from haulage.load.conditions.settings import require_one_reading
from haulage.schema import Table

_SUBQUERY = "alias cte distinct exists explode from join select star subquery table tablealias union unnest where with"
_SUBQUERY_TERMS = frozenset(_SUBQUERY.split())
_ORDERING = ("between", "greatest", "gt", "gte", "least", "lt", "lte")
_BY_LOCALE = (*_ORDERING, "ilike", "lower", "regexpilike", "regexplike", "similarto", "upper")
_STRINGS = ("literal", "rawstring", "bytestring")


def require_repeatable(condition: Condition, table: Table) -> None:
    """Raise `NotPortable` if a condition's answer for a row may depend on the time, the session or other rows."""
    for node in parsed_condition(condition, table).walk():
        if term_of(node) in _SUBQUERY_TERMS:
            if not condition.is_scope:
                raise NotPortable("it has a subquery, whose answer may differ there")
        elif not is_row_term(node) or _reads_clock(node, condition):
            raise NotPortable(f"{written(node, condition.dialect)} may have another value there, or now")
        require_one_reading(node, condition)


def compares_alike(condition: Condition, table: Table, resolved: Table) -> bool:
    """Whether the target has each column that it names in a type and collation that compare as the source's.

    `resolved` is `table` with its named types spelled out. A source may have recorded either.
    """
    comparisons = dialect_of(condition.dialect).comparisons
    for node in parsed_condition(condition, table).walk(prune=lambda node: node.key == "select"):
        if node.key == "column":
            source, held = column_on_both_sides(node, condition, table)
            by_locale = _depends_on_locale(node)
            forms = [resolved.column(held.name)]
            if source.collation == held.collation:
                forms.append(held)
            is_known = source.collation != UNKNOWN_COLLATION
            if not (is_known and any(comparisons.are_alike(source, form, by_locale) for form in forms)):
                return False
    return True


def _depends_on_locale(column: Any) -> bool:
    node = column.parent
    while node and node.key not in ("length", "strposition", "arraysize"):  # these make a number of it
        if node.key in _BY_LOCALE:
            return True
        node = node.parent
    return False


def _reads_clock(node: Any, condition: Condition) -> bool:
    """Whether it is a string such as 'today', in a comparison that may take it for a time."""
    words = rules_of(condition.dialect).clock_words
    if node.key not in _STRINGS or not words or not re.search(words, node.this, re.IGNORECASE):
        return False
    comparison = node
    while comparison.parent and comparison.parent.key not in ("and", "or", "not"):
        comparison = comparison.parent
    return any(_may_be_time(term, condition) for term in comparison.walk())


def _may_be_time(node: Any, condition: Condition) -> bool:
    if term_of(node) in TIME_TERMS:
        return True
    if not rules_of(condition.dialect).strings_take_types:
        return False
    if node.key == "cast":
        return node.to.this.name not in ("TEXT", "VARCHAR")
    if node.key != "column":
        return False
    comparisons = dialect_of(condition.dialect).comparisons
    return {comparisons.kind(column) for column in source_columns(node, condition)} != {"text"}
