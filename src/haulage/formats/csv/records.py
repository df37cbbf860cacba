"""Cuts delimited text into records, and records into fields.

Arrow splits the fields. It neither counts lines nor minds a broken quote, so that is done here.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv

from haulage.arrow.arrays import Numbers, combine_chunks
from haulage.errors import DataError
from haulage.formats.reading.streams import (
    CHUNK_BYTES,
    CR,
    LF,
    InputFile,
    Window,
    check_utf8,
    count_lines,
    find,
    line_ends,
)
from haulage.schema import TEXT

_QUOTE_HINT = 'double each quote inside a quoted value, or give --input-quote none if " is just a character'


@dataclass(frozen=True)
class CsvDialect:
    """How a file's fields are delimited and quoted."""

    delimiter: str = ","
    quote: str = '"'  # empty if nothing is quoted
    null: str = ""  # unquoted
    padded: bool = False  # spaces follow each delimiter

    @cached_property
    def blanks(self) -> bytes:
        """The bytes that an empty row may hold."""
        return f" \t\r\n{self.delimiter}".encode()

    @cached_property
    def quoted(self) -> re.Pattern[bytes]:
        """A quoted field. Group 1 is missing if it is never closed."""
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote)
        padding = " *" if self.padded else ""
        start = rf"(?<![^{delimiter}\r\n]){padding}"
        return re.compile(
            (f"{start}{quote}(?:[^{quote}]++|{quote}{quote})*+({quote})?" if quote else "(?!)").encode()
        )

    @cached_property
    def field(self) -> re.Pattern[bytes]:
        """Any field. Group 1 is without its padding."""
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote)
        padding = " *+" if self.padded else ""
        quoted = f"(?:{quote}[^{quote}]*+{quote})++|" if quote else ""
        return re.compile(rf"(?<![^{delimiter}\r\n]){padding}({quoted}[^{delimiter}\r\n]*)".encode())

    def ends_in_quotes(self, lines: bytes, begins_in_quotes: bool) -> bool:
        """Whether these lines end inside a quoted value.

        It reads backwards, as far as a quote that cannot open one.
        """
        quote, end, flipped = self.quote.encode(), len(lines), False
        while quote and (last := lines.rfind(quote, 0, end)) >= 0:
            end = last
            while lines.endswith(quote, 0, end):
                end -= 1
            if (last - end) % 2 == 0:
                while self.padded and lines.endswith(b" ", 0, end):
                    end -= 1
                if end and lines[end - 1] not in (CR, LF, ord(self.delimiter)):
                    return flipped
                flipped = not flipped
        return begins_in_quotes != flipped

    def count_fields(self, record: bytes) -> int:
        """Counts a record's fields."""
        return self.quoted.sub(b"", record).count(self.delimiter.encode()) + 1


@dataclass(frozen=True)
class CsvRecords:
    """Whole records as their bytes, with each one's line number."""

    data: bytes
    bounds: Numbers  # record i is data[bounds[i] : bounds[i + 1]], with its line end
    lines: Numbers

    def __iter__(self) -> Iterator[bytes]:
        bounds = self.bounds.tolist()
        return (self.data[start:end].rstrip(b"\r\n") for start, end in pairwise(bounds))

    def filled(self, dialect: CsvDialect) -> "CsvRecords":
        """Returns the records that are not empty rows."""
        is_value = ~np.isin(np.frombuffer(self.data, np.uint8), list(dialect.blanks), kind="table")
        return self.only(np.logical_or.reduceat(is_value, self.bounds[:-1]))

    def only(self, kept: Numbers) -> "CsvRecords":
        """Returns the records that the mask marks."""
        if kept.all():
            return self
        view, sizes = np.frombuffer(self.data, np.uint8), np.diff(self.bounds)
        bounds = np.append(0, np.cumsum(sizes[kept]))
        return CsvRecords(view[kept.repeat(sizes)].tobytes(), bounds, self.lines[kept])

    def before(self, count: int) -> "CsvRecords":
        """Returns the first `count` records."""
        return CsvRecords(self.data[: self.bounds[count]], self.bounds[: count + 1], self.lines[:count])

    def after(self, count: int) -> "CsvRecords":
        """Returns all but the first `count` records."""
        start = self.bounds[count]
        return CsvRecords(self.data[start:], self.bounds[count:] - start, self.lines[count:])


def record_blocks(window: Window, dialect: CsvDialect) -> Iterator[CsvRecords]:
    """Cuts the window's text into blocks of whole records."""
    while window.fill("look there for a quote that is never closed"):
        if window.at_end and window.data and not window.data.endswith((b"\n", b"\r")):
            window.data += b"\n"
        if _is_inside_one_value(window, dialect):
            continue
        ends = line_ends(window.data)
        closing = np.flatnonzero(np.searchsorted(_quote_edges(window, dialect, ends), ends) % 2 == 0)
        if len(closing):
            bounds = np.concatenate([[0], ends[closing] + 1])
            lines = window.line + np.concatenate([[0], closing[:-1] + 1])
            if (lengths := np.diff(bounds)).max() > window.options.max_record_bytes:
                raise window.file.too_long(lines[lengths.argmax()], window.options)
            yield CsvRecords(window.take(int(bounds[-1]), int(closing[-1]) + 1), bounds, lines)


