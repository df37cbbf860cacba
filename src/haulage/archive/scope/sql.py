"""Conditions, spelled for each dialect. Values enter them only through `Dialect.value`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from haulage.schema import Column, Table
from haulage.values.sql_text import literal, quote

Key = tuple[str, ...]  # SQL literals, one for each column
NEVER, ALWAYS = "1 = 0", "1 = 1"
_LONGEST_CHAIN = 50  # SQLite parses a chain of ORs into a tree as deep as the chain is long
_MOST_LIKES = 16  # each is tried in turn, where a list of equally long prefixes is one look-up
_EXACTLY = {  # text, so that only the same text equals it
    "postgres": 'CAST({} AS text) COLLATE "C"',
    "sqlite": "{} COLLATE BINARY",
    "mysql": "CAST(CONVERT({} USING utf8mb4) AS BINARY)",
    "tsql": "{} COLLATE Latin1_General_BIN2",
}


def is_lenient(column: Column) -> bool:
    """Whether the column may take two different texts for the same."""
    return column.type == pa.string() and bool(column.collation or "citext" in column.source_type)


def any_of(conditions: Iterable[str]) -> str:
    terms = [term for term in conditions if term != NEVER]
    if len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        return any_of(any_of(terms[start : start + _LONGEST_CHAIN]) for start in starts)
    return f"({' OR '.join(terms)})" if len(terms) > 1 else next(iter(terms), NEVER)


def each_of(*conditions: str | None) -> str:
    """Every condition here can stand beside an AND as it is: see `any_of` and `enclosed`."""
    terms = [term for term in conditions if term and term != ALWAYS]
    return NEVER if NEVER in terms else " AND ".join(terms) or ALWAYS


def enclosed(users_sql: str) -> str:
    """The line break ends any comment."""
    return f"({users_sql}\n)"


@dataclass(frozen=True)
class Dialect:
    name: str  # as `Table.dialect` has it

    def quote(self, name: str) -> str:
        if self.name == "mysql":
            return "`" + name.replace("`", "``") + "`"
        return "[" + name.replace("]", "]]") + "]" if self.name == "tsql" else quote(name)

    def table(self, table: Table) -> str:
        namespace = table.namespace or ("public" if self.name == "postgres" else None)
        return ".".join(self.quote(name) for name in (namespace, table.name) if name)

    def value(self, value: Any, column: Column | None = None) -> str:
        if column and column.form == "literal":
            return str(value)
        match value, self.name:
            case bool(), "postgres" | "duckdb":
                return str(value).upper()
            case int(), _:
                return str(int(value))
            case Decimal(), _:
                return f"{value:f}"
            case float(), "sqlite" | "mysql" | "tsql":
                return repr(value)
            case bytes(), _:
                spelling = {"postgres": "'\\x{}'", "duckdb": "unhex('{}')", "tsql": "0x{}"}
                return spelling.get(self.name, "X'{}'").format(value.hex())
            case datetime(), "mysql":
                return literal(str(value.replace(tzinfo=None)))
            case datetime(), "tsql":
                return f"CAST('{value.isoformat()}' AS {'datetimeoffset' if value.tzinfo else 'datetime2'})"
            case date() | time(), _:
                return literal(str(value))
        return self._text(str(value))

    def lacking(self, condition: str) -> str:
        """Where the condition is false or NULL."""
        if condition in (NEVER, ALWAYS):
            return ALWAYS if condition == NEVER else NEVER
        if self.name == "tsql":
            return f"CASE WHEN {condition} THEN 1 ELSE 0 END = 0"
        return f"({condition}) IS NOT TRUE"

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
        """`columns` equal `other_columns` in some row of `other`. `upward`: those may have no index."""
        ours, theirs = list(map(self.quote, columns)), list(map(self.quote, other_columns))
        rows = f"FROM {self.table(other)} WHERE {where}"
        if self.name == "sqlite" and not alike:  # with a +, the child's values take the parent's affinity
            of_child = theirs if upward else ours
            of_child[:] = [f"+{name}" for name in of_child]
        if self.name == "sqlite" and not upward:  # a foreign key compares by its parent's collation
            collations = (other.column(name).collation or "BINARY" for name in other_columns)
            ours = [f"{name} COLLATE {quote(kind)}" for name, kind in zip(ours, collations, strict=True)]
        if self.name == "postgres" and upward and len(ours) == 1:
            # PostgreSQL hashes a subquery only if it expects few rows, as it does of an array.
            return f"{ours[0]} IN (SELECT unnest(ARRAY(SELECT DISTINCT {theirs[0]} {rows})))"
        if self.name in ("sqlite", "mysql") or (self.name == "postgres" and upward):
            return f"({', '.join(ours)}) IN (SELECT DISTINCT {', '.join(theirs)} {rows})"
        # The inner columns get names of their own, so the outer table needs none.
        renamed = ", ".join(f"{name} AS _haulage_{place}" for place, name in enumerate(theirs))
        equal = each_of(*(f"_haulage_{place} = {name}" for place, name in enumerate(ours)))
        return f"EXISTS (SELECT 1 FROM (SELECT {renamed} {rows}) _haulage_keys WHERE {equal})"

    def equals(self, column: Column, texts: Collection[str]) -> str:
        """Exactly, whatever the column's collation. The plain comparison is for its index."""
        plain = self.among([column.name], {(self.value(text),) for text in texts})
        if not is_lenient(column) or self.name == "duckdb":
            return plain
        return each_of(plain, self._exactly_among(self.quote(column.name), texts))

    def starts_with(self, column: Column, prefixes: Collection[str]) -> str:
        """Exactly, whatever the column's collation."""
        name = self.quote(column.name)
        if self.name == "postgres":
            is_plain = column.source_type == "text" or column.source_type.startswith("character varying")
            name = name if is_plain and not column.collation else _EXACTLY[self.name].format(name)
            if len(prefixes) <= _MOST_LIKES:
                escaped = (p.replace("!", "!!").replace("%", "!%").replace("_", "!_") for p in prefixes)
                return any_of(f"{name} LIKE {literal(start + '%')} ESCAPE '!'" for start in sorted(escaped))
        if self.name == "duckdb" and column.type != pa.string():
            name = f"CAST({name} AS VARCHAR)"
        by_length = defaultdict(list)
        for prefix in sorted(prefixes):
            length = len(prefix.encode("utf-16-le")) // 2 if self.name == "tsql" else len(prefix)
            by_length[length].append(prefix)
        start = "LEFT({}, {})" if self.name in ("mysql", "tsql") else "substr({}, 1, {})"
        return any_of(self._exactly_among(start.format(name, n), texts) for n, texts in by_length.items())

    def _exactly_among(self, sql: str, texts: Iterable[str]) -> str:
        values = (self.value(text.encode() if self.name == "mysql" else text) for text in sorted(texts))
        return f"{_EXACTLY.get(self.name, '{}').format(sql)} IN ({', '.join(values)})"

    def _text(self, text: str) -> str:
        if self.name == "mysql" and "\\" in text:  # what a backslash means depends on the server's mode
            return f"_utf8mb4 X'{text.encode().hex()}'"
        if self.name == "sqlite" and "\0" in text:
            return f"CAST(X'{text.encode().hex()}' AS TEXT)"
        if self.name == "tsql":  # a backslash before a line break would join the lines
            return "N" + literal(text).replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r")
        return literal(text)
