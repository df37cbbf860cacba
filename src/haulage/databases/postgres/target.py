"""PostgreSQL as a target: COPY into a stage from any number of connections, then one transaction."""

import hashlib
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from haulage import progress
from haulage.databases.coercion import ColumnCoercion
from haulage.databases.postgres import coercion as slots
from haulage.databases.postgres import create, effects, sequences
from haulage.databases.postgres.catalog import Relation, list_relations, read_catalog
from haulage.databases.postgres.connection import (
    DEFAULT_SCHEMA,
    Connection,
    PostgresError,
    server_error,
    wait,
)
from haulage.databases.postgres.encode import encode_rows
from haulage.databases.postgres.locks import LOCK_NOT_AVAILABLE, TableLocks
from haulage.databases.postgres.timescale import compression_paused
from haulage.databases.target import (
    Address,
    Contended,
    Disconnected,
    Locks,
    Reference,
    Refused,
    Target,
    Undefined,
)
from haulage.errors import DataError, HaulageError
from haulage.schema import JSON, TEXT, Catalog, Column, ForeignKey, Index, Key, Table
from haulage.source import RunLocally, Source
from haulage.sql.names import literal, quote
from haulage.sql.references import mentioned

_TEMPORARY = "pg_temp"
_ROW_FAULTS = ("22", "23", "27", "44", "54000", "P0")  # SQLSTATE classes; the last is a trigger's RAISE
_SERVER_FAULTS = ("25", "40", "42501", "42P01", "53", "55", "57", "58")
_TIMED_OUT, _FOREIGN_KEY = "57014", "23503"
_CONTENDED = (LOCK_NOT_AVAILABLE, "40001", "40P01")  # a concurrent update; a deadlock
# Their detail is the whole stored row, with the columns that the load leaves out.
_SHOW_THE_ROW = ("23502", "23514", "44000")
_UNDEFINED = ("42883", "42704")  # a function; a type or the like
_SENT_BYTES = 512 << 10  # at a time: the driver copies what it is given, twice
_BEFORE = 2  # in a trigger's type
_SORT_MEMORY_KB = {"work_mem": 64 << 10, "maintenance_work_mem": 96 << 10}
_BASE_TYPE = """
WITH RECURSIVE chain (oid, spelled, depth) AS (
    SELECT to_regtype({0})::oid, {0}, 0
    UNION ALL SELECT typbasetype, format_type(typbasetype, typtypmod), depth + 1
    FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd'
) SELECT spelled FROM chain ORDER BY depth DESC LIMIT 1
"""
_GRANTEES = """
SELECT string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ')
FROM pg_class, aclexplode(relacl) WHERE oid = {}::regclass AND grantee <> relowner
"""
_HOME = """
SELECT nspname FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = {ledger}
WHERE nspname !~ '^(pg_|information_schema$|_?timescaledb_)' AND has_schema_privilege(n.oid, 'USAGE')
  AND coalesce(has_table_privilege(c.oid, 'INSERT'), has_schema_privilege(n.oid, 'CREATE'))
ORDER BY nspname <> {wanted}, c.oid IS NULL, nspname LIMIT 1
"""


