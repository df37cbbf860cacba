"""SQL Server as a target: bulk copy to a stage from any number of connections, then one transaction.

The driver's bulk copy cannot join a transaction. So each chunk lands in a temporary table first, and moves
to the stage in the transaction that records it.
"""

import itertools
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from haulage import schema
from haulage.databases import OWN_PREFIX
from haulage.databases.coercion import ColumnCoercion
from haulage.databases.mssql import coercion as slots
from haulage.databases.mssql import create
from haulage.databases.mssql.catalog import list_relations, object_id, read_catalog
from haulage.databases.mssql.connection import (
    DEFAULT_SCHEMA,
    ROLLBACK,
    Connection,
    SqlServerError,
    literal,
    qualified,
    quote,
)
from haulage.databases.mssql.types import EXACT_COLLATION, NARROW_TEXTS, TEXTS, family_of, is_long, travels_as
from haulage.databases.target import (
    Access,
    Address,
    Contended,
    Disconnected,
    Locks,
    Reference,
    Refused,
    Target,
    references_to,
    short_name,
)
from haulage.errors import DataError, HaulageError
from haulage.schema import JSON, TEXT, Catalog, Column, ForeignKey, Index, Table
from haulage.sql import Expr

_TEMPORARY = "#"  # as a namespace
_NAME_LENGTH = 128
_ROW_FAULTS, _KEY_TOO_LONG, _CONSTRAINT, _TIMED_OUT = ("22", "23"), 1946, 547, "HYT00"
_DEADLOCK = 1205
_COUNTED = "SELECT @rows;"  # ends a batch whose count is not that of its last statement
_LOCK = "@Resource = N'haulage {}', @LockOwner = 'Session'"
_LINKS = """
SELECT QUOTENAME(OBJECT_SCHEMA_NAME(parent_object_id)) + '.' + QUOTENAME(OBJECT_NAME(parent_object_id)),
       QUOTENAME(name), is_not_trusted
FROM sys.foreign_keys WHERE is_disabled = 0 AND parent_object_id IN ({0}) AND referenced_object_id IN ({0})
"""


