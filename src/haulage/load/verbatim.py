"""Whether a condition can run as it is in another database of its own engine, and pick the same rows."""

import re
from typing import Any

from haulage.coverage import Condition
from haulage.coverage.terms import TIME_TERMS, is_row_term, term_of
from haulage.databases.dialect import dialect_of
from haulage.load.constants import NotPortable
from haulage.load.portable import columns_named, parsed_condition
from haulage.load.spellings import require_one_reading
from haulage.schema import Table

_SUBQUERY = "alias cte distinct exists explode from join select star subquery table tablealias union unnest where with"
_SUBQUERY_TERMS = frozenset(_SUBQUERY.split())
_ORDERING = ("between", "greatest", "gt", "gte", "least", "lt", "lte")
_BY_LOCALE = (*_ORDERING, "ilike", "lower", "regexpilike", "regexplike", "similarto", "upper")
_STRINGS = ("literal", "rawstring", "bytestring")
_CLOCK_WORDS = {
    "postgres": re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE),
    "sqlite": re.compile(r"^(now|subsec|subsecond|localtime|utc)$", re.IGNORECASE),  # or the machine's zone
}


def require_repeatable(condition: Condition, table: Table) -> None:
    """Raises `NotPortable` if its answer for a row may depend on the time, the session or other rows."""
    for node in parsed_condition(condition, table).walk():
        if term_of(node) in _SUBQUERY_TERMS:
            if not condition.is_scope:
                raise NotPortable("it has a subquery, whose answer may differ there")
        elif not is_row_term(node) or _reads_clock(node, condition):
            raise NotPortable(f"{node.sql(condition.dialect)} may have another value there, or now")
        require_one_reading(node, condition)


def compares_alike(condition: Condition, table: Table, resolved: Table) -> bool:
    """Whether the target has each column that it names in a type and collation that compare as the source's.

    `resolved` is `table` with its named types spelled out. A source may have recorded either.
    """
    for node in parsed_condition(condition, table).walk(prune=lambda node: node.key == "select"):
        if node.key == "column":
            source, held = columns_named(node, condition, table)
            by_locale = _depends_on_locale(node)
            forms = [resolved.column(held.name)]
            if source.collation == held.collation:
                forms.append(held)
            if not any(
                dialect_of(condition.dialect).compare_alike(source, form, by_locale) for form in forms
            ):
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
    words = _CLOCK_WORDS.get(condition.dialect)
    if node.key not in _STRINGS or not words or not words.search(node.this):
        return False
    comparison = node
    while comparison.parent and comparison.parent.key not in ("and", "or", "not"):
        comparison = comparison.parent
    return any(_may_be_time(term, condition) for term in comparison.walk())


def _may_be_time(node: Any, condition: Condition) -> bool:
    if term_of(node) in TIME_TERMS:
        return True
    if condition.dialect != "postgres":  # only there does a string take the type of what it meets
        return False
    if node.key == "cast":
        return node.to.this.name not in ("TEXT", "VARCHAR")
    if node.key != "column":
        return False
    named = [column for column in condition.columns if column.name.casefold() == node.name.casefold()]
    kinds = {dialect_of(condition.dialect).kind(column) for column in named}
    return kinds != {"text"}
