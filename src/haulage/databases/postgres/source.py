"""PostgreSQL as a source: tables locked first, then read by any number of connections under one snapshot."""

import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from haulage.coverage import Coverage
from haulage.databases.coverage import stored_coverage
from haulage.databases.postgres import split, wire
from haulage.databases.postgres.catalog import Relation, describe_query, list_relations, read_catalog
from haulage.databases.postgres.connection import Connection, PostgresError
from haulage.databases.postgres.decode import decode_rows, is_binary
from haulage.databases.statement import select_sql
from haulage.errors import HaulageError
from haulage.job.read import Read
from haulage.results import some
from haulage.schema import Catalog, Table
from haulage.source import EXCLUDED, RunLocally, Scan, TurnedAway, choose, connected
from haulage.values.sql_text import all_of, literal

_READ_SETTINGS = {"default_transaction_read_only": "on", "synchronize_seqscans": "off"}
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_LOCKED_BY_QUERY = """
SELECT oid FROM pg_locks JOIN pg_class ON oid = relation
WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p', 'm') AND oid >= 16384
  AND has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(oid, 'SELECT')
"""
_LOCKABLE = """
SELECT oid::regclass::text, relkind <> 'm' AND has_table_privilege(oid, 'SELECT'),
       has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(oid, 'SELECT')
FROM unnest($1::oid[]) WITH ORDINALITY wanted (oid, place) JOIN pg_class USING (oid) ORDER BY place
"""
_REWRITTEN = (
    "SELECT bool_or(relfilenode <> pg_relation_filenode(oid)) FROM pg_class WHERE oid = ANY($1::oid[])"
)
_ADVICE = {
    "permission denied": "Grant SELECT on it, or --exclude it",
    "row-level security": "The export would be incomplete: connect as a role with BYPASSRLS or --exclude the table",
    "during recovery": "A standby does not have its rows: read the primary, or --exclude the table",
    'encoding "UTF8"': "A text value is not valid in the database's encoding: mend it, or read that column "
    "as bytes, with --query and convert_to(COLUMN, 'SQL_ASCII')",
}
_LOCK_NOT_AVAILABLE, _TOO_MANY_CONNECTIONS = "55P03", "53300"
_WORKER_LOCK_WAIT = "500ms"

# The connections of the sources open in this process. Their parts read through them; anywhere else, a part connects.
_open: dict[str, wire.Reader] = {}
_refused: dict[str, str] = {}  # why this process may not try again, which could lock the account


