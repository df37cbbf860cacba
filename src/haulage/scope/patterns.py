"""Patterns such as `urn:point:{prefixes.prefix}/*`: text, filled from the scope's own rows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from haulage.arrow.text import to_text
from haulage.databases.dialect import dialect_of
from haulage.errors import HaulageError, UsageError
from haulage.schema import JSON, Column
from haulage.scope.row_queries import RowQueries, require_listable
from haulage.source import Scan
from haulage.sql.names import match_table

_PATTERN = re.compile(r"([^{}]*?)(?:\{([^{}]+)\.([^{}.]+)\}([^{}]*?))?(\*?)", re.DOTALL)


@dataclass(frozen=True)
class TextSet:
    """The texts that filled patterns match: those in `exact`, and those that begin with one of `prefixes`."""

    prefixes: frozenset[str] = field(default_factory=frozenset)
    exact: frozenset[str] = field(default_factory=frozenset)

    def matches(self, text: str) -> bool:
        """Whether the text is in the set."""
        return text in self.exact or any(text[:length] in self.prefixes for length in self._lengths)

    def as_patterns(self) -> list[str]:
        """The texts and prefixes in order, with a * after each prefix."""
        return sorted([*self.exact, *(prefix + "*" for prefix in self.prefixes)])

    @cached_property
    def _lengths(self) -> set[int]:
        return set(map(len, self.prefixes))


def union(parts: Iterable[TextSet]) -> TextSet:
    """The texts that are in any of the sets."""
    parts = list(parts)
    return TextSet(
        frozenset().union(*(p.prefixes for p in parts)), frozenset().union(*(p.exact for p in parts))
    )


class Pattern:
    """A parsed pattern: text with at most one {table.column}, and perhaps a * at its end."""

    def __init__(self, text: str, rows: RowQueries) -> None:
        if not (parts := _PATTERN.fullmatch(text)):
            raise UsageError(f"the pattern {text!r} may hold one {{table.column}}, and a * at its end")
        self.text, self.rows = text, rows
        self.before, self.after, self.is_prefix = parts[1], parts[4] or "", bool(parts[5])
        self.table = match_table(parts[2].strip(), rows.tables) if parts[2] else ""
        self.column = rows.tables[self.table].column(parts[3].strip()) if parts[2] else None

    @property
    def is_plain_column(self) -> bool:
        """Whether it is one scalar column and nothing else, and so works like a foreign key."""
        if not self.column or self.before or self.after or self.is_prefix:
            return False
        return self.column.type != JSON and not pa.types.is_list(self.column.type)

    def is_key_for(self, column: Column) -> bool:
        """Whether the source's own comparison with that column ties each value to one owner's row."""
        if not (self.column and self.is_plain_column):
            return False
        is_lenient = dialect_of(self.rows.tables[self.table].dialect).comparisons.is_lenient
        return self._is_unique if is_lenient(self.column) else not is_lenient(column)

    @property
    def _is_unique(self) -> bool:
        return any(
            self.column and key.columns == (self.column.name,) for key in self.rows.tables[self.table].keys
        )

    def filled(self, where: str) -> TextSet:
        """Fills the pattern with the values in the rows of its table that meet a condition."""

        def collect(scan: Scan) -> frozenset[str]:
            texts: set[str] = set()
            for text in self._texts(scan):
                texts.add(text)
                require_listable(texts, self.table)
            return frozenset(texts)

        texts = (
            self.rows.read(self.table, [self.column.name], where, collect) if self.column else {self.before}
        )
        return TextSet(prefixes=frozenset(texts)) if self.is_prefix else TextSet(exact=frozenset(texts))

    def require_own(self, where: str) -> None:
        """Refuses a pattern that also fits what the table's other rows stand for: site-1* fits site-10."""
        assert self.column
        if self.is_plain_column and self._is_unique:
            return
        own, others = self.filled(where), self.rows.sql.lacking(where)
        clash = self.rows.read(
            self.table,
            [self.column.name],
            others,
            lambda scan: next(filter(own.matches, self._texts(scan)), None),
        )
        if clash is not None:
            raise HaulageError(
                f"the pattern {self.text} also fits {clash!r}, which comes from a row of {self.table} outside "
                "the scope. End the pattern with a separator, as in {table.column}/*, or use a where rule. "
                f"To take those as well: --rule {self.table}.shared=keep"
            )

    def _texts(self, scan: Scan) -> Iterator[str]:
        """Yields the pattern filled with each value or array element. An empty value would match all, and is
        skipped.
        """
        for batch in scan.batches():
            array = batch.column(0)
            values = (
                to_text(array.flatten() if pa.types.is_list(array.type) else array).drop_null().to_pylist()
            )
            if array.type == JSON:
                values = [item for text in values for item in _elements(msgspec.json.decode(text))]
            yield from (f"{self.before}{value}{self.after}" for value in values if value != "")


def _elements(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]
