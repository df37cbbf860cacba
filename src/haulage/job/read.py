"""What to read: a source and the selection from it."""

from typing import Any

from haulage.errors import UsageError
from haulage.job.file_input import FileInput
from haulage.job.options import REQUIRED, location, not_negative, option, options, sql_list
from haulage.job.scope import Scope
from haulage.job.shape import Shape
from haulage.job.waypoint import WaypointInput


@options
class Read(FileInput, Scope, WaypointInput, Shape):
    source: Any = option(
        REQUIRED, "A database URL, or files: a path, glob, folder, export, store URL or -.",
        flags=(), parse=location, location=True,
    )  # fmt: skip
    tables: tuple[str, ...] = option(
        (), "Only this table (default: all). For plain files, names the one table.", "NAME",
        flags=("-t", "--table"),
    )  # fmt: skip
    exclude: tuple[str, ...] = option(
        (), "Leave out a table or a column, or files or sheets by name or pattern.", "TABLE[.COL]"
    )
    query: str | None = option(None, "Read the result of a query, in the source's own SQL.", "SQL")
    columns: str | None = option(
        None, "Columns, dotted paths (meta.created) or DuckDB expressions.", "LIST", parse=sql_list
    )
    where: str | None = option(None, "Only rows that match, in the source's own SQL.", "SQL")
    order_by: str | None = option(None, "Row order, within each partition.", "LIST", parse=sql_list)
    limit: int | None = option(None, "At most this many rows of each table.", "N", parse=not_negative)
    no_snapshot: bool = option(False, "Read in short statements, not under one snapshot.")
    trust_sql: bool = option(False, "Run SQL recorded in an export even if it is not plainly harmless.")
    source_credentials: dict[str, str] = option(
        {}, "Settings for the source's object store, in place of the environment's.", flags=(), secret=True
    )

    def __post_init__(self) -> None:
        self.check_scope()
        if self.query and len(self.tables) > 1:
            raise UsageError("--query gives one table, so it takes at most one --table, as its name")

    @property
    def named_query(self) -> tuple[str, str]:
        """The query's table name, and its SQL as it can stand inside brackets."""
        return next(iter(self.tables), "query"), (self.query or "").strip().rstrip(";")
