"""The file job, which is the writer's unit of work, and how one task carries it out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from haulage import progress
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import FileWriter, Partition
from haulage.exports.writer.journal import Journal, PendingFile
from haulage.plan.parts import counted
from haulage.source import Part


class FileJob(NamedTuple):
    """Some rows that become consecutive files of one partition. A tuple, since there may be very many."""

    writer: FileWriter
    partition: Partition
    shares: Sequence[Part]  # the rows, in order. Each share may be encoded by another worker
    first_number: int = 0  # of its first file
    file_rows: Sequence[int] = ()  # how many rows each of its files takes, unless it has the whole partition
    local: bool = False  # the shares cannot be pickled

    @property
    def is_spilled(self) -> bool:
        """Whether its rows come from the shuffle, and so are counted and cheap to read twice."""
        return self.partition.rows > 0


class _PlannedFile(NamedTuple):
    """The rows of one file, with the earlier file that holds them if it can be kept."""

    number: int
    rows: int
    kept: DataFile | None = None


def keep_unchanged(journal: Journal, earlier: Iterable[DataFile], content: str) -> DataFile | None:
    """Keep the earlier file whose content has this digest, if there is one and it is undamaged.

    This is the only test of whether a file need not be written again. The digest covers the file's rows, its
    path and all that decides how they are encoded.
    """
    for file in earlier:
        if file.content == content and (kept := journal.keep(file)):
            return kept
    return None


def write_job(job: FileJob, rows: Part) -> Iterator[PendingFile]:
    """Write the files of a job of one share, which is `rows`.

    If there are earlier files, the rows are read once to be compared with them, and again if any differ.
    """
    writer, partition, number = job.writer, job.partition, job.first_number
    if not job.is_spilled:
        yield from writer.write(counted(rows.batches()), partition, number)
        return
    cursor = _RowCursor(rows)
    for planned in _plan_files(job, _RowCursor(rows)):
        # A file that outgrew the store's limit has been followed by another, which moves all later numbers.
        if planned.kept and planned.number == number:
            cursor.skip(planned.rows)
            progress.advance(planned.rows)
            files: Iterable[PendingFile] = [PendingFile(writer.format.table.label, planned.kept)]
        else:
            files = writer.write(counted(cursor.take(planned.rows)), partition, number)
        for pending in files:
            number += 1
            yield pending
    if cursor.has_rows_left():
        raise AssertionError(f"{partition.path} has more rows than were counted")


def _plan_files(job: FileJob, cursor: "_RowCursor") -> list[_PlannedFile]:
    """Cut the job's rows into files, and find which of them earlier runs have written already."""
    writer, partition, max_bytes = job.writer, job.partition, job.writer.layout.max_bytes
    planned: list[_PlannedFile] = []
    is_comparable = bool(partition.earlier)
    for room in job.file_rows or writer.file_rows(partition):
        while room:  # more than once only for files that --max-bytes cut short
            number = job.first_number + len(planned)
            kept = _compare(job, number, room, cursor) if is_comparable else None
            planned.append(_PlannedFile(number, kept.rows if kept else room, kept))
            room -= planned[-1].rows
            if max_bytes and not kept:
                is_comparable = False  # where this file ends is not known, so nor is where the next begins
    return planned


def _compare(job: FileJob, number: int, room: int, cursor: "_RowCursor") -> DataFile | None:
    """Hash the next rows, of which the file has room for `room`, and keep an earlier file that holds them."""
    writer, partition = job.writer, job.partition
    earlier = partition.earlier_at(writer.path(partition, number))
    candidates = [file for file in earlier if _is_full(file, room, writer.layout.max_bytes)]
    if not candidates:
        cursor.skip(room)
        return None
    digest = writer.new_digest(partition, number)
    for rows in cursor.take(max(file.rows for file in candidates)):
        digest.add(rows)
    return keep_unchanged(writer.journal, candidates, digest.text())


def _is_full(file: DataFile, room: int, max_bytes: int | None) -> bool:
    """A short last file is not kept but filled up, so that updates do not leave a trail of them."""
    if max_bytes and 0 < file.rows < room:
        return file.bytes > max_bytes // 2
    return file.rows == room


class _RowCursor:
    """Takes and skips rows of a part by count. Nothing is read until some rows are taken."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._tables: Iterator[pa.Table] | None = None
        self._rest: pa.Table | None = None  # of the latest table
        self._to_skip = 0

    def skip(self, count: int) -> None:
        self._to_skip += count

    def take(self, count: int) -> Iterator[pa.Table]:
        while count and self._fill():
            assert self._rest is not None
            length = len(self._rest)
            end = min(self._to_skip + count, length)
            start = min(self._to_skip, end)
            taken = self._rest if end - start == length else self._rest.slice(start, end - start)
            self._rest = self._rest.slice(end) if end < length else None
            self._to_skip -= start
            count -= len(taken)
            progress.advance(0)
            if len(taken):
                yield taken
            del taken  # before the next is read

    def has_rows_left(self) -> bool:
        """Whether any row follows the last one taken. False after a skip, which is not worth a read."""
        return not self._to_skip and self._fill()

    def _fill(self) -> bool:
        if self._tables is None:
            self._tables = filter(len, self._part.batches())
        if self._rest is None:
            self._rest = next(self._tables, None)
        return self._rest is not None
