"""Reads back an export's delimited text, by the options that it was written with."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from haulage.arrow.arrays import bytes_and_offsets, from_bytes_and_offsets, valid_mask
from haulage.arrow.json_tokens import from_utf8
from haulage.formats.csv import records as csv_records
from haulage.formats.csv.write import CsvOutputDialect, unguarded
from haulage.formats.reading.streams import WHOLE, Window, chunks, split_text
from haulage.formats.reading.typed_reader import UNLIMITED, TypedReader
from haulage.job.file_input import FileInput
from haulage.job.file_output import FileOutput
from haulage.schema import TEXT


class CsvTypedReader(TypedReader):
    """Reads an export's delimited text.

    An escape character or an unusual line end is first rewritten in the usual way.
    """

    @classmethod
    def is_preferred(cls, options: FileInput, restorable: bool) -> bool:
        return True  # a file that wrote "" as NULL has lost that difference, but still needs its dialect

    @classmethod
    def input_options(cls, written: FileOutput) -> dict[str, Any]:
        dialect = CsvOutputDialect.of(written)
        return {
            "encoding": written.output_encoding or "utf-8",
            "delimiter": dialect.delimiter,
            "input_quote": dialect.quote,
            "input_null": dialect.null,
            "header_rows": 0 if written.no_header else 1,
        }

    @cached_property
    def output_dialect(self) -> CsvOutputDialect:
        """How the file was written."""
        return CsvOutputDialect.of(self.options)

    @cached_property
    def dialect(self) -> csv_records.CsvDialect:
        """How it is read, once it is rewritten."""
        return csv_records.CsvDialect(
            self.output_dialect.delimiter, self.output_dialect.quote, self.output_dialect.null
        )

    @cached_property
    def swap(self) -> bytes | None:
        """A translation table that exchanges an unusual line end and LF, or None."""
        end = self.output_dialect.line_end.encode()
        return None if end in b"\r\n" else bytes.maketrans(end + b"\n", b"\n" + end)

    def splits(self) -> Sequence[Any]:
        options = self.options
        if options.output_encoding or options.output_escape or options.used_columns or self.swap:
            return [WHOLE]
        return split_text(self.file, UNLIMITED, WHOLE, self.dialect.ends_in_quotes)

    def _window(self, split: Any) -> Window:
        byte_chunks = chunks(self.file, replace(UNLIMITED, encoding=self.options.output_encoding), split)
        if self.output_dialect.escape != self.output_dialect.quote:
            byte_chunks = _with_doubled_quotes(
                byte_chunks, self.output_dialect.escape.encode(), self.output_dialect.quote.encode()
            )
        if self.swap:
            byte_chunks = (chunk.translate(self.swap) for chunk in byte_chunks)
        window = Window(self.file, UNLIMITED, byte_chunks, split)
        window.suit(len(self.stored_names))
        return window

    def batches(self, split: Any) -> Iterator[pa.RecordBatch]:
        names = self.stored_names
        at_header = split.start == 0 and not self.options.no_header
        for records in csv_records.record_blocks(self._window(split), self.dialect):
            if at_header:
                header = csv_records.cells_of(next(iter(records)), self.dialect, self.file)
                text = self._restored(from_utf8([(name or "").encode() for name in header]))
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
        return unguarded(text) if self.output_dialect.for_excel else text


def _with_doubled_quotes(byte_chunks: Iterable[bytes], escape: bytes, quote: bytes) -> Iterator[bytes]:
    pair = re.compile(b"%s([%s])" % (re.escape(escape), re.escape(escape + quote)))
    held = b""
    for chunk in byte_chunks:
        chunk = held + chunk
        # An odd escape at the end belongs with the next chunk's first byte.
        end = len(chunk) - (len(chunk) - len(chunk.rstrip(escape))) % 2
        chunk, held = chunk[:end], chunk[end:]
        if chunk:
            yield pair.sub(lambda match: quote * 2 if match[1] == quote else escape, chunk)
    yield held