class PostgresTarget(Target):
    dialect = "postgres"
    pours = True
    keeps_order = False

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        settings = {"statement_timeout": str(round((address.timeout or 0) * 1000))}
        settings["synchronous_commit"] = "off"  # until the merge: what a crash loses of a stage is sent again
        self.connection = Connection(address.location, settings, address.is_helper)
        self._homes: dict[str, str] = {}
        self._table_locks = TableLocks(self.connection)
        self._before_reading: effects.Snapshot | None = None

    def execute(self, sql: str) -> int:
        with _translated():
            return _rows_in(wait(_run_one(self.connection.driver, sql)))

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with _translated():
            return list(map(tuple, self.connection.fetch(sql)))

    def close(self) -> None:
        self.connection.close()

    def lock(self, tables: Sequence[Table]) -> None:
        with suppress(PostgresError):  # so that the server stops working for a client that was killed
            self.connection.execute("SET client_connection_check_interval = 1000")
        for label in sorted({table.label.casefold() for table in tables}):
            self.wait_for_lock(f"SELECT pg_try_advisory_lock({_lock_key(label)})", label)

    def begin(self) -> None:
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")

    def begin_merge(self, locks: Locks, retries: int) -> None:
        with _translated():
            self._table_locks.begin(locks)
        self.execute("SET LOCAL synchronous_commit TO DEFAULT")
        for name, least in _SORT_MEMORY_KB.items():
            self.fetch(
                f"SELECT set_config(name, greatest(setting::int, {least})::text, true) "
                f"FROM pg_settings WHERE name = '{name}'"
            )

    def run_together(self, statements: Sequence[str]) -> list[int]:
        """Foreign keys are checked when a statement ends, so one statement needs no right to defer them."""
        if len(statements) < 2:
            return super().run_together(statements)
        parts = ", ".join(f"_haulage_{n} AS ({sql} RETURNING 1)" for n, sql in enumerate(statements))
        counts = ", ".join(f"(SELECT count(*) FROM _haulage_{n})" for n in range(len(statements)))
        return list(self.value(f"WITH {parts} SELECT ARRAY[{counts}]"))

    def check_deferred(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def loading(self, tables: Sequence[Table]) -> AbstractContextManager[None]:
        return compression_paused(self, tables)

    def placed(self, table: Table) -> Table:
        if re.match(r"pg_|information_schema$", table.namespace or ""):
            raise HaulageError(f"{table.label} is in one of the server's own schemas; use --rename")
        for name in (table.namespace or "", table.name, *table.visible().names):
            if len(name.encode()) > slots.NAME_BYTES:
                raise DataError(
                    f"PostgreSQL would cut the name {name!r} to {slots.NAME_BYTES} bytes; use --rename"
                )
        return replace(table, namespace=None) if table.namespace == DEFAULT_SCHEMA else table

    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        with _translated():
            by_label = {relation.label: relation for relation in list_relations(self.connection)}
            wanted = {table.label for table in tables}
            folded = {label.lower(): by_label[label] for label in sorted(by_label.keys() - wanted)}
            found = [by_label.get(table.label) or folded.get(table.label.lower()) for table in tables]
            described = iter(self._read([relation for relation in found if relation]))
        return [next(described) if relation else None for relation in found]

    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        with _translated():
            return effects.referring(self.connection, tables)

    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        with _translated():
            return effects.with_triggers(self.connection, tables)

    def before_reading(self) -> None:
        with _translated():
            self._before_reading = effects.Snapshot.now(self.connection)

    def version(self, table: Table, source: Source) -> object | None:
        with _translated():
            files = effects.data_files(self.connection, table)
        return (self._before_reading, files) if files else None

    def is_unchanged(self, table: Table, version: Any, rows: int) -> bool:
        snapshot, files = version
        with _translated():
            if effects.data_files(self.connection, table) != files:
                return False
            return effects.is_unwritten(self.connection, table, snapshot, rows)

    def partition_columns(self, table: Table) -> list[str]:
        tree = f"SELECT relid FROM pg_partition_tree({literal(self.name(table))}::regclass)"
        keys = self.fetch(
            f"SELECT pg_get_partkeydef(partrelid) FROM pg_partitioned_table WHERE partrelid IN ({tree})"
        )
        return [name for (key,) in keys for name in mentioned(key, table.names, self.dialect)]

    def has_heirs(self, table: Table) -> bool:
        """Partitions and TimescaleDB's chunks are only where the table keeps its own rows."""
        return self.any_row(
            f"pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = {literal(self.name(table))}::regclass "
            "AND NOT relispartition AND relnamespace::regnamespace::text <> '_timescaledb_internal'"
        )

    def may_alter_rows(self, table: Table) -> bool:
        name = f"{literal(self.name(table))}::regclass"
        tables = f"SELECT {name} UNION SELECT relid FROM pg_partition_tree({name})"
        return self.any_row(f"pg_trigger WHERE tgrelid IN ({tables}) AND tgtype & {_BEFORE} > 0")

    def may_read(self, table: Table) -> bool:
        return bool(self.value(f"SELECT has_table_privilege({literal(self.name(table))}, 'SELECT')"))

    def column_for(self, column: Column) -> Column:
        return slots.column_for(column)

    def slot(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        return slots.slot(column, self._base_type(column), given, same_dialect)

    def prepare(self, tables: Sequence[Table], catalog: Catalog) -> list[str]:
        with self.transaction():
            self.fetch(f"SELECT pg_advisory_xact_lock({_lock_key('')})")  # other imports may want these too
            return create.create_missing(self, tables, catalog)

    def create(self, table: Table) -> None:
        self.execute(f"CREATE TABLE {self.name(table)} ({create.bare_columns(self, table)})")
        self._complete(table)

    def can_adopt(self, table: Table) -> bool:
        return self.own_namespace(table) == (table.namespace or DEFAULT_SCHEMA)

    def create_bare(self, stage: Table) -> None:
        """A vacuum would compete with the load, and then hold up the rename."""
        columns = create.bare_columns(self, stage)
        self.execute(f"CREATE TABLE {self.name(stage)} ({columns}) WITH (autovacuum_enabled = off)")

    def adopt(self, stage: Table, table: Table) -> None:
        self.execute(f"ALTER TABLE {self.name(stage)} RENAME TO {quote(table.name)}")
        self._complete(table, "RESET (autovacuum_enabled)")

    def add_foreign_keys(self, table: Table, keys: Iterable[tuple[ForeignKey, Table]]) -> None:
        """Checks that were never validated come now too, since the rows may break them."""
        late = [
            self.foreign_key_sql(key, parent) + " NOT VALID" * (not key.validated) for key, parent in keys
        ]
        late += [
            f"{create.check_sql(self, check)} NOT VALID" for check in table.checks if not check.validated
        ]
        if late:
            self.execute(f"ALTER TABLE {self.name(table)} {', '.join(f'ADD {sql}' for sql in late)}")

    def finish(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        if is_new:
            sequences.restore_all(self, table, catalog)
        return sequences.advance_all(self, table, catalog)

    def own_namespace(self, beside: Table, ledger: str | None = None) -> str | None:
        if self.address.dry_run and not ledger:
            return _TEMPORARY
        wanted = literal(beside.namespace or DEFAULT_SCHEMA)
        sql = _HOME.format(ledger=literal(ledger or ""), wanted=wanted)
        if sql not in self._homes:
            self._homes[sql] = self.value(sql) or _TEMPORARY
        return self._homes[sql]

    @cached_property
    def private_namespace(self) -> str | None:
        return _TEMPORARY if self.value("SELECT has_database_privilege(current_database(), 'TEMP')") else None

    def is_private(self, own: Table) -> bool:
        return own.namespace == _TEMPORARY

    def names_like(self, table: Table) -> list[str]:
        space = f"to_regnamespace({literal(quote(table.namespace or DEFAULT_SCHEMA))})"
        first, last = literal(table.name), literal(f"{table.name}~")  # a range, so that the index serves
        rows = self.fetch(
            f"SELECT relname FROM pg_class WHERE relkind = 'r' AND relname BETWEEN {first} AND {last} "
            f"AND relnamespace = {'pg_my_temp_schema()' if self.is_private(table) else space}"
        )
        return [name for (name,) in rows]

    def create_own(self, stage: Table) -> None:
        """Unlogged: a crash empties a stage together with its list of chunks."""
        kind = "" if self.is_private(stage) else "UNLOGGED"
        nullable = tuple(map(self._nullable, stage.columns))
        columns = self.own_columns_sql(replace(stage, columns=nullable, primary_key=None))
        create = f"CREATE {kind} TABLE {self.name(stage)} ({columns}) WITH (autovacuum_enabled = off)"
        if self.is_private(stage):
            self.execute(create)
            return
        # Default privileges would let in roles that may not read the table, and so would pg_read_all_data,
        # but for row security. That binds every role but the owner.
        with self.transaction():
            self.execute(create)
            self.execute(f"ALTER TABLE {self.name(stage)} ENABLE ROW LEVEL SECURITY")
            if grantees := self.value(_GRANTEES.format(literal(self.name(stage)))):
                self.execute(f"REVOKE ALL ON {self.name(stage)} FROM {grantees}")

    def create_mark(self, mark: Table) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.name(mark)} ()")

    def write_mark(self, mark: Table, text: str) -> None:
        """As a comment: a row would be published to logical replicas, which lack the table."""
        self.execute(f"COMMENT ON TABLE {self.name(mark)} IS {literal(text)}")

    def read_mark(self, mark: Table) -> str | None:
        text = self.value(f"SELECT obj_description(to_regclass({literal(self.name(mark))}), 'pg_class')")
        return text and str(text)

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        """A column that is all NULL is left out, unless a default, perhaps its domain's, would fill it."""
        written = [column for column in stage.columns if not column.generated]
        columns = [
            column
            for column, array in zip(written, rows.columns, strict=True)
            if array.null_count < len(rows) or column.default or column.identity or "." in column.source_type
        ] or written
        names = [column.name for column in columns]
        return names, *encode_rows(rows.select(names), columns)

    def send(self, stage: Table, encoded: Any) -> int:
        with _translated(copying=True):
            return wait(_copy(self.connection.driver, stage, *encoded))

    def commit_chunk(self, stage: Table, encoded: Any, note: str | None) -> int:
        """In one call to the driver's thread, since the server is idle between calls."""
        if not note:
            return self.send(stage, encoded)

        async def commit(driver: Any) -> int:
            await driver.execute(f"BEGIN; {note}")
            rows = await _copy(driver, stage, *encoded)
            await driver.execute("COMMIT")
            return rows

        try:
            with _translated(copying=True):
                return wait(commit(self.connection.driver))
        except Refused:
            self.rollback()
            raise

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        self.execute(f"ANALYZE {self.name(stage)} ({self.quote_all(columns)})")

    def index_for_probes(self, stage: Table, column: str) -> None:
        name = quote(f"{stage.name}_probes")
        self.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {self.name(stage)} ({quote(column)})")

    def comparable(self, column: Column, sql: str) -> list[str]:
        """Text keeps apart what equality does not (1.0 and 1.00, 0 and -0), and `json` has no equality."""
        if column.type == JSON or column.form == "text" or pa.types.is_list(column.type):
            return [f'{sql}::text COLLATE "C"']
        if pa.types.is_floating(column.type):
            return [sql, f"({sql} = 0 AND {sql}::text <> '0')"]
        if column.type != TEXT:
            return [sql]
        may_end_in_spaces = (
            column.source_type == "bpchar" or "." in column.source_type
        )  # which the cast drops
        return [f'{sql}::text COLLATE "C"', *([f"length(concat({sql}))"] if may_end_in_spaces else [])]

    def packed(self, terms: list[str]) -> list[str]:
        groups = (terms[start : start + 1000] for start in range(0, len(terms), 1000))
        return [f'ROW({", ".join(group)})::text COLLATE "C"' for group in groups]

    def insert_sql(self, table: Table, names: Sequence[str], select: str) -> str:
        return super().insert_sql(table, names, f"OVERRIDING SYSTEM VALUE {select}")

    def _base_type(self, column: Column) -> str:
        if "." not in column.source_type:  # built in, so no domain
            return column.source_type
        item = column.source_type.removesuffix("[]")
        base = str(self.value(_BASE_TYPE.format(f"{literal(item)}::text")))
        if item == column.source_type:
            return base
        return column.source_type if base.endswith("[]") else f"{base}[]"

    def _nullable(self, column: Column) -> Column:
        """A staged row that only names a key to delete has NULLs, which a domain may forbid."""
        try:
            if "." in column.source_type:
                self.fetch(f"SELECT NULL::{column.source_type}")
        except Refused:
            return replace(column, source_type=self._base_type(column))
        return column

    def _read(self, relations: Sequence[Relation]) -> list[Table]:
        return list(read_catalog(self.connection, relations).tables) if relations else []

    def _complete(self, table: Table, *changes: str) -> None:
        indexed: list[Key | Index] = [*table.keys, *table.indexes]
        names = ", ".join(literal(item.name) for item in indexed if item.name)
        taken = names and self.fetch(
            f"SELECT name FROM unnest(ARRAY[{names}]) name WHERE "
            f"to_regclass(format('%I.%I', {literal(table.namespace or DEFAULT_SCHEMA)}, name)) IS NOT NULL"
        )
        for sql in create.completion(self, table, {row[0] for row in taken}, changes):
            self.execute(sql)
            progress.advance(0)


async def _run_one(driver: Any, sql: str) -> str:
    """A prepared statement is never more than one, whatever the SQL that was put into it."""
    if ";" not in sql:
        return str(await driver.execute(sql))  # which spares a round trip
    statement = await driver.prepare(sql)
    await statement.fetch()
    return str(statement.get_statusmsg())


async def _copy(driver: Any, table: Table, names: list[str], form: str, pieces: Iterable[memoryview]) -> int:
    space = table.namespace or DEFAULT_SCHEMA
    status = await driver.copy_to_table(
        table.name, source=_each(pieces), columns=names, schema_name=space, format=form
    )
    return _rows_in(status)


def _rows_in(status: str) -> int:
    """The count that ends a command's status, as in "INSERT 0 5"."""
    last = status.rpartition(" ")[2]
    return int(last) if last.isdigit() else 0


async def _each(pieces: Iterable[memoryview]) -> AsyncIterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _SENT_BYTES):
            yield piece[start : start + _SENT_BYTES]


@contextmanager
def _translated(copying: bool = False) -> Iterator[None]:
    try:
        yield
    except PostgresError as error:
        state = error.sqlstate
        if error.is_disconnection:
            raise Disconnected(str(error)) from None
        if state in _CONTENDED:
            raise Contended(str(error)) from None
        if state.startswith(_ROW_FAULTS) or (copying and not state.startswith(_SERVER_FAULTS)):
            column = re.search(
                r"line \d+, column (.+?)(?::|$)", error.fields.get("context") or "", re.MULTILINE
            )
            prefix = f"column {column[1]!r}: " if copying and column else ""
            if state in _SHOW_THE_ROW:
                error = server_error({"message": error.fields["message"]})
            raise Refused(f"{prefix}{error}", state == _FOREIGN_KEY) from None
        if state in _UNDEFINED:
            advice = (
                "An import carries no functions, extensions, collations or composite types: create it first"
            )
            raise Undefined(f"{str(error).split('. ')[0]}. {advice}") from None
        if state == _TIMED_OUT and "timeout" in str(error):
            raise HaulageError(f"{error}. Allow more time with --timeout") from None
        raise


def _lock_key(label: str) -> int:
    return int.from_bytes(hashlib.sha256(f"haulage {label}".encode()).digest()[:7])


def open_target(address: Address) -> PostgresTarget:
    try:
        return PostgresTarget(address)
    except PostgresError as error:
        if address.is_helper and re.search("too many|slots are reserved", str(error)):
            raise RunLocally from None
        raise
