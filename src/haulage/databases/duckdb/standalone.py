"""Frees a table's definition of the file's named types and macros, which do not travel with it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from haulage.databases.duckdb import ddl_text
from haulage.databases.duckdb.catalog import IN_FILE, folded
from haulage.schema import LeftOut, Table
from haulage.sql.definitions import with_expressions
from haulage.sql.names import quote
from haulage.sql.tokens import tokenize


def without_named_types(cursor: Any, tables: Iterable[Table]) -> tuple[Table, ...]:
    """Spell out the named types in defaults, formulas, checks and indexes, as the catalog does for columns."""
    listed = f"SELECT schema_name, type_name FROM duckdb_types() WHERE {IN_FILE} AND NOT internal"
    types = {
        (folded(schema), folded(name)): f"{quote(schema)}.{quote(name)}"
        for schema, name in cursor.execute(listed).fetchall()
    }
    return tuple(_spelled_out(cursor, table, types) for table in tables)


def _spelled_out(cursor: Any, table: Table, types: dict[tuple[bytes, bytes], str]) -> Table:
    def spelling(parts: list[str]) -> str | None:
        for schema in (parts[-2] if len(parts) > 1 else table.namespace or "main", "main"):
            if name := types.get((folded(schema), folded(parts[-1]))):
                return str(cursor.execute(f"DESCRIBE SELECT CAST(NULL AS {name})").fetchall()[0][1])
        return None

    def spelled(sql: str) -> str:
        return ddl_text.with_types_spelled(sql, spelling)

    columns = tuple(replace(c, default=spelled(c.default)) if c.default else c for c in table.columns)
    return with_expressions(replace(table, columns=columns), spelled)


def without_macros(table: Table, macros: Collection[bytes], left_out: list[LeftOut]) -> Table:
    """Drop the defaults, formulas, checks and indexes that call a macro, and add them to `left_out`."""

    def keeps(kind: str, name: str, sql: str | None) -> bool:
        tokens = tokenize(sql or "", table.dialect)
        for function, bracket in pairwise(tokens):
            if function.is_name and bracket.text == "(" and folded(function.value) in macros:
                left_out.append(LeftOut(kind, name, f"it calls the macro {function.value}"))
                return False
        return True

    columns = []
    for column in table.columns:
        place = f"{table.label}.{column.name}"
        is_kept = keeps("default", place, column.default) and keeps("formula", place, column.generated)
        columns.append(column if is_kept else replace(column, default=None, generated=None))
    return replace(
        table,
        columns=tuple(columns),
        checks=tuple(check for check in table.checks if keeps("check", table.label, check.sql)),
        indexes=tuple(i for i in table.indexes if all(keeps("index", i.name, term.sql) for term in i.terms)),
    )
