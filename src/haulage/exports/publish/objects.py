"""Publishes on an object store. An export changes in one step: the conditional put of its manifest.

Nothing that an earlier run wrote is deleted before that step, so even two jobs that both believe
they hold the lease leave one whole export.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, cast

from haulage.errors import HaulageError
from haulage.exports.data_file import DataFile, new_run
from haulage.exports.manifest import MANIFEST, Manifest
from haulage.exports.publish.base import (
    ExportPublication,
    PlainPublication,
    already_there,
    earlier_export,
    is_worth_resuming,
)
from haulage.exports.publish.unfinished import (
    LOCK,
    RECEIPTS,
    WORK,
    RunView,
    claims_of,
    staged_by,
    written_by_runs,
)
from haulage.exports.writer.files import ChecksummedFile
from haulage.exports.writer.journal import AlreadyStored, Journal
from haulage.storage import Store
from haulage.storage.lease import Lease
from haulage.storage.objects import ObjectStore

UPLOADS = 8  # of small files, at once, by each worker
_COPIES = 2


@dataclass(frozen=True, kw_only=True)
class _ObjectJournal(Journal):
    """Keeps objects where they are, since their names have their own run's id."""

    dest: ObjectStore

    def adopt(self, file: DataFile) -> bool:
        """Check the object's checksum, since it may have been replaced or copied since it was written."""
        return self.dest.sha256(file.path) == file.sha256


class _ObjectExport:
    """An export that is built beside the earlier one, under names that have this run's id."""

    def __init__(self, dest: ObjectStore, lease: Lease) -> None:
        self.dest, self.lease, self.run = dest, lease, new_run()
        self.store: Store = RunView(dest, self.run)
        self.journal = Journal(dest, RECEIPTS)
        self.version = dest.version(MANIFEST)
        self.earlier = self.current = earlier_export(dest)
        self.is_in_doubt = False  # whether a manifest was sent that may yet arrive
        if self.earlier:
            self._finish_copies(self.earlier)

    def begin(self) -> dict[str, list[DataFile]]:
        self._claim([])
        self.journal = _ObjectJournal(
            self.dest, RECEIPTS, self.run, self.dest.largest_file, UPLOADS, dest=self.dest
        )
        return self.journal.finished()

    def publish(self, manifest: Manifest) -> None:
        live = self.earlier.paths() if self.earlier else set()
        staged = self._staged(self.run)
        self._claim((live | staged) - {MANIFEST})
        self._copy(self.run, staged - live)
        with self.store.open(MANIFEST) as file:
            text = file.read()
        self.lease.renew()
        self.is_in_doubt = True
        self.version, self.current = self.dest.put_if(MANIFEST, text, self.version), manifest
        with self.after_commit():
            self._copy(self.run, staged & live)
        self.is_in_doubt = False

    @contextmanager
    def after_commit(self) -> Iterator[None]:
        """Make an error say that the export itself is complete."""
        try:
            yield
        except HaulageError as error:
            raise HaulageError(
                f"the export at {self.dest.url()} is complete, but not yet tidy: {error}. Run this again"
            ) from None

    def clean_up(self) -> None:
        """Delete what runs wrote that the manifest does not list. Their records go last: they prove whose the rest is."""
        if not any(path != LOCK for path, _ in self.dest.list(WORK)):
            return
        unlisted = dict(self.dest.list()).keys() - (self.current.paths() if self.current else set()) - {LOCK}
        leftovers = set(filter(written_by_runs(self.dest), unlisted))
        records = {path for path in leftovers if path.startswith(f"{WORK}/")}
        self.lease.renew()
        if self.dest.version(MANIFEST) != self.version:
            raise HaulageError(f"{self.dest.url(MANIFEST)} was changed by someone else meanwhile")
        self.dest.delete_all(leftovers - records)
        self.dest.delete_all(records)

    def _finish_copies(self, manifest: Manifest) -> None:
        """Copy the published run's staged files into place, in case it was killed just after its commit."""
        if manifest.run:
            self._copy(manifest.run, self._staged(manifest.run) & manifest.paths())

    def _claim(self, paths: Iterable[str]) -> None:
        with self.dest.create(claims_of(self.run)) as file:
            file.write("".join(f"{path}\n" for path in paths).encode())

    def _staged(self, run: str) -> set[str]:
        folder = staged_by(run)
        return {path.removeprefix(f"{folder}/") for path, _ in self.dest.list(folder)} - {MANIFEST}

    def _copy(self, run: str, paths: Iterable[str]) -> None:
        def copy(path: str) -> None:
            with self.dest.open(f"{staged_by(run)}/{path}") as staged, self.dest.create(path) as file:
                shutil.copyfileobj(staged, file)

        with ThreadPoolExecutor(_COPIES) as threads:
            list(threads.map(copy, sorted(paths)))


@contextmanager
def export_folder(dest: ObjectStore) -> Iterator[ExportPublication]:
    """Take the lease on the folder, and build the export in it."""
    with Lease(dest, LOCK) as lease:
        export = _ObjectExport(dest, lease)
        try:
            yield export
        except BaseException as error:
            with suppress(HaulageError, OSError):  # the next run tidies what this one cannot
                if not export.is_in_doubt and not is_worth_resuming(error, export.journal):
                    export.clean_up()
            raise
        with export.after_commit():
            export.clean_up()


class _NoOverwriteStore(ObjectStore):
    """Refuses to replace an object. Plain files go straight to their names, since a put is whole or absent."""

    @contextmanager
    def create(self, path: str, replace: bool = False) -> Iterator[BinaryIO]:
        """Open a new object. One that is there already with the same bytes is done, so a rerun finishes a killed one."""
        if not self.version(path):
            with super().create(path, replace) as file:
                yield file
            return
        written = ChecksummedFile(None, path)
        yield cast(BinaryIO, written)
        if self.sha256(path) == written.sha256.hexdigest():
            raise AlreadyStored
        raise already_there([self.url(path)])


@dataclass
class _PlainObjects:
    """Plain files that are in place as soon as they are written."""

    store: Store
    journal: Journal

    def publish(self, files: Sequence[DataFile]) -> bool:
        return not all(file.kept for file in files)


@contextmanager
def plain_files(dest: ObjectStore, name: str, overwrite: bool) -> Iterator[PlainPublication]:
    """Take a lease of that name in the destination, and write the files straight to it."""
    with Lease(dest, name):
        store = dest if overwrite else _NoOverwriteStore(dest.url(), dest.credentials)
        yield _PlainObjects(store, Journal(largest_file=dest.largest_file, uploads=UPLOADS, checksums=False))
