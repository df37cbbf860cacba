"""Keeps other writers out of a merge's way, so that none is the victim of a deadlock with it.

InnoDB ends the smaller transaction of a deadlock, which is never the merge. So the merge never waits for
a row. On a busy table it could then never finish, unless the other writers are held back first.
"""

import select
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from haulage.databases.mysql.connection import Connection, MysqlError

_MOST_GATES = 16  # each is a connection
_DRAIN_SECONDS = 0.05
_QUERY = 3  # the protocol's command


def hold_back_writers(connection: Connection, tables: Sequence[str], retries: int, held: ExitStack) -> None:
    """Make new writers of these tables wait until `held` closes, which must be once the transaction has ended."""
    ungated = list(tables)
    if connection.is_mariadb and len(tables) <= _MOST_GATES:
        gates = [_close_gate(connection, table, held) for table in tables]
        time.sleep(min(_DRAIN_SECONDS * retries, 1))  # for the transactions that are under way
        # A gate that works gets no answer. One for which the user lacks the right has been refused by now.
        ungated = [table for table, gate in zip(tables, gates, strict=True) if not gate or _is_answered(gate)]
    for table in ungated:
        nowait = "" if connection.is_mariadb else " NOWAIT"
        connection.execute(f"SELECT count(*) FROM {table} FOR UPDATE{nowait}")


def _close_gate(connection: Connection, table: str, held: ExitStack) -> Connection | None:
    """Returns the connection that is the gate, or None if the server has none to spare.

    The merge registers as a writer of the table. A second connection then asks for the whole table, and
    waits behind the merge. Later writers queue behind that request, while readers pass it.
    """
    # With a timeout of 0, the server fails a statement that skips a row.
    register = f"SELECT 1 FROM {table} LIMIT 1 FOR UPDATE /*M!100600 SKIP LOCKED */"
    connection.execute(f"SET STATEMENT innodb_lock_wait_timeout = 1 FOR {register}")
    with suppress(MysqlError):
        gate = held.enter_context(closing(Connection(connection.url)))
        gate.execute("SET autocommit = 0, innodb_table_locks = 1, innodb_lock_wait_timeout = 604800")
        with gate.translated():
            gate.driver._execute_command(_QUERY, f"LOCK TABLES {table} WRITE CONCURRENT")
        return gate
    return None


def _is_answered(gate: Connection) -> bool:
    return bool(select.select([gate.driver._sock], [], [], 0)[0])
