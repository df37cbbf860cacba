"""A connection for a load, and the translation of the server's errors."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from haulage.databases.postgres.connection import Connection, PostgresError, server_error, wait
from haulage.databases.target import Address, Contended, Disconnected, Refused, Session, Undefined
from haulage.errors import HaulageError

TEMPORARY = "pg_temp"
LOCK_NOT_AVAILABLE = "55P03"
_ROW_FAULTS = ("22", "23", "27", "44", "54000", "P0")  # SQLSTATE classes; the last is a trigger's RAISE
_SERVER_FAULTS = ("25", "40", "42501", "42P01", "53", "55", "57", "58")
_TIMED_OUT, _FOREIGN_KEY = "57014", "23503"
_CONTENDED = (LOCK_NOT_AVAILABLE, "40001", "40P01")  # a concurrent update; a deadlock
# Their detail is the whole stored row, with the columns that the load leaves out.
_SHOW_THE_ROW = ("23502", "23514", "44000")
_UNDEFINED = ("42883", "42704")  # a function; a type or the like


class PostgresSession(Session):
    """A server session of its own, whose commits are not synced until the merge."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        settings = {"statement_timeout": str(round((address.timeout or 0) * 1000))}
        settings["synchronous_commit"] = "off"  # what a crash loses of a stage is sent again
        self.connection = Connection(address.location, settings, address.is_helper)

    def execute(self, sql: str) -> int:
        with translated():
            return rows_in(wait(_run_one(self.connection.driver, sql)))

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with translated():
            return list(map(tuple, self.connection.fetch(sql)))

    def close(self) -> None:
        self.connection.close()

    def begin(self) -> None:
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")


async def _run_one(driver: Any, sql: str) -> str:
    """A prepared statement is never more than one, whatever the SQL that was put into it."""
    if ";" not in sql:
        return str(await driver.execute(sql))  # which spares a round trip
    statement = await driver.prepare(sql)
    await statement.fetch()
    return str(statement.get_statusmsg())


def rows_in(status: str) -> int:
    """Return the count that ends a command's status, as in "INSERT 0 5"."""
    last = status.rpartition(" ")[2]
    return int(last) if last.isdigit() else 0


@contextmanager
def translated(copying: bool = False) -> Iterator[None]:
    """Turn the server's errors into those that a `Session` raises."""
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


def lock_key(label: str) -> int:
    """Return the number of a table's advisory lock."""
    return int.from_bytes(hashlib.sha256(f"haulage {label}".encode()).digest()[:7])