class PostgresSource:
    filters = True

    def __init__(self, read: Read) -> None:
        self.url: str = read.source
        self.token = uuid.uuid4().hex
        self.snapshot: str | None = None
        self._reader = _open[self.token] = wire.Reader(Connection(self.url, _READ_SETTINGS))
        try:
            self._begin(read)
        except BaseException:
            self.close()
            raise

    @property
    def connection(self) -> Connection:
        """The one that holds the snapshot."""
        return self._reader.connection

    def catalog(self) -> Catalog:
        return self._catalog

    def coverage(self, table: Table) -> Coverage:
        return stored_coverage(table, self.catalog())

    def moment(self) -> dict[str, Any]:
        return self._moment

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        conditions: Any = [None]
        rows, is_portable = None, False
        if table.query:
            origin = f"({table.query}\n) AS query"
        else:
            relation = self._relations[table.label]
            origin, own_rows = self._own_rows(relation)
            where = all_of(where, own_rows)
            if relation.kind in "rpm" and limit is None:
                conditions, rows = self._split(table, relation, origin, where)
                is_portable = len(conditions) > 1 or (relation.oid in self._small and not where)
        parts = [
            _Part(
                self.url,
                self.token,
                self.snapshot,
                table,
                select_sql(table, origin, all_of(where, part), limit),
            )
            for part in conditions
        ]
        return Scan(table, parts, rows, local=not is_portable)

    def close(self) -> None:
        _open.pop(self.token, None)
        self._reader.close()

    def _begin(self, read: Read) -> None:
        """A snapshot does not hide a TRUNCATE or a rewrite, so the locks must come before it."""
        connection = self.connection
        while True:
            locked = self._to_lock(read)
            if read.no_snapshot:
                break
            if self._take_snapshot(locked) and (read.query or self._to_lock(read) == locked):
                break
            connection.execute("ROLLBACK")  # a table came, went or was rewritten meanwhile
        now, version = connection.fetch("SELECT now(), current_setting('server_version')")[0]
        self._moment = {
            "engine": f"PostgreSQL {version}",
            "at": now.isoformat(),
            "consistent": bool(self.snapshot),
        }
        if read.query:
            self._catalog = Catalog((describe_query(connection, *read.named_query),))
        else:
            catalog = read_catalog(connection, list(self._relations.values()))
            self._catalog = replace(catalog, left_out=(*self._left_out, *catalog.left_out))

    def _take_snapshot(self, oids: list[int]) -> bool:
        """LOCK refuses a materialized view, and a table of which only some columns are granted.

        A read locks those just after the snapshot, which holds unless one was rewritten in between.
        """
        connection = self.connection
        relations = connection.fetch(_LOCKABLE, oids)
        early = [name for name, is_lockable, _ in relations if is_lockable]
        late = [name for name, is_lockable, is_readable in relations if is_readable and not is_lockable]
        if denied := [name for name, _, is_readable in relations if not is_readable]:
            raise HaulageError(f"permission denied for {some(denied)}. Grant SELECT on it, or --exclude it")
        connection.execute(_BEGIN)
        if early:
            connection.execute(f"LOCK TABLE {', '.join(early)} IN ACCESS SHARE MODE")
        self.snapshot = connection.value("SELECT pg_export_snapshot()")
        for name in late:
            wire.describe(connection, f"SELECT FROM {name}")
        return not (late and connection.value(_REWRITTEN, oids))

    def _to_lock(self, read: Read) -> list[int]:
        connection = self.connection
        if read.query:
            connection.execute(_BEGIN)
            wire.describe(connection, read.named_query[1])
            oids = [row[0] for row in connection.fetch(_LOCKED_BY_QUERY)]
            connection.execute("ROLLBACK")
            return oids
        everything = list_relations(connection)
        kinds = {"v": "view", "m": "materialized view", "f": "foreign table"}
        described = {r.label: "table" if r.is_table else kinds.get(r.kind, "partition") for r in everything}
        labels, self._left_out = choose(described, read)
        by_label = {relation.label: relation for relation in everything}
        self._relations = {label: by_label[label] for label in labels}
        self._by_oid = {relation.oid: relation for relation in everything}
        excluded = {item.name for item in self._left_out if item.reason == EXCLUDED}
        self._apart = {r.oid for r in everything if r.label in self._relations or r.label in excluded}
        return [relation.oid for relation in self._relations.values() if relation.kind in "rpvm"]

    def _own_rows(self, relation: Relation) -> tuple[str, str | None]:
        """A table has its descendants' rows, except of those that are read apart or excluded."""
        descendants = self._descendants(relation)
        apart = self._apart & descendants
        apart = apart.union(*(self._descendants(self._by_oid[oid]) for oid in apart))
        if not apart:
            return relation.sql, None
        if apart == descendants and relation.kind == "r":
            return f"ONLY {relation.sql}", None
        return relation.sql, f"tableoid NOT IN ({', '.join(map(str, sorted(apart)))})"

    def _descendants(self, relation: Relation) -> set[int]:
        known = (self._by_oid[oid] for oid in relation.children if oid in self._by_oid)
        return set(relation.children).union(*map(self._descendants, known))

    @cached_property
    def _small(self) -> dict[int, int]:
        return split.small_tables(
            self.connection, [r.oid for r in self._relations.values() if r.kind in "rm"]
        )

    def _split(
        self, table: Table, relation: Relation, origin: str, where: str | None
    ) -> tuple[Any, int | None]:
        if relation.oid in self._small:
            return [None], self._small[relation.oid] or None
        if relation.children and (
            chunks := split.by_chunk(self.connection, relation.namespace, relation.name)
        ):
            return chunks, None
        splitter = split.Splitter(self.connection, relation.oid, not origin.startswith("ONLY "))
        if not splitter.worthwhile(select_sql(table, origin, where), where):
            return [None], splitter.rows
        keyed = self._catalog.table(table.label)
        return splitter.by_page() if self.snapshot else splitter.by_key(keyed, origin), splitter.rows


@dataclass(frozen=True, repr=False)
class _Part:
    url: str
    token: str
    snapshot: str | None
    table: Table
    sql: str

    def batches(self) -> Iterator[pa.RecordBatch]:
        binary = [is_binary(column) for column in self.table.columns]
        try:
            own = _open.get(self.token)
            with nullcontext(own) if own else connected(self.token, self._connect) as reader:
                yield from self._decoded(reader.start(self.sql, binary))
        except PostgresError as error:
            if self.token not in _open and error.sqlstate == _LOCK_NOT_AVAILABLE:
                raise RunLocally from None
            raise _explained(error, self.table.label) from None

    def _connect(self) -> wire.Reader:
        """A server that let the first connection in may refuse this one: it is full, or a token has expired."""
        if self.token in _refused:
            raise TurnedAway(_refused[self.token])
        # Behind a statement that waits for the coordinator's locks, a worker would wait for ever.
        own = {"lock_timeout": _WORKER_LOCK_WAIT, "max_parallel_workers_per_gather": "0"}
        connection = None
        try:
            connection = Connection(self.url, _READ_SETTINGS | (own if self.snapshot else {}))
            if self.snapshot:  # which another server behind the same address does not have
                connection.execute(f"{_BEGIN}; SET TRANSACTION SNAPSHOT {literal(self.snapshot)}")
        except PostgresError as error:
            if connection:
                connection.close()
            if not error.sqlstate:
                raise
            if error.sqlstate == _TOO_MANY_CONNECTIONS:
                raise RunLocally from None
            _refused[self.token] = f"reading {self.table.label}: {error}"
            raise TurnedAway(_refused[self.token]) from None
        return wire.Reader(connection)

    def _decoded(self, statement: wire.Statement) -> Iterator[pa.RecordBatch]:
        schema = self.table.arrow_schema
        for block, positions in statement.blocks:
            yield pa.RecordBatch.from_arrays(decode_rows(block, positions, self.table.columns), schema=schema)
        if statement.dropped_rows:
            raise AssertionError(f"another statement took the connection while {self.table.label} was read")


def _explained(error: PostgresError, label: str) -> PostgresError:
    advice = "".join(f". {advice}" for cause, advice in _ADVICE.items() if cause in str(error))
    return PostgresError(f"reading {label}: {error}{advice}", error.sqlstate, error.fields)


def open_source(read: Read) -> PostgresSource:
    return PostgresSource(read)
