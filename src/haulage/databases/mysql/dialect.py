"""MySQL's and MariaDB's SQL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, ClassVar

import pyarrow as pa

from haulage.databases.dialect import EXACT, Dialect, Kind, TextEquality
from haulage.schema import Column, Table


class MysqlDialect(Dialect):
    name = "mysql"
    moments: ClassVar[Mapping[str, str]] = {
        "date": Dialect.moments["date"],
        "timestamp": "CAST('{0:%Y-%m-%d %H:%M:%S}' AS datetime)",
    }
    # These take two texts of printable ASCII for equal just if they differ in case. Some languages' do not.
    _CASELESS = re.compile(
        r"(utf8mb4|utf8mb3|utf8|latin1|ascii)_(general|unicode|unicode_520|swedish|0900|uca1400)"
        r"(_nopad)?(_ai|_as)?_ci"
    )
    _INTEGER = re.compile(r"(tiny|small|medium|big)?int(\(\d+\))?")
    _TEXT = re.compile(r"varchar\(\d+\)|(tiny|medium|long)?text")

    def literal(self, text: str) -> str:
        """Not for a session with NO_BACKSLASH_ESCAPES."""
        return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0") + "'"

    def _constant(self, value: Any) -> str:
        if isinstance(value, int | float):
            return repr(int(value) if isinstance(value, bool) else value)
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        text = str(value.replace(tzinfo=None) if isinstance(value, datetime) else value)
        if "\\" in text or "\0" in text:  # what a backslash means depends on the server's mode
            return f"_utf8mb4 X'{text.encode().hex()}'"
        return self.literal(text)

    def within(
        self,
        columns: Sequence[str],
        other: Table,
        other_columns: Sequence[str],
        where: str,
        upward: bool,
        alike: bool = True,
    ) -> str:
        return self._row_in(list(map(self.quote, columns)), other, map(self.quote, other_columns), where)

    def _start(self, column: Column, prefix: str) -> str:
        return f"LEFT({self.quote(column.name)}, {len(prefix)})"

    def _exactly(self, sql: str) -> str:
        return f"CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"

    def _exactly_among(self, sql: str, texts: Iterable[str]) -> str:
        return f"{self._exactly(sql)} IN ({', '.join(self.value(text.encode()) for text in sorted(texts))})"

    def kind(self, column: Column) -> Kind | None:
        if pa.types.is_floating(column.type) and "," in column.source_type:
            return None  # FLOAT(7,2) takes values that are near enough for equal
        return super().kind(column)

    def text_equality(self, column: Column) -> TextEquality | None:
        if not column.collation:
            return EXACT
        pads = "_nopad" not in column.collation and "_0900" not in column.collation
        if column.collation.endswith("_bin"):
            return TextEquality(pads)
        return TextEquality(pads, True, "ascii") if self._CASELESS.fullmatch(column.collation) else None

    def _are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return super()._are_alike(self._widened(ours), self._widened(theirs), by_locale)

    def is_ascii(self, text: str) -> str:
        return f"{text} NOT REGEXP '[^ -~]'"

    def _widened(self, column: Column) -> Column:
        if self._TEXT.fullmatch(column.source_type):
            return replace(column, source_type="text")
        return replace(column, source_type="int") if self._INTEGER.fullmatch(column.source_type) else column


DIALECT = MysqlDialect()
