"""What a source's table and a selection from it stand for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from haulage.coverage import ALL, Condition, Coverage
from haulage.schema import Column, Table
from haulage.values.sql_text import VOLATILE, mentioned, split_alias, split_list, without_quoted

if TYPE_CHECKING:
    from haulage.engine.read.feed import Selection

_LIMITS = re.compile(r"\b(limit|fetch|top|offset|tablesample|sample)\b", re.IGNORECASE)
_FILTERS = re.compile(r"\b(where|having|join|except|intersect|qualify)\b", re.IGNORECASE)
LIMITED = Coverage.incomplete("it is limited to some of its rows")


def selected_coverage(stored: Coverage, table: Table, selection: "Selection", dialect: str) -> Coverage:
    """`stored` is what the source's table stands for, and `dialect` that of the selection's `where`."""
    query = without_quoted(table.query or "")
    if selection.limit is not None or _LIMITS.search(query):
        return LIMITED
    if selection.filter or _FILTERS.search(query):
        return stored.forgotten("a query or a step chose its rows")
    coverage = stored
    if where := selection.where:
        if volatile := VOLATILE.search(where):
            return stored.forgotten(f"its rows were chosen by {volatile[0].rstrip('( ')}, which changes")
        coverage = stored.where(condition_on(table, where, dialect))
    aliased = [pair for pair in map(split_alias, split_list(selection.columns or "*")) if pair[1]]
    return coverage.changing(
        name for pair in aliased for sql in pair for name in mentioned(sql or "", table.names)
    )


def condition_on(table: Table, sql: str, dialect: str) -> Condition:
    columns = [
        Column(c.name, c.type, c.source_type, form=c.form, near=c.near, collation=c.collation)
        for c in map(table.column, mentioned(sql, table.names))
    ]
    return Condition(sql, dialect, tuple(columns))


def recorded_coverage(table: Table, selection: "Selection", cut: Mapping[str, Any]) -> Coverage:
    """For a manifest of 0.2.0, which records only how the table was read."""
    is_part = table.kind == "view" or (table.kind == "query" and not table.query)
    stored = Coverage("a query or a step chose its rows") if is_part else ALL
    if cut.get("scope") and not is_part:
        stored, selection = owned_coverage(cut, table, table.dialect), replace(selection, where=None)
    return selected_coverage(stored, table, selection, table.dialect)


def owned_coverage(cut: Mapping[str, Any], table: Table, dialect: str) -> Coverage:
    """The rows that a scope owns. `cut` is what a manifest says of the scope."""
    if table.label not in cut.get("owned", {}):
        return Coverage("it is part of a scope")
    if (sql := cut["owned"][table.label]) is None:
        return Coverage(unknown=None, is_borrowed=True)
    return ALL.where(condition_on(table, sql, dialect)) if sql else ALL
