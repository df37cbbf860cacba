"""Plain files as a source of tables.

`finding/` lists the files and groups them into tables. `table` infers a table's columns and plans its scan,
and `parts` runs that in workers, with the readers of `haulage.formats`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from haulage.coverage import Coverage
from haulage.errors import UsageError
from haulage.job.read import Read
from haulage.schema import LeftOut
from haulage.source import Source

if TYPE_CHECKING:
    from haulage.file_source.finding.listing import FileListing

RunTasks = Callable[
    [Iterable[Callable[[], Any]]], Iterator[Any]
]  # runs tasks on the workers; results in order
ELSEWHERE = "the source names only a part of that export"  # why a table is left out


@dataclass(frozen=True)
class ExportedFiles:
    """All the files of one table of an export, some of which are read as plain files."""

    export: str  # its URL
    urls: frozenset[str]
    coverage: Coverage
    # The tables that a reader of these files goes without, unless it reads their files too.
    as_left_out: LeftOut | None = None
    never_exported: tuple[LeftOut, ...] = ()


class UnusedOptions(UsageError):
    """Reading options that the source has no use for. 0.2.0 accepted them, and its manifests record them."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def open_files(read: Read, scratch: Path, run: RunTasks) -> Source:
    """Opens the files that `read` names as a source. `scratch` is a private local folder."""
    from haulage.file_source.finding.listing import FileListing  # only a job that reads files loads it

    return open_listed(FileListing(read, scratch), run)


def open_listed(listing: "FileListing", run: RunTasks, exported: Sequence[ExportedFiles] = ()) -> Source:
    """As `open_files`, for files that have been listed already."""
    from haulage.file_source.source import FileSource  # restoring an export needs none of it

    source = FileSource(listing, run, exported)
    if listing.read.query:
        from haulage.file_source.query import query_over  # it loads DuckDB

        return query_over(source, listing.read, listing.scratch)
    return source
