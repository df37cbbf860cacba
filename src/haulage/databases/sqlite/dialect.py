"""SQLite's SQL."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from haulage.databases.dialect import EXACT, PADDED, Dialect, Kind, TextEquality
from haulage.databases.sqlite import coercion as slots
from haulage.schema import Column, Table


def affinity(column: Column) -> str:
    return slots.affinity(column.source_type)


class SqliteDialect(Dialect):
    name = "sqlite"
    moments: ClassVar[Mapping[str, str]] = {"date": "'{0:%Y-%m-%d}'", "timestamp": "'{0:%Y-%m-%d %H:%M:%S}'"}
    lowers_only_ascii = True

    def _constant(self, value: Any) -> str:
        if isinstance(value, int | float):
            return repr(int(value) if isinstance(value, bool) else value)
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        text = str(value)
        return f"CAST(X'{text.encode().hex()}' AS TEXT)" if "\0" in text else self.literal(text)

    def within(
        self,
        columns: Sequence[str],
        other: Table,
        other_columns: Sequence[str],
        where: str,
        upward: bool,
        alike: bool = True,
    ) -> str:
        ours, theirs = list(map(self.quote, columns)), list(map(self.quote, other_columns))
        if not alike:  # with a +, the child's values take the parent's affinity
            of_child = theirs if upward else ours
            of_child[:] = [f"+{name}" for name in of_child]
        if not upward:  # a foreign key compares by its parent's collation
            collations = (other.column(name).collation or "BINARY" for name in other_columns)
            ours = [f"{name} COLLATE {self.quote(kind)}" for name, kind in zip(ours, collations, strict=True)]
        return self._row_in(ours, other, theirs, where)

    def _start(self, column: Column, prefix: str) -> str:
        return f"substr({self.quote(column.name)}, 1, {len(prefix)})"

    def _exactly(self, sql: str) -> str:
        return f"{sql} COLLATE BINARY"

    def kind(self, column: Column) -> Kind | None:
        """Times and UUIDs are held as text, and compare as text."""
        kind = super().kind(column)
        if kind == "number":
            return None if affinity(column) in ("text", "none") else kind
        return kind and "text"

    def text_equality(self, column: Column) -> TextEquality | None:
        known = {"BINARY": EXACT, "RTRIM": PADDED, "NOCASE": TextEquality(folds_case=True)}
        return known.get(self._collation(column))

    def converts_digits(self, column: Column) -> bool:
        return affinity(column) != "text"

    def _are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return affinity(ours) == affinity(theirs) and self._collation(ours) == self._collation(theirs)

    def is_ascii(self, text: str) -> str:
        return f"{text} NOT GLOB '*[^ -~]*'"

    def _collation(self, column: Column) -> str:
        return (column.collation or "BINARY").upper()


DIALECT = SqliteDialect()
