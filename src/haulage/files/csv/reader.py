"""Reads CSV and TSV as people save them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from haulage.files import grid
from haulage.files.base import Block, Cells, Needs, Reader
from haulage.files.csv.records import Dialect, Records, cells_of, fields, record_blocks
from haulage.files.streams import Span, Window, check_utf8, line_ends, split, worth_splitting
from haulage.formats.delimited import unguarded
from haulage.values.arrays import Numbers
from haulage.values.json_tokens import from_pieces

_DELIMITERS = ",;\t|"
_SNIFF_BYTES = 64 << 10
_POINTED, _THOUSANDS = re.compile(r"-?\d*\.\d+"), re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?(?:\r\n?|\n)')


@dataclass(frozen=True)
class _Layout:
    dialect: Dialect
    header: grid.Header
    body: Span


class Delimited(Reader):
    joins = True

    @cached_property
    def _layout(self) -> _Layout | None:
        """None if the file is empty."""
        window, options = Window.on(self.file, self.options), self.options
        ends = line_ends(window.peek((options.skip_rows or 0) + 2))
        if options.skip_rows:
            if len(ends) < options.skip_rows:
                return None
            window.take(int(ends[options.skip_rows - 1]) + 1, options.skip_rows)
        delimiter = options.delimiter
        if hint := _EXCEL_HINT.match(window.data):
            delimiter = delimiter or hint[1].decode("latin-1")
            window.take(hint.end(), 1)
        dialect = self._dialect(window, delimiter)
        top = Span(window.offset, None, window.line)
        rows, starts = self._first_rows(window, dialect)
        if not rows:
            return None
        if self.name == "csv-excel":
            rows[0] = unguarded(from_pieces([(cell or "").encode() for cell in rows[0]])).to_pylist()
        header = grid.read_header(self, rows, [start.line for start in starts])
        count = grid.header_rows(options)
        if dialect.delimiter == ";" and not (options.decimal_mark or options.all_text):
            self._refuse_doubtful_points(header.names, rows[count:], starts[count:])
        return _Layout(dialect, header, starts[min(count, len(starts) - 1)] if count else top)

    def _refuse_doubtful_points(self, names: Sequence[str], rows: list[grid.Row], starts: list[Span]) -> None:
        """Where semicolons separate fields, a point usually separates thousands."""
        texts = {name.casefold() for name, kind in self.options.types.items() if kind.lower() == "text"}
        pointed = [
            (cell, start.line)
            for row, start in zip(rows, starts, strict=False)
            for name, cell in zip(names, row, strict=False)
            if cell and _POINTED.fullmatch(cell) and name.casefold() not in texts
        ]
        if pointed and all(_THOUSANDS.fullmatch(cell) for cell, _ in pointed):
            cell, line = pointed[0]
            hint = f"give --decimal-mark , if it is {cell.replace('.', '')}, or --decimal-mark . if not"
            raise self.file.error(line, f"{cell} could have a decimal point or a thousands mark; {hint}")

    def _dialect(self, window: Window, delimiter: str | None) -> Dialect:
        options, sample = self.options, window.data[:_SNIFF_BYTES]
        check_utf8(sample[: sample.rfind(b"\n") + 1], self.file, window.line)
        if b"\0" in sample[:4]:
            raise self.file.error(1, "the text is not UTF-8; try --encoding utf-16-le")
        if sample.startswith(b"```"):
            raise self.file.error(window.line, "this is a Markdown fence; give --skip-rows 1 --skip-footer 1")
        if quote := re.escape(options.input_quote).encode():
            sample = re.sub(b"%s[^%s]*%s" % (quote, quote, quote), b"_", sample)
        lines = [line for line in sample.decode("latin-1").replace("\r", "\n").split("\n") if line.strip(" ")]
        header, *rows = lines[: grid.SAMPLE_ROWS] or [""]
        delimiter = delimiter or self._likeliest(header, rows)
        padded = delimiter != " " and 0 < header.count(delimiter) == header.count(f"{delimiter} ")
        padded = padded and (
            not rows or rows[0].rstrip(delimiter).count(delimiter) == rows[0].count(f"{delimiter} ")
        )
        return Dialect(delimiter, options.input_quote, options.input_null, padded)

    def _likeliest(self, header: str, rows: list[str]) -> str:
        """The mark that the header and most rows have equally often; the format's own if it will do."""
        usual = "\t" if self.name == "tsv" else ","

        def fit(mark: str) -> tuple[bool, int, bool, int]:
            count = header.count(mark)
            return count > 0, sum(row.count(mark) == count for row in rows), mark == usual, count

        best = max(_DELIMITERS, key=fit)
        if self.name == "tsv" and usual in header:
            return usual
        if best in header and (best == usual or not rows or any(best in row for row in rows)):
            return best
        if self.options.skip_rows is None and len(rows) > 2 and self.name != "tsv":
            for mark in _DELIMITERS:  # a table under a title
                count, times = Counter(row.count(mark) for row in rows).most_common(1)[0]
                if count > 1 and times >= max(3, len(rows) * 0.6):
                    return mark
        return usual

    def _first_rows(self, window: Window, dialect: Dialect) -> tuple[list[grid.Row], list[Span]]:
        """Some rows from the header on, and where each begins. One more place marks their end."""
        rows: list[grid.Row] = []
        starts: list[Span] = []
        count = grid.header_rows(self.options)
        for records in record_blocks(window, dialect):
            first = window.offset - len(records.data)
            for record, bound, line in zip(records, records.bounds, records.lines, strict=False):
                start = Span(first + int(bound), None, int(line))
                if len(rows) >= count + grid.SAMPLE_ROWS:
                    return rows, [*starts, start]
                cells = cells_of(record, dialect, self.file, start.line) if record else []
                if any(cell and cell.strip() for cell in cells) or (rows and len(rows) >= count):
                    rows.append(cells)
                    starts.append(start)
        return rows, [*starts, Span(window.offset, None, window.line)]

    def column_names(self) -> set[str]:
        return set(self._layout.header.names) if self._layout else set()

    def spans(self) -> Sequence[Span | None]:
        if not worth_splitting(self.file, self.options) or not (layout := self._layout):
            return [None]
        return split(self.file, self.options, layout.body, layout.dialect.ends_in_quotes)

    def blocks(self, span: Span | None, needs: Needs) -> Iterator[Block]:
        if not (layout := self._layout):
            return
        span, options = span or layout.body, self.options
        window = Window.on(self.file, options, span)
        window.suit(len(layout.header.names))
        blocks = record_blocks(window, layout.dialect)
        if span.end is None and options.skip_footer:
            blocks = _without_last(blocks, options.skip_footer, layout.dialect)
        elif span.end is None and options.skip_footer is None:
            blocks = self._with_checked_end(blocks, layout)
        nothing = Records(b"", np.zeros(1, np.int64), np.empty(0, np.int64))
        yield self._block(next(blocks, nothing), layout, needs)
        yield from (self._block(records, layout, needs) for records in blocks)

    def _block(self, records: Records, layout: _Layout, needs: Needs) -> Block:
        names, unnamed = layout.header.names, layout.header.unnamed
        places = [place for place, name in enumerate(names) if needs.takes(name)]
        least = max((place for place, name in enumerate(names, 1) if name not in unnamed), default=1)
        if self.options.empty_rows == "skip":
            records = records.filled(layout.dialect)
        columns, lines = fields(records, layout.dialect, len(names), places, self.file, least)
        if self.name == "csv-excel":
            columns = list(map(unguarded, columns))
        cells = {names[place]: Cells(text) for place, text in zip(places, columns, strict=True)}
        return grid.named(Block(cells, lines), layout.header)

    def _with_checked_end(self, blocks: Iterator[Records], layout: _Layout) -> Iterator[Records]:
        """Spreadsheets pad a file with rows of bare delimiters, which is also how rows of NULLs look."""
        dialect, last, last_line, empty, first_empty = layout.dialect, b"", 0, 0, 0
        for records in blocks:
            if size := len(records.data.rstrip(dialect.blanks)):
                row = int(np.searchsorted(records.bounds, size)) - 1
                last, last_line = records.data[records.bounds[row] : size], records.lines[row]
                below, empty = records.after(row + 1), 0
            else:
                below = records
            bare = [line for row, line in zip(below, below.lines, strict=True) if row.strip(b" ")]
            first_empty, empty = bare[0] if bare and not empty else first_empty, empty + len(bare)
            yield records
        grid.refuse_total(self, cells_of(last, dialect, self.file, last_line), last_line)
        if empty > 1 and len(layout.header.names) > 1 and not self.options.empty_rows:
            hint = "give --empty-rows skip to leave them out, or --empty-rows keep to read them as NULLs"
            raise self.file.error(first_empty, f"the last {empty:,} rows are empty; {hint}")

    def together(self, texts: Sequence[bytes], needs: Needs) -> tuple[list[Block], Numbers] | None:
        """If they begin with the same bytes, and are plain below those."""
        layout = self._layout
        if not layout or layout.header.unnamed or len(layout.header.names) < 2 or self.options.skip_footer:
            return None
        head, bodies = texts[0][: layout.body.start], []
        if layout.dialect.padded or f"{layout.dialect.delimiter} ".encode() in head or head[-1:] not in b"\n":
            return None
        for text in texts:
            body = text[len(head) :]
            if not text.startswith(head) or (body and not self._is_plain(body, layout.dialect)):
                return None
            bodies.append(body if body.endswith(b"\n") or not body else body + b"\n")
        window = Window(self.file, self.options, [b"".join(bodies)])
        found, starts = list(record_blocks(window, layout.dialect)), np.cumsum([0, *map(len, bodies)])
        if len(found) != 1 or not np.isin(starts, found[0].bounds).all():  # a quote runs into the next file
            return None
        first_lines = np.append(found[0].lines, window.line)[np.searchsorted(found[0].bounds, starts)]
        block = self._block(found[0], layout, needs)
        owners = np.searchsorted(first_lines, block.lines, "right") - 1
        return [replace(block, lines=block.lines - first_lines[owners] + layout.body.line)], owners

    def _is_plain(self, body: bytes, dialect: Dialect) -> bool:
        """False if the rows under a header may hold what a file is refused for."""
        text = body.decode("latin-1").replace("\r", "\n").strip("\n")
        first, last = text.partition("\n")[0], text.rpartition("\n")[2]
        return not (
            grid.may_be_units([cell.strip('" ') for cell in first.split(dialect.delimiter)])
            or (self.options.header_rows == 0 and f"{dialect.delimiter} " in first)  # it may be padded
            or not last.strip(dialect.blanks.decode())
            or "total" in last.lower()
            or (dialect.delimiter == ";" and not self.options.decimal_mark and _THOUSANDS.search(text))
        )


def _without_last(blocks: Iterator[Records], count: int, dialect: Dialect) -> Iterator[Records]:
    """Cuts a footer off before its fields are counted. Blank rows in it and below it go with it."""
    held: list[tuple[Records, list[int]]] = []  # each with its last few rows that are not blank
    for records in blocks:
        held.append(
            (records, [row for row, record in enumerate(records) if record.strip(dialect.blanks)][-count:])
        )
        while sum(len(rows) for _, rows in held[1:]) >= count:
            yield held.pop(0)[0]
    if held and (rows := held[0][1][-(count - sum(len(rows) for _, rows in held[1:])) :]) and rows[0]:
        yield held[0][0].before(rows[0])
