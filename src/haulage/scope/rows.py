"""Asks a source small questions about its rows, under its snapshot, and builds up sets of rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from haulage import progress
from haulage.databases.dialect import KeyLiterals, dialect_of
from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.results import some
from haulage.schema import ForeignKey, Table
from haulage.source import Scan, Source
from haulage.sql.conditions import NEVER, any_of, each_of
from haulage.sql.names import quote_all

R = TypeVar("R")
SHORT_LIST = 10_000  # keys that a condition lists by choice; for more, it has a subquery
LONGEST_LIST = 250_000  # keys that it lists where no subquery will do
_FEW_GROUPS = 50  # of composite keys: each group is tried in turn, on every row
_NAMED = 3


@dataclass(frozen=True)
class Link:
    """A foreign key, with the table that has it."""

    child: str
    key: ForeignKey

    @property
    def parent(self) -> str:
        return self.key.parent

    @property
    def ends(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """Each of the two tables, with its columns."""
        return (self.child, self.key.columns), (self.parent, self.key.parent_columns)

    def __str__(self) -> str:
        return f"{self.child} ({', '.join(self.key.columns)})"


class Rows:
    def __init__(self, source: Source, tables: Sequence[Table], context: Context) -> None:
        self.source, self.context = source, context
        self.tables = {table.label: table for table in tables}
        # The engine filters files itself, in DuckDB, whichever database they came from.
        self.sql = dialect_of(tables[0].dialect if source.filters and tables else "duckdb")
        self.links: list[Link] = []
        self._ties: set[tuple[object, ...]] = set()
        for table in tables:
            for key in table.foreign_keys:
                self.add_link(Link(table.label, key))

    def add_link(self, link: Link) -> None:
        """Unless it is known already, or one of its ends is not part of the read."""
        is_read = all(t in self.tables and set(names) <= set(self.tables[t].names) for t, names in link.ends)
        if is_read and link.ends not in self._ties and len(link.key.columns) == len(link.key.parent_columns):
            self._ties.add(link.ends)
            self.links.append(link)

    def read(
        self,
        label: str,
        columns: Sequence[str],
        where: str,
        use: Callable[[Scan], R],
        limit: int | None = None,
    ) -> R:
        selection = ScanSpec(where, quote_all(dict.fromkeys(columns)), limit=limit)
        return TablePlan(self.source, self.tables[label], selection, self.context).consume(use)

    def named(self, label: str, where: str) -> str:
        """A few of the rows, by their keys, for a message. Empty if there is none."""
        if where == NEVER:
            return ""
        table = self.tables[label]
        key = table.primary_key or next(iter(table.unique_keys), None)
        linking = [name for key in table.foreign_keys for name in key.columns]
        columns = list(dict.fromkeys(key.columns if key else linking or table.names[:1]))
        found = self.read(label, columns, where, lambda scan: list(_tuples(scan, columns)), _NAMED + 1)
        names = [", ".join(map("{} = {}".format, columns, row)) for row in found[:_NAMED]]
        return some(f"({name})" for name in names) + (" and more" if len(found) > _NAMED else "")

    def keys(self, label: str, columns: Sequence[str], where: str) -> set[KeyLiterals]:
        """The distinct values that the columns have, where none is NULL."""
        keys = self._keys(label, columns, where, None)
        assert keys is not None
        return keys

    def few_keys(self, label: str, columns: Sequence[str], where: str) -> set[KeyLiterals] | None:
        """The same, or None if a subquery would be better."""
        if not self.source.filters:
            return self.keys(label, columns, where)
        keys = self._keys(label, columns, where, SHORT_LIST)
        return None if keys is None or len({key[:-1] for key in keys}) > _FEW_GROUPS else keys

    def parent_keys(self, link: Link, where: str) -> set[KeyLiterals] | None:
        """The few keys of these parent rows, if the child's columns compare them as the parent's do."""
        if self._is_alike(link) or not self.source.filters:
            return self.few_keys(link.parent, link.key.parent_columns, where)
        return None

    def children(self, link: Link, where: str) -> str:
        """The condition on the child's rows, that they refer to these rows of the parent."""
        keys = self.parent_keys(link, where)
        return (
            self.children_by_subquery(link, where) if keys is None else self.sql.among(link.key.columns, keys)
        )

    def children_by_subquery(self, link: Link, where: str) -> str:
        parent, key, alike = self.tables[link.parent], link.key, self._is_alike(link)
        return self.sql.within(key.columns, parent, key.parent_columns, where, upward=False, alike=alike)

    def parents(self, link: Link, where: str) -> str:
        """The condition on the parent's rows, that these rows of the child refer to them."""
        key = link.key
        if where == NEVER or not self.source.filters:
            return self.sql.among(key.parent_columns, self.keys(link.child, key.columns, where))
        child, alike = self.tables[link.child], self._is_alike(link)
        return self.sql.within(key.parent_columns, child, key.columns, where, upward=True, alike=alike)

    def _is_alike(self, link: Link) -> bool:
        child, parent = self.tables[link.child], self.tables[link.parent]
        pairs = zip(
            map(child.column, link.key.columns), map(parent.column, link.key.parent_columns), strict=True
        )
        return all(
            (a.type == b.type or (pa.types.is_integer(a.type) and pa.types.is_integer(b.type)))
            # In SQLite, a column with no declared type may hold 7 in one row and '7' in the next.
            and (a.collation, a.form, not a.source_type) == (b.collation, b.form, not b.source_type)
            for a, b in pairs
        )

    def _keys(
        self, label: str, columns: Sequence[str], where: str, most: int | None
    ) -> set[KeyLiterals] | None:
        def collect(scan: Scan) -> set[KeyLiterals] | None:
            found: set[tuple[Any, ...]] = set()
            for count, row in enumerate(_tuples(scan, columns), 1):
                found.add(row)
                if most and count > most:
                    return None
                require_listable(found, label)
            described = [scan.table.column(name) for name in columns]
            return {tuple(map(self.sql.value, row, described)) for row in found}

        where = each_of(where, self.sql.present(columns))
        return set() if where == NEVER else self.read(label, columns, where, collect, most and most + 1)


