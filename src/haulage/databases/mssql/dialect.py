"""SQL Server's SQL."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar

from haulage.databases.dialect import PADDED, Dialect, Kind, TextEquality
from haulage.schema import Column


class SqlServerDialect(Dialect):
    """Every comparison of text ignores spaces at its end."""

    name = "tsql"
    default_schema = "dbo"
    moments: ClassVar[Mapping[str, str]] = {}
    _CASELESS = re.compile(r"(SQL_)?Latin1_General(_100|_CP1)?_CI_A[SI](_SC)?(_UTF8)?")

    def literal(self, text: str) -> str:
        """A backslash before a line break would join the lines."""
        return "N" + super().literal(text).replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r")

    def _constant(self, value: Any) -> str:
        if isinstance(value, int | float):
            return repr(int(value) if isinstance(value, bool) else value)
        if isinstance(value, bytes):
            return f"0x{value.hex()}"
        if isinstance(value, datetime):
            return f"CAST('{value.isoformat()}' AS {'datetimeoffset' if value.tzinfo else 'datetime2'})"
        return self.literal(str(value))

    def _is_not_true(self, condition: str) -> str:
        return f"CASE WHEN {condition} THEN 1 ELSE 0 END = 0"

    def _start(self, column: Column, prefix: str) -> str:
        return f"LEFT({self.quote(column.name)}, {len(prefix.encode('utf-16-le')) // 2})"

    def _exactly(self, sql: str) -> str:
        return f"{sql} COLLATE Latin1_General_BIN2"

    def kind(self, column: Column) -> Kind | None:
        return None if column.source_type in ("smalldatetime", "text", "ntext") else super().kind(column)

    def text_equality(self, column: Column) -> TextEquality | None:
        if not column.collation or "_BIN2" in column.collation:
            return PADDED
        return TextEquality(True, True, "ascii") if self._CASELESS.fullmatch(column.collation) else None

    def pads_values(self, column: Column) -> bool:
        return column.source_type.startswith(("char", "nchar"))

    def is_ascii(self, text: str) -> str:
        return f"{text} NOT LIKE '%[^ -~]%'"

    def ended(self, text: str) -> str:
        return f"{text} + N'.'"


DIALECT = SqlServerDialect()
