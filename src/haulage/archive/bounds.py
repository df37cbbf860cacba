"""What an input records of how its rows were chosen, for the modes that delete."""

import re
from typing import Any

from haulage.archive.export_source import ExportSource
from haulage.archive.selection import Selected
from haulage.archive.trust import require_harmless
from haulage.engine.load.bounds import Bounds
from haulage.engine.read.feed import Feed, Selection
from haulage.errors import DataError
from haulage.schema import Table
from haulage.values.sql_text import VOLATILE, mentioned, split_alias, split_list, without_quoted

_LIMITS = re.compile(r"\b(limit|fetch|top|offset|tablesample|sample)\b", re.IGNORECASE)
_FILTERS = re.compile(r"\b(where|having|join|except|intersect|qualify)\b", re.IGNORECASE)


def refuse_limited(selected: Selected, mode: str) -> None:
    for feed in selected.feeds:
        for selection, table, _, _ in _reads(selected, feed):
            if selection.limit is not None or _LIMITS.search(without_quoted(table.query or "")):
                raise DataError(
                    f"the input of {feed.label} is limited to some of its rows, so --mode {mode} "
                    "would delete rows that the source still has. Use --mode upsert"
                )


def bounds_of(selected: Selected, feed: Feed) -> Bounds:
    if any(item.kind == "partition" for item in selected.catalog.left_out):
        return Bounds(unknown="a partition was left out")
    conditions = []
    for selection, table, dialect, cut in _reads(selected, feed):
        if table.kind == "query" and (not table.query or _FILTERS.search(without_quoted(table.query))):
            return Bounds(unknown="a query or a step chose its rows")
        where = selection.where
        if feed.label in cut.get("owned", {}):
            if (where := cut["owned"][feed.label]) is None:
                return Bounds(is_shared=True)
        elif cut.get("scope"):
            return Bounds(unknown="it is part of a scope")
        if not where:
            continue
        if volatile := VOLATILE.search(where):
            return Bounds(unknown=f"its rows were chosen by {volatile[0].rstrip('( ')}, which changes")
        if reused := _reused_names(where, selection.columns):
            return Bounds(unknown=f"its rows were chosen by {reused[0]}, which --columns then changed")
        if selection is not feed.selection:
            require_harmless(where, dialect, f"the filter of {feed.label}", selected.read.trust_sql)
        conditions.append((where, dialect))
    return Bounds(conditions)


def _reads(selected: Selected, feed: Feed) -> list[tuple[Selection, Table, str, dict[str, Any]]]:
    """This read, and the one that made the export that it reads. Each with its SQL's dialect and its cut."""
    source = selected.source
    reads = [(feed.selection, feed.stored, feed.stored.dialect if source.filters else "duckdb", selected.cut)]
    if isinstance(source, ExportSource) and (entry := source.entries.get(feed.label)):
        reads.append((entry.selection, entry.definition, entry.definition.dialect, source.manifest.cut))
    return reads


def _reused_names(where: str, columns: str | None) -> list[str]:
    aliased = [
        (sql, alias) for sql, alias in map(split_alias, split_list(columns) if columns else ()) if alias
    ]
    return mentioned(where, [name.strip('"') for pair in aliased for name in pair])