@dataclass
class RowSet:
    """Some of a table's rows. Each way of adding gives the condition for what may be new, if anything is."""

    rows: Rows
    label: str
    terms: list[str] = field(default_factory=list)
    listed: dict[tuple[str, ...], set[KeyLiterals]] = field(default_factory=lambda: defaultdict(set))

    @property
    def condition(self) -> str:
        return any_of([*self.terms, *(self.rows.sql.among(*entry) for entry in self.listed.items())])

    def add_keys(self, columns: tuple[str, ...], keys: set[KeyLiterals]) -> str | None:
        new = keys - self.listed[columns]
        self.listed[columns] |= new
        require_listable(self.listed[columns], self.label)
        return self.rows.sql.among(columns, new) if new else None

    def add_matching(self, columns: tuple[str, ...], condition: str, must_list: bool) -> str | None:
        """By their values in `columns`, unless they are many. Listing is what makes a cycle end."""
        sql = self.rows.sql
        # A cycle's own list grows at every turn, so it is subtracted here and not sent each time.
        lists = [sql.among(*entry) for entry in self.listed.items() if not must_list or entry[0] != columns]
        fresh = each_of(condition, sql.lacking(any_of([*self.terms, *lists])))
        keys = (self.rows.keys if must_list else self.rows.few_keys)(self.label, columns, fresh)
        if keys is not None:
            return self.add_keys(columns, keys)
        self.terms.append(condition)
        return condition


def require_listable(keys: Collection[object], label: str) -> None:
    if len(keys) > LONGEST_LIST:
        raise HaulageError(
            f"the selection would have to list more than {LONGEST_LIST:,} keys of {label}; "
            f"pick its rows with a condition: --rule '{label}.where=SQL'"
        )


def _tuples(scan: Scan, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for batch in scan.batches():
        progress.advance(0)
        yield from zip(*(batch.column(name).to_pylist() for name in columns), strict=True)
