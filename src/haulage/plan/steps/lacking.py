"""Keeps track of the columns that some rows never had. Their NULLs must not overwrite stored values."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from haulage.schema import Table
from haulage.source import Scan
from haulage.sql.lists import split_alias, split_list
from haulage.sql.references import mentioned


def lacking(scan: Scan, names: Collection[str]) -> Scan:
    """With those of its columns marked as partial."""
    columns = tuple(replace(c, partial=True) if c.name in names else c for c in scan.table.columns)
    return replace(scan, table=replace(scan.table, columns=columns))


def partial_names(table: Table) -> set[str]:
    return {column.name for column in table.columns if column.partial}


def derived_from(names: Collection[str], values: Mapping[str, str]) -> set[str]:
    """The `values` that are computed from any of these columns. Each sees those before it."""
    sources, found = set(names), set()
    for name, sql in values.items():
        if sources and mentioned(sql, sources):
            sources.add(name)
            found.add(name)
        else:
            sources.discard(name)
    return found


def selected_from(names: Collection[str], columns: str) -> set[str]:
    """The results of a select list that are, or are computed from, any of these columns."""
    found: set[str] = set()
    for item in split_list(columns):
        sql, alias = split_alias(item)
        if names and (used := mentioned(sql, names)):
            found.update([alias] if alias else [*used, sql])
    return found