class SqlServerTarget(Target):
    dialect = "tsql"

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.connection = Connection(address.location, address.timeout)
        self._carrier: Connection | None = None  # outside any transaction, for the tables where chunks land
        self._landings: dict[str, str] = {}
        self._locks: list[str] = []
        self._temporary: set[str] = set()
        self._counters: dict[tuple[str, str] | None, schema.Sequence] = {}
        self._written: Sequence[Table] = ()
        self._notes: list[str] = []
        self._savepoints = itertools.count()

    def execute(self, sql: str) -> int:
        if sql.endswith(_COUNTED):
            return int(self.value(sql))
        with self._translated():
            return self.connection.execute(sql)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self._translated():
            return self.connection.fetch(sql)

    def close(self) -> None:
        self.connection.close(" ".join(f"EXEC sp_releaseapplock {lock};" for lock in self._locks))
        if self._carrier:
            self._carrier.close(" ".join(f"DROP TABLE {name};" for name in self._landings.values()))

    def lock(self, tables: Sequence[Table]) -> None:
        for label in sorted({table.label.casefold() for table in tables}):
            lock = _LOCK.format(short_name(label))
            asked = f"EXEC @answer = sp_getapplock {lock}, @LockMode = 'Exclusive', @LockTimeout = 0"
            self.wait_for_lock(f"DECLARE @answer int; {asked}; SELECT IIF(@answer < 0, 0, 1)", label)
            self._locks.append(lock)

    def begin(self) -> None:
        self.execute("BEGIN TRANSACTION")

    def begin_merge(self, locks: Locks, retries: int) -> None:
        """The server ends the session with the lower priority in a deadlock."""
        self._written = [table for table, _ in locks]
        self.execute("SET DEADLOCK_PRIORITY LOW")
        self.begin()
        for name in sorted(self.name(table) for table, access in locks if access > Access.APPEND):
            self.fetch(f"SELECT TOP (1) 1 FROM {name} WITH (TABLOCKX, HOLDLOCK)")

    def rollback(self) -> None:
        self.execute(ROLLBACK)

    @contextmanager
    def attempt(self, keep: bool = True) -> Iterator[None]:
        name = f"attempt_{next(self._savepoints)}"
        self.execute(f"SAVE TRANSACTION {name}")
        try:
            yield
        except Refused:
            self.execute(f"ROLLBACK TRANSACTION {name}")
            raise
        if not keep:
            self.execute(f"ROLLBACK TRANSACTION {name}")

    def run_together(self, statements: Sequence[str]) -> list[int]:
        """No foreign key can be deferred, so if one stands in the way, they are turned off and checked anew."""
        outcome = self.run_in_turn(statements)
        if not isinstance(outcome, Refused):
            return outcome
        links = self.fetch(_LINKS.format(", ".join(map(object_id, self._written)) or "NULL"))
        for table, name, _ in links:
            self.execute(f"ALTER TABLE {table} NOCHECK CONSTRAINT {name}")
        counts = super().run_together(statements)
        for table, name, is_untrusted in links:
            self.execute(
                f"ALTER TABLE {table} WITH {'NOCHECK' if is_untrusted else 'CHECK'} CHECK CONSTRAINT {name}"
            )
        return counts

    def placed(self, table: Table) -> Table:
        if table.name.startswith("#") or table.namespace in ("sys", "INFORMATION_SCHEMA", _TEMPORARY):
            raise HaulageError(f"SQL Server keeps names like {table.label!r} for itself; use --rename")
        for name in (table.namespace or "", table.name, *table.visible().names):
            if len(name.encode("utf-16-le")) > 2 * _NAME_LENGTH:
                raise DataError(
                    f"the name {name!r} is longer than SQL Server's {_NAME_LENGTH} characters; use --rename"
                )
        table = replace(table, namespace=None) if table.namespace == DEFAULT_SCHEMA else table
        return create.keyable(table) if table.dialect == self.dialect else table

    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        numbers = [self.value(f"SELECT {object_id(table)}") for table in tables]
        described = dict(self._read(numbers))
        return [described.get(number) for number in numbers]

    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        parents = ", ".join(map(object_id, tables))
        rows = self.fetch(
            f"SELECT parent_object_id FROM sys.foreign_keys WHERE referenced_object_id IN ({parents})"
        )
        children = [child for _, child in self._read([number for (number,) in rows])]
        return [references_to(table, children) for table in tables]

    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        return [
            self.any_row(f"sys.triggers WHERE is_disabled = 0 AND parent_id = {object_id(t)}") for t in tables
        ]

    def may_read(self, table: Table) -> bool:
        return bool(self.value(f"SELECT HAS_PERMS_BY_NAME({literal(qualified(table))}, 'OBJECT', 'SELECT')"))

    def column_for(self, column: Column) -> Column:
        return slots.column_for(column)

    def slot(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        return slots.slot(column, given, same_dialect)

    def prepare(self, tables: Sequence[Table], catalog: Catalog) -> list[str]:
        self._counters = {sequence.owner: sequence for sequence in catalog.sequences}
        undo = []
        for space in sorted({table.namespace for table in tables if table.namespace}):
            if self.value(f"SELECT SCHEMA_ID({literal(space)})") is None:
                self.execute(f"CREATE SCHEMA {quote(space)}")
                undo.append(f"DROP SCHEMA {quote(space)}")
        return undo

    def create(self, table: Table) -> None:
        self.execute(create.table_sql(self, table, self._counters))
        for index in create.unique_indexes(table):
            self._add_index(table, index)

    def add_foreign_keys(self, table: Table, keys: Iterable[tuple[ForeignKey, Table]]) -> None:
        """Plain indexes come last, since a column must first take the very type of the key that it refers to."""
        name = self.name(table)
        for key, parent in keys:
            table = self._add_foreign_key(table, key, parent)
        for check in table.checks:
            if not check.validated:
                self.execute(f"ALTER TABLE {name} WITH NOCHECK ADD CHECK ({check.sql}\n)")
        for index in table.indexes:
            if not index.unique:
                self._add_index(table, index)

    def finish(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        """The server itself moves an identity past the rows."""
        name = literal(qualified(table))
        for column in table.columns if is_new else ():
            counter = self._counters.get((table.label, column.name))
            if column.identity and counter and counter.last_value is not None:
                # A table that never had a row gives out its seed itself.
                last = counter.last_value + counter.increment * (not self.any_row(self.name(table)))
                if (last - self.value(f"SELECT IDENT_CURRENT({name})")) * counter.increment > 0:
                    self.execute(f"DBCC CHECKIDENT ({name}, RESEED, {last:d}) WITH NO_INFOMSGS")
        notes, self._notes = self._notes, []
        return notes

    def own_namespace(self, beside: Table, ledger: str | None = None) -> str | None:
        return _TEMPORARY if self.address.dry_run and not ledger else beside.namespace

    def is_private(self, own: Table) -> bool:
        return own.namespace == _TEMPORARY

    def names_like(self, table: Table) -> list[str]:
        names: Iterable[str] = self._temporary
        if not self.is_private(table):
            space = f"SCHEMA_ID({literal(table.namespace or DEFAULT_SCHEMA)})"
            # Another import's new tables are locked until it commits. READPAST alone is an error
            # under READ_COMMITTED_SNAPSHOT, which Azure SQL turns on.
            sql = f"SELECT name FROM sys.tables WITH (READPAST, READCOMMITTEDLOCK) WHERE schema_id = {space}"
            names = [name for (name,) in self.fetch(sql)]
        return [name for name in names if name.startswith(table.name)]

    def create_own(self, stage: Table) -> None:
        super().create_own(stage)
        self._temporary |= {stage.name} if self.is_private(stage) else set()

    def drop(self, table: Table) -> None:
        super().drop(table)
        self._temporary.discard(table.name)

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        return pa.RecordBatch.from_arrays(list(map(slots.carried, rows.columns)), _landed(stage))

    def send(self, stage: Table, encoded: Any) -> int:
        landing = self._land(stage, encoded)
        for name, column in zip(_landed(stage), stage.columns, strict=True):
            if family_of(column) in NARROW_TEXTS:  # where "?" would stand for a character
                kept = f"CONVERT(nvarchar(max), CONVERT(varchar(max), {name} COLLATE {_collation(column)}))"
                if self.any_row(
                    f"{landing} WHERE {kept} COLLATE {EXACT_COLLATION} <> {name} COLLATE {EXACT_COLLATION}"
                ):
                    raise Refused(
                        f"column {column.name!r} is a {column.source_type}, whose code page lacks a character"
                    )
        values = ", ".join(map(slots.arrived, _landed(stage), stage.columns))
        return self.execute(
            f"INSERT INTO {self.name(stage)} ({self.quote_all(stage.names)}) SELECT {values} FROM {landing}"
        )

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        """The server joins by hashing, given statistics."""
        self.execute(f"UPDATE STATISTICS {self.name(stage)}")

    def name(self, table: Table) -> str:
        return quote(f"#{table.name}") if self.is_private(table) else qualified(table)

    def constant(self, value: pa.Array, column: Column) -> str:
        carried = slots.carried(value)[0].as_py()
        if isinstance(carried, str):
            return carried if pa.types.is_decimal(value.type) else slots.arrived(literal(carried), column)
        if isinstance(carried, bytes):
            return f"0x{carried.hex()}"
        return f"{carried:.17e}" if isinstance(carried, float) else str(carried)

    def comparable(self, column: Column, sql: str) -> list[str]:
        """Equality ignores spaces at the end of text and zeros at the end of bytes, so both get a last byte."""
        if family_of(column) == "datetimeoffset":
            return [sql, f"DATEPART(tzoffset, {sql})"]
        if column.type in (TEXT, JSON) and (is_long(column) or family_of(column) in TEXTS):
            return [f"CONVERT(varbinary(max), CONVERT(nvarchar(max), {sql})) + 0x01"]
        return [f"CONVERT(varbinary(max), {sql}) + 0x01" if column.type == pa.binary() else sql]

    def exact_text(self, column: Column, sql: str) -> str:
        return f"{sql} COLLATE {EXACT_COLLATION}" if column.collation else sql

    def differ(self, left: str, right: str) -> str:
        """IS DISTINCT FROM needs SQL Server 2022, and an aggregate takes no EXCEPT."""
        return f"CASE WHEN {left} = {right} OR ({left} IS NULL AND {right} IS NULL) THEN 0 ELSE 1 END = 1"

    def first(self, select: str, rows: int) -> str:
        return f"{select} OFFSET 0 ROWS FETCH NEXT {rows} ROWS ONLY"

    def insert_sql(self, table: Table, names: Sequence[str], select: str) -> str:
        sql = super().insert_sql(table, names, select)
        if not any(table.column(name).identity for name in names):
            return sql
        switch = f"SET IDENTITY_INSERT {self.name(table)}"  # which no rollback undoes
        return (
            f"DECLARE @rows bigint; {switch} ON; BEGIN TRY {sql}; SET @rows = ROWCOUNT_BIG(); END TRY "
            f"BEGIN CATCH {switch} OFF; THROW; END CATCH; {switch} OFF; {_COUNTED}"
        )

    def joined_text(self, left: str, right: str) -> str:
        return f"CONCAT({left}, {right})"

    def update_sql(self, table: Table, rows: str, on: str, where: str, values: dict[str, str]) -> str:
        assignments = ", ".join(f"{quote(name)} = {sql}" for name, sql in values.items())
        return self._merge_sql(table, rows, on, where, f"UPDATE SET {assignments}")

    def delete_sql(self, table: Table, stage: Table, on: str, where: str) -> str:
        return self._merge_sql(table, self.name(stage), on, where, "DELETE")

    def column_sql(self, column: Column) -> str:
        collation = f" COLLATE {_collation(column)}" if family_of(column) in TEXTS else ""
        return f"{quote(column.name)} {column.source_type}{collation}"

    def _merge_sql(self, table: Table, rows: str, on: str, where: str, action: str) -> str:
        return (
            f"MERGE {self.name(table)} WITH (HOLDLOCK) AS t USING {rows} AS s ON {on} "
            f"WHEN MATCHED AND {where} THEN {action};"
        )

    def _land(self, stage: Table, rows: pa.RecordBatch) -> str:
        with self._translated():
            carrier = self._carrier = self._carrier or Connection(self.address.location, self.address.timeout)
            if landing := self._landings.get(stage.name):
                carrier.execute(f"TRUNCATE TABLE {landing}")
            else:
                landing = f"##{OWN_PREFIX}_{uuid.uuid4().hex}"
                columns = ", ".join(f"{field.name} {travels_as(field.type)[0]} NULL" for field in rows.schema)
                carrier.execute(f"CREATE TABLE {landing} ({columns})")
                self._landings[stage.name] = landing
            carrier.copy(landing, rows)
        return landing

    def _read(self, numbers: Sequence[int | None]) -> list[tuple[int, Table]]:
        with self._translated():
            wanted = [each for each in list_relations(self.connection).values() if each.id in numbers]
            tables = read_catalog(self.connection, wanted, to_write=True).tables if wanted else ()
        return [(relation.id, table) for relation, table in zip(wanted, tables, strict=True)]

    def _add_index(self, table: Table, index: Index) -> None:
        if any(is_long(table.column(term.column or "")) for term in index.terms):
            self._notes.append(
                f"The index {index.name} is left out: SQL Server cannot index text of any length"
            )
        elif _has_or_or_not(index.where or ""):
            self._notes.append(f"The index {index.name} is left out: SQL Server takes no such condition")
        else:
            self.execute(create.index_sql(self, self.name(table), index))

    def _add_foreign_key(self, table: Table, key: ForeignKey, parent: Table) -> Table:
        place, name = f"The foreign key {table.label} ({', '.join(key.columns)})", self.name(table)
        pairs = zip(map(table.column, key.columns), map(parent.column, key.parent_columns), strict=True)
        changed = [
            replace(ours, source_type=theirs.source_type, collation=theirs.collation)
            for ours, theirs in pairs
            if self.column_sql(ours) != self.column_sql(replace(theirs, name=ours.name))
        ]
        keyed = {n for each in table.keys for n in each.columns}
        is_partial = any(
            i.where and {t.column for t in i.terms} == set(key.parent_columns)
            for i in create.unique_indexes(parent)
        )
        if is_partial or any(column.name in keyed or column.default for column in changed):
            self._notes.append(f"{place} is left out: {parent.label} has no such key of the very same type")
            return table
        for column in changed:
            self.execute(
                f"ALTER TABLE {name} ALTER COLUMN {self.column_sql(column)} {'NOT ' * (not column.nullable)}NULL"
            )
        actions = [action.replace("RESTRICT", "NO ACTION") for action in (key.on_delete, key.on_update)]
        if parent.label == table.label and set(actions) != {"NO ACTION"}:
            self._notes.append(f"{place} does not cascade: SQL Server allows that only between tables")
            actions = ["NO ACTION"] * 2
        plain = ForeignKey(key.columns, key.parent, key.parent_columns, None, actions[0], actions[1])
        self.execute(
            f"ALTER TABLE {name} WITH {'CHECK' if key.validated else 'NOCHECK'} ADD {self.foreign_key_sql(plain, parent)}"
        )
        return table.widened(changed)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except SqlServerError as error:
            if error.sqlstate.startswith("08"):
                raise Disconnected(str(error)) from None
            if error.number == _DEADLOCK:
                raise Contended(str(error)) from None
            if error.sqlstate == _TIMED_OUT:
                raise HaulageError(f"{error}. Allow more time with --timeout") from None
            if not (error.sqlstate.startswith(_ROW_FAULTS) or error.number == _KEY_TOO_LONG):
                raise
            # A failed conversion, or a trigger, can take the whole transaction with it.
            with suppress(SqlServerError):
                if self.connection.fetch("SELECT XACT_STATE(), @@TRANCOUNT")[0] == (1, 1):
                    raise Refused(
                        str(error), error.number == _CONSTRAINT and "CHECK" not in str(error)
                    ) from None
            raise DataError(str(error)) from None


def _has_or_or_not(condition: str) -> bool:
    pairs = pairwise(Expr(condition, "tsql").tokens)
    return any(word.word == "or" or (word.word == "not" and after.word != "null") for word, after in pairs)


def _landed(stage: Table) -> list[str]:
    return [f"c{place}" for place in range(len(stage.columns))]


def _collation(column: Column) -> str:
    """It cannot be quoted."""
    if not re.fullmatch(r"\w+", collation := column.collation or EXACT_COLLATION):
        raise DataError(f"column {column.name!r}: {collation!r} is no collation")
    return collation


def open_target(address: Address) -> SqlServerTarget:
    return SqlServerTarget(address)
