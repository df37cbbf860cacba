"""What a run keeps in an export's folder on an object store, where nothing can be renamed.

TABLE/part-00000-RUN.parquet    data files have the run in their names, so they replace nothing
.haulage/lock                   the lease
.haulage/receipts/              checkpoints of the finished data files
.haulage/runs/RUN/claims        comes first; later lists the other paths that the run may delete
.haulage/runs/RUN/staged/       its files with fixed names, until they are copied into place
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from haulage.errors import HaulageError
from haulage.exports.data_file import run_of
from haulage.exports.manifest import Manifest
from haulage.storage import Store

WORK = ".haulage"
LOCK, RECEIPTS, RUNS = f"{WORK}/lock", f"{WORK}/receipts", f"{WORK}/runs"
_RECORDS = (f"{RECEIPTS}/", f"{RUNS}/", f"{WORK}/exchange-")


def claims_of(run: str) -> str:
    """Return the path of a run's list of the paths that it may delete."""
    return f"{RUNS}/{run}/claims"


def staged_by(run: str) -> str:
    """Return the folder in which a run stages its files with fixed names."""
    return f"{RUNS}/{run}/staged"


def written_by_runs(store: Store) -> Callable[[str], bool]:
    """Return a test of whether a path is provably the work of an unfinished run."""
    if store.kind == "disk":  # where they work beside the folder, not in it
        return lambda path: False
    runs = {path.split("/")[2] for path, _ in store.list(RUNS)}
    claimed: set[str] = set()
    for run in runs:
        with suppress(FileNotFoundError), store.open(claims_of(run)) as file:
            claimed.update(file.read().decode(errors="replace").split("\n"))
    return lambda path: path == LOCK or path.startswith(_RECORDS) or path in claimed or run_of(path) in runs


@dataclass(frozen=True)
class RunView(Store):
    """A `Store` that shows the folder as it is once that run has published."""

    store: Store
    run: str
    hidden: Collection[str] = ()  # paths that it does not list
    kind = "view"

    def url(self, path: str = "") -> str:
        return self.store.url(path)

    def open(self, path: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            if not run_of(path):
                return self.store.open(self._stored_path(path))
        return self.store.open(path)

    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        return self.store.create(self._stored_path(path))

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return (item for item in self.store.list(folder) if item[0] not in self.hidden)

    def delete(self, path: str) -> None:
        self.store.delete(self._stored_path(path))

    def _stored_path(self, path: str) -> str:
        return path if run_of(path) == self.run else f"{staged_by(self.run)}/{path}"


def as_published(store: Store, manifest: Manifest) -> Store:
    """Return a view of an export as its manifest has it, whatever a running or killed job has put beside it."""
    if store.kind != "objects" or not any(store.list(WORK)):
        return store
    is_ours = written_by_runs(store)
    unlisted = dict(store.list()).keys() - manifest.paths()
    return RunView(store, manifest.run, set(filter(is_ours, unlisted)))


def refuse_unfinished(store: Store) -> None:
    """Refuse a folder that holds half an export and no manifest, so that its files do not pass for plain ones."""
    if store.kind == "objects" and any(store.list(RUNS)):
        raise HaulageError(f"{store.url()} holds an unfinished export; run its command again to finish it")
