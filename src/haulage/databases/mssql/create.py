"""The statements that build a table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from haulage import schema
from haulage.databases.mssql.catalog import PERSISTED
from haulage.databases.mssql.connection import qualified, quote
from haulage.databases.mssql.types import is_long
from haulage.databases.target import Target
from haulage.schema import Column, Index, IndexTerm, Key, Table

_NOW = {
    "datetimeoffset": "SYSDATETIMEOFFSET()",
    "datetime2": "SYSUTCDATETIME()",
}  # for another engine's default


def keyable(table: Table) -> Table:
    """With each long column of a key as wide as a key may be, and one identity at most."""
    keyed = {name for key in table.keys for name in key.columns}
    keyed |= {term.column for index in table.indexes if index.unique for term in index.terms if term.column}
    narrow = [
        replace(column, source_type="varbinary(900)" if column.type == pa.binary() else "nvarchar(450)")
        for column in table.columns
        if column.name in keyed and is_long(column)
    ]
    counters = [column for column in table.columns if column.identity]
    return table.widened([*narrow, *(replace(column, identity=None) for column in counters[1:])])


def table_sql(
    target: Target, table: Table, counters: Mapping[tuple[str, str] | None, schema.Sequence]
) -> str:
    """The server names the constraints, as their names must be unique in a whole schema."""
    parts = [_definition(target, table, c, counters.get((table.label, c.name))) for c in table.columns]
    parts += [f"PRIMARY KEY ({target.quote_all(table.primary_key.columns)})"] if table.primary_key else []
    parts += [
        f"UNIQUE ({target.quote_all(key.columns)})" for key in table.unique_keys if not _nullable(table, key)
    ]
    parts += [f"CHECK ({check.sql}\n)" for check in table.checks if check.validated]
    return f"CREATE TABLE {qualified(table)} ({', '.join(parts)})"


def unique_indexes(table: Table) -> Iterator[Index]:
    """UNIQUE allows one NULL here, so a key that allows any number becomes an index of the other rows."""
    for number, key in enumerate(table.unique_keys):
        if nullable := _nullable(table, key):
            where = " AND ".join(f"{quote(name)} IS NOT NULL" for name in nullable)
            yield Index(key.name or f"unique_{number}", tuple(map(IndexTerm, key.columns)), True, where)
    yield from (index for index in table.indexes if index.unique)


def index_sql(target: Target, name: str, index: Index) -> str:
    terms = ", ".join(quote(term.column or "") + " DESC" * term.descending for term in index.terms)
    include = f" INCLUDE ({target.quote_all(index.include)})" if index.include else ""
    where = f" WHERE {index.where}" if index.where else ""
    return f"CREATE {'UNIQUE ' * index.unique}INDEX {quote(index.name)} ON {name} ({terms}){include}{where}"


def _nullable(table: Table, key: Key) -> list[str]:
    return [name for name in key.columns if key.nulls_distinct and table.column(name).nullable]


def _definition(target: Target, table: Table, column: Column, counter: schema.Sequence | None) -> str:
    if column.generated:
        return f"{quote(column.name)} AS ({column.generated}\n){' PERSISTED' * (PERSISTED + column.name in table.traits)}"
    is_key = table.primary_key and column.name in table.primary_key.columns
    words = [target.column_sql(column), "NULL" if column.nullable and not is_key else "NOT NULL"]
    if column.identity:
        words.append(f"IDENTITY({counter.start:d}, {counter.increment:d})" if counter else "IDENTITY(1, 1)")
    elif column.default == "CURRENT_TIMESTAMP":
        words.append(f"DEFAULT {_NOW.get(column.source_type.partition('(')[0], column.default)}")
    elif column.default:
        words.append(f"DEFAULT ({column.default}\n)")
    return " ".join(words)
