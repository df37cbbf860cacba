"""A table for people to read, with its columns lined up."""

import re
from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa
from rich.cells import cell_len

from haulage.arrow.parse import is_number
from haulage.arrow.text import to_text
from haulage.formats.writing.base import ByteSink, Format, Piece
from haulage.formats.writing.spool import Place, Spool

_GAP = "  "
_WIDEST = 60  # a longer value is shown whole, and shifts only its own row
# What would move the cursor, command the terminal or turn the line around.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class ConsoleWriter(Format):
    """Writes rows as aligned text."""

    description = "**Text tables** are for reading by eye: their columns are lined up with spaces."
    takes = ("output_null", "no_header", "used_columns")
    restorable = False

    @property
    def extension(self) -> str:
        return ".txt"

    def encode(self, rows: pa.Table, partition: Mapping[str, str | None]) -> Piece:
        null = "NULL" if self.options.output_null is None else self.options.output_null
        columns = [list(map(_shown, to_text(rows[name]).fill_null(null).to_pylist())) for name in self.names]
        widths = [max(map(cell_len, column), default=0) for column in columns]
        return Piece(msgspec.json.encode(columns), len(rows), widths)

    def assembler(self, sink: ByteSink) -> "_ConsoleAssembler":
        return _ConsoleAssembler(self, sink)


def _shown(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class _ConsoleAssembler:
    """Holds the rows back until the columns' widths are known."""

    def __init__(self, format: ConsoleWriter, sink: ByteSink) -> None:
        self.sink = sink
        self.header = [] if format.options.no_header else list(map(_shown, format.names))
        self.to_right = [is_number(column.type) for column in format.table.visible().columns]
        self.widths = list(map(cell_len, self.header)) or [0] * len(format.names)
        self.spool = Spool(format.scratch)
        self.places: list[Place] = []
        self.rows, self.text_bytes = 2, len("".join(self.header).encode())

    def size_with(self, piece: Piece) -> int:
        padding = sum(width + len(_GAP) for width in self._widths_with(piece))
        return self.text_bytes + len(piece.data) + (self.rows + piece.rows) * padding

    def add(self, piece: Piece) -> None:
        self.widths = self._widths_with(piece)
        self.rows += piece.rows
        self.text_bytes += len(piece.data)
        self.places.append(self.spool.hold(piece.data))

    def finish(self) -> None:
        if self.header:
            self.sink.write(self._line(self.header) + self._line(["-" * width for width in self.widths]))
        for place in self.places:
            columns = msgspec.json.decode(self.spool.read(place))
            self.sink.write(b"".join(map(self._line, zip(*columns, strict=True))))

    def _widths_with(self, piece: Piece) -> list[int]:
        return [max(held, min(new, _WIDEST)) for held, new in zip(self.widths, piece.note, strict=True)]

    def _line(self, cells: Sequence[str]) -> bytes:
        padded = []
        for cell, width, to_right in zip(cells, self.widths, self.to_right, strict=True):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if to_right else cell + padding)
        return (_GAP.join(padded).rstrip(" ") + "\n").encode()
