"""Checks that every record of delimited text passes. Each first looks at the bytes, since few records matter."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import as_mask, matches
from haulage.formats.csv.records import CsvDialect, CsvRecords, cells_of, fields
from haulage.formats.reading import grid, totals
from haulage.formats.reading.base import FileReader
from haulage.formats.reading.types.notation import THOUSANDS, point_doubt

POINTED, DECIMAL_COMMA = r"-?\d*\.\d+", r"-?\d[\d.]*,\d\d?"
_BOM = "\ufeff".encode()  # which each of some joined files may begin with
_LOWER_CASE = 0x20
_IS_IN_A_WORD = np.array([bytes([byte]).isalnum() or byte == ord("_") for byte in range(256)])


def without_strays(
    reader: FileReader, header: grid.Header, dialect: CsvDialect, records: CsvRecords
) -> CsvRecords:
    """Refuses rows of totals and repeated headers, or drops them where the options say so."""
    openings = grid.stray_openings(reader.options, header)
    if not openings or not records.data:
        return records
    kept = np.ones(len(records.lines), bool)
    rows = _opening_with(records, dialect, openings)
    has_word = grid.minds_totals(reader.options) and totals.is_mentioned(records.data)
    if has_word and (totals.are_known(reader) or _may_add_up(reader, records, dialect)):
        kept = ~np.isin(records.lines, list(totals.totals_of(reader).proven))
        rows = np.union1d(rows, np.flatnonzero(~kept))
    for row in rows.tolist():
        cells, line = _cells(reader, records, dialect, row), int(records.lines[row])
        kept[row] = not grid.is_skipped(reader, header, cells, line, adds_up=not kept[row])
    return records.only(kept)


def _cells(reader: FileReader, records: CsvRecords, dialect: CsvDialect, row: int) -> grid.Row:
    record = records.data[records.bounds[row] : records.bounds[row + 1]]
    return cells_of(record.rstrip(b"\r\n").removeprefix(_BOM), dialect, reader.file, int(records.lines[row]))


def _may_add_up(reader: FileReader, records: CsvRecords, dialect: CsvDialect) -> bool:
    """Whether one of these records is enough like a total for the whole file to be added up."""
    buffers = [None, pa.py_buffer(records.bounds.astype(np.int64)), pa.py_buffer(records.data)]
    text = pa.Array.from_buffers(pa.large_binary(), len(records.lines), buffers)
    edge = f"[{re.escape(dialect.delimiter + dialect.quote)}\\r\\n]"
    at_an_edge = f"(?i)(?:^|{edge}) *(?:grand |sub[- ]?)?totals?\\b|totals?:? *(?:{edge}|$)"
    last = int(np.searchsorted(records.bounds, len(records.data.rstrip(dialect.blanks)))) - 1
    for row in np.flatnonzero(as_mask(pc.match_substring_regex(text, at_an_edge))).tolist():
        cells = _cells(reader, records, dialect, row)
        if not (label := totals.label_in(cells)):
            continue
        if row in (0, last) or totals.may_be_total(label, cells, _cells(reader, records, dialect, row - 1)):
            return True
    return False


def _opening_with(records: CsvRecords, dialect: CsvDialect, openings: Sequence[Sequence[str]]) -> Numbers:
    """The records whose first values may begin as one of these rows does, in any letter case."""
    view = np.frombuffer(records.data, np.uint8)
    is_between = np.zeros(256, bool)
    is_between[list(f" \t{dialect.delimiter}{dialect.quote}".encode())] = True
    starts = records.bounds[:-1].copy()
    rows = np.flatnonzero(view[starts] == _BOM[0])
    starts[rows[view.take(starts[rows] + 1, mode="clip") == _BOM[1]]] += len(_BOM)
    starts = _past(view, starts, is_between)
    firsts = view[starts] | _LOWER_CASE
    found = []
    for opening in openings:
        rows = np.flatnonzero(firsts == opening[0].encode()[0] | _LOWER_CASE)
        places = starts[rows]
        for cell in opening:
            if not len(rows):
                break
            text = cell.partition(dialect.quote or "\n")[0]  # a quote would be doubled
            for byte in text.encode():
                alike = view.take(places, mode="clip") | _LOWER_CASE == byte | _LOWER_CASE
                rows, places = rows[alike], places[alike] + 1
            if text != cell:
                break
            has_ended = ~_IS_IN_A_WORD[view.take(places, mode="clip")]
            rows, places = rows[has_ended], _past(view, places[has_ended], is_between)
        found.append(rows)
    rows = np.sort(np.concatenate(found))
    return rows[np.diff(rows, prepend=-1) > 0]  # np.unique would load numpy.ma


def _past(view: Numbers, places: Numbers, is_between: Numbers) -> Numbers:
    """Each place, moved on to where a value begins or its record ends."""
    places = np.minimum(places, len(view) - 1)
    moving = np.flatnonzero(is_between[view[places]])
    while len(moving):
        places[moving] += 1
        moving = moving[is_between[view[places[moving]]]]
    return places


class DecimalPointCheck:
    """Finds where 1.234 could be a fraction or a whole number, in a file as a whole."""

    def __init__(
        self,
        reader: FileReader,
        header: grid.Header,
        dialect: CsvDialect,
        all_records: Callable[[], Iterable[CsvRecords]],
    ) -> None:
        self.reader, self.header, self.dialect, self.all_records = reader, header, dialect, all_records
        texts = {name.casefold() for name, kind in reader.options.types.items() if kind.lower() == "text"}
        texts |= {name.rpartition(".")[2] for name in texts}
        self.places = [place for place, name in enumerate(header.names) if name.casefold() not in texts]

    def checked(self, blocks: Iterable[CsvRecords]) -> Iterator[CsvRecords]:
        options = self.reader.options
        if options.all_text or not self.places:
            return iter(blocks)
        # Semicolons, or decimal commas, show a locale in which a point separates thousands.
        if self.dialect.delimiter != "," and not options.decimal_mark:
            sign = THOUSANDS if self.dialect.delimiter == ";" else DECIMAL_COMMA
            return self._with_no_lone_thousands(blocks, sign)
        if options.decimal_mark == "," and self.reader.file.shares_options:
            return self._with_no_decimal_points(blocks)
        return iter(blocks)

    def _with_no_lone_thousands(self, blocks: Iterable[CsvRecords], sign: str) -> Iterator[CsvRecords]:
        """Once a value like `sign` is met, 1.234 is refused unless the file has a plainer decimal."""
        is_settled = False
        for records in blocks:
            if not is_settled and self._may_have(records, sign):
                is_settled = True
                if not self._found(records)[1]:
                    self._refuse_lone_thousands()
            yield records

    def _refuse_lone_thousands(self) -> None:
        first = None
        for records in self.all_records():
            thousands, decimals = self._found(records)
            if decimals:
                return
            first = first or min(thousands.values(), default=None)
        if first:
            raise self.reader.file.error(first[0], point_doubt(first[1]))

    def _with_no_decimal_points(self, blocks: Iterable[CsvRecords]) -> Iterator[CsvRecords]:
        """--decimal-mark may be meant for other files. Beside 1.5, it must not turn 2.250 into 2250."""
        thousands: dict[int, tuple[int, str]] = {}
        decimals: dict[int, tuple[int, str]] = {}
        for records in blocks:
            more_thousands, more_decimals = self._found(records)
            thousands, decimals = more_thousands | thousands, more_decimals | decimals
            if both := thousands.keys() & decimals.keys():
                (line, cell), name = thousands[min(both)], self.header.names[min(both)]
                raise self.reader.file.error(
                    line,
                    f"--decimal-mark , would read {cell} as {cell.replace('.', '')}, although column {name!r} "
                    f"also has {decimals[min(both)][1]}. Read this file in a command of its own, and leave it "
                    "out of this one with --exclude",
                )
            yield records

    def _may_have(self, records: CsvRecords, pattern: str) -> bool:
        if (b"," if pattern == DECIMAL_COMMA else b".") not in records.data:
            return False
        edge = f"[{re.escape(self.dialect.delimiter + self.dialect.quote)}\\r\\n]"
        value = f"(?:^|{edge}) *{pattern}{edge}"
        return bool(pc.match_substring_regex(from_utf8([records.data]), value)[0].as_py())

    def _found(self, records: CsvRecords) -> tuple[dict[int, tuple[int, str]], dict[int, tuple[int, str]]]:
        """By column, the line and text of the first value that may have thousands, and of the first plain decimal."""
        thousands: dict[int, tuple[int, str]] = {}
        decimals: dict[int, tuple[int, str]] = {}
        if not self._may_have(records, POINTED):
            return thousands, decimals
        header = self.header
        columns, lines = fields(
            records, self.dialect, len(header.names), self.places, self.reader.file, header.least
        )
        for place, text in zip(self.places, columns, strict=True):
            grouped = matches(text, THOUSANDS)
            for found, mask in ((thousands, grouped), (decimals, matches(text, POINTED) & ~grouped)):
                if mask.any():
                    row = int(mask.argmax())
                    found[place] = int(lines[row]), text[row].as_py()
        return thousands, decimals
