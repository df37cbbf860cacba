"""Finds the full-text tables that a restore would pair with the wrong records.

A full-text row is tied to its record by a rowid. A table with no INTEGER PRIMARY KEY has that in no column, so its
rows are numbered anew when they are loaded.
"""

import sqlite3

from haulage.databases.sqlite.ddl_text import module_option, read_module
from haulage.sql import Expr

_ROWID_NAMES = ("rowid", "oid", "_rowid_")
_RENUMBERED = """
SELECT name FROM pragma_table_list list WHERE schema = 'main' AND CASE WHEN type = 'table' AND NOT wr THEN
    (NOT EXISTS (SELECT 1 FROM pragma_table_info(list.name) WHERE pk)
     OR EXISTS (SELECT 1 FROM pragma_index_list(list.name) WHERE origin = 'pk'))
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(list.name) info WHERE lower(info.name) = 'rowid') END
"""
_VIEW = "SELECT sql FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"


def renumbered_tables(connection: sqlite3.Connection) -> set[str]:
    """Return the names, in folded case, of the tables whose rowids are in no column."""
    return {name.casefold() for (name,) in connection.execute(_RENUMBERED)}


def is_unrestorable_index(connection: sqlite3.Connection, sql: str) -> bool:
    """Tell whether a virtual table stores no text of its own, and its rowids may not find their records again."""
    module, arguments = read_module(sql)
    content = module_option(arguments, "content")
    if module not in ("fts4", "fts5") or content is None:
        return False
    if not content:  # nothing says which table a contentless one indexes
        return module_option(arguments, "contentless_unindexed") != "1"
    if view := connection.execute(_VIEW, [content]).fetchone():
        return any(map(Expr(view[0], "sqlite").has_name, _ROWID_NAMES))
    link = module_option(arguments, "content_rowid") or "rowid"
    return link.lower() in _ROWID_NAMES and content.casefold() in renumbered_tables(connection)
