"""Databases. A new one is a module or folder here and a line in `BACK_ENDS`."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from haulage.job.read import Read

if TYPE_CHECKING:  # it loads pyarrow, which a front that only asks for a back end's name can do without
    from haulage.source import Source

# Each back end has a `source` module with `open_source(read)`, a `target` module and a `dialect` module.
BACK_ENDS = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "sqlite": "sqlite",
    "mysql": "mysql",
    "mariadb": "mysql",
    "mssql": "mssql",
}
DIALECT_FOLDERS = {"postgres": "postgres", "sqlite": "sqlite", "mysql": "mysql", "tsql": "mssql"}
# Haulage's own tables and schemas in a database (ledgers, staging) start with this, and are never exported.
OWN_PREFIX = "_haulage"
CONNECT_SECONDS = 30
SQLITE_EXTENSIONS = (".sqlite", ".sqlite3", ".db")
_CONNECTION_STRING = r"(?:^|;)\s*(?:server|data source)\s*=.*;|;\s*server\s*="


def back_end_of(location: object) -> str | None:
    """Which database a URL, connection string or path names, if any."""
    if not isinstance(location, str):
        return None
    if scheme := re.match(r"([a-z][a-z0-9]+)(?:\+\w+)?://", location, re.IGNORECASE):
        return BACK_ENDS.get(scheme[1].lower())
    if re.search(_CONNECTION_STRING, location, re.IGNORECASE):
        return "mssql"
    return "sqlite" if location.lower().endswith(SQLITE_EXTENSIONS) else None


def is_connection_string(text: str) -> bool:
    """Return whether the text is a database's list of `key=value;` settings."""
    return "://" not in text and bool(re.search(_CONNECTION_STRING, text, re.IGNORECASE))


def database_file(location: object) -> Path | None:
    """Return the path of the database that a location names, if that database is a file."""
    if not isinstance(location, str) or back_end_of(location) != "sqlite":
        return None
    path: Path = module_of(location, "connection").path_of(location)
    return path


def dialect_names() -> list[str]:
    """List the SQL dialects of the databases."""
    return list(DIALECT_FOLDERS)


def dialect_at(location: object) -> str | None:
    """Return the SQL dialect of the database that a location names, if it names one."""
    folder = back_end_of(location)
    return next((name for name, own in DIALECT_FOLDERS.items() if own == folder), None)


def dialect_module(dialect: str, module: str) -> ModuleType | None:
    """Import a module from the folder of the database with this dialect, if there is such a database."""
    if dialect not in DIALECT_FOLDERS:
        return None
    return importlib.import_module(f"{__name__}.{DIALECT_FOLDERS[dialect]}.{module}")


def module_of(location: str, role: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{back_end_of(location)}.{role}")


def open_database(read: Read) -> "Source":
    source: Source = module_of(read.source, "source").open_source(read)
    return source
