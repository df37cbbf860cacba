"""What the one merge (engine/load/) asks of a database. The defaults are standard SQL.

A load calls, in this order: `lock`; `describe`, `column_for` and `slot`, to plan; `prepare` and
`create_own`; then for each chunk, on any connection, `commit_chunk`; and last, in one
transaction, `begin_merge`, `create`, the merge's statements, `add_foreign_keys` and `finish`.
"""

import hashlib
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar

import pyarrow as pa

from haulage import progress
from haulage.databases import OWN_PREFIX, module_of
from haulage.databases.coercion import ColumnCoercion
from haulage.databases.spelling import Spelling
from haulage.errors import DataError, HaulageError
from haulage.reporting import release_receipts
from haulage.schema import TEXT, Catalog, Column, ForeignKey, Table
from haulage.source import Source


class Refused(DataError):
    """The database will not take some row of a statement. Other rows may be fine."""

    def __init__(self, message: str, by_foreign_key: bool = False) -> None:
        super().__init__(message)
        self.by_foreign_key = by_foreign_key


class Undefined(HaulageError):
    """A definition names a type or a function that the database lacks."""


class NeedsRowNumbers(Exception):
    """A bare stage broke a constraint of its table, and cannot tell which rows did. It is staged again."""


class Disconnected(HaulageError):
    """The connection was lost. If that was during a commit, its outcome is unknown."""


class Contended(HaulageError):
    """The merge needs a lock that another transaction holds. Waiting could deadlock, so it must start again."""


class Access(IntEnum):
    """What a merge does to an existing table. Each needs more to be kept out than the one before."""

    APPEND = 1  # it inserts rows, whatever the table holds
    INSERT = 2  # what it inserts depends on the table's rows, so no one else may write any
    CHANGE = 3  # it also updates or deletes, so no one else may lock a row or come to refer to one
    ALTER = 4  # it also adds columns


Locks = Sequence[tuple[Table, Access]]
Reference = tuple[Table, ForeignKey]  # a child table with its key


@dataclass(frozen=True, repr=False)
class Address:
    """All that another process needs to connect."""

    location: str
    timeout: float | None = None  # seconds, for each statement and each wait for a lock
    dry_run: bool = False  # nothing may be left behind: own tables are temporary, and no file is made
    is_helper: bool = False  # it only stages rows, and may raise `RunLocally` if the server is full

    def open(self) -> "Target":
        release_receipts()  # an earlier step of this job may hold the locks that this one wants
        target: Target = module_of(self.location, "target").open_target(self)
        return target


