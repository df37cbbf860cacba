"""What publishing means on any kind of store."""

import errno
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Protocol

from haulage.errors import DataError, HaulageError
from haulage.exports.data_file import DataFile
from haulage.exports.manifest import Manifest, has_manifest, read_manifest
from haulage.exports.publish.unfinished import written_by_runs
from haulage.exports.writer.journal import Journal
from haulage.results import some
from haulage.storage import Store
from haulage.storage.local import LocalStore

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # file managers leave these in any folder they show


class ExportPublication(Protocol):
    """While it is open, no other job writes to the destination."""

    store: Store  # where to write; nobody looks there
    journal: Journal
    earlier: Manifest | None  # of the export that the destination holds

    def begin(self) -> dict[str, list[DataFile]]:
        """Comes before the first write. Gives the files that unfinished runs completed, by table."""

    def publish(self, manifest: Manifest) -> None: ...


class PlainPublication(Protocol):
    store: Store
    journal: Journal

    def publish(self, files: Sequence[DataFile]) -> bool:
        """False if the destination held exactly these files already."""


def is_litter(path: str) -> bool:
    return path.rpartition("/")[2] in _LITTER


def earlier_export(store: Store) -> Manifest | None:
    """The export that a folder holds. Refuses one that holds anything else."""
    manifest = read_manifest(store)[0] if has_manifest(store) else None
    known = manifest.paths() if manifest else set()
    is_ours = (lambda path: False) if isinstance(store, LocalStore) else written_by_runs(store)
    unknown = (path for path, _ in store.list() if not (path in known or is_litter(path) or is_ours(path)))
    if foreign := sorted(islice(unknown, 3)):  # the folder may be vast
        raise HaulageError(
            f"{store.url()} holds files that no export lists (such as {some(foreign)}), and Haulage "
            "replaces only its own. Choose an empty folder, or use --loose to write beside them"
        )
    return manifest


def already_there(urls: Iterable[str]) -> HaulageError:
    return HaulageError(
        f"{some(urls, 3)} already exists; use --overwrite only if its rows may be lost, or choose another name"
    )


def is_worth_resuming(error: BaseException, journal: Journal) -> bool:
    """Not if the same command would fail again, or if the space is needed."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return not (is_full or isinstance(error, DataError) or journal.is_empty())
