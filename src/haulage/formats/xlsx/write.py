"""Turns rows into worksheet XML. Rows and cells carry no numbers, so a run of them fits anywhere."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import (
    Numbers,
    bytes_and_offsets,
    combine_chunks,
    concatenate,
    empty_table,
    index_array,
    to_numpy,
    valid_mask,
)
from haulage.arrow.expressions import evaluate
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import as_mask, only, picked, replaced
from haulage.arrow.parse import is_number
from haulage.arrow.text import to_text
from haulage.errors import UsageError
from haulage.formats.writing import markup
from haulage.formats.writing.base import ByteSink, Format, Piece
from haulage.formats.writing.compression import deflate
from haulage.formats.xlsx.cells import number_format, to_numbers
from haulage.formats.xlsx.styles import AS_TEXT, Styles
from haulage.formats.xlsx.workbook import SheetPlan, SheetRows, WorkbookAssembler
from haulage.job.file_output import FileOutput, Style
from haulage.schema import TEXT, Table
from haulage.sql.names import plain_column, quote

MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT = 1_048_576, 16_384, 32_767
_WIDEST, _WIDEST_FITTED = 255, 60
Matches = Sequence[tuple[Style, Numbers]]


class XlsxWriter(Format):
    """Encodes rows as deflated worksheet XML."""

    description = (
        "**Excel** workbooks may hold a table on several sheets. An empty cell is NULL, and zoned times are"
        " in UTC. A value that Excel would change, such as a number of over 15 digits, is written as text."
    )
    takes = (
        *("compression_level", "no_header", "used_columns", "cut_long_text"),
        *("sheet_name", "sheet_by", "sheet_rows", "freeze", "widths", "styles"),
    )

    def __init__(self, name: str, table: Table, options: FileOutput) -> None:
        super().__init__(name, table, options)
        if len(self.names) > MOST_COLUMNS:
            raise UsageError(f"a worksheet holds {MOST_COLUMNS:,} columns; choose some with --columns")
        if options.sheet_name and options.sheet_by:
            raise UsageError("give --sheet-name or --sheet-by, not both")
        if (options.compression_level or 1) not in range(1, 10):
            raise UsageError("--compression-level is 1 to 9 for xlsx")
        if not all(0 <= width <= _WIDEST for width in options.widths.values()):
            raise UsageError(f"--width is from 0 to {_WIDEST}")
        self.restorable = not options.cut_long_text
        self.number_formats = {column.name: number_format(column.type) for column in table.visible().columns}
        self.styles = Styles(list(self.number_formats.values()), options.styles)
        self.styled = [self.listed(rule.columns) if rule.columns else self.names for rule in options.styles]
        self.conditions = [_as_truth(rule.when, table) for rule in options.styles if rule.when]
        self._evaluate = partial(evaluate, described=table.columns)
        self._evaluate(empty_table(table.arrow_schema), [*self.conditions, *filter(None, [options.sheet_by])])
        room = MOST_ROWS - (not options.no_header)
        self.plan = SheetPlan(
            name=options.sheet_name or table.label,
            header="" if options.no_header else self._header(),
            rows=min(options.sheet_rows or room, room),
            frozen=_frozen(options.freeze or ("A1" if options.no_header else "A2")),
            least_widths=[
                0 if options.no_header else min(len(name) + 3, _WIDEST_FITTED) for name in self.names
            ],
            widths={
                self.names.index(column): width
                for given, width in options.widths.items()
                if (column := table.column(given).name) in self.names
            },
            styles=self.styles.xml(),
            declaration="" if options.no_header else self.declaration,
            level=options.compression_level,
        )

    @property
    def extension(self) -> str:
        return ".xlsx"

    @property
    def piece_bytes(self) -> int:
        return super().piece_bytes // 2  # its XML is several times as large

    def encode(self, rows: pa.Table, partition: Mapping[str, str | None]) -> Piece:
        self.refuse_listed_json_nulls(rows)
        truths = map(as_mask, self._evaluate(rows, self.conditions))
        masks = [next(truths) if rule.when else np.ones(len(rows), bool) for rule in self.options.styles]
        parts: markup.Parts = ["<row>"]
        widths = []
        for name in self.names:
            rules = zip(self.options.styles, masks, self.styled, strict=True)
            cells, width = self._cells(
                rows, name, [(rule, mask) for rule, mask, names in rules if name in names]
            )
            parts += cells
            widths.append(min(width + 2, _WIDEST_FITTED))
        lines, sheets, counts = self._by_sheet(rows, markup.joined([*parts, "</row>"]))
        data, offsets = bytes_and_offsets(lines)
        ends = offsets[np.cumsum(counts)]
        chunks = [deflate(text.data, self.plan.level) for text in np.split(data, ends[:-1])]
        runs = [
            SheetRows(sheet, count, len(chunk.data), chunk.crc, chunk.size)
            for sheet, count, chunk in zip(sheets, counts, chunks, strict=True)
        ]
        return Piece(b"".join(chunk.data for chunk in chunks), len(rows), (runs, widths))

    def assembler(self, sink: ByteSink) -> WorkbookAssembler:
        return WorkbookAssembler(self.plan, sink, self.scratch)

    def _header(self) -> str:
        if any(len(name.encode("utf-16-le")) > 2 * LONGEST_TEXT for name in self.names):
            raise UsageError("a column's name is too long for a cell; rename it with --columns")
        kinds = (column.type for column in self.table.visible().columns)
        styles = [
            self.styles.header(is_number(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind))
            for kind in kinds
        ]
        names = from_utf8([name.encode() for name in self.names])
        cells = _text_cells(names, index_array(np.array(styles)).cast(TEXT))
        return f"<row>{''.join(markup.joined(cells).to_pylist())}</row>"

    def _by_sheet(self, rows: pa.Table, lines: pa.Array) -> tuple[pa.Array, list[str | None], list[int]]:
        """The lines grouped by sheet, each sheet's value, and its count of rows."""
        if not self.options.sheet_by:
            return lines, [self.plan.name], [len(lines)]
        encoded = to_text(self._evaluate(rows, [self.options.sheet_by])[0]).dictionary_encode("encode")
        codes = to_numpy(encoded.indices, np.int32)
        grouped = lines.take(index_array(np.argsort(codes, kind="stable")))
        return grouped, encoded.dictionary.to_pylist(), np.bincount(codes).tolist()

    def _cells(self, rows: pa.Table, name: str, matches: Matches) -> tuple[markup.Parts, int]:
        """A column's cells, and how many characters wide they show."""
        column, form = combine_chunks(rows[name]), self.number_formats[name]
        values = to_numbers(column)
        has_numbers, has_text = values.null_count < len(values), values.null_count > column.null_count
        style = self._style(form, matches)
        absent = _start('<c s="', style, '"/>') if matches else "<c/>"
        parts: markup.Parts = []
        width = 0
        if has_numbers or not has_text:
            is_bool = pa.types.is_boolean(column.type)
            start = _start('<c s="', style, '" t="b"><v>' if is_bool else '"><v>')
            parts = markup.element(start, values, "</v></c>", absent)
            asked = [len(rule.number_format) for rule, _ in matches if rule.number_format]
            if pa.types.is_temporal(column.type):
                shown = len(form)
            elif is_bool:
                shown = len("FALSE")
            else:
                shown = _longest(values)
            width = max(shown + shown // 2, *asked) if asked else shown
        if has_text:
            text = self._fitted(rows, name, to_text(only(column, ~valid_mask(values))))
            others = markup.joined(parts) if has_numbers else absent
            parts = _text_cells(text, self._style(AS_TEXT, matches), others)
            width = max(width, _longest(text))
        return parts, width

    def _style(self, form: str, matches: Matches) -> pa.Array | str:
        styles = self.styles.numbers(form, matches)
        return str(styles[0]) if len(styles) == 1 else index_array(styles).cast(TEXT)

    def _fitted(self, rows: pa.Table, name: str, text: pa.Array) -> pa.Array:
        """Cuts or refuses text that is too long for a cell.

        Excel counts UTF-16 units, which never outnumber the bytes.
        """
        suspect = np.diff(bytes_and_offsets(text)[1]) > LONGEST_TEXT
        if not suspect.any():
            return text
        values = [value.encode("utf-16-le") for value in picked(text, suspect).to_pylist()]
        if self.options.cut_long_text:
            cut = [value[: 2 * LONGEST_TEXT].decode("utf-16-le", "ignore").encode() for value in values]
            return replaced(text, suspect, from_utf8(cut))
        suspect[suspect] = [len(value) > 2 * LONGEST_TEXT for value in values]
        problem = f"a cell holds {LONGEST_TEXT:,} characters at most; use another format, or --cut-long-text"
        self.refuse(rows, suspect, name, problem)
        return text


def _as_truth(condition: str, table: Table) -> str:
    column = plain_column(condition, table.names)
    return f"CAST(({quote(column) if column else condition}\n) AS BOOLEAN)"


def _start(before: str, style: pa.Array | str, after: str) -> pa.Array | str:
    return before + style + after if isinstance(style, str) else concatenate(before, style, after)


def _text_cells(text: pa.Array, style: pa.Array | str, absent: pa.Array | str = "") -> markup.Parts:
    """Inline strings, which nothing reads as a formula or a link."""
    data, offsets = bytes_and_offsets(text)
    edges = data.take(np.concatenate([offsets[:-1], offsets[1:] - 1]), mode="clip") if len(data) else data
    space = ' xml:space="preserve"' if (edges <= ord(" ")).any() else ""
    content = markup.escaped(markup.coded(text, markup.forbidden(text) | markup.looks_coded(text)))
    return markup.element(
        _start('<c s="', style, f'" t="inlineStr"><is><t{space}>'), content, "</t></is></c>", absent
    )


def _longest(text: pa.Array) -> int:
    return int(np.diff(bytes_and_offsets(text)[1]).max(initial=0))


def _frozen(cell: str) -> tuple[int, int]:
    """How many columns and rows come before the cell."""
    if match := re.fullmatch(r"([A-Z]{1,3})([1-9]\d{0,6})", cell.upper()):
        column = sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(reversed(match[1])))
        if column <= MOST_COLUMNS and int(match[2]) <= MOST_ROWS:
            return column - 1, int(match[2]) - 1
    raise UsageError(f"--freeze {cell!r}: expected a cell such as B2")
