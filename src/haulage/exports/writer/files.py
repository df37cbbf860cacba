"""Encodes one partition's rows into pieces, and joins the pieces into files that keep to the caps."""

import hashlib
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from itertools import repeat
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import regrouped
from haulage.arrow.digest import Digest
from haulage.errors import DataError, UsageError
from haulage.execution.partitioning.template import Template, Value
from haulage.execution.sorting.ordering import Ordering
from haulage.exports.data_file import DataFile, OrderKey, with_suffix, without_run
from haulage.exports.writer.journal import Ending, Journal
from haulage.formats.writing.base import Format, Piece
from haulage.job.options import options_of, to_plain
from haulage.job.write import Layout
from haulage.plan.parts import counted
from haulage.storage import Store

_PIECES_PER_CAP = 4  # so that a capped file is at least about three quarters full
_NUMBER = re.compile(r"\{n(?::0?(\d+))?\}")


class Encoded(NamedTuple):
    piece: Piece
    first: OrderKey = ()
    last: OrderKey = ()
    rows: pa.Table | None = None


class _NoDigest(Digest):
    def add(self, rows: pa.Table) -> None:
        pass


_NO_DIGEST = _NoDigest(b"")


@dataclass(frozen=True)
class Partition:
    path: str  # of its folder or, if the template names files, its file
    values: dict[str, Value] = field(default_factory=dict)
    rows: int = 0
    bytes: int = 0
    earlier: Sequence[DataFile] = ()  # its files from earlier runs

    @property
    def row_bytes(self) -> float:
        return self.bytes / self.rows

    @cached_property
    def earlier_by_name(self) -> dict[str, list[DataFile]]:
        named: dict[str, list[DataFile]] = {}
        for file in self.earlier:
            named.setdefault(without_run(file.path), []).append(file)
        return named


