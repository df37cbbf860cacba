"""PostgreSQL's SQL."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from haulage.databases.dialect import EXACT, PADDED, Dialect, Fetch, Kind, TextEquality, kind_of
from haulage.schema import Column, Table
from haulage.sql.conditions import any_of

_MOST_LIKES = 16  # each is tried in turn, where a list of equally long prefixes is one look-up


class PostgresDialect(Dialect):
    name = "postgres"
    default_schema = "public"
    lowers_only_ascii = True
    _TEXT = re.compile(r"text|name|character varying(\(\d+\))?")
    _PADDED = re.compile(r"bpchar|character\(\d+\)")
    _INTEGER = re.compile(r"smallint|integer|bigint")
    # As `resolved` spells a collation, or by the names that initdb gives.
    _DETERMINISTIC = re.compile(
        r"deterministic .*|default|C|POSIX|ucs_basic|unicode|pg_c_utf8|(C|[a-z]{2,3}_[A-Z]{2})(\.[\w-]+)?|.*-x-icu"
    )
    _TURKISH = re.compile(r"\b(tr|az)(\b|_)")  # where I is not the capital of i

    def _constant(self, value: Any) -> str:
        return f"'\\x{value.hex()}'" if isinstance(value, bytes) else super()._constant(value)

    def within(
        self,
        columns: Sequence[str],
        other: Table,
        other_columns: Sequence[str],
        where: str,
        upward: bool,
        alike: bool = True,
    ) -> str:
        if not upward:
            return super().within(columns, other, other_columns, where, upward)
        ours, theirs = list(map(self.quote, columns)), list(map(self.quote, other_columns))
        if len(ours) > 1:
            return self._row_in(ours, other, theirs, where)
        # The server hashes a subquery only if it expects few rows, as it does of an array.
        return f"{ours[0]} IN (SELECT unnest(ARRAY(SELECT DISTINCT {theirs[0]} FROM {self.table(other)} WHERE {where})))"

    def starts_with(self, column: Column, prefixes: Collection[str]) -> str:
        if len(prefixes) > _MOST_LIKES:
            return super().starts_with(column, prefixes)
        escaped = (prefix.replace("!", "!!").replace("%", "!%").replace("_", "!_") for prefix in prefixes)
        text = self._as_text(column)
        return any_of(f"{text} LIKE {self.literal(start + '%')} ESCAPE '!'" for start in sorted(escaped))

    def _start(self, column: Column, prefix: str) -> str:
        return f"substr({self._as_text(column)}, 1, {len(prefix)})"

    def _as_text(self, column: Column) -> str:
        name = self.quote(column.name)
        is_plain = column.source_type == "text" or column.source_type.startswith("character varying")
        return name if is_plain and not column.collation else self._exactly(name)

    def _exactly(self, sql: str) -> str:
        return f'CAST({sql} AS text) COLLATE "C"'

    def resolved(self, columns: Sequence[Column], fetch: Fetch) -> list[Column]:
        from haulage.databases.postgres.coverage import ColumnTypes

        return list(map(ColumnTypes(fetch).resolved, columns))

    def kind(self, column: Column) -> Kind | None:
        if column.source_type.rpartition(".")[2] == "citext":
            return "text"
        if column.form == "native":
            return kind_of(column.type)
        return kind_of(column.near) if column.near else None

    def text_equality(self, column: Column) -> TextEquality | None:
        if not self._is_deterministic(column):
            return None
        if column.form != "native":  # citext
            is_turkish = self._TURKISH.search(column.collation or "")
            return None if is_turkish else TextEquality(folds_case=True, holds_for="ascii")
        if self.pads_values(column):
            return PADDED
        if self._TEXT.fullmatch(column.source_type) or column.source_type.startswith("enum("):
            return EXACT
        return TextEquality(holds_for="unpadded")  # an enum, or a domain, which may be over char(n)

    def pads_values(self, column: Column) -> bool:
        return bool(self._PADDED.fullmatch(column.source_type))

    def _are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        if self._family(ours) != self._family(theirs):
            return False
        if by_locale and self.kind(ours) in ("text", None):  # with no collation, it is the database's own
            return bool(ours.collation) and ours.collation == theirs.collation
        return ours.collation == theirs.collation or all(map(self._is_deterministic, (ours, theirs)))

    def is_ascii(self, text: str) -> str:
        return f"{text} !~ '[^ -~]'"

    def _family(self, column: Column) -> str:
        if self._TEXT.fullmatch(column.source_type):
            return "text"
        return "integer" if self._INTEGER.fullmatch(column.source_type) else column.source_type

    def _is_deterministic(self, column: Column) -> bool:
        return bool(self._DETERMINISTIC.fullmatch(column.collation or "default"))


DIALECT = PostgresDialect()
