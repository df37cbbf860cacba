"""Databases. A new one is a module or folder here and a line in `BACK_ENDS`."""

import importlib
import re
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


def back_end_of(location: object) -> str | None:
    """Which database a URL, connection string or path names, if any."""
    if not isinstance(location, str):
        return None
    if location.startswith("waypoint:"):
        return "waypoint"
    if scheme := re.match(r"([a-z][a-z0-9]+)(?:\+\w+)?://", location, re.IGNORECASE):
        return BACK_ENDS.get(scheme[1].lower())
    if re.search(r"(?:^|;)\s*(?:server|data source)\s*=.*;|;\s*server\s*=", location, re.IGNORECASE):
        return "mssql"
    return "sqlite" if location.lower().endswith(SQLITE_EXTENSIONS) else None


def module_of(location: str, role: str) -> ModuleType:
    if back_end_of(location) == "waypoint":
        return importlib.import_module(f"haulage.waypoints.{role}")
    return importlib.import_module(f"{__name__}.{back_end_of(location)}.{role}")


def open_database(read: Read) -> "Source":
    source: Source = module_of(read.source, "source").open_source(read)
    return source
