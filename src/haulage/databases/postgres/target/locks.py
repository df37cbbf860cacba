"""Takes a merge's table locks so that an application is never the victim of a deadlock with it.

PostgreSQL looks for a deadlock once, when a transaction has waited for `deadlock_timeout`, and ends
that transaction. So whoever waits for Haulage is safe if Haulage is not itself waiting at that moment.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from haulage.databases.postgres.connection import PostgresError, qualified
from haulage.databases.postgres.target.session import (
    LOCK_NOT_AVAILABLE,
    PostgresSession,
    lock_key,
    translated,
)
from haulage.databases.target import Access, Locking, Locks, wait_for_lock
from haulage.schema import Table

_SORT_MEMORY_KB = {"work_mem": 64 << 10, "maintenance_work_mem": 96 << 10}

_MODES = {
    Access.APPEND: "ROW EXCLUSIVE",
    Access.INSERT: "SHARE ROW EXCLUSIVE",
    Access.CHANGE: "EXCLUSIVE",  # which also stops SELECT FOR UPDATE, and the check of a new child's key
    Access.ALTER: "ACCESS EXCLUSIVE",
}
_LATER_WAIT_MS = 5  # for a row, or a table that a trigger writes
_TABLES = """
SELECT relkind <> 'f' AND has_table_privilege(oid, 'UPDATE,DELETE,TRUNCATE'), relkind = 'v',
       (WITH RECURSIVE below (id) AS (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid
            UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = id
        ) SELECT count(*) FROM below)
FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place) JOIN pg_class c ON oid = name::regclass ORDER BY place
"""


@dataclass(frozen=True)
class _Lock:
    """One LOCK TABLE statement."""

    name: str
    mode: str
    is_view: bool
    descendants: int  # which are locked with it, one by one


class PostgresLocking(Locking):
    """Advisory locks against imports, and table locks against writers."""

    def __init__(self, session: PostgresSession) -> None:
        self.session, self._connection = session, session.connection
        self._first: list[str] = []  # the tables that it had to give way for, and waits for first next time

    def exclude_imports(self, tables: Sequence[Table]) -> None:
        with suppress(PostgresError):  # so that the server stops working for a client that was killed
            self._connection.execute("SET client_connection_check_interval = 1000")
        for label in sorted({table.label.casefold() for table in tables}):
            try_lock = partial(self.session.value, f"SELECT pg_try_advisory_lock({lock_key(label)})")
            wait_for_lock(try_lock, self.session.address, label)

    def begin_merge(self, locks: Locks, retries: int) -> None:
        with translated():
            self._begin(locks)
        self.session.execute("SET LOCAL synchronous_commit TO DEFAULT")
        for name, least in _SORT_MEMORY_KB.items():
            self.session.fetch(
                f"SELECT set_config(name, greatest(setting::int, {least})::text, true) "
                f"FROM pg_settings WHERE name = '{name}'"
            )

    def _begin(self, locks: Locks) -> None:
        """Begin a transaction that holds the locks. Raises LOCK_NOT_AVAILABLE if it must give way."""
        connection = self._connection
        described = connection.fetch(_TABLES, [qualified(table) for table, _ in locks]) if locks else []
        wanted, is_shut_out = [], True
        for (table, access), (may_lock, is_view, descendants) in zip(locks, described, strict=True):
            if may_lock:
                wanted.append(_Lock(qualified(table), _MODES[access], is_view, descendants))
            elif access > Access.APPEND:
                is_shut_out = False
        # A role that may only insert cannot lock. One snapshot then makes its reads agree with each other,
        # and the table's unique keys stop a row that another writer adds meanwhile.
        level = "READ COMMITTED" if is_shut_out else "REPEATABLE READ"
        patience_ms = connection.value(
            "SELECT setting::int / 2 FROM pg_settings WHERE name = 'deadlock_timeout'"
        )
        connection.execute(f"BEGIN ISOLATION LEVEL {level}")
        ranks = {name: place for place, name in enumerate(self._first, 1)}
        wanted.sort(key=lambda lock: (-ranks.get(lock.name, 0), lock.name))
        if wanted:
            self._take(wanted, time.monotonic() + patience_ms / 1000)
        connection.execute(f"SET LOCAL lock_timeout = {_LATER_WAIT_MS}")

    def _take(self, wanted: list[_Lock], deadline: float) -> None:
        first = wanted[0]
        if not first.is_view:  # with nothing held yet, this wait may be as long as it must
            self._connection.execute(f"LOCK TABLE ONLY {first.name} IN {first.mode} MODE")
        for lock in wanted:
            wait_ms = max(1, int((deadline - time.monotonic()) * 1000 / (1 + lock.descendants)))
            try:
                self._connection.execute(
                    f"SET LOCAL lock_timeout = {wait_ms}; LOCK TABLE {lock.name} IN {lock.mode} MODE"
                )
            except PostgresError as error:
                if error.sqlstate == LOCK_NOT_AVAILABLE:
                    self._first.append(lock.name)
                raise
