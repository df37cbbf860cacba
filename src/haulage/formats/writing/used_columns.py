"""Wraps a format so that each file gets only the columns in which its own rows have a value."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from haulage.errors import UsageError
from haulage.formats.writing.base import ByteSink, Format, Piece
from haulage.formats.writing.spool import Place, Spool


class UsedColumns(Format):
    """The writer for --used-columns.

    A piece has its rows as Arrow, and encoded in full to find bad values and a size.
    """

    def __init__(self, full: Format) -> None:
        super().__init__(full.name, full.table, full.options)
        if self.options.no_header:
            raise UsageError("--used-columns needs the header, which says what each file's columns are")
        self.full = full
        self.restorable, self.unasked_loss = full.restorable, full.unasked_loss

    @property
    def extension(self) -> str:
        return self.full.extension

    def encode(self, rows: pa.Table, partition: Mapping[str, str | None]) -> Piece:
        rows = rows.select(self.table.names)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        used = {name for name in self.names if rows[name].null_count < len(rows)}
        full, arrow = self.full.encode(rows, partition), sink.getvalue()
        return Piece(b"".join([arrow, full.data]), len(rows), (used, len(arrow), full.note))

    def assembler(self, sink: ByteSink) -> "_UsedColumnsAssembler":
        self.full.scratch = self.scratch
        return _UsedColumnsAssembler(self.full, sink)


def _in_full(piece: Piece) -> Piece:
    return Piece(piece.data[piece.note[1] :], piece.rows, piece.note[2])


class _NullSink:
    """Discards the bytes of a file that is only measured."""

    def write(self, data: bytes | memoryview, /) -> None:
        pass


class _UsedColumnsAssembler:
    """Holds the rows back, and encodes them again once the used columns are known."""

    def __init__(self, full: Format, sink: ByteSink) -> None:
        self.full, self.sink = full, sink
        self.measure = full.assembler(_NullSink())
        self.spool = Spool(full.scratch)
        self.places: list[Place] = []
        self.used: set[str] = set()

    def size_with(self, piece: Piece) -> int:
        return self.measure.size_with(_in_full(piece))

    def add(self, piece: Piece) -> None:
        self.used |= piece.note[0]
        self.measure.add(_in_full(piece))
        self.places.append(self.spool.hold(piece.data[: piece.note[1]]))

    def finish(self) -> None:
        full, used = self.full, self.used or self.full.names
        columns = tuple(replace(column, hidden=column.name not in used) for column in full.table.columns)
        narrow = type(full)(full.name, replace(full.table, columns=columns), full.options)
        narrow.scratch = full.scratch
        assembler = narrow.assembler(self.sink)
        for place in self.places:
            assembler.add(narrow.encode(pa.ipc.open_stream(self.spool.read(place)).read_all(), {}))
        assembler.finish()
