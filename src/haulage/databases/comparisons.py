"""How each engine compares a column with a constant, and how to make it compare as another does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from haulage.coverage import UNKNOWN_COLLATION
from haulage.schema import TEXT, UUID, Column
from haulage.values.parse import is_number

Kind = Literal["number", "time", "text", "uuid"]  # a boolean is the number 0 or 1
Fetch = Callable[[str], Sequence[Any]]


@dataclass(frozen=True)
class TextEquality:
    """Which different texts a column takes for equal."""

    pads: bool = False  # spaces at the end make no difference
    folds_case: bool = False  # nor does the case of ASCII letters
    # This is the whole truth only for texts of printable ASCII, or for those that do not end in a space.
    holds_for: Literal["ascii", "unpadded"] | None = None


EXACT, PADDED = TextEquality(), TextEquality(pads=True)


class Comparisons:
    """The defaults are DuckDB's, which filters files and exports. It compares text exactly."""

    lowers_only_ascii = False  # whether lower() leaves other letters of a target's `exact_text` alone

    def resolved(self, columns: Sequence[Column], fetch: Fetch) -> list[Column]:
        """With what the database's defaults and named types mean for them spelled out."""
        return list(columns)

    def kind(self, column: Column) -> Kind | None:
        """What its values compare as. None if that is not known."""
        return kind_of(column.type) if column.form == "native" else None

    def text_equality(self, column: Column) -> TextEquality | None:
        """For a column of text. None if it is not known."""
        return EXACT

    def converts_digits(self, column: Column) -> bool:
        """Whether a text that looks like a number may be compared with this column as one."""
        return False

    def pads_values(self, column: Column) -> bool:
        """Whether it stores 'a' and 'a ' as one value."""
        return False

    def compare_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        """Whether SQL means the same of both. `by_locale`: it orders text, or changes its case."""
        return ours.source_type == theirs.source_type and ours.collation == theirs.collation

    def is_ascii(self, text: str) -> str:
        """SQL for whether a target's `exact_text` has only printable ASCII."""
        raise NotImplementedError

    def ended(self, text: str) -> str:
        """SQL for a text, such that spaces at its end count in a comparison with another."""
        return text


class _Postgres(Comparisons):
    lowers_only_ascii = True
    _TEXT = re.compile(r"text|name|character varying(\(\d+\))?")
    _PADDED = re.compile(r"bpchar|character\(\d+\)")
    _INTEGER = re.compile(r"smallint|integer|bigint")
    # As `resolved` spells a collation, or by the names that initdb gives.
    _DETERMINISTIC = re.compile(
        r"deterministic .*|default|C|POSIX|ucs_basic|unicode|pg_c_utf8|(C|[a-z]{2,3}_[A-Z]{2})(\.[\w-]+)?|.*-x-icu"
    )
    _TURKISH = re.compile(r"\b(tr|az)(\b|_)")  # where I is not the capital of i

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

    def compare_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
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


class _Mysql(Comparisons):
    # These take two texts of printable ASCII for equal just if they differ in case. Some languages' do not.
    _CASELESS = re.compile(
        r"(utf8mb4|utf8mb3|utf8|latin1|ascii)_(general|unicode|unicode_520|swedish|0900|uca1400)"
        r"(_nopad)?(_ai|_as)?_ci"
    )
    _INTEGER = re.compile(r"(tiny|small|medium|big)?int(\(\d+\))?")
    _TEXT = re.compile(r"varchar\(\d+\)|(tiny|medium|long)?text")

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

    def compare_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return super().compare_alike(self._widened(ours), self._widened(theirs), by_locale)

    def is_ascii(self, text: str) -> str:
        return f"{text} NOT REGEXP '[^ -~]'"

    def _widened(self, column: Column) -> Column:
        if self._TEXT.fullmatch(column.source_type):
            return replace(column, source_type="text")
        return replace(column, source_type="int") if self._INTEGER.fullmatch(column.source_type) else column


class _Sqlite(Comparisons):
    lowers_only_ascii = True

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

    def compare_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return affinity(ours) == affinity(theirs) and self._collation(ours) == self._collation(theirs)

    def is_ascii(self, text: str) -> str:
        return f"{text} NOT GLOB '*[^ -~]*'"

    def _collation(self, column: Column) -> str:
        return (column.collation or "BINARY").upper()


class _SqlServer(Comparisons):
    """Every comparison of text ignores spaces at its end."""

    _CASELESS = re.compile(r"(SQL_)?Latin1_General(_100|_CP1)?_CI_A[SI](_SC)?(_UTF8)?")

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


_BY_DIALECT = {"postgres": _Postgres(), "mysql": _Mysql(), "sqlite": _Sqlite(), "tsql": _SqlServer()}


def comparisons_of(dialect: str) -> Comparisons:
    return _BY_DIALECT.get(dialect, Comparisons())


def compare_alike(dialect: str, ours: Column, theirs: Column, by_locale: bool) -> bool:
    if ours.collation == UNKNOWN_COLLATION:
        return False
    return comparisons_of(dialect).compare_alike(ours, theirs, by_locale)


def kind_of(arrow_type: pa.DataType) -> Kind | None:
    if is_number(arrow_type) or pa.types.is_boolean(arrow_type):
        return "number"
    if pa.types.is_temporal(arrow_type):
        return "time"
    if arrow_type == UUID:
        return "uuid"
    return "text" if arrow_type == TEXT else None


def affinity(column: Column) -> str:
    """Of a column of SQLite."""
    from haulage.databases.sqlite import slots

    return slots.affinity(column.source_type)