@dataclass(frozen=True)
class FileWriter:
    store: Store
    format: Format
    layout: Layout
    template: Template
    ordering: Ordering
    journal: Journal = field(default_factory=Journal)

    def __post_init__(self) -> None:
        if (name := self.layout.file_name) and (not _NUMBER.search(name) or re.search(r"[/\\]", name)):
            raise UsageError(f"file_name {name!r} must be a plain name with {{n}} in it")

    def file_rows(self, partition: Partition) -> list[int]:
        """How many rows each of the partition's files takes, unless it fills up first."""
        rows, files, most = partition.rows, self.layout.files, self.layout.max_rows
        if files:
            return [rows // files + (number < rows % files) for number in range(min(files, rows))]
        return [min(most, rows - start) for start in range(0, rows, most)] if most else [rows]

    def write(
        self,
        read: Callable[[], Iterator[pa.Table]],
        partition: Partition,
        sizes: Sequence[int] = (),
        number: int = 0,
    ) -> Iterator[Ending]:
        """The partition's files, or those of `sizes` rows. With earlier files, the rows are read to be
        compared, and again if any differ.
        """
        sizes = sizes or self.file_rows(partition) or [0]
        rows, skipped = _Rows(read), 0
        compared = self._compared(_Rows(read), partition, sizes, number) if partition.earlier else None
        for count, file in list(compared or zip(sizes, repeat(None))):
            if file and file in self._earlier(partition, number) and (kept := self.journal.keep(file)):
                endings: Iterable[Ending] = [Ending(self.format.table.label, kept)]
                skipped += count
                progress.advance(count)
            else:
                pieces = self.encode(counted(rows.take(count, skipped)), partition)
                endings, skipped = self.assemble(pieces, partition, number), 0
            for ending in endings:
                number += 1
                yield ending
        if not skipped and rows.remain():
            raise AssertionError(f"{partition.path} has more rows than were counted")

    def stream(self, batches: Iterable[pa.RecordBatch], partition: Partition) -> Iterator[Ending]:
        """For rows that have not been counted, and can be read only once."""
        with closing(self.encode(batches, partition)) as pieces:
            yield from self.assemble(pieces, partition)

    def digest(self, partition: Partition, number: int) -> Digest:
        if not self.journal.checksums:
            return _NO_DIGEST
        context = (self._encoding, self._path(partition, number), partition.values)
        return Digest(msgspec.json.encode(context))

    def encode(
        self, batches: Iterable[pa.Table | pa.RecordBatch], partition: Partition
    ) -> Generator[Encoded, None, None]:
        piece_bytes = min(self.format.piece_bytes, (self.layout.max_bytes or 1 << 62) // _PIECES_PER_CAP + 1)
        is_small = 0 < partition.bytes < piece_bytes // 2  # which spares measuring it
        for rows in regrouped(batches, None if is_small else piece_bytes, self.format.piece_rows):
            yield from self._fitting(rows, partition)
            del rows  # before the next are read

    def assemble(self, pieces: Iterable[Encoded], partition: Partition, number: int = 0) -> Iterator[Ending]:
        """With no piece, one file of no rows."""
        pieces = iter(pieces)
        waiting = next(pieces, None)
        while True:
            name, digest = self._path(partition, number), self.digest(partition, number)
            file = DataFile(
                self.journal.name(name), 0, 0, "", partition.values, waiting.first if waiting else ()
            )
            with ExitStack() as opened:
                sink = Checksummed(
                    opened.enter_context(self.store.create(file.path)), name, self.journal.checksums
                )
                assembler = self.format.assembler(sink)
                while waiting and not (file.rows and self._exceeds_cap(assembler, waiting.piece)):
                    assembler.add(waiting.piece)
                    file.rows, file.last = file.rows + waiting.piece.rows, waiting.last
                    if waiting.rows:
                        digest.add(waiting.rows)
                    del waiting  # before the next is made
                    waiting = next(pieces, None)
                assembler.finish()
                file.bytes, file.sha256, file.content = sink.size, sink.sha256.hexdigest(), digest.text()
                ending = Ending(self.format.table.label, file, opened.pop_all())
            yield ending
            if not waiting:
                return
            number += 1

    def _fitting(self, rows: pa.Table, partition: Partition) -> Iterator[Encoded]:
        """The rows as pieces that each fit a file of their own."""
        values = {
            name: "/".join(map(str, v)) if isinstance(v, tuple) else v for name, v in partition.values.items()
        }
        try:
            piece = self.format.encode(rows, values)
        except DataError as error:
            raise DataError(f"writing {partition.path or self.format.table.label}: {error}") from None
        if not self.layout.max_bytes or not self._exceeds_cap(self.format.assembler(BytesIO()), piece):
            yield Encoded(piece, *self.ordering.end_keys(rows), rows)
        elif len(rows) > 1:
            yield from self._fitting(rows.slice(0, len(rows) // 2), partition)
            yield from self._fitting(rows.slice(len(rows) // 2), partition)
        else:
            raise DataError(
                f"one row of {self.format.table.label} makes a file of about {len(piece.data):,} bytes; "
                f"raise --max-bytes from {self.layout.max_bytes:,}"
            )

    def _exceeds_cap(self, assembler: Any, piece: Piece) -> bool:
        return bool(self._cap and assembler.size_with(piece) > self._cap)

    @cached_property
    def _cap(self) -> int | None:
        """Where files are numbered, one that is as large as the store allows is followed by another."""
        caps = (
            self.layout.max_bytes,
            self.journal.largest_file if self._is_numbered and not self.layout.file_names else None,
        )
        return min(filter(None, caps), default=None)

    @property
    def _is_numbered(self) -> bool:
        return not self.template.names_files or self.layout.is_capped

    @cached_property
    def _encoding(self) -> str:
        """All that decides a file's bytes, besides its rows."""
        table = self.format.table
        columns = [(c.name, str(c.type), c.form, c.hidden) for c in table.columns]
        options = {n: v for n, v in to_plain(self.format.options).items() if n in options_of(Layout)}
        return hashlib.sha256(
            msgspec.json.encode([table.label, columns, options, self.ordering.keys])
        ).hexdigest()

    def _earlier(self, partition: Partition, number: int) -> list[DataFile]:
        named = partition.earlier_by_name
        return named.get(without_run(self._path(partition, number)), []) if named else []

    def _compared(
        self, rows: "_Rows", partition: Partition, sizes: Sequence[int], number: int
    ) -> Iterator[tuple[int, DataFile | None]]:
        """Stretches of rows, each with the earlier file that holds just those, if there is one.

        Where files are cut by size, the first that differs moves the start of all the rest.
        """
        skipped, is_in_step = 0, True
        for room in sizes:
            while True:
                fitting = [file for file in self._earlier(partition, number) if self._could_stay(file, room)]
                match = None
                if fitting and is_in_step:
                    digest = self.digest(partition, number)
                    for table in rows.take(max(file.rows for file in fitting), skipped):
                        digest.add(table)
                    match = {file.content: file for file in fitting}.get(digest.text())
                    skipped = 0
                else:
                    skipped += room
                yield (match.rows if match else room), match
                number += 1
                is_in_step = bool(match) or not self.layout.max_bytes
                if not match or not (room := room - match.rows):
                    break

    def _could_stay(self, file: DataFile, room: int) -> bool:
        """A short last file is filled up, so that updates do not leave a trail of them."""
        cap = self.layout.max_bytes
        return file.rows == room or bool(cap and 0 < file.rows < room and file.bytes > cap // 2)

    def _path(self, partition: Partition, number: int) -> str:
        layout = self.layout
        if layout.file_names:
            return f"{partition.path}/{layout.file_names[number]}".lstrip("/")
        # Names sort in row order only if all of a partition's numbers are equally long.
        by_bytes = min(partition.rows, 64 * partition.bytes // layout.max_bytes) if layout.max_bytes else 0
        most = (layout.files or partition.rows // (layout.max_rows or 1 << 62)) + by_bytes
        width = max(5, len(str(most)))
        if not self.template.names_files:
            pattern = layout.file_name or f"part-{{n:{width}}}{self.format.extension}"
            name = _NUMBER.sub(lambda match: str(number).zfill(int(match[1] or 0)), pattern)
            return f"{partition.path}/{name}".lstrip("/")
        return with_suffix(partition.path, f"-{number:0{width}}") if self._is_numbered else partition.path


class Checksummed:
    def __init__(self, file: BinaryIO | None, name: str, is_wanted: bool = True) -> None:
        self.is_wanted = is_wanted
        self.name = name
        self.file = file
        self.sha256 = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes | memoryview, /) -> None:
        if self.file:
            self.file.write(data)
        if self.is_wanted:
            self.sha256.update(data)
        self.size += len(data)


class _Rows:
    """Rows that are read only once some are needed."""

    def __init__(self, read: Callable[[], Iterator[pa.Table]]) -> None:
        self._read = read
        self._tables: Iterator[pa.Table] | None = None
        self._rest: pa.Table | None = None

    def remain(self) -> bool:
        self._tables = self._tables or filter(len, self._read())
        self._rest = self._rest or next(self._tables, None)
        return bool(self._rest)

    def take(self, count: int, skipped: int) -> Iterator[pa.Table]:
        while count and self.remain():
            assert self._rest
            end = min(skipped + count, len(self._rest))
            start = min(skipped, end)
            taken = self._rest if end - start == len(self._rest) else self._rest.slice(start, end - start)
            self._rest = self._rest.slice(end) if end < len(self._rest) else None
            skipped, count = skipped - start, count - len(taken)
            progress.advance(0)
            if len(taken):
                yield taken
            del taken  # before the next is read
