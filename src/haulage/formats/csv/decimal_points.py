"""Refuses a number such as 1.234 where its point could be a decimal point or a thousands mark."""

import re
from collections.abc import Callable, Iterable, Iterator

import pyarrow.compute as pc

from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import matches
from haulage.formats.csv.records import CsvDialect, CsvRecords, fields
from haulage.formats.reading import grid
from haulage.formats.reading.base import FileReader
from haulage.formats.reading.types.notation import THOUSANDS, point_doubt

POINTED, DECIMAL_COMMA = r"-?\d*\.\d+", r"-?\d[\d.]*,\d\d?"

# What cannot be read with a decimal point, as 1,500 can.
_COMMA_NOTATION = r"-?(?:\d+,(?:\d\d?|\d{4,})|(?:0|\d{4,}),\d+|\d{1,3}(?:\.\d{3})+(?:,\d+|\.\d{3}))"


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
        """Passes the blocks on, and raises at a point that could mean either."""
        options = self.reader.options
        if options.all_text or not self.places:
            return iter(blocks)
        # Semicolons, or decimal commas, show a locale in which a point separates thousands.
        if self.dialect.delimiter != "," and not options.decimal_mark:
            sign = THOUSANDS if self.dialect.delimiter == ";" else DECIMAL_COMMA
            return self._with_no_lone_thousands(blocks, sign)
        if options.decimal_mark == "," and self.reader.file.shares_options:
            blocks = self._with_no_decimal_points(blocks)
            if self.dialect.delimiter == "," and len(self.header.names) > 1:
                return self._with_no_points_among_commas(blocks)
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

    def _with_no_points_among_commas(self, blocks: Iterable[CsvRecords]) -> Iterator[CsvRecords]:
        """Commas between fields show a locale with decimal points, unless some value shows otherwise."""
        is_settled = False
        for records in blocks:
            if not is_settled and (thousands := self._found(records)[0]):
                is_settled = True
                if not any(map(self._has_comma_notation, self.all_records())):
                    line, cell = min(thousands.values())
                    raise self.reader.file.error(
                        line,
                        f"--decimal-mark , would read {cell} as {cell.replace('.', '')}, although this file has "
                        "commas between its fields and no decimal comma. Read this file in a command of its "
                        "own, and leave it out of this one with --exclude",
                    )
            yield records

    def _has_comma_notation(self, records: CsvRecords) -> bool:
        header = self.header
        columns, _ = fields(
            records, self.dialect, len(header.names), self.places, self.reader.file, header.least
        )
        return any(matches(text, _COMMA_NOTATION).any() for text in columns)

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
