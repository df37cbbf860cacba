"""What all text formats share: a head, rows, a tail, and compression."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import bytes_and_offsets
from haulage.arrow.text import to_text
from haulage.errors import DataError
from haulage.formats.writing.base import Assembler, ByteSink, Format, Piece
from haulage.formats.writing.compression import ChunkStream, CompressedChunk, Compression
from haulage.job.file_output import FileOutput
from haulage.schema import Table

VALUES = "Times are ISO 8601, in UTC where they end in `Z`, and binary values are `\\x` and hexadecimal."
NESTED_VALUES = f"Arrays are written as JSON. {VALUES}"


class TextFormat(Format):
    """A writer whose file is a head, a line of text for each row, and a tail."""

    head = ""
    separator = ""  # between rows; `lines` ends every row with it
    tail = ""
    encoding = "utf-8"
    suffix = ""  # the extension, where it is not the format's name

    def __init__(self, name: str, table: Table, options: FileOutput) -> None:
        super().__init__(name, table, options)
        self.compression = Compression(options)

    @property
    def extension(self) -> str:
        return f".{self.suffix or self.name}{self.compression.extension}"

    def lines(self, rows: pa.Table) -> pa.Array:
        """Returns each row as text, with its line end."""
        raise NotImplementedError

    def encode(self, rows: pa.Table, partition: Mapping[str, str | None]) -> Piece:
        self.refuse_listed_json_nulls(rows)
        data = bytes_and_offsets(self.lines(rows))[0]
        text = data[: len(data) - len(self.separator)].data
        chunk = self.compression.chunk(text if self.encoding == "utf-8" else self._transcoded(text, rows))
        return Piece(chunk.data, len(rows), (chunk.crc, chunk.size))

    def assembler(self, sink: ByteSink) -> Assembler:
        return self.assembler_with(self.head, sink)

    def assembler_with(self, head: str, sink: ByteSink) -> Assembler:
        """Starts a file that has this head."""
        chunks = (_fixed(self.compression, text, self.encoding) for text in (head, self.separator, self.tail))
        return _TextAssembler(ChunkStream(sink, self.compression), *chunks)

    def can_encode(self, text: str) -> bool:
        """Whether the text survives the character set. Some replace what they lack with no error."""
        return text.encode(self.encoding, "replace").decode(self.encoding, "replace") == text

    def _transcoded(self, data: memoryview, rows: pa.Table) -> bytes:
        text = str(data, "utf-8")
        if not self.can_encode(text):
            for name in self.names:
                bad = np.array(
                    [not self.can_encode(value or "") for value in to_text(rows[name]).to_pylist()]
                )
                self.refuse(
                    rows,
                    bad,
                    name,
                    f"{self.encoding} lacks one of its characters; use another --output-encoding",
                )
            raise DataError(f"{self.encoding} would change the text; use another --output-encoding")
        return text.encode(self.encoding)


@lru_cache(maxsize=16)
def _fixed(compression: Compression, text: str, encoding: str) -> CompressedChunk:
    return compression.chunk(text.encode(encoding))


class _TextAssembler:
    """Writes pieces between the head and the tail."""

    def __init__(
        self, stream: ChunkStream, head: CompressedChunk, separator: CompressedChunk, tail: CompressedChunk
    ) -> None:
        self.stream, self.separator, self.tail = stream, separator, tail
        self.is_empty = True
        stream.add(head)

    def size_with(self, piece: Piece) -> int:
        return self.stream.size + len(self.separator.data) + len(piece.data) + len(self.tail.data)

    def add(self, piece: Piece) -> None:
        if self.separator.size and not self.is_empty:
            self.stream.add(self.separator)
        self.stream.add(CompressedChunk(piece.data, *piece.note))
        self.is_empty = False

    def finish(self) -> None:
        if self.tail.size:
            self.stream.add(self.tail)
        self.stream.finish()
