"""Tells rows of totals from data that is only named like them. The sums are the evidence."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, bytes_and_offsets
from haulage.arrow.json_tokens import from_texts
from haulage.arrow.masks import as_mask, matches
from haulage.errors import DataError
from haulage.formats.reading.base import Cells, FileReader, RecordBlock, WantedColumns
from haulage.job.file_input import EVERY_ROW

_WORD = r"(?:grand |sub[- ]?)?totals?"
LABEL_COLUMNS = 4  # a label is looked for in so many of the first columns
_LABEL = rf"(?i:\s*(?:{_WORD}|{_WORD}[ :].{{1,60}}|.{{1,60}} {_WORD}):?\s*)"
_AROUND_NAME = re.compile(rf"(?i)^{_WORD}\b[ :-]*(?:for |of )?|[ :-]*\b{_WORD}:?$")
_MOST_TRIES = 50  # a label that fails so often, and never adds up, is data
_MOST_STARTS = 200  # earlier totals that are tried as the start of a group


def is_label(cell: str) -> bool:
    return bool(re.fullmatch(_LABEL, cell))


def label_in(cells: Sequence[str | None]) -> str:
    return next((cell.strip() for cell in cells[:LABEL_COLUMNS] if cell and is_label(cell)), "")


def may_be_total(label: str, cells: Sequence[str | None], above: Sequence[str | None]) -> bool:
    """For a row that is not the last. False for most data, which spares adding its file up."""
    if any(upper and not cell for upper, cell in zip(above, cells, strict=False)) or not any(above):
        return True
    name = _name_in(label)
    return not name or name in ((cell or "").strip().casefold() for cell in above)


def _name_in(label: str) -> str:
    """The group that it may be the total of: north, for "North Total"."""
    return _AROUND_NAME.sub("", label).casefold()


def is_mentioned(data: bytes) -> bool:
    """A quick test that nearly all text fails."""
    return b"otal" in data or b"OTAL" in data


@dataclass
class Totals:
    """Line numbers in one file or sheet."""

    proven: set[int] = field(default_factory=set)  # rows that add up the rows above them
    counted: set[int] = field(default_factory=set)  # rows with such a label that a later total counts as data


_latest: dict[bytes, Totals] = {}  # so that a worker reads a large file once, not once for each of its shares


def are_known(reader: FileReader) -> bool:
    return reader.identity in _latest


def totals_of(reader: FileReader) -> Totals:
    """Reads the whole file or sheet, so it is only for one that has a row with such a label."""
    if found := _latest.get(reader.identity):
        return found
    adder = _Adder(reader.options.decimal_mark)
    with suppress(DataError):  # the read that asked will meet the fault, unless it passes over that row
        for block in reader.with_options(**EVERY_ROW).blocks(None, WantedColumns()):
            adder.add(block)
    found = adder.finish()
    _latest.clear()
    _latest[reader.identity] = found
    return found


@dataclass(frozen=True)
class _Mark:
    """A place between two rows."""

    line: int
    rows: int  # of data above it
    sums: Counter[str]  # of those, by column


@dataclass(frozen=True)
class _Row:
    cells: dict[str, str]
    amounts: dict[str, float]


class _Adder:
    """Keeps running sums. A total covers the rows since the top, or since an earlier total."""

    def __init__(self, decimal_mark: str | None) -> None:
        self.decimal_mark = decimal_mark
        self.totals = Totals()
        self.starts = [_Mark(0, 0, Counter())]
        self.rows = 0
        self.sums: Counter[str] = Counter()
        self.above = _Row({}, {})  # the last row of data
        self.unproven: list[int] = []
        self.failures: Counter[str] = Counter()
        self.if_last: int | None = None  # a line that is a total if no row follows it

    def add(self, block: RecordBlock) -> None:
        texts = {name: cells.text for name, cells in block.columns.items() if isinstance(cells, Cells)}
        amounts = {name: _amounts(text, self.decimal_mark) for name, text in texts.items()}
        is_filled, is_labelled = np.zeros((2, len(block.lines)), bool)
        tired = from_texts([label for label, count in self.failures.items() if count >= _MOST_TRIES])
        for place, text in enumerate(texts.values()):
            is_filled |= np.asarray(pc.binary_length(text).fill_null(0)) > 0
            if place < LABEL_COLUMNS and is_mentioned(bytes_and_offsets(text)[0].tobytes()):
                is_labelled |= matches(text, _LABEL) & ~as_mask(pc.is_in(text, tired))

        def row_at(place: int) -> _Row:
            cells = {name: (text[place].as_py() or "").strip() for name, text in texts.items()}
            numbers = {name: float(values[place]) for name, values in amounts.items()}
            return _Row(cells, {name: number for name, number in numbers.items() if not np.isnan(number)})

        def add_data(start: int, end: int) -> None:
            if len(filled := np.flatnonzero(is_filled[start:end])):
                self.rows += len(filled)
                self.sums.update({name: np.nansum(values[start:end]) for name, values in amounts.items()})
                self.above, self.if_last = row_at(start + int(filled[-1])), None

        done = 0
        firsts = list(texts.values())[:LABEL_COLUMNS]
        for place in np.flatnonzero(is_labelled).tolist():
            label = label_in([text[place].as_py() for text in firsts])
            if label and self.failures[label] < _MOST_TRIES:
                if place and not self._needs_judging(label, texts, place):
                    continue
                add_data(done, place)
                self._judge(row_at(place), label, int(block.lines[place]))
                done = place + 1
        add_data(done, len(block.lines))

    def finish(self) -> Totals:
        if self.if_last is not None:
            self.totals.proven.add(self.if_last)
        return self.totals

    def _needs_judging(self, label: str, texts: dict[str, pa.Array], place: int) -> bool:
        """In a file with many products named "Total ...", only the rows that look the part are worth the time."""
        if len(self.failures) < _MOST_TRIES or place == len(next(iter(texts.values()))) - 1:
            return True
        cells, above = ([text[row].as_py() for text in texts.values()] for row in (place, place - 1))
        return may_be_total(label, cells, above)

    def _judge(self, row: _Row, label: str, line: int) -> None:
        name = _name_in(label)
        names_group = bool(name) and name in (cell.casefold() for cell in self.above.cells.values())
        has_gap = any(cell and not row.cells.get(column) for column, cell in self.above.cells.items())
        is_plain = not name or names_group  # not "Total Care"
        fewest = 1 if names_group or (is_plain and has_gap) else 2
        self.if_last = None
        for start in [*reversed(self.starts[-_MOST_STARTS:]), self.starts[0]]:
            if self.rows - start.rows < fewest or not self._adds_up(row, start, is_plain):
                continue
            if not (is_plain or has_gap):
                self.if_last = line
                break
            self.totals.proven.add(line)
            while self.unproven and self.unproven[-1] > start.line:
                self.totals.counted.add(self.unproven.pop())
            self.failures[label] = -_MOST_STARTS
            self.starts.append(_Mark(line, self.rows, self.sums.copy()))
            return
        self.failures[label] += 1
        self.unproven.append(line)
        self.rows += 1
        self.sums.update(row.amounts)
        self.above = row
        if is_plain:  # it may be a total that is out of date, with the next group below it
            self.starts.append(_Mark(line, self.rows, self.sums.copy()))

    def _adds_up(self, row: _Row, start: _Mark, is_plain: bool) -> bool:
        """Beside a plain label, half of the amounts will do, since a price or a share is not summed."""
        right = wrong = 0
        for column, amount in row.amounts.items():
            above = self.above.amounts.get(column)
            error = abs(self.sums[column] - start.sums[column] - amount)
            is_rounded = amount != int(amount) and error < 0.0101 < abs(amount) / 100
            is_third = (above, amount) == (2, 3) and len(row.amounts) > 1  # as rows are numbered
            if amount and not is_third and (error <= abs(amount) * 1e-9 or is_rounded):
                right += 1
            elif amount and amount != above:  # a year is only repeated
                wrong += 1
        return right > 0 and wrong <= (right if is_plain else 0)


def _amounts(text: pa.Array, decimal_mark: str | None) -> Numbers:
    """As people write them, such as $1,200.50 or 3,5 €. NaN for all else."""
    if not matches(text, r"^\W*(?:[A-Z]{3} \W*)?\d.*").any():
        return np.full(len(text), np.nan)
    if decimal_mark != ",":
        with suppress(pa.ArrowInvalid):  # plain numbers are by far the most common
            plain = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
            return np.where(np.isfinite(plain), plain, np.nan)
    bare = pc.replace_substring_regex(text, r"[\s\x{a0}\x{202f}'$€£¥]|^[A-Z]{3} | [A-Z]{3}$", "")
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$", r"-\1")
    has_comma = pc.match_substring_regex(bare, "" if decimal_mark == "," else r",\d\d?$")
    with_point = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    bare = pc.if_else(has_comma, with_point, pc.replace_substring(bare, ",", ""))
    is_number = pc.match_substring_regex(bare, r"^-?\d{1,30}(\.\d+)?$")
    numbers: Numbers = pc.if_else(is_number, bare, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers
