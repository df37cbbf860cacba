"""Refuses the data files of Delta, Iceberg and Hudi tables, since only a table's log says which are current."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from haulage.errors import HaulageError
from haulage.storage import is_url, open_store

_LOG_FOLDERS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG = "an Iceberg"
_METADATA_FILES_SEEN = 1000


def refuse_listed_log(folder: str, path: str) -> None:
    """Raises if a path that was listed below `folder` lies in a table's log."""
    for step in path.split("/"):
        if step in _LOG_FOLDERS:
            raise _refusal(folder, _LOG_FOLDERS[step])


def refuse_local_tables(folders: Iterable[str]) -> None:
    """Raises if one of these folders of data files lies at any depth in such a table."""
    seen: set[str] = set()
    for folder in folders:
        for parent in _with_parents(os.path.realpath(folder).replace(os.sep, "/")):
            if parent in seen:
                break
            seen.add(parent)
            for name, kind in _LOG_FOLDERS.items():
                if os.path.isdir(f"{parent}/{name}"):
                    raise _refusal(parent, kind)
            table, _, name = parent.rpartition("/")
            if name == "data":
                with suppress(OSError):
                    _refuse_iceberg(table, os.listdir(f"{table}/metadata"))


def refuse_remote_tables(
    top: str, folders: Iterable[str], listed: Iterable[str], credentials: Mapping[str, str] | None
) -> None:
    """As `refuse_local_tables`, in an object store. `listed` has the URLs of all that is below `top`."""
    folders = set(folders)
    for url in listed:
        table, found, name = url.rpartition("/metadata/")
        if (
            found
            and name.endswith(".metadata.json")
            and any(f"{f}/".startswith(f"{table}/data/") for f in folders)
        ):
            raise _refusal(table, _ICEBERG)
    # Each look costs a request, so it goes up only through folders that are named as a table's own are.
    folder = top.rstrip("/")
    while True:
        folder, _, name = folder.rpartition("/")
        if not is_url(folder) or not ("=" in name or name == "data" or name.isdigit()):
            return
        for log, kind in _LOG_FOLDERS.items():
            if _first_files(folder, log, 1, credentials):
                raise _refusal(folder, kind)
        if name == "data":
            _refuse_iceberg(folder, _first_files(folder, "metadata", _METADATA_FILES_SEEN, credentials))


def _first_files(url: str, folder: str, count: int, credentials: Mapping[str, str] | None) -> list[str]:
    try:
        return [path for path, _ in islice(open_store(url, credentials).list(folder), count)]
    except (HaulageError, OSError):  # the user may have no access above the source
        return []


def _refuse_iceberg(table: str, metadata_files: Iterable[str]) -> None:
    if any(name.endswith(".metadata.json") for name in metadata_files):
        raise _refusal(table, _ICEBERG)


def _with_parents(folder: str) -> Iterator[str]:
    while "/" in folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _refusal(folder: str, kind: str) -> HaulageError:
    return HaulageError(
        f"{folder} holds {kind} table, whose files include deleted rows. Read it with that format's own "
        "library, or name its current files one by one"
    )
