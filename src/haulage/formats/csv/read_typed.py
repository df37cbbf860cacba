"""Reads back an export's delimited text, by the options that it was written with."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from haulage.arrow.arrays import bytes_and_offsets, from_bytes_and_offsets, valid_mask
from haulage.arrow.json_tokens import from_pieces
from haulage.formats.csv import records as csv_records
from haulage.formats.csv.write import Spelling, unguarded
from haulage.formats.reading.streams import WHOLE, Window, chunks, split
from haulage.formats.reading.typed_reader import UNLIMITED, TypedReader
from haulage.schema import TEXT


class DelimitedExport(TypedReader):
    """An escape character or an unusual line end is first rewritten in the usual way."""

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling.of(self.options)

    @cached_property
    def dialect(self) -> csv_records.Dialect:
        return csv_records.Dialect(self.spelling.delimiter, self.spelling.quote, self.spelling.null)

    @cached_property
    def swap(self) -> bytes | None:
        """Trades an unusual line end for LF, and so also back."""
        end = self.spelling.line_end.encode()
        return None if end in b"\r\n" else bytes.maketrans(end + b"\n", b"\n" + end)

    def spans(self) -> Sequence[Any]:
        options = self.options
        if options.output_encoding or options.output_escape or options.used_columns or self.swap:
            return [WHOLE]
        return split(self.file, UNLIMITED, WHOLE, self.dialect.ends_in_quotes)

    def _window(self, span: Any) -> Window:
        pieces = chunks(self.file, replace(UNLIMITED, encoding=self.options.output_encoding), span)
        if self.spelling.escape != self.spelling.quote:
            pieces = _with_doubled_quotes(pieces, self.spelling.escape.encode(), self.spelling.quote.encode())
        if self.swap:
            pieces = (piece.translate(self.swap) for piece in pieces)
        window = Window(self.file, UNLIMITED, pieces, span)
        window.suit(len(self.stored_names))
        return window

    def batches(self, span: Any) -> Iterator[pa.RecordBatch]:
        names = self.stored_names
        at_header = span.start == 0 and not self.options.no_header
        for records in csv_records.record_blocks(self._window(span), self.dialect):
            if at_header:
                header = csv_records.cells_of(next(iter(records)), self.dialect, self.file)
                text = self._restored(from_pieces([(name or "").encode() for name in header]))
                names = self.checked_header(text.to_pylist())
                records, at_header = records.after(1), False
            if len(records.lines):
                wanted = [name for name in self.table.names if name in names]
                places = list(map(names.index, wanted))
                fields, lines = csv_records.fields(records, self.dialect, len(names), places, self.file)
                texts = dict(zip(wanted, map(self._restored, fields), strict=True))
                absent = pa.nulls(len(lines), TEXT)
                yield self.parsed([texts.get(name, absent) for name in self.table.names], lines)
        if at_header:
            raise self.file.error(None, "it has no header")

    def _restored(self, text: pa.Array) -> pa.Array:
        if self.swap:
            data, offsets = bytes_and_offsets(text)
            text = from_bytes_and_offsets(
                TEXT, data.tobytes().translate(self.swap), offsets, valid_mask(text)
            )
        return unguarded(text) if self.spelling.for_excel else text


def _with_doubled_quotes(pieces: Iterable[bytes], escape: bytes, quote: bytes) -> Iterator[bytes]:
    pair = re.compile(b"%s([%s])" % (re.escape(escape), re.escape(escape + quote)))
    held = b""
    for piece in pieces:
        piece = held + piece
        # An odd escape at the end belongs with the next piece's first byte.
        end = len(piece) - (len(piece) - len(piece.rstrip(escape))) % 2
        piece, held = piece[:end], piece[end:]
        if piece:
            yield pair.sub(lambda match: quote * 2 if match[1] == quote else escape, piece)
    yield held
