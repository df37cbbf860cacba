"""What SQLite's tables and views stand for."""

import sqlite3

from haulage.coverage import ALL, Coverage
from haulage.databases.coverage import Relations
from haulage.databases.sqlite.connection import explained
from haulage.databases.sqlite.syntax import SYNTAX

_RELATION = "SELECT type, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"


class SqliteRelations(Relations):
    """Finds what SQLite's tables and views stand for."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(SYNTAX.name)
        self._connection = connection

    def named(self, name: tuple[str, ...]) -> Coverage:
        with explained(f"reading {name[-1]}"):
            found = self._connection.execute(_RELATION, [name[-1]]).fetchall()
        if not found:
            return super().named(name)
        kind, definition = found[0]
        return ALL if kind == "table" else self.selected(definition)
