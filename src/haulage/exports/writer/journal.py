"""Sees each file into its store, and notes it, so that a later run can keep it."""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

import msgspec

from haulage.errors import HaulageError
from haulage.exports.data_file import DataFile, with_suffix
from haulage.storage import Store

NOTE_SECONDS = 1.0  # files that are finished faster than this share a receipt
_SENDING_BYTES = 8 << 20


class Unchanged(Exception):
    """Raised by a store, at the end of a write, that had those very bytes at that path already."""


class Ending(NamedTuple):
    """A file whose bytes are all written, and which may still have to be closed."""

    table: str
    file: DataFile
    opened: ExitStack | None = None

    def end(self) -> Self:
        try:
            if self.opened:
                self.opened.close()
        except Unchanged:
            self.file.kept = True
        return self


class _Receipt(msgspec.Struct):
    table: str
    files: list[DataFile]


@dataclass(frozen=True)
class Journal:
    """It is pickled to workers. With no store, it notes nothing."""

    store: Store | None = None
    folder: str = ""
    run: str = ""  # goes into the name of each new file
    largest_file: int | None = None  # that the destination takes
    uploads: int = 0  # how many files may be on their way there at once
    checksums: bool = True  # a file that no manifest will list has no use for any

    def name(self, path: str) -> str:
        return with_suffix(path, f"-{self.run}") if self.run else path

    def keep(self, file: DataFile) -> DataFile | None:
        return msgspec.structs.replace(file, kept=True) if self.adopt(file) else None

    def adopt(self, file: DataFile) -> bool:
        """Make an earlier file part of this run's result. False if it is damaged or gone."""
        return True

    def noted(self, files: Iterable[Ending]) -> list[DataFile]:
        """Runs a task's files to their end."""
        done: list[Ending] = []
        noted, last = 0, time.monotonic()
        try:
            for file in self._ended(files):
                done.append(file._replace(opened=None))
                if time.monotonic() - last >= NOTE_SECONDS:
                    self._write(done[noted:])
                    noted, last = len(done), time.monotonic()
        except BaseException:
            with suppress(HaulageError, OSError):
                self._write(done[noted:])
            raise
        self._write(done[noted:])
        return [ending.file for ending in done]

    def finished(self) -> defaultdict[str, list[DataFile]]:
        """The files that earlier runs noted, by table."""
        files: defaultdict[str, list[DataFile]] = defaultdict(list)
        for receipt in self._receipts():
            files[receipt.table] += receipt.files
        return files

    def is_empty(self) -> bool:
        return not (self.store and any(self.store.list(self.folder)))

    def _ended(self, files: Iterable[Ending]) -> Iterator[Ending]:
        """A distant store takes longer to accept a small file than the next takes to encode."""
        if not self.uploads:
            yield from (ending.end() for ending in files)
            return
        sending: deque[tuple[int, Future[Ending]]] = deque()
        with ThreadPoolExecutor(self.uploads) as threads:
            for ending in files:
                sending.append((ending.file.bytes, threads.submit(ending.end)))
                while sending and (
                    sending[0][1].done()
                    or len(sending) >= self.uploads
                    or sum(size for size, _ in sending) > _SENDING_BYTES
                ):
                    yield sending.popleft()[1].result()
            yield from (sent.result() for _, sent in sending)

    def _write(self, endings: list[Ending]) -> None:
        if self.store and (new := [ending for ending in endings if not ending.file.kept]):
            by_table = groupby(new, lambda ending: ending.table)
            receipts = [_Receipt(table, [ending.file for ending in own]) for table, own in by_table]
            with self.store.create(f"{self.folder}/{uuid.uuid4().hex}") as file:
                file.write(msgspec.json.Encoder().encode_lines(receipts))

    def _receipts(self) -> Iterator[_Receipt]:
        for path, _ in self.store.list(self.folder) if self.store else ():
            assert self.store
            with self.store.open(path) as file, suppress(msgspec.MsgspecError):  # cut short by a kill
                yield from msgspec.json.Decoder(_Receipt).decode_lines(file.read())
