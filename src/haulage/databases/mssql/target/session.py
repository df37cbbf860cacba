"""A connection for a load, its locks, and the translation of the server's errors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from haulage.databases.mssql.connection import ROLLBACK, Connection, SqlServerError, qualified
from haulage.databases.target import (
    Access,
    Address,
    Contended,
    Disconnected,
    Locking,
    Locks,
    Refused,
    Session,
    short_name,
    wait_for_lock,
)
from haulage.errors import DataError, HaulageError
from haulage.schema import Table

TEMPORARY = "#"  # as a namespace
COUNTED = "SELECT @rows;"  # ends a batch whose count is not that of its last statement
_ROW_FAULTS, _KEY_TOO_LONG, _CONSTRAINT, _TIMED_OUT = ("22", "23"), 1946, 547, "HYT00"

_DEADLOCK = 1205

_LOCK = "@Resource = N'haulage {}', @LockOwner = 'Session'"


class SqlServerSession(Session):
    """The driver pools sessions, so this one gives up what it holds when it closes."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.connection = Connection(address.location, address.timeout)
        self.closing = ExitStack()  # what else ends with the session
        self.locks: list[str] = []
        self.temporary: set[str] = set()  # the names of its temporary work tables
        self.written: Sequence[Table] = ()  # by the merge

    def execute(self, sql: str) -> int:
        if sql.endswith(COUNTED):
            return int(self.value(sql))
        with self.translated():
            return self.connection.execute(sql)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self.translated():
            return self.connection.fetch(sql)

    def close(self) -> None:
        self.connection.close(" ".join(f"EXEC sp_releaseapplock {lock};" for lock in self.locks))
        self.closing.close()

    def begin(self) -> None:
        self.execute("BEGIN TRANSACTION")

    def rollback(self) -> None:
        self.execute(ROLLBACK)

    @contextmanager
    def savepoint(self, keep: bool = True) -> Iterator[None]:
        name = f"attempt_{next(self._savepoints)}"
        self.execute(f"SAVE TRANSACTION {name}")
        try:
            yield
        except Refused:
            self.execute(f"ROLLBACK TRANSACTION {name}")
            raise
        if not keep:
            self.execute(f"ROLLBACK TRANSACTION {name}")

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turn the server's errors into those that a `Session` raises."""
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


class SqlServerLocking(Locking):
    """Application locks against imports, and table locks against writers."""

    def __init__(self, session: SqlServerSession) -> None:
        self.session = session

    def exclude_imports(self, tables: Sequence[Table]) -> None:
        for label in sorted({table.label.casefold() for table in tables}):
            lock = _LOCK.format(short_name(label))
            asked = f"EXEC @answer = sp_getapplock {lock}, @LockMode = 'Exclusive', @LockTimeout = 0"
            sql = f"DECLARE @answer int; {asked}; SELECT IIF(@answer < 0, 0, 1)"
            wait_for_lock(partial(self.session.value, sql), self.session.address, label)
            self.session.locks.append(lock)

    def begin_merge(self, locks: Locks, retries: int) -> None:
        """The server ends the session with the lower priority in a deadlock."""
        self.session.written = [table for table, _ in locks]
        self.session.execute("SET DEADLOCK_PRIORITY LOW")
        self.session.begin()
        for name in sorted(qualified(table) for table, access in locks if access > Access.APPEND):
            self.session.fetch(f"SELECT TOP (1) 1 FROM {name} WITH (TABLOCKX, HOLDLOCK)")
