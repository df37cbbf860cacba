"""What a run keeps in an export's folder on an object store, where nothing can be renamed.

TABLE/part-00000-RUN.parquet    data files have the run in their names, so they replace nothing
.haulage/lock                   the lease
.haulage/receipts/              the finished data files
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
from haulage.storage.local import LocalStore

WORK = ".haulage"
LOCK, RECEIPTS, RUNS = f"{WORK}/lock", f"{WORK}/receipts", f"{WORK}/runs"
_RECORDS = (f"{RECEIPTS}/", f"{RUNS}/", f"{WORK}/exchange-")


def claims_of(run: str) -> str:
    return f"{RUNS}/{run}/claims"


def staged_by(run: str) -> str:
    return f"{RUNS}/{run}/staged"


def written_by_runs(store: Store) -> Callable[[str], bool]:
    """Tells the paths that unfinished runs can show to be Haulage's."""
    runs = {path.split("/")[2] for path, _ in store.list(RUNS)}
    claimed: set[str] = set()
    for run in runs:
        with suppress(FileNotFoundError), store.open(claims_of(run)) as file:
            claimed.update(file.read().decode(errors="replace").split("\n"))
    return lambda path: path == LOCK or path.startswith(_RECORDS) or path in claimed or run_of(path) in runs


@dataclass(frozen=True)
class RunView:
    """The folder as it is once that run has published."""

    store: Store
    run: str
    hidden: Collection[str] = ()

    def url(self, path: str = "") -> str:
        return self.store.url(path)

    def open(self, path: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            if not run_of(path):
                return self.store.open(self._place(path))
        return self.store.open(path)

    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        return self.store.create(self._place(path))

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return (item for item in self.store.list(folder) if item[0] not in self.hidden)

    def delete(self, path: str) -> None:
        self.store.delete(self._place(path))

    def _place(self, path: str) -> str:
        return path if run_of(path) == self.run else f"{staged_by(self.run)}/{path}"


def as_published(store: Store, manifest: Manifest) -> Store:
    """An export as its manifest has it, whatever a running or killed job has put beside it."""
    if isinstance(store, LocalStore | RunView) or not any(store.list(WORK)):
        return store
    is_ours = written_by_runs(store)
    unlisted = dict(store.list()).keys() - manifest.paths()
    return RunView(store, manifest.run, set(filter(is_ours, unlisted)))


def refuse_unfinished(store: Store) -> None:
    """For a folder with no manifest: the files of half an export must not pass for plain files."""
    if not isinstance(store, LocalStore) and any(store.list(RUNS)):
        raise HaulageError(f"{store.url()} holds an unfinished export; run its command again to finish it")
