"""Reads the header of delimited text or a worksheet.

A title, a row of units or a missing header is never guessed away. It is refused, naming the option that says
what it is.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from haulage.arrow.arrays import bytes_and_offsets
from haulage.errors import DataError
from haulage.formats.reading.base import Cells, FileReader, RecordBlock
from haulage.job.file_input import FileInput

SAMPLE_ROWS = 30
_FIGURE = re.compile(r"-?\d[\d.,:/T -]*")  # a number or a date
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none|nil|\\n|-?inf(inity)?|unknown|#.*[!?]")
_YEAR = re.compile(r"(?:19|20)\d\d(?:[-/]\d\d)?")

Row = Sequence[str | None]


@dataclass(frozen=True)
class Header:
    """A table's column names, made unique."""

    names: tuple[str, ...]
    unnamed: frozenset[str]  # columns that exist only where they hold a value
    first_row: tuple[str, ...] = ()  # its values

    @property
    def least(self) -> int:
        """How many fields a row must have."""
        return max((place for place, name in enumerate(self.names, 1) if name not in self.unnamed), default=1)


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(_FIGURE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is a usual word for no value, such as N/A."""
    return bool(_MISSING.fullmatch(cell))


def figure_places(rows: Iterable[Sequence[str]]) -> list[int]:
    """Returns the columns in which every value is a number or a date."""
    columns = ([c for c in cells if c and not is_missing(c)] for cells in zip_longest(*rows, fillvalue=""))
    return [place for place, cells in enumerate(columns) if cells and all(map(is_figure, cells))]


def names_all_figures(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has a word above a column of figures, and no figure itself but for years."""
    first = rows[0]
    if any(is_figure(cell) and not _YEAR.fullmatch(cell) for cell in first):
        return False
    above = [first[place] for place in figure_places(rows[1:]) if place < len(first)]
    return any(cell and not is_figure(cell) and not is_missing(cell) for cell in above)


def header_rows(options: FileInput) -> int:
    """Returns how many rows the header has."""
    return 1 if options.header_rows is None else options.header_rows


def read_header(reader: FileReader, rows: Sequence[Row], lines: Sequence[int]) -> Header:
    """Builds the header from the first rows that are not blank, and refuses rows that are plainly no
    header.
    """
    options, count = reader.options, header_rows(reader.options)
    sample = [[(cell or "").strip() for cell in row] for row in rows]
    if options.skip_rows is None and options.header_rows is None:
        _refuse_title(reader, sample, lines)
    if options.header_rows is None and len(sample) > 1:
        _refuse_odd_header(reader, sample, lines)
    if count > 1 and reader.file.shares_options and len(sample) >= count:
        _refuse_data_as_names(reader, sample, lines)
    if count == 0 and reader.file.shares_options and names_all_figures(sample):
        raise DataError(
            f"{reader.place(lines[0])}: this looks like a header, and --header-rows 0 would read it as data. "
            "Read this file in a command of its own, and leave it out of this one with --exclude"
        )
    given = [" ".join(filter(None, cells)) for cells in zip_longest(*sample[:count])] or [""] * len(rows[0])
    names: dict[str, None] = {}
    for place, name in enumerate(given, 1):
        stem, number = name or f"column_{place}", 1
        while not name or name in names:
            name = stem if number == 1 else f"{stem}_{number}"
            name, number = ("" if name in given else name), number + 1
        names[name] = None
    unnamed = frozenset(name for name, own in zip(names, given, strict=True) if count and not own)
    return Header(tuple(names), unnamed, values_of(rows[0]) if count else ())


def _refuse_title(reader: FileReader, rows: list[list[str]], lines: Sequence[int]) -> None:
    filled = [sum(map(bool, row)) for row in rows]
    most = max(filled)
    if most > 1 and (filled[0] * 2 <= most and (filled[0] < most - 1 or rows[0][0])) and len(rows) > 2:
        below = next(line for line, count in zip(lines, filled, strict=True) if count * 2 > most)
        raise DataError(
            f"{reader.place(lines[0])}: this looks like a title, not a header; to start at "
            f"{reader.line_word} {below} give --skip-rows {below - 1}, or to start here give --skip-rows 0"
        )


def _refuse_odd_header(reader: FileReader, rows: list[list[str]], lines: Sequence[int]) -> None:
    columns = list(zip_longest(*rows, fillvalue=""))
    figures = [
        cells
        for cells in columns
        if all(_FIGURE.fullmatch(cell) for cell in cells if cell) and any(cells[1:])
    ]
    counts_up = rows[0] == [str(place) for place in range(len(rows[0]))]
    if columns[0] in figures and len(columns) > 1 and all(rows[0]) and not counts_up:
        below = [
            cells
            for cells in columns
            if any(cells[1:]) and all(map(_FIGURE.fullmatch, filter(None, cells[1:])))
        ]
        if below == figures:
            raise DataError(
                f"{reader.place(lines[0])}: this looks like data, not a header; give --header-rows 0 if the "
                "columns have no names, or --header-rows 1 if these are their names"
            )
    second = [cells for cells in columns if cells[1]]
    if second and len(second) < len(columns) and len(rows) > 3 and all(map(_is_unit, second)):
        raise DataError(
            f"{reader.place(lines[1])}: this looks like a row of units; give --header-rows 2 to add it to "
            "the column names, or --header-rows 1 to read it as data"
        )
    # A name that spans columns leaves the cells to its right blank.
    is_spanned = any(not cells[0] and cells[1] for cells in columns[1:])
    if is_spanned and any(map(_is_unit, second)) and not any(map(is_figure, rows[1])):
        raise DataError(
            f"{reader.place(lines[1])}: this looks like a second row of the header; give --header-rows 2 to add "
            "it to the column names, or --header-rows 1 to read it as data"
        )


def _refuse_data_as_names(reader: FileReader, rows: list[list[str]], lines: Sequence[int]) -> None:
    """--header-rows may be meant for other files, which have a row of units."""
    count = header_rows(reader.options)
    last, places = rows[count - 1], figure_places(rows[count - 1 :])
    figures = [last[place] for place in places if place < len(last) and last[place]]
    has_word = any(last[p] and p not in places for p in figure_places(rows[count:]) if p < len(last))
    is_years = len(figures) > 1 and all(_YEAR.fullmatch(cell) for cell in figures)
    if figures and not has_word and not is_years:
        raise DataError(
            f"{reader.place(lines[count - 1])}: this looks like data, and --header-rows {count} would make it "
            "part of the column names. Read this file in a command of its own, and leave it out of this one "
            "with --exclude"
        )


def may_be_units(row: Row) -> bool:
    """Whether the first row under a header needs a closer look."""
    return not all(row) and not any(_FIGURE.fullmatch(cell.strip()) for cell in row if cell)


def _is_unit(column: Sequence[str]) -> bool:
    """Whether the cell under the name is a word above figures."""
    word, below = column[1], [cell for cell in column[2:] if cell]
    is_word = not _FIGURE.fullmatch(word) and not _MISSING.fullmatch(word)
    return is_word and bool(below) and all(map(_FIGURE.fullmatch, below))


def named(block: RecordBlock, header: Header) -> RecordBlock:
    """Drops the unnamed columns that are empty."""
    columns = {n: cells for n, cells in block.columns.items() if n not in header.unnamed or _filled(cells)}
    return RecordBlock(columns, block.lines)


def _filled(cells: Cells) -> bool:
    return bool(len(bytes_and_offsets(cells.text.drop_null())[0]))


def values_of(row: Row) -> tuple[str, ...]:
    """Returns a row's cells that are not blank, trimmed."""
    return tuple(cell.strip() for cell in row if cell and cell.strip())
