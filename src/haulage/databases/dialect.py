"""One engine's SQL: how it spells names, values and conditions, and how it compares a column with a constant.

Each database has its own in the `dialect` module of its folder, which loads no driver.
"""

import importlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar, Literal

import pyarrow as pa

from haulage.arrow.parse import is_number
from haulage.coverage import UNKNOWN_COLLATION
from haulage.databases import DIALECT_FOLDERS
from haulage.schema import TEXT, UUID, Column, Table
from haulage.sql import names
from haulage.sql.conditions import ALWAYS, NEVER, any_of, each_of

Key = tuple[str, ...]  # SQL literals, one for each column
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


class Dialect:
    """The defaults are DuckDB's, which filters files and exports."""

    name: ClassVar[str] = "duckdb"  # as `Table.dialect` and sqlglot have it
    default_schema: ClassVar[str | None] = None  # spelled out in a table's name
    # A given moment, in place of each kind of reading of the clock. See `sql.clock.as_at`.
    moments: ClassVar[Mapping[str, str]] = {
        "date": "CAST('{0:%Y-%m-%d}' AS date)",
        "local": "CAST('{0:%Y-%m-%d %H:%M:%S.%f}' AS timestamp)",
        "timestamp": "CAST('{0:%Y-%m-%d %H:%M:%S.%f}+00' AS timestamptz)",
    }
    lowers_only_ascii: ClassVar[bool] = False  # lower() leaves other letters of a target's `exact_text` alone

    # Names and values

    def quote(self, name: str) -> str:
        return names.quote_in(name, self.name)

    def table(self, table: Table) -> str:
        return ".".join(
            self.quote(name) for name in (table.namespace or self.default_schema, table.name) if name
        )

    def literal(self, text: str) -> str:
        """A string, for a session that Haulage has set up to write."""
        return names.literal(text)

    def value(self, value: Any, column: Column | None = None) -> str:
        """A value that was read from this column, for any session."""
        if column and column.form == "literal":
            return str(value)
        return f"{value:f}" if isinstance(value, Decimal) else self._constant(value)

    def _constant(self, value: Any) -> str:
        if isinstance(value, int):
            return str(value).upper()
        return f"unhex('{value.hex()}')" if isinstance(value, bytes) else self.literal(str(value))

    # Conditions

    def lacking(self, condition: str) -> str:
        """Where the condition is false or NULL."""
        if condition in (NEVER, ALWAYS):
            return ALWAYS if condition == NEVER else NEVER
        return self._is_not_true(condition)

    def present(self, columns: Sequence[str]) -> str:
        return each_of(*(f"{self.quote(name)} IS NOT NULL" for name in columns))

    def among(self, columns: Sequence[str], keys: Collection[Key]) -> str:
        """Keys that differ only in their last column share one list."""
        groups = defaultdict(list)
        for key in sorted(keys, key=lambda key: [(len(value), value) for value in key]):
            groups[key[:-1]].append(key[-1])
        *leading, last = map(self.quote, columns)
        return any_of(
            each_of(*map("{} = {}".format, leading, start), f"{last} IN ({', '.join(values)})")
            for start, values in groups.items()
        )

    def within(
        self,
        columns: Sequence[str],
        other: Table,
        other_columns: Sequence[str],
        where: str,
        upward: bool,
        alike: bool = True,
    ) -> str:
        """`columns` equal `other_columns` in some row of `other` that meets `where`.

        `upward`: `other` is the child, so its columns may have no index. `alike`: both have the same types.
        """
        # The inner columns get names of their own, so the outer table needs none.
        renamed = ", ".join(
            f"{self.quote(name)} AS _haulage_{place}" for place, name in enumerate(other_columns)
        )
        equal = each_of(*(f"_haulage_{place} = {self.quote(name)}" for place, name in enumerate(columns)))
        keys = f"SELECT {renamed} FROM {self.table(other)} WHERE {where}"
        return f"EXISTS (SELECT 1 FROM ({keys}) _haulage_keys WHERE {equal})"

    def equals(self, column: Column, texts: Collection[str]) -> str:
        """Exactly, whatever the column's collation. The plain comparison is for its index."""
        plain, name = (
            self.among([column.name], {(self.value(text),) for text in texts}),
            self.quote(column.name),
        )
        if not is_lenient(column) or self._exactly(name) == name:
            return plain
        return each_of(plain, self._exactly_among(name, texts))

    def starts_with(self, column: Column, prefixes: Collection[str]) -> str:
        """Exactly, whatever the column's collation."""
        by_start = defaultdict(list)
        for prefix in sorted(prefixes):
            by_start[self._start(column, prefix)].append(prefix)
        return any_of(self._exactly_among(start, texts) for start, texts in by_start.items())

    def _is_not_true(self, condition: str) -> str:
        return f"({condition}) IS NOT TRUE"

    def _row_in(self, ours: Sequence[str], other: Table, theirs: Iterable[str], where: str) -> str:
        return f"({', '.join(ours)}) IN (SELECT DISTINCT {', '.join(theirs)} FROM {self.table(other)} WHERE {where})"

    def _start(self, column: Column, prefix: str) -> str:
        """As much of the column's text as the prefix is long."""
        name = self.quote(column.name)
        return f"substr({name if column.type == TEXT else f'CAST({name} AS VARCHAR)'}, 1, {len(prefix)})"

    def _exactly(self, sql: str) -> str:
        """Text, so that only the same text equals it."""
        return sql

    def _exactly_among(self, sql: str, texts: Iterable[str]) -> str:
        return f"{self._exactly(sql)} IN ({', '.join(map(self.value, sorted(texts)))})"

    # Comparisons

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
        if ours.collation == UNKNOWN_COLLATION:
            return False
        return self._are_alike(ours, theirs, by_locale)

    def _are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return ours.source_type == theirs.source_type and ours.collation == theirs.collation

    def is_ascii(self, text: str) -> str:
        """SQL for whether a target's `exact_text` has only printable ASCII."""
        raise NotImplementedError

    def ended(self, text: str) -> str:
        """SQL for a text, such that spaces at its end count in a comparison with another."""
        return text


@cache
def dialect_of(name: str) -> Dialect:
    if name not in DIALECT_FOLDERS:
        return Dialect()
    dialect: Dialect = importlib.import_module(f"haulage.databases.{DIALECT_FOLDERS[name]}.dialect").DIALECT
    return dialect


def kind_of(arrow_type: pa.DataType) -> Kind | None:
    if is_number(arrow_type) or pa.types.is_boolean(arrow_type):
        return "number"
    if pa.types.is_temporal(arrow_type):
        return "time"
    if arrow_type == UUID:
        return "uuid"
    return "text" if arrow_type == TEXT else None


def is_lenient(column: Column) -> bool:
    """Whether the column may take two different texts for the same."""
    return column.type == pa.string() and bool(column.collation or "citext" in column.source_type)
