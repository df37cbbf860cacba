"""A connection whose waits can be cancelled."""

import math
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

import pyarrow as pa

from haulage import progress
from haulage.databases import CONNECT_SECONDS
from haulage.databases.mssql.address import connection_string
from haulage.databases.mssql.dialect import DIALECT
from haulage.errors import HaulageError, import_extra
from haulage.secrets import redact, scrub
from haulage.source import BATCH_BYTES

mssql_python = import_extra("mssql_python", "mssql")

T = TypeVar("T")
DEFAULT_SCHEMA = "dbo"
_PATIENCE_SECONDS = 0.25
_MOST_VALUES = 1 << 18  # in a batch
# No value may depend on the login's settings, and a refused row must leave its transaction usable.
_SESSION = """
SET ANSI_NULLS, ANSI_NULL_DFLT_ON, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON;
SET IMPLICIT_TRANSACTIONS, NOCOUNT, NUMERIC_ROUNDABORT, XACT_ABORT OFF;
SET TEXTSIZE 2147483647;
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
"""
_USUAL_ISOLATION = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"  # a pool's reset keeps the last user's
ROLLBACK = "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION"
quote, literal, qualified = DIALECT.quote, DIALECT.literal, DIALECT.table


class SqlServerError(HaulageError):
    """An error from the server or the driver."""

    def __init__(self, message: str, sqlstate: str = "", number: int = 0) -> None:
        super().__init__(message)
        self.sqlstate, self.number = sqlstate, number


class Connection:
    """Runs one statement at a time: the next ends a read that was abandoned."""

    def __init__(self, location: str, timeout: float | None = None) -> None:
        self._seconds = math.ceil(timeout or 0)
        try:
            self._driver = mssql_python.connect(
                connection_string(location), autocommit=True, timeout=CONNECT_SECONDS
            )
        except (mssql_python.Error, RuntimeError, ValueError) as error:
            raise SqlServerError(f"cannot connect to {redact(location)}: {scrub(_cause(error))}") from None
        self._driver.timeout = self._seconds
        self._cursor: Any = None
        self._thread = futures.ThreadPoolExecutor(1)
        self.execute(_SESSION)

    def execute(self, sql: str) -> int:
        """Returns how many rows its last statement changed. A later statement's error comes with its result."""
        cursor = self._start(sql)
        changed = cursor.rowcount
        while self._wait(cursor.nextset):
            changed = cursor.rowcount
        return max(int(changed), 0)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        """Return the rows of the first result that a batch gives."""
        cursor = self._start(sql)
        while not cursor.description and self._wait(cursor.nextset):
            pass
        rows = list(map(tuple, self._wait(cursor.fetchall)))
        self._wait(cursor.nextset)
        return rows

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        cursor, count = self._start(sql), 1
        while len(batch := self._wait(cursor.arrow_batch, count)):
            yield batch
            fitting = count * BATCH_BYTES // max(batch.nbytes, 1)
            count = max(1, min(8 * count, fitting, _MOST_VALUES // batch.num_columns))

    def copy(self, name: str, rows: pa.RecordBatch) -> None:
        """Bulk-copy rows. The driver does this on a connection of its own, which sees only committed tables."""
        copied = self._wait(
            self._new_cursor().bulkcopy_arrow,
            name,
            rows,
            timeout=self._seconds,
            keep_nulls=True,
            table_lock=True,
        )
        if copied["rows_copied"] != len(rows):
            raise SqlServerError(
                f"SQL Server took {copied['rows_copied']:,} of {len(rows):,} rows of a bulk copy"
            )

    def close(self, farewell: str = "") -> None:
        """Roll back, run `farewell` and disconnect. The driver pools sessions, so this one must give up what it holds."""
        with suppress(mssql_python.Error, RuntimeError):
            cursor = self._new_cursor().execute(
                f"{ROLLBACK}; {_USUAL_ISOLATION}; {farewell}", use_prepare=False
            )
            while cursor.nextset():
                pass
        with suppress(mssql_python.Error, RuntimeError):
            self._driver.close()
        self._thread.shutdown()

    def _start(self, sql: str) -> Any:
        if "\0" in sql:
            raise SqlServerError("SQL cannot hold a NUL character")
        # Not prepared, or its settings, transactions and temporary tables would end with the statement.
        return self._wait(self._wait(self._new_cursor).execute, sql, use_prepare=False)

    def _new_cursor(self) -> Any:
        if self._cursor:
            self._cursor.close()
        self._cursor = self._driver.cursor()
        return self._cursor

    def _wait(self, call: Callable[..., T], *arguments: Any, **settings: Any) -> T:
        future = self._thread.submit(call, *arguments, **settings)
        try:
            while futures.wait([future], _PATIENCE_SECONDS).not_done:
                progress.advance(0)  # raises if the job was cancelled
        except BaseException:
            with suppress(mssql_python.Error):
                self._cursor.cancel()
            futures.wait([future])
            raise
        try:
            return future.result()
        except (mssql_python.Error, RuntimeError, ValueError) as error:  # the last two, from bulk copy
            state, number = getattr(error, "sqlstate", None), getattr(error, "native_error", None)
            raise SqlServerError(scrub(f"SQL Server: {_cause(error)}"), state or "", number or 0) from None


def _cause(error: Exception) -> str:
    text = getattr(error, "ddbc_error", None) or getattr(error, "driver_error", None) or str(error)
    return text.replace("[Microsoft]", "").replace("[SQL Server]", "")
