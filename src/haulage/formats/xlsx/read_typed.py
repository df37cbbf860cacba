"""Reads back workbooks that are still as Haulage wrote them, so their XML is cut up and not parsed.

A general reader would hold a whole sheet in memory, round times and take long numbers for text.
"""

import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import bytes_and_offsets, index_array, valid_mask
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import as_mask, only
from haulage.formats.reading.base import RecordBlock, WantedColumns
from haulage.formats.reading.streams import CHUNK_BYTES, Window, check_utf8, seekable
from haulage.formats.reading.typed_reader import UNLIMITED, TypedReader, declared_columns, parse_written
from haulage.formats.writing import markup
from haulage.formats.xlsx.cells import from_cell_numbers
from haulage.formats.xlsx.read import WorkbookReader
from haulage.formats.xlsx.untouched import DAMAGE, sheet_entries, untouched_stamp
from haulage.formats.xlsx.workbook import ROW_END, Stamp
from haulage.schema import TEXT, Column


class HaulageXlsxReader(WorkbookReader):
    """Reads a plain workbook that Haulage wrote, in the types that its stamp states."""

    has_schema = True
    is_grid = False

    @cached_property
    def _stamp(self) -> Stamp:
        if not (stamp := untouched_stamp(self.file, self.options)):
            raise self.file.error(None, "is not as Haulage wrote it; give --input-format xlsx")
        return stamp

    def sheets(self) -> dict[str, bool]:
        if self.options.sheet is None:  # the general reader would load the whole file to list them
            return dict.fromkeys(self._stamp.checksums, True)
        names = super().sheets()
        if not set(names) <= self._stamp.checksums.keys():
            raise self.file.error(None, "a sheet was renamed by hand; give --input-format xlsx")
        return names

    def columns(self) -> Sequence[Column]:
        return declared_columns(self._stamp.declaration, self.file, "xlsx")

    def splits(self) -> Sequence[None]:
        return [None]

    def blocks(self, split: range | None, needs: WantedColumns) -> Iterator[RecordBlock]:
        written = XlsxTypedReader.declared(self.file, self.columns(), needs)
        line = 2
        for batch in written.batches(list(self._stamp.checksums).index(str(self.sheet))):
            yield RecordBlock(
                dict(zip(batch.schema.names, batch.columns, strict=True)), np.arange(len(batch)) + line
            )
            line += len(batch)


class XlsxTypedReader(TypedReader):
    """Reads the cells of Haulage's own sheets as the table's types."""

    def splits(self) -> Sequence[int | None]:
        return [None]

    def batches(self, split: int | None) -> Iterator[pa.RecordBatch]:
        """Yields the rows of one sheet, by its place, or else of all."""
        try:
            with seekable(self.file, UNLIMITED) as stream, zipfile.ZipFile(stream) as archive:
                for entry in sheet_entries(archive) if split is None else [sheet_entries(archive)[split]]:
                    with archive.open(entry) as sheet:
                        yield from self._sheet(iter(partial(sheet.read, CHUNK_BYTES), b""))
        except DAMAGE as error:
            raise self.file.error(None, f"is not the workbook that Haulage wrote: {error}") from None

    def _sheet(self, byte_chunks: Iterator[bytes]) -> Iterator[pa.RecordBatch]:
        window = Window(self.file, UNLIMITED, byte_chunks)
        names, at_header = self.stored_names, not self.options.no_header
        while window.fill():
            if not (count := window.data.count(ROW_END)):
                continue
            lines = np.arange(count) + window.line
            data = window.take(window.data.rfind(ROW_END) + len(ROW_END), count)
            check_utf8(data, self.file, int(lines[0]))
            data = data[data.index(b"<row>") :]
            if at_header:
                header, _, data = data.partition(ROW_END)
                names = self.checked_header(_texts(_cells(header)).to_pylist())
                lines, at_header = lines[1:], False
            if not len(lines):
                continue
            cells = _cells(data)
            if len(cells) != len(lines) * len(names):
                raise self.file.error(None, f"a row from {lines[0]} on does not have {len(names)} cells")
            starts, absent = np.arange(len(lines)) * len(names), pa.nulls(len(lines), TEXT)
            columns = [
                cells.take(index_array(starts + names.index(name))) if name in names else absent
                for name in self.table.names
            ]
            yield self.parsed(columns, lines, _values)


def _cells(rows: bytes) -> pa.Array:
    """What follows each `<c`. Text cannot hold that, since its `<` is escaped."""
    return pc.split_pattern(from_utf8([rows]), "<c").flatten()[1:]


def _content(cells: pa.Array, end: str) -> pa.Array:
    """NULL where there is no such element."""
    if end.encode() not in bytes_and_offsets(cells)[0].tobytes():
        return pa.nulls(len(cells), TEXT)
    cells = only(cells, as_mask(pc.match_substring(cells, end)))
    before = pc.list_element(pc.split_pattern(cells, end, max_splits=1), 0)
    return pc.list_element(pc.split_pattern(before, ">", max_splits=1, reverse=True), 1)


def _texts(cells: pa.Array) -> pa.Array:
    text = markup.unescaped(_content(cells, "</t>"))
    return markup.coded(text, markup.looks_coded(text), undo=True)


def _values(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    values, digits = parse_written(_texts(cells), kind), _content(cells, "</v>")
    return pc.coalesce(from_cell_numbers(digits, kind), values) if valid_mask(digits).any() else values
