"""SQLite as a target. Rows are staged in a file beside it, so that the database is locked only to merge."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import BaseFileLock, FileLock, Timeout

from haulage.databases.coercion import ColumnCoercion
from haulage.databases.sqlite import coercion as slots
from haulage.databases.sqlite import spellings
from haulage.databases.sqlite.catalog import DESCENDING_KEY, list_relations, read_catalog
from haulage.databases.sqlite.connection import connect, path_of
from haulage.databases.target import Address, Locks, Reference, Refused, Target, references_to
from haulage.errors import DataError, HaulageError
from haulage.schema import Catalog, Column, ForeignKey, IndexTerm, Table
from haulage.source import Source
from haulage.sql import Expr
from haulage.sql.names import literal, quote, unquote

_STAGE = "stage"  # the attached file's name in SQL
_REPR = "_haulage_repr"
_BOUND_VALUES = 30_000  # for each statement
_MERGE_CACHE_KB = 48_000  # keys that come in no order touch pages all over an index
_STEPS_BETWEEN_LOOKS = 100_000


class SqliteTarget(Target):
    dialect = "sqlite"
    keeps_orphans = True
    is_remote = False
    row_id = "_rowid_"

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.path = path_of(address.location)
        self._stage_path = Path(f"{self.path.resolve()}-haulage")
        self._lock: BaseFileLock | None = None
        self._is_new = False
        self._data_version = 0
        self._deadline = float("inf")
        self.connection = sqlite3.connect(":memory:", isolation_level=None)  # until `lock`
        if address.is_helper:
            self._connect()

    def execute(self, sql: str) -> int:
        with self._translated():
            return self.connection.execute(sql).rowcount

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self._translated():
            return self.connection.execute(sql).fetchall()

    def close(self) -> None:
        is_staged = True
        with suppress(HaulageError):
            self.rollback()
            is_staged = not self._lock or self.any_row(f"{_STAGE}.sqlite_master")
        self.connection.close()
        if self._lock:
            if not is_staged:
                self._stage_path.unlink()
            if self._is_new and self.path.is_file() and not self.path.stat().st_size:
                self.path.unlink()
            with suppress(OSError):  # while it is held: see `lock`
                os.unlink(self._lock.lock_file)
            self._lock.release()
            self._lock = None

    def lock(self, tables: Sequence[Table]) -> None:
        """One import at a time, as SQLite has one writer."""
        if not self.address.dry_run:
            if not self.path.absolute().parent.is_dir():
                raise HaulageError(f"there is no folder {self.path.parent} for {self.path.name}")
            tries = (_try_lock(Path(f"{self._stage_path}-lock")) for _ in self.waiting(str(self.path)))
            self._lock, self._is_new = next(filter(None, tries)), not self.path.exists()
            # Stages are not synced to disk, so one from before the machine started may be damaged.
            booted = time.time() - time.monotonic()
            if self._stage_path.exists() and self._stage_path.stat().st_mtime < booted:
                Path(f"{self._stage_path}-journal").unlink(missing_ok=True)
                self._stage_path.unlink()
            self._stage_path.touch(0o600)
        try:
            self._connect()
        except HaulageError:
            if self._lock and not self._stage_path.stat().st_size:
                self._stage_path.unlink()
            raise

    def begin_merge(self, locks: Locks, retries: int) -> None:
        """There is one lock, for the whole database."""
        self.execute(f"PRAGMA foreign_keys = {bool(locks)}")
        self.execute(f"PRAGMA main.cache_size = -{_MERGE_CACHE_KB}")
        self.execute("BEGIN" if self.address.dry_run else "BEGIN IMMEDIATE")
        self.execute("PRAGMA defer_foreign_keys = ON")

    def rollback(self) -> None:
        if self.connection.in_transaction:
            self.execute("ROLLBACK")

    def placed(self, table: Table) -> Table:
        if table.name.lower().startswith("sqlite_"):
            raise HaulageError(f"SQLite keeps the name {table.name!r} for itself; use --rename")
        is_default = table.namespace in (None, "main")
        return replace(
            table, namespace=None, name=table.name if is_default else f"{table.namespace}.{table.name}"
        )

    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        with self._translated():
            labels = {_folded(label): label for label in list_relations(self.connection)}
            found = [labels.get(_folded(table.label)) for table in tables]
            described = iter(read_catalog(self.connection, filter(None, found)).tables)
        return [next(described) if label else None for label in found]

    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        names = self.fetch(
            "SELECT DISTINCT m.name FROM main.sqlite_master m, pragma_foreign_key_list(m.name) WHERE m.type = 'table'"
        )
        children = list(filter(None, self.describe([Table(name, ()) for (name,) in names])))
        return [references_to(table, children) for table in tables]

    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        rows = self.fetch("SELECT tbl_name FROM main.sqlite_master WHERE type = 'trigger'")
        names = {_folded(name) for (name,) in rows}
        return [_folded(table.name) in names for table in tables]

    def take_spellings(self, table: Table, stage: Table, names: Sequence[str], is_key: bool) -> None:
        kinds = {quote(name): kind for name in names if (kind := spellings.kind_of(stage.column(name)))}
        unusual = " OR ".join(spellings.is_unusual(kind, name) for name, kind in kinds.items())
        if not (kinds and self.any_row(f"{self.name(table)} WHERE {unusual}")):
            return
        columns = list(map(quote, names))
        usual = [f"{spellings.FUNCTION}('{kinds[c]}', t.{c})" if c in kinds else f"t.{c}" for c in columns]
        tests = [f"s.{name} IS {value}" for name, value in zip(columns, usual, strict=True)]
        if is_key:  # the table may have both spellings
            same = " AND ".join(f"k.{name} = s.{name}" for name in columns)
            tests.append(f"NOT EXISTS (SELECT 1 FROM {self.name(table)} AS k WHERE {same})")
        self.index_stage(stage, names)
        self.execute(
            f"UPDATE {self.name(stage)} AS s SET {', '.join(f'{name} = t.{name}' for name in kinds)} "
            f"FROM (SELECT * FROM {self.name(table)} WHERE {unusual}) AS t WHERE {' AND '.join(tests)}"
        )

    def before_reading(self) -> None:
        self._data_version = self.value("PRAGMA main.data_version")

    def version(self, table: Table, source: Source) -> object | None:
        return self._data_version

    def is_unchanged(self, table: Table, version: Any, rows: int) -> bool:
        """The number changes whenever another connection commits."""
        return bool(self.value("PRAGMA main.data_version") == version)

    def may_alter_rows(self, table: Table) -> bool:
        return False

    def column_for(self, column: Column) -> Column:
        return slots.column_for(column)

    def handier_column(self, column: Column) -> Column | None:
        return slots.handier_column(column)

    def slot(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        return slots.slot(column, given, same_dialect)

    def create(self, table: Table) -> None:
        self._create_table(table)
        self._create_indexes(table)

    def can_adopt(self, table: Table) -> bool:
        return not table.foreign_keys and self.row_id not in map(str.lower, table.names)

    def create_bare(self, stage: Table) -> None:
        columns = ", ".join(map(self._definition, stage.visible().columns))
        self.execute(f"CREATE TABLE {self.name(stage)} ({columns})")

    def adopt(self, stage: Table, table: Table) -> None:
        self._create_table(table)
        names = self.quote_all(column.name for column in table.columns if not column.generated)
        # Only with a star does SQLite copy whole records, without taking them apart.
        into, items = (f"({names})", names) if any(c.generated for c in table.columns) else ("", "*")
        self.execute(f"INSERT INTO {self.name(table)} {into} SELECT {items} FROM {self.name(stage)}")
        self._create_indexes(table)
        self.drop(stage)

    def add_foreign_keys(self, table: Table, keys: Iterable[tuple[ForeignKey, Table]]) -> None:
        """`create` has declared them, as SQLite cannot add one later."""

    def finish(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        name = literal(table.name)
        for sequence in catalog.sequences if "AUTOINCREMENT" in table.traits else ():
            if sequence.last_value and sequence.owner and sequence.owner[0] == table.label:
                last = f"{sequence.last_value:d}"
                if not self.execute(
                    f"UPDATE main.sqlite_sequence SET seq = max(seq, {last}) WHERE name = {name}"
                ):
                    self.execute(f"INSERT INTO main.sqlite_sequence VALUES ({name}, {last})")
        return []

    def own_namespace(self, beside: Table, ledger: str | None = None) -> str | None:
        return None if ledger else _STAGE

    def is_private(self, own: Table) -> bool:
        return self.address.dry_run and own.namespace == _STAGE

    def names_like(self, table: Table) -> list[str]:
        listed = f"SELECT name FROM {table.namespace or 'main'}.sqlite_master WHERE type = 'table'"
        return [name for (name,) in self.fetch(f"{listed} AND name GLOB {literal(table.name + '*')}")]

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        values = np.empty((len(rows), rows.num_columns), object)
        for place, column in enumerate(column for column in stage.columns if not column.generated):
            try:
                values[:, place] = slots.stored_values(rows.column(place), column)
            except ValueError as error:
                raise DataError(f"column {column.name!r} should hold SQL literals: {error}") from None
        return values

    def send(self, stage: Table, encoded: Any) -> int:
        """Few statements, since each waits for Python's lock while this file's is held, and of few sizes."""
        width = encoded.shape[1]
        most = min(_BOUND_VALUES, self.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))
        size, written = max(1, most // width), 0
        with self._translated():
            while len(encoded):
                rows, encoded = np.split(encoded, [len(encoded) - len(encoded) % size])
                if len(rows):
                    values = rows.reshape(-1, size * width).tolist()
                    written += self.connection.executemany(self._insert(stage, size), values).rowcount
                size = max(1, size // 8)
        return written

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        name = f"{_STAGE}.{quote(' '.join([stage.name, *columns]))}"
        self.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {quote(stage.name)} ({self.quote_all(columns)})")

    def constant(self, value: pa.Array, column: Column) -> str:
        stored = slots.stored_values(value, column)[0]
        return str(self.connection.execute("SELECT quote(?)", [stored]).fetchone()[0])

    def comparable(self, column: Column, sql: str) -> list[str]:
        is_typeless = slots.affinity(column.source_type) == "none"  # where 1 and 1.0, or 0.0 and -0.0, differ
        kind = f"CASE WHEN {sql} = 0 THEN {_REPR}({sql}) ELSE typeof({sql}) END"
        return [f"{sql} COLLATE BINARY", *([kind] if is_typeless else [])]

    def differ(self, left: str, right: str) -> str:
        return f"{left} IS NOT {right}"

    def insert_sql(self, table: Table, names: Sequence[str], select: str) -> str:
        return (
            "INSERT"
            + self._on_conflict(table)
            + super().insert_sql(table, names, select).removeprefix("INSERT")
        )

    def update_sql(self, table: Table, rows: str, on: str, where: str, values: dict[str, str]) -> str:
        plain = super().update_sql(table, rows, on, where, values)
        return "UPDATE" + self._on_conflict(table) + plain.removeprefix("UPDATE")

    def term_sql(self, term: IndexTerm) -> str:
        return f"{term.sql}{' DESC' * term.descending}" if term.sql else super().term_sql(term)

    def _on_conflict(self, table: Table) -> str:
        """Overrides a table's own ON CONFLICT, which could silently drop a row or delete another.

        Only where there is one, since it also overrides the OR IGNORE of the table's triggers.
        """
        sql = self.value(f"SELECT sql FROM main.sqlite_master WHERE name = {literal(table.name)}") or ""
        words = (token.word for token in Expr(sql, "sqlite").tokens)
        return " OR ABORT" if ("on", "conflict") in pairwise(words) else ""

    def _connect(self) -> None:
        dry_run = self.address.dry_run
        if not dry_run or self.path.exists():
            self.connection = connect(self.address.location, "rw" if dry_run else "rwc")
        self.connection.text_factory = lambda data: data.decode(errors="replace")
        self.connection.create_function(_REPR, 1, repr, deterministic=True)
        self.connection.create_function(spellings.FUNCTION, 2, spellings.usual_spelling, deterministic=True)
        if self.address.timeout:
            self.execute(f"PRAGMA busy_timeout = {round(self.address.timeout * 1000)}")
            self.connection.set_progress_handler(
                lambda: time.monotonic() > self._deadline, _STEPS_BETWEEN_LOOKS
            )
        self.execute(f"ATTACH {literal('' if dry_run else self._stage_path.as_uri())} AS {_STAGE}")
        self.execute(f"PRAGMA {_STAGE}.page_size = 16384")
        self.execute(f"PRAGMA {_STAGE}.synchronous = OFF")
        self.execute(f"PRAGMA {_STAGE}.secure_delete = OFF")

    def _create_table(self, table: Table) -> None:
        key = table.primary_key
        parts = [self._definition(column) for column in table.columns]
        if key and "AUTOINCREMENT" in table.traits:
            parts[table.names.index(key.columns[0])] += " PRIMARY KEY AUTOINCREMENT"
        elif key and len(key.columns) == 1 and DESCENDING_KEY in table.traits:
            parts[table.names.index(key.columns[0])] += " PRIMARY KEY DESC"
        elif key:
            parts.append(f"PRIMARY KEY ({self.quote_all(key.columns)})")
        parts += [f"UNIQUE ({self.quote_all(unique.columns)})" for unique in table.unique_keys]
        parts += [self.constraint_sql(check.name, f"CHECK ({check.sql})") for check in table.checks]
        parts += [self.foreign_key_sql(each, Table(unquote(each.parent), ())) for each in table.foreign_keys]
        traits = ", ".join(trait for trait in ("STRICT", "WITHOUT ROWID") if trait in table.traits)
        self.execute(f"CREATE TABLE {self.name(table)} (\n  " + ",\n  ".join(parts) + f"\n) {traits}")

    def _create_indexes(self, table: Table) -> None:
        for index in table.indexes:
            name = index.name or f"{table.name}_index"
            while self.any_row(f"main.sqlite_master WHERE name = {literal(name)} COLLATE NOCASE"):
                name = f"{table.name}_{name}"
            self.execute(self.index_sql(table, index, name))

    def _definition(self, column: Column) -> str:
        words = [self.column_sql(column), *([] if column.nullable else ["NOT NULL"])]
        if column.generated:
            words.append(f"AS ({column.generated})")
        elif column.default:
            # A lone word or quoted name is a string there, and would be a column in brackets.
            is_bare = sum(t.text not in "+-" for t in Expr(column.default, "sqlite").tokens) == 1
            words.append(f"DEFAULT {column.default}" if is_bare else f"DEFAULT ({column.default})")
        return " ".join(words)

    def _insert(self, stage: Table, rows: int) -> str:
        columns = [column for column in stage.columns if not column.generated]
        values = "VALUES " + ", ".join([f"({', '.join('?' * len(columns))})"] * rows)
        if any(column.form == "literal" for column in columns):
            items = [
                (slots.UNTAGGED if column.form == "literal" else "{}").format(f"column{place}")
                for place, column in enumerate(columns, 1)
            ]
            values = f"SELECT {', '.join(items)} FROM ({values})"
        return f"INSERT INTO {self.name(stage)} ({self.quote_all(c.name for c in columns)}) {values}"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        self._deadline = time.monotonic() + (self.address.timeout or 0)
        was_in_transaction = self.connection.in_transaction
        try:
            yield
        except sqlite3.Error as error:
            text = str(error)
            is_row = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) or "malformed JSON" in text
            if is_row and self.connection.in_transaction == was_in_transaction:  # a trigger may roll back
                raise Refused(f"SQLite: {error}", by_foreign_key="FOREIGN KEY" in text) from None
            is_slow = self.address.timeout and text in ("interrupted", "database is locked")
            advice = ". Allow more time with --timeout" if is_slow else ""
            raise HaulageError(f"{self.path}: SQLite: {error}{advice}") from None


def _try_lock(path: Path) -> BaseFileLock | None:
    """Its holder removes the file, so a lock counts only if the file is still the one at the path."""
    lock = FileLock(path, thread_local=False)
    with suppress(Timeout, FileNotFoundError), path.open("a") as file:
        lock.acquire(blocking=False)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return lock
    lock.release()
    return None


def _folded(name: str) -> bytes:
    """SQLite ignores the case of ASCII letters only."""
    return name.encode().lower()


def open_target(address: Address) -> SqliteTarget:
    return SqliteTarget(address)
