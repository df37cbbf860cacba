"""Adds sidecar files to an export that is being built."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.execution.partitioning.segments import folded
from haulage.execution.spill import new_name
from haulage.exports.manifest import README, Manifest, OtherFile
from haulage.exports.writer.journal import Journal
from haulage.exports.writer.table import TableWrite
from haulage.formats import open_format
from haulage.job.file_output import FileOutput
from haulage.schema import Table
from haulage.storage import Store, sha256_of
from haulage.storage.local import LocalStore

FOR_SPREADSHEETS = FileOutput(format="csv-excel")


class SidecarWriter:
    """Copies finished files into the export's store, and lists them in its manifest."""

    def __init__(self, manifest: Manifest, store: Store, context: Context) -> None:
        self.manifest, self.store, self.context = manifest, store, context
        self._taken = set(map(folded, [README, *manifest.paths()]))

    def scratch_file(self) -> Path:
        """A new local path at which to write a file before `add` takes it."""
        return self.context.scratch / new_name()

    def add(self, scratch_file: Path, path: str, kind: str, **details: Any) -> None:
        """Moves a scratch file to `path` in the export. The manifest records its `kind` and `details`."""
        if folded(path) in self._taken:
            raise HaulageError(f"two files would have the path {path}; give one of them another")
        self._taken.add(folded(path))
        digest = digest_of(scratch_file)
        with scratch_file.open("rb") as file, self.store.create(path) as copy:
            shutil.copyfileobj(file, copy)
        self.manifest.other_files.append(OtherFile(path, scratch_file.stat().st_size, digest, kind, details))
        scratch_file.unlink()

    def add_csv(
        self, table: Table, pieces: Iterable[pa.Table], path: str, kind: str, /, **details: Any
    ) -> None:
        """Adds these rows as a CSV file that a spreadsheet program can open."""
        scratch_file = self.scratch_file()
        with scratch_file.open("wb") as file:
            write_csv(table, pieces, file)
        self.add(scratch_file, path, kind, **details)

    def add_table(self, write: TableWrite, path: str) -> None:
        """Runs a write of one file, and adds that file as a spreadsheet."""
        folder = self.scratch_file()
        (file,) = write.run(LocalStore(folder), Journal(), lambda _: None).files
        self.add(folder / file.path, path, "spreadsheet", table=write.plan.label, rows=file.rows)


def write_csv(table: Table, pieces: Iterable[pa.Table], file: BinaryIO) -> None:
    """Writes rows as CSV that a spreadsheet program can open."""
    format = open_format(table, FOR_SPREADSHEETS)
    assembler = format.assembler(file)
    for rows in filter(len, pieces):
        assembler.add(format.encode(rows, {}))
    assembler.finish()


def digest_of(scratch_file: Path) -> str:
    """The SHA-256 of a local file."""
    return sha256_of(LocalStore(scratch_file.parent), scratch_file.name)
