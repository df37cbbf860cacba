"""Reads workbooks. Calamine holds every cell between a sheet's corners, so its extent is checked first."""

import datetime as dt
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, Any

import numpy as np
import python_calamine as calamine

from haulage import progress
from haulage.errors import DataError, unknown
from haulage.files import grid
from haulage.files.base import Block, Cells, Needs, Reader
from haulage.files.streams import CHUNK_BYTES, seekable, unpacking_errors
from haulage.files.xlsx_slices import column_number, long_sheet, slices
from haulage.values.json_tokens import from_pieces

MAX_CELLS = 100_000_000
_CELLS_IN_A_BLOCK = 100_000
_MIDNIGHT = dt.time()
_FAR_COLUMN = re.compile(rb'c r="([A-Z]{2,3})\d')
_ROW = re.compile(rb'row r="(\d+)"')
_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


class Workbook(Reader):
    has_sheets = True
    line_word = "row"

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with seekable(self.file, self.options) as stream:
            try:
                yield stream
            except (calamine.CalamineError, *unpacking_errors()) as error:
                raise self.file.error(None, f"cannot be read as a workbook: {error}") from None

    def _check_size(self, stream: IO[bytes]) -> None:
        with zipfile.ZipFile(stream) as archive:
            self.file.check_unpacked(sum(entry.file_size for entry in archive.infolist()), self.options)
            for name in archive.namelist():
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                    with archive.open(name) as sheet:
                        self._check_sheet(sheet)

    def _check_sheet(self, sheet: IO[bytes]) -> None:
        height, width, text = 1, 26, b""
        while chunk := sheet.read(CHUNK_BYTES):
            text = text[-200:] + chunk
            height = max([height, *map(int, _ROW.findall(text))])
            width = max([width, *map(column_number, set(_FAR_COLUMN.findall(text)))])
            for formula in _UNCALCULATED.finditer(text):
                cell = text[text.rfind(b"<c ", 0, formula.start()) : formula.start()]
                if b't="str"' not in cell and (place := re.search(rb'r="(\w+)"', cell)):
                    problem = f"the formula in {place[1].decode()} has no saved result"
                    raise self.file.error(None, f"{problem}; open the workbook in a spreadsheet and save it")
        if height * width > MAX_CELLS:
            problem = f"a sheet spans {height:,} rows by {width:,} columns, which is over {MAX_CELLS:,} cells"
            raise self.file.error(
                None, f"{problem}; delete stray cells far from the table, or save it as CSV"
            )

    def sheets(self) -> dict[str, bool]:
        with self._opened() as stream:
            if zipfile.is_zipfile(stream):
                self._check_size(stream)
            with _loaded(stream) as workbook:
                sheets = [s for s in workbook.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if (wanted := self.options.sheet) is None:
            return {sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible for sheet in sheets}
        alike = [name for name in names if name.casefold() == wanted.casefold()]
        if not alike and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            alike = [names[int(wanted) - 1]]
        if not alike:
            raise self.file.error(None, unknown("sheet", wanted, names))
        return dict.fromkeys(alike, True)

    def _rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row that holds something, with its number."""
        with self._opened() as stream:
            archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
            if not (archive and (long := long_sheet(archive, str(self.sheet)))):
                yield from self._rows_of(stream)
                return
            with tempfile.TemporaryDirectory(dir=self.file.local_scratch) as folder:
                for path in slices(archive, long[0], Path(folder, "slice.xlsx")):
                    yield from self._rows_of(path, long[1])

    def _rows_of(
        self, book: Path | IO[bytes], columns: range | None = None
    ) -> Iterator[tuple[int, list[Any]]]:
        """A slice's rows are padded to the `columns` of its whole sheet."""
        with _loaded(book) as workbook:
            sheet: Any = workbook.get_sheet_by_name(str(self.sheet), load_merged_cells=False)
        if sheet.start is None:
            return
        if columns and not (sheet.start[1] in columns and sheet.end[1] in columns):
            raise self.file.error(None, "some cells do not give their places; save it again in a spreadsheet")
        after = [""] * (columns[-1] - sheet.end[1] if columns else 0)
        first = max(self.options.skip_rows or 0, sheet.start[0])
        for number, row in enumerate(islice(sheet.iter_rows(preserve_errors=True), first, None), first + 1):
            if row.count("") < len(row):
                yield number, ([""] * len(columns) + row + after)[-len(columns) :] if columns else row

    def blocks(self, span: None, needs: Needs) -> Iterator[Block]:
        rows, count = self._rows(), grid.header_rows(self.options)
        if not (sample := list(islice(rows, count + grid.SAMPLE_ROWS))):
            return
        texts = [[_spelled(cell).decode() for cell in row] for _, row in sample]
        header = grid.read_header(self, texts, [number for number, _ in sample])
        body, ahead = tee(chain(sample[count:], rows))
        kept = (row for row, _ in zip(body, islice(ahead, self.options.skip_footer or 0, None), strict=False))
        for block in self._blocks(kept, header.names):
            yield grid.named(block, header)

    def _blocks(self, rows: Iterator[tuple[int, list[Any]]], names: tuple[str, ...]) -> Iterator[Block]:
        null, last = self.options.input_null, None
        while True:
            some = list(islice(rows, 1 + _CELLS_IN_A_BLOCK // len(names)))
            columns = {}
            for place, name in enumerate(names):
                values = ["" if row[place] == null else row[place] for _, row in some]
                self._refuse_lost_dates(name, values, some)
                strings = np.array([type(value) is str for value in values], bool)
                columns[name] = Cells(from_pieces(list(map(_spelled, values)), empty=None), strings)
            progress.advance(0)
            yield Block(columns, np.array([number for number, _ in some], np.int64))
            if not some:
                break
            last = some[-1]
        if last:
            grid.refuse_total(self, [_spelled(cell).decode() for cell in last[1] if cell != null], last[0])

    def _refuse_lost_dates(self, name: str, values: list[Any], rows: list[tuple[int, list[Any]]]) -> None:
        """LibreOffice saves a date before 1900 as a number below 1, which calamine takes for a time."""
        is_lost = _MIDNIGHT in values and any(isinstance(value, dt.date) for value in values)
        if is_lost and name not in self.options.types:
            raise DataError(
                f"{self.place(rows[values.index(_MIDNIGHT)][0])}: column {name!r} has a date before 1900, "
                f"which cannot be read; save it as .ods or CSV, or give --type {name}=text to get 00:00:00"
            )


def _loaded(book: Path | IO[bytes]) -> calamine.CalamineWorkbook:
    if isinstance(book, Path):
        return calamine.CalamineWorkbook.from_path(book)
    book.seek(0)
    return calamine.CalamineWorkbook.from_filelike(book)


def _spelled(value: Any) -> bytes:
    if type(value) is str:
        return value.encode()
    if type(value) is float:
        return repr(value).removesuffix(".0").encode()
    if type(value) is bool:
        return b"true" if value else b"false"
    if isinstance(value, dt.timedelta):
        hours, rest = divmod(abs(value), dt.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}{str(rest)[1:]}".encode()
    return (value.isoformat() if isinstance(value, dt.date | dt.time) else str(value)).encode()