def _is_inside_one_value(window: Window, dialect: CsvDialect) -> bool:
    """Whether the window ends inside its first quoted value, so that its line ends need not be listed yet."""
    data = window.data
    quote = data.find(dialect.quote.encode(), 0, CHUNK_BYTES) if dialect.quote else -1
    if window.at_end or quote < 0 or count_lines(data[:quote]):
        return False
    first = dialect.quoted.search(data, 0, quote + 1)
    value = first and dialect.quoted.match(data, first.start())
    return bool(value and not value[1])


def _quote_edges(window: Window, dialect: CsvDialect, ends: Numbers) -> Numbers:
    """Places at which quoting begins and ends, by turns."""
    data = window.data
    edges = find(data, ord(dialect.quote)) if dialect.quote else np.empty(0, np.intp)
    if not len(edges):
        return edges
    view = np.frombuffer(data, np.uint8)
    may_adjoin = np.zeros(256, bool)
    may_adjoin[[CR, LF, ord(dialect.delimiter), ord(dialect.quote)]] = True

    def refuse(place: int, problem: str) -> DataError:
        return window.file.error(window.line + int(np.searchsorted(ends, place)), f"{problem}; {_QUOTE_HINT}")

    def neighbours_fit(places: Numbers) -> Numbers:
        return may_adjoin[view.take(places, mode="clip")]

    if not (neighbours_fit(edges[::2] - 1).all() and neighbours_fit(edges[1::2] + 1).all()):
        # Some quote is an ordinary character, as in: 5" disk.
        found = [(m.start(), m.end() - 1) if m[1] else (m.start(),) for m in dialect.quoted.finditer(data)]
        edges = np.array([place for field in found for place in field], np.intp)
        if not (fit := neighbours_fit(edges[1::2] + 1)).all():
            raise refuse(edges[2 * fit.argmin()], "text follows the closing quote of a value")
    if window.at_end and len(edges) % 2:
        raise refuse(edges[-1], "a quoted value is never closed")
    return edges


def fields(
    records: CsvRecords,
    dialect: CsvDialect,
    width: int,
    wanted: Sequence[int],
    file: InputFile,
    least: int | None = None,
) -> tuple[list[pa.Array], Numbers]:
    """Returns the wanted fields as text, and each row's line.

    With `least`, a row may end after that many fields or go on with empty ones, and may be blank.
    """
    check_utf8(records.data, file, int(records.lines[0]) if records.data else 1)
    try:
        columns = _split(records.data, dialect, width, wanted, len(records.lines))
        return columns[: len(wanted)], records.lines
    except pa.ArrowInvalid:
        pass
    rows, lines, delimiter = [], [], dialect.delimiter.encode()
    for record, line in zip(records, records.lines.tolist(), strict=True):
        count = dialect.count_fields(record)
        if count != width:
            if least is not None and not record.strip():
                continue
            if least is None or count < least or not record.endswith(delimiter * (count - width)):
                problem = f"the row has {count} {'field' if count == 1 else 'fields'}, and the header has {least or width}"
                hint = (
                    "check its quotes and --delimiter; if it is a note at the top or the end, and no data, "
                    "pass over it with --skip-rows or --skip-footer"
                )
                raise file.error(line, problem if least is None else f"{problem}; {hint}")
            record = record[: len(record) - (count - width)] + delimiter * (width - count)
        rows.append(record + b"\n")
        lines.append(line)
    columns = _split(b"".join(rows), dialect, width, wanted, len(rows))
    return columns[: len(wanted)], np.array(lines, np.int64)


def _split(data: bytes, dialect: CsvDialect, width: int, wanted: Sequence[int], rows: int) -> list[pa.Array]:
    if not rows:
        return [pa.nulls(0, TEXT)] * len(wanted)
    if dialect.padded:
        data = dialect.field.sub(rb"\1", data)
    names = [str(place) for place in wanted or [0]]
    guard = data.startswith(b"\xef\xbb\xbf")  # Arrow would take it for a byte-order mark
    table = pyarrow.csv.read_csv(
        pa.BufferReader(b"-\n" + data if guard else data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 3,
            column_names=[str(place) for place in range(width)],
            skip_rows=int(guard),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=dialect.quote or False, ignore_empty_lines=width > 1
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, TEXT),
            include_columns=names,
            null_values=[dialect.null],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if len(table) != rows:
        raise pa.ArrowInvalid("a line is blank")
    return [combine_chunks(column) for column in table.columns]


def cells_of(record: bytes, dialect: CsvDialect, file: InputFile, line: int = 1) -> list[str | None]:
    """Splits one record into its fields, however many."""
    check_utf8(record, file, line)
    quote = dialect.quote
    return [
        cell[1:-1].replace(quote * 2, quote) if quote and cell.startswith(quote) else cell or None
        for cell in map(bytes.decode, dialect.field.findall(record))
    ]
