"""Where SQL Server's SQL differs from the standard."""

import re
from collections.abc import Sequence

import pyarrow as pa

from haulage.databases.mssql import coercion
from haulage.databases.mssql.connection import literal, qualified, quote
from haulage.databases.mssql.target.session import COUNTED, TEMPORARY
from haulage.databases.mssql.types import EXACT_COLLATION, TEXTS, family_of, is_long
from haulage.databases.target import DdlBuilder, StatementBuilder, ValueSql
from haulage.errors import DataError
from haulage.schema import JSON, TEXT, Column, Table


class SqlServerStatements(StatementBuilder):
    """Updates and deletes by MERGE."""

    def name(self, table: Table) -> str:
        return quote(f"#{table.name}") if table.namespace == TEMPORARY else qualified(table)

    def first(self, select: str, rows: int) -> str:
        return f"{select} OFFSET 0 ROWS FETCH NEXT {rows} ROWS ONLY"

    def insert(self, table: Table, names: Sequence[str], select: str) -> str:
        sql = super().insert(table, names, select)
        if not any(table.column(name).identity for name in names):
            return sql
        switch = f"SET IDENTITY_INSERT {self.name(table)}"  # which no rollback undoes
        return (
            f"DECLARE @rows bigint; {switch} ON; BEGIN TRY {sql}; SET @rows = ROWCOUNT_BIG(); END TRY "
            f"BEGIN CATCH {switch} OFF; THROW; END CATCH; {switch} OFF; {COUNTED}"
        )

    def update(self, table: Table, rows: str, on: str, where: str, values: dict[str, str]) -> str:
        assignments = ", ".join(f"{quote(name)} = {sql}" for name, sql in values.items())
        return self._merge_sql(table, rows, on, where, f"UPDATE SET {assignments}")

    def delete(self, table: Table, stage: Table, on: str, where: str) -> str:
        return self._merge_sql(table, self.name(stage), on, where, "DELETE")

    def _merge_sql(self, table: Table, rows: str, on: str, where: str, action: str) -> str:
        return (
            f"MERGE {self.name(table)} WITH (HOLDLOCK) AS t USING {rows} AS s ON {on} "
            f"WHEN MATCHED AND {where} THEN {action};"
        )


class SqlServerValues(ValueSql):
    """Compares text and bytes as bytes."""

    def constant(self, value: pa.Array, column: Column) -> str:
        carried = coercion.carried(value)[0].as_py()
        if isinstance(carried, str):
            return carried if pa.types.is_decimal(value.type) else coercion.arrived(literal(carried), column)
        if isinstance(carried, bytes):
            return f"0x{carried.hex()}"
        return f"{carried:.17e}" if isinstance(carried, float) else str(carried)

    def comparable(self, column: Column, sql: str) -> list[str]:
        """Equality ignores spaces at the end of text and zeros at the end of bytes, so both get a last byte."""
        if family_of(column) == "datetimeoffset":
            return [sql, f"DATEPART(tzoffset, {sql})"]
        if column.type in (TEXT, JSON) and (is_long(column) or family_of(column) in TEXTS):
            return [f"CONVERT(varbinary(max), CONVERT(nvarchar(max), {sql})) + 0x01"]
        return [f"CONVERT(varbinary(max), {sql}) + 0x01" if column.type == pa.binary() else sql]

    def exact_text(self, column: Column, sql: str) -> str:
        return f"{sql} COLLATE {EXACT_COLLATION}" if column.collation else sql

    def differ(self, left: str, right: str) -> str:
        """IS DISTINCT FROM needs SQL Server 2022, and an aggregate takes no EXCEPT."""
        return f"CASE WHEN {left} = {right} OR ({left} IS NULL AND {right} IS NULL) THEN 0 ELSE 1 END = 1"

    def joined_text(self, left: str, right: str) -> str:
        return f"CONCAT({left}, {right})"


class SqlServerDdl(DdlBuilder):
    """Gives every text column a collation."""

    def column(self, column: Column) -> str:
        collation = f" COLLATE {collation_of(column)}" if family_of(column) in TEXTS else ""
        return f"{quote(column.name)} {column.source_type}{collation}"


def collation_of(column: Column) -> str:
    """Return a column's collation, once it is known to be a plain word: it cannot be quoted."""
    if not re.fullmatch(r"\w+", collation := column.collation or EXACT_COLLATION):
        raise DataError(f"column {column.name!r}: {collation!r} is no collation")
    return collation
