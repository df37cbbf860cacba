"""For a dry run of an update: the new files go to scratch space, and the export is only read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from haulage.execution.context import Context
from haulage.exports.data_file import DataFile
from haulage.exports.manifest import Manifest
from haulage.exports.publish.base import ExportPublication, earlier_export
from haulage.exports.writer.journal import Journal
from haulage.storage import Store, sha256_of


class DryRunPublication(ExportPublication):
    """An `ExportPublication` that publishes nothing."""

    def __init__(self, dest: Store, context: Context) -> None:
        self.dest, self.context = dest, context
        self.store: Store = dest
        self.journal: Journal = _DryRunJournal(dest=dest)
        self.earlier = earlier_export(dest)

    def begin(self) -> dict[str, list[DataFile]]:
        self.store = _Overlay(self.context.spill_store(), self.dest)
        return {}

    def publish(self, manifest: Manifest) -> None:
        raise AssertionError("a dry run publishes nothing")


@dataclass(frozen=True, kw_only=True)
class _DryRunJournal(Journal):
    """Checks the files that an update would keep, and leaves them where they are."""

    dest: Store

    def adopt(self, file: DataFile) -> bool:
        with suppress(FileNotFoundError):
            return sha256_of(self.dest, file.path) == file.sha256
        return False


@dataclass(frozen=True)
class _Overlay:
    """Writes to `upper`, and reads from `lower` what that lacks."""

    upper: Store
    lower: Store
    kind = "view"

    def url(self, path: str = "") -> str:
        return self.lower.url(path)

    def open(self, path: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            return self.upper.open(path)
        return self.lower.open(path)

    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        return self.upper.create(path)

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.upper.list(folder)

    def delete(self, path: str) -> None:
        self.upper.delete(path)
