"""MySQL as a target: LOAD DATA into a stage from any number of connections, then one transaction.

DDL commits, so a new table is built under a hidden name. All new tables take their own in one rename.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from haulage.databases import OWN_PREFIX
from haulage.databases.coercion import ColumnCoercion
from haulage.databases.mysql import coercion as slots
from haulage.databases.mysql import create, encode, links
from haulage.databases.mysql.catalog import EXACT_COLLATION, list_relations, read_catalog
from haulage.databases.mysql.connection import LOST, Connection, MysqlError, quote
from haulage.databases.mysql.locks import CONTENDED, LONG_WAIT, alter_without_waiting, hold_back_writers
from haulage.databases.mysql.types import TEXTS, Spelled
from haulage.databases.target import (
    Access,
    Address,
    Contended,
    Disconnected,
    Locks,
    NeedsRowNumbers,
    Reference,
    Refused,
    Target,
    short_name,
)
from haulage.errors import DataError, HaulageError
from haulage.schema import JSON, TEXT, Catalog, Column, ForeignKey, Table
from haulage.source import RunLocally, Source

# Zero dates come only from MySQL's own: any other date was checked before it is sent.
_MODES = ("STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO", "NO_ENGINE_SUBSTITUTION", "ALLOW_INVALID_DATES")
_NAME_LENGTH = 64
_WORK = (f"{OWN_PREFIX}_stage_", f"{OWN_PREFIX}_new_", f"{OWN_PREFIX}_commit_")
_MOST_PAIRS = 100_000_000
_COMPARED_BYTES = 200  # a longer value is compared by its digest: the server sorts and hashes only short ones
_FOREIGN_KEY = (1216, 1217, 1451, 1452, 1761, 1762)
_ROW_FAULTS = (
    *_FOREIGN_KEY, 1048, 1062, 1263, 1264, 1265, 1292, 1364, 1365, 1366, 1406, 1416, 1526, 1586, 1644, 1690,
    3140, 3157, 3819, 4025,
)  # fmt: skip
_LOST = (LOST, 1053, 1927, 2006)
_SERVER_IS_FULL, _DEADLOCK = (1040, 1203, 1226), 1213


class MysqlTarget(Target):
    dialect = "mysql"
    transactional_ddl = False
    keeps_orphans = True

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.connection = connection = Connection(address.location, address.timeout)
        modes = [*_MODES, *(mode for mode in connection.syntax_modes if mode != "NO_BACKSLASH_ESCAPES")]
        self.execute(
            f"SET sql_mode = '{','.join(modes)}', foreign_key_checks = 1, unique_checks = 1, "
            f"{LONG_WAIT}, max_sort_length = 1024, "
            "sort_buffer_size = GREATEST(@@sort_buffer_size, 16777216)"
        )
        self._takes_files = bool(self.value("SELECT @@local_infile"))
        self._collation = EXACT_COLLATION[connection.is_mariadb]
        self._locked: set[str] = set()
        self._existing: list[Table] = []
        self._hidden: dict[str, str] = {}  # what stands in for each new table that has yet to take its name
        self._unfinished: set[str] = set()
        self._added: list[tuple[Table, Column]] = []
        self._written: Sequence[Table] = ()
        self._notes: list[str] = []
        self._merging = ExitStack()  # undoes what `begin_merge` did besides beginning

    def execute(self, sql: str) -> int:
        with _translated():
            return self.connection.execute(sql)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with _translated():
            return self.connection.fetch(sql)

    def close(self) -> None:
        """Undoes the DDL of a merge that failed."""
        with suppress(HaulageError):
            self.rollback()  # or the DDL would commit it
            for name in list(self._hidden):
                self.drop(Table(name, ()))
            for table, column in self._added:
                self._alter(f"ALTER TABLE {self.name(table)} DROP COLUMN {quote(column.name)}")
        self.connection.close()

    def lock(self, tables: Sequence[Table]) -> None:
        for name in sorted({table.name.casefold() for table in tables}):
            lock = short_name(f"{self.connection.database}.{name}")
            self.wait_for_lock(f"SELECT GET_LOCK('haulage {lock}', 0)", name)
        self._locked = {table.name.casefold() for table in tables}
        for relation in list_relations(self.connection).values():
            if relation.name.casefold() in self._locked and not relation.is_transactional:
                what = f"{relation.engine} table" if relation.kind == "table" else relation.kind
                raise HaulageError(
                    f"{relation.name} is a {what}, so a failed load could not be undone. "
                    "Load into an InnoDB table: see --rename, or ALTER TABLE ... ENGINE = InnoDB"
                )

    def begin_merge(self, locks: Locks, retries: int) -> None:
        """SERIALIZABLE keeps other writers off whatever the merge has read, and makes it read the latest rows."""
        self._written = [table for table, _ in locks]
        decides = any(access > Access.APPEND for _, access in locks)
        self.execute("SET innodb_lock_wait_timeout = 0")  # which MySQL takes for its least, one second
        self._merging.callback(self._wait_again)
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {'SERIALIZABLE' if decides else 'REPEATABLE READ'}")
        self.begin()
        for table in self._written:  # from here on, no one can alter it
            self.execute(f"SELECT 1 FROM {self.name(table)} LIMIT 0")
        if retries:
            with _translated():
                hold_back_writers(
                    self.connection, list(map(self.name, self._written)), retries, self._merging
                )

    def commit(self) -> None:
        # Whatever comes of it: a column that holds committed values must never be dropped.
        added, self._added = self._added, [] if self._written else self._added
        try:
            self._merging.close()
            super().commit()
        except (Refused, Contended):
            self._added = added
            raise

    def rollback(self) -> None:
        self._written = ()
        self._merging.close()
        super().rollback()

    def run_together(self, statements: Sequence[str]) -> list[int]:
        outcome = self.run_in_turn(statements)
        if not isinstance(outcome, Refused):
            return outcome
        with _translated():
            before = links.orphans_around(self.connection, self._written)
            with links.unchecked(self.connection):
                counts = super().run_together(statements)
            after = links.orphans_around(self.connection, self._written)
        if any(orphans > before[link] for link, orphans in after.items()):
            raise outcome
        return counts

    @contextmanager
    def probing(self) -> Iterator[None]:
        with _translated(), links.unchecked(self.connection):
            yield

    def placed(self, table: Table) -> Table:
        name = f"{table.namespace}.{table.name}" if table.namespace else table.name
        for each in (name, *table.visible().names):
            if len(each) > _NAME_LENGTH or each.endswith(" ") or max(each, default="") > "\uffff":
                raise DataError(
                    f"MySQL takes no name like {each!r}: at most {_NAME_LENGTH} characters, with no emoji and no "
                    "space at the end; use --rename"
                )
        table = replace(table, namespace=None, name=name)
        is_designed = table.dialect == self.dialect and all(column.source_type for column in table.columns)
        return create.keyable(table) if is_designed else table

    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        with _translated():
            by_label = list_relations(self.connection)
            wanted = {table.label for table in tables}
            folded = {label.lower(): by_label[label] for label in by_label.keys() - wanted}
            found = [by_label.get(table.label) or folded.get(table.label.lower()) for table in tables]
            existing = read_catalog(self.connection, list(filter(None, found))).tables
        self._existing += [table for table in existing if table.name.casefold() in self._locked]
        described = iter(existing)
        return [next(described) if relation else None for relation in found]

    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        with _translated():
            found = links.references(self.connection)
        return [found.get(table.name, []) for table in tables]

    def sees_all_references(self) -> bool:
        """The catalog shows only the tables on which the user has some right."""
        return self.any_row(
            "information_schema.user_privileges WHERE privilege_type = 'INSERT' "
            "AND REPLACE(grantee, CHAR(39 USING ascii), '') = CURRENT_USER()"
        )

    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        rows = self.fetch(
            "SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema = DATABASE()"
        )
        return [(table.name,) in rows for table in tables]

    def version(self, table: Table, source: Source) -> object | None:
        """A checksum, from the very snapshot that the source reads: InnoDB shows no row's version."""
        query = self._checksum_sql(table)
        checksum = Table(
            "checksum", (Column("sum", TEXT, "text"),), dialect="mysql", kind="query", query=query
        )
        return [(value,) for batch in source.scan(checksum).batches() for value in batch[0].to_pylist()]

    def is_unchanged(self, table: Table, version: Any, rows: int) -> bool:
        return bool(self.fetch(self._checksum_sql(table)) == version)

    def may_read(self, table: Table) -> bool:
        with suppress(MysqlError):
            return not self.fetch(f"SELECT * FROM {self.name(table)} LIMIT 0")
        return False

    def column_for(self, column: Column) -> Column:
        return slots.column_for(column, "json" if self.connection.is_mariadb else "longtext")

    def handier_column(self, column: Column) -> Column | None:
        """MySQL's JSON does not hold every number."""
        handier = slots.column_for(column)
        return None if handier == self.column_for(column) else handier

    def slot(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        return slots.slot(column, given, same_dialect, self.connection.is_mariadb)

    def create(self, table: Table) -> None:
        if table.name.startswith(_WORK):
            self.create_own(table)
            return
        if table.name.casefold() in self._locked:
            self._hide(table)
        self._create(
            table, create.bare_sql(self, table), "IF NOT EXISTS " * table.name.startswith(OWN_PREFIX)
        )
        self._complete(table)

    def can_adopt(self, table: Table) -> bool:
        return not table.foreign_keys  # they would come too late to refuse a row

    def create_bare(self, stage: Table) -> None:
        self._create(stage, create.bare_sql(self, stage))

    def adopt(self, stage: Table, table: Table) -> None:
        self._hide(table)
        if f"{stage.name}_chunks" in self._work_tables:  # a rerun must not resume it once it has indexes
            # Or a rename would bring back its first estimates.
            self.fetch(f"ANALYZE LOCAL TABLE {self.name(stage)}")
            self._work_tables.add(self._hidden[table.name])
            self.execute(f"RENAME TABLE {self.name(stage)} TO {self.name(table)}")
            self._work_tables.discard(stage.name)
        else:
            self._hidden[table.name] = stage.name
        try:
            self._complete(table)
        except Refused:
            raise NeedsRowNumbers from None

    def add_column(self, table: Table, column: Column) -> None:
        if (table, column) not in self._added:  # by a first try
            self._alter(f"ALTER TABLE {self.name(table)} ADD {self.column_sql(column)}")
            self._added.append((table, column))

    def add_foreign_keys(self, table: Table, keys: Iterable[tuple[ForeignKey, Table]]) -> None:
        with _translated():
            for key, parent in keys:
                self._notes += links.add_key(self, self.connection, table, key, parent)

    def finish(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        """The server itself moves a counter past the rows."""
        counted = {(table.label, column.name) for column in table.columns if column.identity and is_new}
        for sequence in catalog.sequences:
            if sequence.owner in counted and (sequence.last_value or 0) > 0:
                self.execute(
                    f"ALTER TABLE {self.name(table)} AUTO_INCREMENT = {(sequence.last_value or 0) + 1:d}"
                )
        self._unfinished.discard(table.name)
        if self._hidden and not self._unfinished:
            renames = (f"{quote(stand_in)} TO {quote(name)}" for name, stand_in in self._hidden.items())
            self._alter(f"RENAME TABLE {', '.join(renames)}")
            self._work_tables -= set(self._hidden.values())
            self._hidden.clear()
        notes, self._notes = list(dict.fromkeys(self._notes)), []
        return notes

    def own_namespace(self, beside: Table, ledger: str | None = None) -> str | None:
        return None

    def is_private(self, own: Table) -> bool:
        """MySQL cannot join a temporary table to itself, so there a dry run makes real ones and drops them."""
        return self.address.dry_run and self.connection.is_mariadb

    def names_like(self, table: Table) -> list[str]:
        names = self._work_tables if table.name.startswith(_WORK) else self._table_names()
        return [name for name in names if name.startswith(table.name)]

    def create_own(self, stage: Table) -> None:
        """It has one key at most, which becomes the primary one: hosted servers often require that."""
        key = next(iter(stage.keys), None)
        columns = [Column(c.name, c.type, c.source_type, collation=c.collation) for c in stage.columns]
        self._create(stage, create.bare_sql(self, Table(stage.name, tuple(columns), primary_key=key)))

    def create_mark(self, mark: Table) -> None:
        """With a key, which hosted servers often require."""
        if not self.exists(mark):
            self._create(mark, "id int NOT NULL DEFAULT 0 PRIMARY KEY, `text` longtext")

    def drop(self, table: Table) -> None:
        """Never a table of the user's: a new one that is to go still has its hidden name."""
        if (name := self._hidden.get(table.name, table.name)) in self._work_tables:
            with _translated(), links.unchecked(self.connection):
                super().drop(table)
            self._work_tables.discard(name)
        self._hidden.pop(table.name, None)

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        columns = [column for column in stage.columns if not column.generated]
        return (encode.lines if self._takes_files else encode.value_lists)(rows, columns)

    def send(self, stage: Table, encoded: Any) -> int:
        name, columns = self.name(stage), [column for column in stage.columns if not column.generated]
        try:
            write = encode.load if self._takes_files else encode.insert
            return write(self.connection, name, columns, encoded)
        except MysqlError as error:
            is_bare = not any(column.name.startswith(OWN_PREFIX) for column in columns)
            if is_bare and error.code in (
                *_ROW_FAULTS,
                _DEADLOCK,
            ):  # such as a repeated key, which may be no fault
                raise NeedsRowNumbers from None
            with _translated():
                raise

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        for table in self._existing if self.connection.is_mariadb else ():
            if create.lacks_index(table, columns):
                self._refuse_slow_join(stage, table, tuple(columns))
        name = short_name(repr(tuple(columns)))
        if not self.fetch(f"SHOW INDEX FROM {self.name(stage)} WHERE Key_name = '{name}'"):
            terms = create.terms_sql(stage, create.lookup(tuple(columns)))
            self.execute(f"ALTER TABLE {self.name(stage)} ADD INDEX {quote(name)} ({terms})")
            self.fetch(f"ANALYZE LOCAL TABLE {self.name(stage)}")

    def name(self, table: Table) -> str:
        stand_in = not table.namespace and self._hidden.get(table.name)
        return quote(stand_in) if stand_in else super().name(table)

    def constant(self, value: pa.Array, column: Column) -> str:
        sql = str(encode.constants(value, column)[0].as_py()).replace("\\'", "''")
        is_number = (
            pa.types.is_integer(value.type) or pa.types.is_decimal(value.type) or value.type == pa.bool_()
        )
        return sql.replace("'", "") if is_number else sql

    def comparable(self, column: Column, sql: str) -> list[str]:
        spelled = Spelled.of(column.source_type)
        if spelled.family not in (*TEXTS, "json") and column.type != pa.binary():
            return [sql]
        raw, most = f"CAST({sql} AS BINARY)", _COMPARED_BYTES
        if spelled.size and spelled.size * 4 <= most:
            return [raw]
        digest = (
            f"CAST(LPAD(SHA2({sql}, 256), {most + 1}, '0') AS BINARY)"  # longer than any value kept whole
        )
        return [f"LEFT(IF(LENGTH({sql}) <= {most}, {raw}, {digest}), {most + 1})"]

    def exact_text(self, column: Column, sql: str) -> str:
        return f"CONVERT({sql} USING utf8mb4) COLLATE {self._collation}" if column.collation else sql

    def differ(self, left: str, right: str) -> str:
        return f"NOT ({left} <=> {right})"

    def joined_text(self, left: str, right: str) -> str:
        return f"CONCAT({left}, {right})"

    def update_sql(self, table: Table, rows: str, on: str, where: str, values: dict[str, str]) -> str:
        assignments = ", ".join(f"t.{quote(name)} = {sql}" for name, sql in values.items())
        return f"UPDATE {rows} AS s JOIN {self.name(table)} AS t ON {on} SET {assignments} WHERE {where}"

    def delete_sql(self, table: Table, stage: Table, on: str, where: str) -> str:
        return f"DELETE t FROM {self.name(stage)} AS s JOIN {self.name(table)} AS t ON {on} WHERE {where}"

    def column_sql(self, column: Column) -> str:
        """Ends in NULL, without which a TIMESTAMP may take none."""
        collation = column.collation or self._collation
        if collation not in self._collations:
            self._notes.append(f"This server has no collation {collation}: such columns compare exactly")
            collation = self._collation
        is_text = Spelled.of(column.source_type).family in TEXTS
        return f"{quote(column.name)} {column.source_type}{f' COLLATE {quote(collation)}' * is_text} NULL"

    @cached_property
    def _collations(self) -> set[str]:
        """Newer MariaDBs list some only by their full names, and older ones say utf8 for utf8mb3."""
        rows = self.fetch("SELECT * FROM information_schema.collation_character_set_applicability")
        names = {value for row in rows for value in row if isinstance(value, str)}
        return names | {name.replace("utf8mb3_", "utf8_") for name in names}

    @cached_property
    def _work_tables(self) -> set[str]:
        """Stages and stand-ins. Those of the locked tables come and go only through this connection."""
        is_private = self.is_private(Table("", ()))
        return set() if is_private else {name for name in self._table_names() if name.startswith(_WORK)}

    def _alter(self, sql: str) -> None:
        with _translated():
            alter_without_waiting(self.connection, sql)

    def _wait_again(self) -> None:
        with suppress(HaulageError):
            self.execute(f"SET {LONG_WAIT}")

    def _checksum_sql(self, table: Table) -> str:
        values = []
        for column in table.columns:
            name = quote(column.name)
            exact = f"{name} + 0e0" if pa.types.is_floating(column.type) else name  # FLOAT shows six digits
            is_long = column.type in (TEXT, JSON, pa.binary())
            values.append(f"QUOTE({f'MD5({name})' if is_long else exact})")
        row = f"CAST(CONV(LEFT(MD5(CONCAT_WS(',', {', '.join(values)})), 15), 16, 10) AS UNSIGNED)"
        return f"SELECT CONCAT_WS(' ', count(*), sum({row})) AS `sum` FROM {self.name(table)}"

    def _table_names(self) -> list[str]:
        return [name for (name,) in self.fetch("SHOW TABLES")]

    def _refuse_slow_join(self, stage: Table, table: Table, key: tuple[str, ...]) -> None:
        """With no index, MariaDB compares every pair of rows."""
        staged, held = (self.value(f"SELECT count(*) FROM {self.name(each)}") for each in (stage, table))
        if staged * held > _MOST_PAIRS:
            raise HaulageError(
                f"{table.label} has no index on its key, and is too large to merge into without one. Run: "
                f"ALTER TABLE {self.name(table)} ADD INDEX ({create.terms_sql(table, create.lookup(key))})"
            )

    def _create(self, table: Table, parts: str, condition: str = "") -> None:
        if (name := self._hidden.get(table.name, table.name)).startswith(_WORK):
            self._work_tables.add(name)
        self.execute(
            f"CREATE {'TEMPORARY ' * self.is_private(table)}TABLE {condition}{self.name(table)} ({parts}) "
            "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4"
        )

    def _complete(self, table: Table) -> None:
        taken: set[str] = set()
        if self.connection.is_mariadb:
            unenforced = [check for check in table.checks if not check.validated]
            self._notes += [f"The check {c.name} is left out: MariaDB would enforce it" for c in unenforced]
            table = replace(table, checks=tuple(check for check in table.checks if check.validated))
        elif table.checks:
            taken = links.constraint_names(self.connection)
        changes = list(create.completion(self, table, taken))
        # InnoDB builds one full-text index at a time.
        apart = [change for change in changes if change.startswith("ADD FULLTEXT")]
        for clauses in filter(None, [", ".join(c for c in changes if c not in apart), *apart]):
            self.execute(f"ALTER TABLE {self.name(table)} {clauses}")
        self._notes += [
            f"The index {each.name} is left out: {each.reason}" for each in create.unenforced(table)
        ]

    def _hide(self, table: Table) -> None:
        self._hidden[table.name] = stand_in = f"{OWN_PREFIX}_new_{short_name(table.name)}"
        self.drop(Table(stand_in, ()))  # a run that was killed may have left one
        self._unfinished.add(table.name)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except MysqlError as error:
        if error.code in _LOST:
            raise Disconnected(str(error)) from None
        if error.code in CONTENDED:
            raise Contended(str(error)) from None
        if error.code in _ROW_FAULTS:
            raise Refused(str(error), error.code in _FOREIGN_KEY) from None
        raise


def open_target(address: Address) -> MysqlTarget:
    try:
        return MysqlTarget(address)
    except MysqlError as error:
        if address.is_helper and error.code in _SERVER_IS_FULL:
            raise RunLocally from None
        raise
