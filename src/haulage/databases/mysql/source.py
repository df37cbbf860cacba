"""MySQL as a source: one connection in one snapshot, since the server lets no other share it."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC
from typing import Any

import pyarrow as pa

from haulage.coverage import Coverage
from haulage.databases.coverage import stored_coverage
from haulage.databases.mysql import types
from haulage.databases.mysql.catalog import list_programs, list_relations, read_catalog
from haulage.databases.mysql.connection import Connection, MysqlError, quote
from haulage.databases.mysql.wire import Result
from haulage.databases.statement import ranges
from haulage.errors import DataError, HaulageError
from haulage.job.read import Read
from haulage.results import count
from haulage.schema import Catalog, Column, Table
from haulage.source import PART_BYTES, Misfit, Scan, choose
from haulage.values.sql_text import VOLATILE, all_of, without_quoted

_NOT_PERMITTED = (1044, 1142, 1143)
_CHANGED_A_VALUE = (1260, 1300, 1301, 1931, 1977, 3854)  # warnings: text was cut, replaced or made NULL
_ENDS_IN_A_LIMIT = re.compile(
    r"\b(?:limit[\d\s,]+(?:offset\s+\d+)?|rows?(?:\s+only)?|ties)\s*$", re.IGNORECASE
)


class MysqlSource:
    filters = True

    def __init__(self, read: Read) -> None:
        self.read = read
        self._result: Result | None = None
        with ExitStack() as self._opened:
            self._connection = self._opened.enter_context(closing(Connection(read.source)))
            if read.query:
                self._describe(*read.named_query)
            else:
                self._hold_tables()
            now = self._connection.fetch("SELECT UTC_TIMESTAMP(6)")[0][0] if read.query else self._began
            self._moment = {
                "engine": f"{self._connection.engine} {self._connection.version}",
                "at": now.replace(tzinfo=UTC).isoformat(),
                "consistent": not read.no_snapshot,
            }
            self._opened = self._opened.pop_all()

    def catalog(self) -> Catalog:
        return self._catalog

    def coverage(self, table: Table) -> Coverage:
        return stored_coverage(table, self.catalog())

    def moment(self) -> dict[str, Any]:
        return self._moment

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        origin = _subquery(table.query) if table.query else quote(table.name)
        relation = None if table.query else self._relations[table.label]
        is_split = self.read.no_snapshot and limit is None and not VOLATILE.search(where or "")
        conditions = self._split(table, origin, relation.bytes or 0) if relation and is_split else [None]
        # A table's lock lets in no reader behind a waiting writer, except with this.
        head = f"SELECT HIGH_PRIORITY {', '.join(map(types.selected, table.columns))} FROM {origin}"
        tail = "" if limit is None else f" LIMIT {limit}"
        own = self if len(conditions) == 1 else None
        parts = [
            _Part(own, self.read.source, table, f"{head} WHERE {all_of(where, part) or 'TRUE'}{tail}")
            for part in conditions
        ]
        return Scan(table, parts, relation.rows if relation and not where else None, local=bool(own))

    def start(self, sql: str) -> Result:
        self._result = Result(self._free_connection(), sql)
        return self._result

    def close(self) -> None:
        if self._result and not self._result.is_finished:
            self._connection.interrupt()
        self._result = None
        self._opened.close()

    def _free_connection(self) -> Connection:
        if self._result:
            self._result.abandon()
        self._result = None
        return self._connection

    def _describe(self, name: str, query: str) -> None:
        _begin(self._connection, not self.read.no_snapshot)
        _take_user_sql(self._connection)
        fields = self._connection.fields(f"SELECT * FROM {_subquery(query)} LIMIT 0")
        columns = tuple(map(types.field_column, fields))
        self._catalog = Catalog((Table(name, columns, dialect="mysql", kind="query", query=query),))

    def _hold_tables(self) -> None:
        """A snapshot hides neither a TRUNCATE nor a swap of tables, so the locks must come before it."""
        connection, is_held = self._connection, not self.read.no_snapshot
        everything = list_relations(connection)
        labels, left_out = choose({label: each.kind for label, each in everything.items()}, self.read)
        self._relations = {label: everything[label] for label in labels}
        tables = [each for each in self._relations.values() if each.kind == "table"]
        _begin(connection, is_held)
        for label, relation in self._relations.items():
            with _explained(label):  # reads no row. It also fails if any column is not granted
                connection.execute(f"SELECT * FROM {quote(relation.name)} LIMIT 0")
        if is_held and (unversioned := [each.name for each in tables if not each.is_transactional]):
            self._keep_writers_out(unversioned)
        self._began = connection.fetch("SELECT UTC_TIMESTAMP(6)")[0][0]
        # A read begins its engine's snapshot.
        for relation in {each.engine: each for each in tables if each.is_transactional}.values():
            connection.execute(f"SELECT 1 FROM {quote(relation.name)} LIMIT 1")
        catalog = read_catalog(connection, list(self._relations.values()))
        self._catalog = replace(catalog, left_out=(*left_out, *catalog.left_out, *list_programs(connection)))
        _take_user_sql(connection)

    def _keep_writers_out(self, names: list[str]) -> None:
        """On a second connection, since one that locks tables can read no others."""
        keeper = self._opened.enter_context(closing(Connection(self.read.source)))
        try:
            keeper.execute(f"LOCK TABLES {', '.join(f'{quote(name)} READ' for name in names)}")
        except MysqlError as error:
            raise HaulageError(
                f"{names[0]} has an engine without snapshots, and cannot be locked: {error}. "
                "Grant LOCK TABLES, or use --no-snapshot"
            ) from None

    def _split(self, table: Table, origin: str, size: int) -> Any:
        """By an integer that leads the primary key."""
        keyed = self._catalog.table(table.label)
        key = keyed.primary_key and keyed.column(keyed.primary_key.columns[0])
        parts = math.ceil(size / PART_BYTES)
        if parts < 2 or not key or types.Spelled.of(key.source_type).family not in types.INTEGER_BITS:
            return [None]
        name = quote(key.name)
        low, high = self._free_connection().fetch(f"SELECT min({name}), max({name}) FROM {origin}")[0]
        step = ((high or 0) - (low or 0)) // parts + 1
        return ranges(name, list(map(str, range((low or 0) + step, high or 0, step))))


@dataclass(frozen=True, repr=False)
class _Part:
    source: MysqlSource | None  # None: it connects for itself
    url: str
    table: Table
    sql: str

    def batches(self) -> Iterator[pa.RecordBatch]:
        with _explained(self.table.label):
            if self.source:
                yield from self._decoded(self.source.start(self.sql))
                return
            with closing(Connection(self.url)) as connection:
                _begin(connection, False)
                _take_user_sql(connection)
                yield from self._decoded(Result(connection, self.sql))

    def _decoded(self, result: Result) -> Iterator[pa.RecordBatch]:
        table, unreal = self.table, Counter[str]()
        for block in result.columns():
            arrays, misfits = [], list[Column]()
            for raw, column in zip(block, table.columns, strict=True):
                try:
                    arrays.append(types.decode(raw, column))
                except Misfit as misfit:
                    misfits += misfit.columns
                if column.near and column.source_type.startswith(("date", "timestamp")):
                    unreal[column.name] += int(types.unreal_dates(arrays[-1], column.near).sum())
            if misfits:
                raise Misfit(misfits)
            yield pa.RecordBatch.from_arrays(arrays, schema=table.arrow_schema)
        for code, message in result.connection.warnings() if result.has_warnings else ():
            if code in _CHANGED_A_VALUE:
                raise DataError(
                    f"reading {table.label}: {result.connection.engine} changed a value: {message}. "
                    "Read that column as bytes, with CAST(... AS BINARY) in --query, or --exclude it"
                )
        for name, found in (+unreal).items():
            logging.getLogger("haulage").warning(
                f"{table.label}.{name} is kept as text, for {count(found, 'date')} like 0000-00-00 in no calendar"
            )


def _begin(connection: Connection, in_snapshot: bool) -> None:
    connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    if in_snapshot:
        connection.execute("START TRANSACTION")


def _take_user_sql(connection: Connection) -> None:
    connection.execute(f"SET sql_mode = '{','.join(connection.syntax_modes)}'")


def _subquery(query: str) -> str:
    """MariaDB ignores the order of a subquery that has no limit."""
    words = without_quoted(query)
    is_ordered = re.search(r"\border\s+by\b", words, re.IGNORECASE) and not _ENDS_IN_A_LIMIT.search(words)
    return f"({query}\n{'LIMIT 18446744073709551615' * bool(is_ordered)}) AS query"


@contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except MysqlError as error:
        advice = ". Grant SELECT on it, or --exclude it" * (error.code in _NOT_PERMITTED)
        raise MysqlError(f"reading {label}: {error}{advice}", error.code) from None


def open_source(read: Read) -> MysqlSource:
    return MysqlSource(read)
