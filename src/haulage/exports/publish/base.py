"""The interfaces of publishing, and the checks that every kind of store shares."""

import errno
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, Protocol

from haulage.errors import DataError, HaulageError
from haulage.exports.data_file import DataFile
from haulage.exports.manifest import Manifest, has_manifest, read_manifest
from haulage.exports.publish.unfinished import written_by_runs
from haulage.exports.writer.journal import Journal
from haulage.results import some
from haulage.storage import Store

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # file managers leave these in any folder they show


class ExportPublication(Protocol):
    """An export that is being built. While it is open, no other job writes to the destination."""

    store: Store  # where to write; nobody looks there
    journal: Journal
    earlier: Manifest | None  # of the export that the destination holds

    def begin(self) -> dict[str, list[DataFile]]:
        """Prepare for the first write, and return the files that unfinished runs completed, by table."""

    def publish(self, manifest: Manifest) -> None:
        """Make the export appear, in place of any earlier one. All of its files must be in `store`."""


class PlainPublication(Protocol):
    """Files with no manifest that are being written to `store`."""

    store: Store
    journal: Journal

    def publish(self, files: Sequence[DataFile]) -> bool:
        """Make each file appear whole. False if the destination held exactly these files already."""


class Publisher(Protocol):
    """How files are published on one kind of store. `dest` is a store of that kind."""

    def export_folder(self, dest: Any) -> AbstractContextManager[ExportPublication]:
        """Lock the destination of an export."""

    def plain_files(self, dest: Any, name: str, overwrite: bool) -> AbstractContextManager[PlainPublication]:
        """Lock one write of plain files. `name` is free for its lock or working folder in `dest`."""


def is_litter(path: str) -> bool:
    """Whether a file manager left this file, which is then ignored."""
    return path.rpartition("/")[2] in _LITTER


def earlier_export(store: Store) -> Manifest | None:
    """Return the manifest of the export that a folder holds, if any. Refuse a folder that holds anything else."""
    manifest = read_manifest(store)[0] if has_manifest(store) else None
    known = manifest.paths() if manifest else set()
    is_ours = written_by_runs(store)
    unknown = (path for path, _ in store.list() if not (path in known or is_litter(path) or is_ours(path)))
    if foreign := sorted(islice(unknown, 3)):  # the folder may be vast
        raise HaulageError(
            f"{store.url()} holds files that no export lists (such as {some(foreign)}), and Haulage "
            "replaces only its own. Choose an empty folder, or use --loose to write beside them"
        )
    return manifest


def already_there(urls: Iterable[str]) -> HaulageError:
    """Return the error for files that a write would replace."""
    return HaulageError(
        f"{some(urls, 3)} already exists; use --overwrite only if its rows may be lost, or choose another name"
    )


def is_worth_resuming(error: BaseException, journal: Journal) -> bool:
    """Whether to keep a failed run's files: not if the same command would fail again, or if the space is needed."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return not (is_full or isinstance(error, DataError) or journal.is_empty())