class Target(Spelling, ABC):
    """One connection, with no transaction unless `begin` starts one.

    Any statement raises `Refused` where a row's values are at fault, `Contended` and `Disconnected`.
    """

    transactional_ddl: ClassVar[bool] = True  # if not, tables are made first and dropped after a failure
    row_id: ClassVar[str | None] = None  # a bare stage's hidden column, by which `adopt` orders the rows
    pours: ClassVar[bool] = False  # `send` also fills a user's table, in the merge's transaction
    keeps_orphans: ClassVar[bool] = False  # a restored table may break its foreign keys, as its source did
    is_remote: ClassVar[bool] = True  # another machine can connect
    keeps_order: ClassVar[bool] = True  # users see a keyless table's rows in the order of their insertion

    def __init__(self, address: Address) -> None:
        self.address = address
        self._attempts = itertools.count()
        self._own_names: dict[str | None, list[str]] = {}
        self._own_columns: dict[tuple[str, pa.DataType], Column] = {}

    # The connection

    @abstractmethod
    def execute(self, sql: str) -> int:
        """Run one statement. Returns how many rows it changed."""

    @abstractmethod
    def fetch(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def close(self) -> None:
        """Also ends any transaction, uncommitted, and gives up the locks."""

    @abstractmethod
    def lock(self, tables: Sequence[Table]) -> None:
        """Wait until no other import loads these tables, which need not exist. Lasts until `close`."""

    def begin(self) -> None:
        self.execute("BEGIN")

    @abstractmethod
    def begin_merge(self, locks: Locks, retries: int) -> None:
        """Begin the transaction that writes to these existing tables, and keep other writers out as they need.

        Until it ends, no statement may wait for a lock in a way that could make another transaction the
        victim of a deadlock: it raises `Contended` instead. `retries` is how often that has happened.
        """

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        """With no transaction open, this does nothing."""
        self.execute("ROLLBACK")

    @contextmanager
    def attempt(self, keep: bool = True) -> Iterator[None]:
        """A savepoint: undone after a `Refused`, or always unless `keep`. Attempts nest."""
        name = f"attempt_{next(self._attempts)}"
        self.execute(f"SAVEPOINT {name}")
        try:
            yield
        except Refused:
            self.execute(f"ROLLBACK TO SAVEPOINT {name}")
            self.execute(f"RELEASE SAVEPOINT {name}")
            raise
        if not keep:
            self.execute(f"ROLLBACK TO SAVEPOINT {name}")
        self.execute(f"RELEASE SAVEPOINT {name}")

    def probing(self) -> AbstractContextManager[None]:
        """Surrounds the trial writes that find refused rows. No foreign key may hide another fault in them."""
        return nullcontext()

    def run_together(self, statements: Sequence[str]) -> list[int]:
        """Run statements on tables that refer to each other. Returns how many rows each changed.

        The merge has checked their foreign keys.
        """
        return [self.execute(statement) for statement in statements]

    def check_deferred(self) -> None:
        """Raise now what constraints would raise at the commit."""
        return

    def loading(self, tables: Sequence[Table]) -> AbstractContextManager[None]:
        """Surrounds the whole load into these existing tables."""
        return nullcontext()

    # Tables and types

    def placed(self, table: Table) -> Table:
        """The table under the namespace and name that it has here. Refuses one that cannot be."""
        return table

    @abstractmethod
    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        """Each placed table as it exists, or None. Names match as the database matches them."""

    @abstractmethod
    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        """For each existing table, every foreign key that a change to one of its rows can set off.

        A key with no columns stands for one whose rows cannot be matched: any row of its table may refer.
        """

    def sees_all_references(self) -> bool:
        """Whether `referring` finds every foreign key, whatever this user's rights."""
        return True

    def take_spellings(self, table: Table, stage: Table, names: Sequence[str], is_key: bool) -> None:
        """Where a row of the table has a staged row's values in these columns, but spelled otherwise, copy its spelling.

        Only a database that keeps times as text needs this.
        """

    def partition_columns(self, table: Table) -> list[str]:
        """The columns by which an update may move a row to another partition, if a foreign key can refer to one."""
        return []

    def has_heirs(self, table: Table) -> bool:
        """Whether statements on it also reach the rows of other tables, as with inheritance."""
        return False

    @abstractmethod
    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        """For each existing table, whether a trigger or rule may make a write do other than it says."""

    def version(self, table: Table, source: Source) -> object | None:
        """A token for `is_unchanged`, or None if there can be none.

        `source` has this table open, and is about to read it. `before_reading` was called before it opened.
        """
        return None

    def before_reading(self) -> None:
        """Note the moment, for `version`."""
        return

    def is_unchanged(self, table: Table, version: Any, rows: int) -> bool:
        """Under the merge's lock: whether the table surely still has just those rows that the source read."""
        return False

    def may_alter_rows(self, table: Table) -> bool:
        """Whether a trigger could mend a row before the table's constraints see it. The table exists."""
        return True

    def may_read(self, table: Table) -> bool:
        return True

    @abstractmethod
    def column_for(self, column: Column) -> Column:
        """Another dialect's column with a `source_type` of this one's, and the `type` that `describe`
        would then give. Raises `DataError` if no type holds its values."""

    def handier_column(self, column: Column) -> Column | None:
        """As `column_for`, with a type that serves users better but holds only most values."""
        return None

    @abstractmethod
    def slot(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        """How this column takes the values of the input's column `given`."""

    @abstractmethod
    def create(self, table: Table) -> None:
        """A table in this dialect, with its keys, checks and indexes."""

    def prepare(self, tables: Sequence[Table], catalog: Catalog) -> list[str]:
        """Make the missing schemas, types and sequences of new tables. Returns SQL that undoes it."""
        return []

    def add_column(self, table: Table, column: Column) -> None:
        self.execute(f"ALTER TABLE {self.name(table)} ADD {self.column_sql(column)}")

    def add_foreign_keys(self, table: Table, keys: Iterable[tuple[ForeignKey, Table]]) -> None:
        """To a new table, once all are loaded. Each key comes with its parent."""
        for key, parent in keys:
            self.execute(f"ALTER TABLE {self.name(table)} ADD {self.foreign_key_sql(key, parent)}")

    def finish(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        """Move a loaded table's sequences past its rows and the catalog's values. Returns warnings."""
        return []

    def can_adopt(self, table: Table) -> bool:
        """Whether this new table can be made of a bare stage. Then `add_foreign_keys` must check its rows."""
        return False

    def create_bare(self, stage: Table) -> None:
        """An own table that is durable, with NOT NULL and generated columns."""
        raise NotImplementedError

    def adopt(self, stage: Table, table: Table) -> None:
        """As `create`, with the rows of a bare stage, which is then gone."""
        raise NotImplementedError

    # Haulage's own tables

    @abstractmethod
    def own_namespace(self, beside: Table, ledger: str | None = None) -> str | None:
        """Where to keep a table's stages, or else the ledger or mark of this name. A dry run's stages are private."""

    @property
    def private_namespace(self) -> str | None:
        """Where temporary tables go, if they cost less than others and this role may make them."""
        return None

    def is_private(self, own: Table) -> bool:
        """Whether it is temporary, for want of a right to create tables: no other connection sees it."""
        return False

    @abstractmethod
    def names_like(self, table: Table) -> list[str]:
        """The tables in this one's namespace whose names start with its name."""

    def create_own(self, stage: Table) -> None:
        """With its unique keys and no other constraint. A primary key only says that rows will be looked up by it."""
        self.execute(f"CREATE TABLE {self.name(stage)} ({self.own_columns_sql(stage)})")

    def drop(self, table: Table) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.name(table)}")

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        """Whatever `send` can do ahead, with no connection and on another thread."""
        return rows

    @abstractmethod
    def send(self, stage: Table, encoded: Any) -> int:
        """Bulk-load rows, which have the `type` and `form` of the stage's columns that are not generated.

        Returns how many the database says that it wrote.
        """

    def commit_chunk(self, stage: Table, encoded: Any, note: str | None) -> int:
        """Run the statement `note` and send the rows, in a transaction of their own."""
        with self.transaction():
            if note:
                self.execute(note)
            return self.send(stage, encoded)

    def create_mark(self, mark: Table) -> None:
        """Make the durable own table that `write_mark` fills, unless it exists."""
        if not self.exists(mark):
            self.create(replace(mark, columns=(self.own_column("text", TEXT),), dialect=self.dialect))

    def write_mark(self, mark: Table, text: str) -> None:
        """Store a text that commits with the open transaction."""
        self.execute(f"DELETE FROM {self.name(mark)}")
        self.execute(f"INSERT INTO {self.name(mark)} ({self.quote('text')}) VALUES ({self.literal(text)})")

    def read_mark(self, mark: Table) -> str | None:
        return (
            self.value(f"SELECT {self.quote('text')} FROM {self.name(mark)}") if self.exists(mark) else None
        )

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        """Before the merge begins: these columns will be joined on. May have been done already."""
        return

    def index_for_probes(self, stage: Table, column: str) -> None:
        """Inside the merge's transaction: many small ranges of this column are about to be read."""
        return

    # Built on the above

    def run_in_turn(self, statements: Sequence[str]) -> list[int] | Refused:
        """Run them one by one, for their counts. If a foreign key stops one, undo them all and return its error."""
        try:
            with self.attempt():
                return [self.execute(statement) for statement in statements]
        except Refused as error:
            if not error.by_foreign_key:
                raise
            return error

    def waiting(self, place: str) -> Iterator[None]:
        """Yields for each try for a lock, until the time is up."""
        began = time.monotonic()
        while True:
            yield
            if self.address.timeout and time.monotonic() - began > self.address.timeout:
                raise HaulageError(f"another import is still loading {place}. Allow more time with --timeout")
            progress.advance(0)
            time.sleep(0.05)

    def wait_for_lock(self, sql: str, place: str) -> None:
        """`sql` tries to take it, and gives true if it did."""
        any(self.value(sql) for _ in self.waiting(place))

    def value(self, sql: str) -> Any:
        rows = self.fetch(sql)
        return rows[0][0] if rows else None

    def any_row(self, origin: str) -> bool:
        """`origin` is what follows FROM."""
        return bool(self.value(f"SELECT CASE WHEN EXISTS (SELECT 1 FROM {origin}) THEN 1 ELSE 0 END"))

    def count(self, origin: str) -> int:
        return int(self.value(f"SELECT count(*) FROM {origin}"))

    def exists(self, own: Table) -> bool:
        return own.name in self.names_like(own)

    def create_if_missing(self, own: Table) -> None:
        """For a table that all loads share. Another import may be creating it too."""
        if not self.exists(own):
            with suppress(Refused), self.attempt() if self.transactional_ddl else nullcontext():
                self.create(own)

    def had_own(self, own: Table) -> bool:
        """Whether a name began with this table's when its namespace was first looked at, which is after `lock`."""
        if own.namespace not in self._own_names:
            self._own_names[own.namespace] = self.names_like(Table(OWN_PREFIX, (), own.namespace))
        return any(name.startswith(own.name) for name in self._own_names[own.namespace])

    def own_column(self, name: str, kind: pa.DataType) -> Column:
        if (name, kind) not in self._own_columns:
            self._own_columns[name, kind] = self.column_for(Column(name, kind))
        return self._own_columns[name, kind]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except BaseException:
            with suppress(HaulageError):
                self.rollback()
            raise
        self.commit()


def references_to(table: Table, children: Iterable[Table]) -> list[Reference]:
    """The foreign keys of these tables that name `table` as their parent."""
    return [(child, key) for child in children for key in child.foreign_keys if key.parent == table.label]


def short_name(text: str) -> str:
    """Stands for any text where a server limits a name's length or letters."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]
