"""Finds the times, intervals and money in a condition that two servers of one engine may read differently.

Their settings decide the order of day and month, what a zone's abbreviation means, and the names of months.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from haulage.coverage import Condition
from haulage.coverage.terms import TIME_TERMS, term_of
from haulage.databases.dialect import dialect_of
from haulage.load.conditions.parsing import NotPortable, rules_of, source_columns, written
from haulage.schema import Column

_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?"
_ISO = rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK})?|{_CLOCK}"
_UNIT = r"(microsecond|millisecond|second|sec|minute|min|hour|day|week|month|mon|year)s?"
_INTERVAL = rf"-?\d+(\.\d+)? ?{_UNIT}|(\d+ ?{_UNIT} ?)+(\d\d:\d\d:\d\d)?|P[\dYMWDTHS.]+"
_ONE_MEANING = re.compile(rf"{_ISO}|{_INTERVAL}|-?\d+(\.\d+)?|\D*", re.IGNORECASE)
_LIST_ITEM = re.compile(r'[^\[\](){},"]+')  # of an array or a range
_LIKE_A_TIME = re.compile(r"\d[/.-]\w+[/.-]\d|\d:\d\d|\b\d\d?,? \d{4}\b|\b\d\d? [A-Za-z]{3,9},? \d")
_ZONE = re.compile(r"UTC|GMT|\w+/[\w/+-]+|[+-]\d\d(:\d\d)?", re.IGNORECASE)
_BY_LANGUAGE = re.compile(r"TM|TZ|%[AaBbZ]")  # in a format, as the parser spells it
_TIMELESS_TYPES = (
    r"json|bit|(var)?binary|\w*blob|xml|uuid|bool(ean)?|\w*text|\w*char(acter)?|\w*int(eger)?"
    r"|decimal|numeric|real|float|double"
)
# These give text or a number, whatever they are given.
_TIMELESS_FUNCTIONS = """
    concat concatws datediff day dayofmonth dayofweek dayofyear extract hour jsonbextractscalar
    jsonextractscalar length minute month quarter second timetostr unix_timestamp year
"""
_TIMELESS_TERMS = frozenset(_TIMELESS_FUNCTIONS.split())
_STRINGS = ("literal", "rawstring", "bytestring", "national")
_BOUNDARIES = ("and", "or", "not", "where", "select")


def require_one_reading(node: Any, condition: Condition) -> None:
    """Raise `NotPortable` if a server's settings may decide what this one node of the condition means."""
    if not rules_of(condition.dialect).has_time_settings:
        return
    if _is_doubtful(node, condition):
        raise NotPortable(
            f"the server's settings decide how {written(node, condition.dialect)} is read; "
            "write times as 2024-02-01 13:00+01"
        )


def _is_doubtful(node: Any, condition: Condition) -> bool:
    if node.arg_key == "zone":
        return not (node.is_string and _ZONE.fullmatch(node.this))
    if node.arg_key == "format":
        return not node.is_string or bool(_BY_LANGUAGE.search(node.this))
    if node.is_string or (node.key in _STRINGS and node.key != "literal"):
        return _is_doubtful_string(node, condition)
    if not rules_of(condition.dialect).reads_year_first and _makes_time(node, condition):
        given = node.this.unnest()
        return not (given.key in (*_STRINGS, "array", "null") or _is_time_valued(given, condition))
    return False


def _is_doubtful_string(node: Any, condition: Condition) -> bool:
    if node.parent and node.parent.key in ("strtodate", "strtotime"):  # its format says how it is read
        return False
    text = str(node.this).strip()
    items = _LIST_ITEM.findall(text) if text.startswith(("{", "[", "(")) else [text]
    if all(_ONE_MEANING.fullmatch(item.strip()) for item in items):
        return False
    while node.parent and node.parent.key not in _BOUNDARIES and not _is_timeless(node.parent, condition):
        node = node.parent
    if node.parent and term_of(node.parent) in TIME_TERMS:
        return True
    for term in _terms(node, condition):
        if _is_time(term, condition):
            return True
        is_unknown = term.key == "column" and not source_columns(term, condition)  # in a scope's subquery
        if is_unknown and _LIKE_A_TIME.search(text):
            return True
    return False


def _makes_time(node: Any, condition: Condition) -> bool:
    """Whether it converts its argument to a time, by the server's rules if that is text."""
    if node.key in ("cast", "trycast"):
        return _is_time(node, condition)
    return node.key in ("date", "tsordstodate", "tsordstotimestamp") and node.this is not None


def _is_time_valued(node: Any, condition: Condition) -> bool:
    return node.key != "dpipe" and any(
        _is_time(term, condition) or (term.key == "column" and not source_columns(term, condition))
        for term in _terms(node, condition)
    )


def _terms(node: Any, condition: Condition) -> Iterator[Any]:
    """Yield the node, and those below it whose types may decide its own."""
    is_timeless = partial(_is_timeless, condition=condition)
    return (term for term in node.walk(prune=is_timeless) if not is_timeless(term))


def _is_timeless(node: Any, condition: Condition) -> bool:
    if node.key in ("cast", "trycast"):
        return _is_timeless_type(written(node.to, condition.dialect), condition)
    return term_of(node) in _TIMELESS_TERMS


def _is_time(node: Any, condition: Condition) -> bool:
    """Whether a node is a time, an interval, money, or of a type that may hold one of these."""
    if node.key == "column":
        return any(_may_hold_time(column, condition) for column in source_columns(node, condition))
    if node.key in ("cast", "trycast"):
        return not _is_timeless(node, condition)
    return term_of(node) in TIME_TERMS


def _may_hold_time(column: Column, condition: Condition) -> bool:
    kind = dialect_of(condition.dialect).comparisons.kind(column)
    if kind == "time" or column.source_type in rules_of(condition.dialect).setting_types:
        return True
    return kind is None and not _is_timeless_type(column.source_type, condition)


def _is_timeless_type(name: str, condition: Condition) -> bool:
    types = "|".join((_TIMELESS_TYPES, *rules_of(condition.dialect).timeless_types))
    return bool(re.match(rf"(?:{types})\b", name, re.IGNORECASE))
