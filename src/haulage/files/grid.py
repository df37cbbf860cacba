"""What delimited text and worksheets share: a header above the rows, and perhaps clutter around them.

Clutter is never guessed away. It is refused, naming the option that says what it is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from haulage.errors import DataError
from haulage.files.base import Block, Cells, Reader
from haulage.job.file_input import FileInput
from haulage.values.arrays import spans

SAMPLE_ROWS = 30
_FIGURE = re.compile(r"-?\d[\d.,:/T -]*")  # a number or a date
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none|nil|\\n|-?inf(inity)?|unknown|#.*[!?]")
_TOTAL = re.compile(r"(?i)(grand )?totals?:?")

Row = Sequence[str | None]


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[str]  # columns that exist only where they hold a value


def header_rows(options: FileInput) -> int:
    return 1 if options.header_rows is None else options.header_rows


def read_header(reader: Reader, rows: Sequence[Row], lines: Sequence[int]) -> Header:
    """From the first rows that are not blank."""
    options, count = reader.options, header_rows(reader.options)
    sample = [[(cell or "").strip() for cell in row] for row in rows]
    if options.skip_rows is None and options.header_rows is None:
        _refuse_title(reader, sample, lines)
    if options.header_rows is None and len(sample) > 1:
        _refuse_odd_header(reader, sample, lines)
    given = [" ".join(filter(None, cells)) for cells in zip_longest(*sample[:count])] or [""] * len(rows[0])
    names: dict[str, None] = {}
    for place, name in enumerate(given, 1):
        stem, number = name or f"column_{place}", 1
        while not name or name in names:
            name = stem if number == 1 else f"{stem}_{number}"
            name, number = ("" if name in given else name), number + 1
        names[name] = None
    unnamed = frozenset(name for name, own in zip(names, given, strict=True) if count and not own)
    return Header(tuple(names), unnamed)


def _refuse_title(reader: Reader, rows: list[list[str]], lines: Sequence[int]) -> None:
    filled = [sum(map(bool, row)) for row in rows]
    most = max(filled)
    if most > 1 and (filled[0] * 2 <= most and (filled[0] < most - 1 or rows[0][0])) and len(rows) > 2:
        below = next(line for line, count in zip(lines, filled, strict=True) if count * 2 > most)
        raise DataError(
            f"{reader.place(lines[0])}: this looks like a title, not a header; to start at "
            f"{reader.line_word} {below} give --skip-rows {below - 1}, or to start here give --skip-rows 0"
        )


def _refuse_odd_header(reader: Reader, rows: list[list[str]], lines: Sequence[int]) -> None:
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


def may_be_units(row: Row) -> bool:
    """Whether the first row under a header needs a closer look."""
    return not all(row) and not any(_FIGURE.fullmatch(cell.strip()) for cell in row if cell)


def _is_unit(column: Sequence[str]) -> bool:
    """Whether the cell under the name is a word above figures."""
    word, below = column[1], [cell for cell in column[2:] if cell]
    is_word = not _FIGURE.fullmatch(word) and not _MISSING.fullmatch(word)
    return is_word and bool(below) and all(map(_FIGURE.fullmatch, below))


def named(block: Block, header: Header) -> Block:
    """Without the unnamed columns that are empty."""
    columns = {n: cells for n, cells in block.columns.items() if n not in header.unnamed or _filled(cells)}
    return Block(columns, block.lines)


def _filled(cells: Cells) -> bool:
    return bool(len(spans(cells.text.drop_null())[0]))


def refuse_total(reader: Reader, last_row: Row, line: int) -> None:
    label, *rest = [cell.strip() for cell in last_row if cell] or [""]
    is_total = _TOTAL.fullmatch(label) and rest and all(map(_FIGURE.fullmatch, rest))
    if is_total and reader.options.skip_footer is None:
        raise DataError(
            f"{reader.place(line)}: this looks like a row of totals; give --skip-footer 1 to "
            "leave it out, or --skip-footer 0 to read it as data"
        )
