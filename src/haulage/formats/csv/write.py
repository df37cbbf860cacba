"""CSV and TSV. By default as in RFC 4180: NULL is an empty field, and the empty string is two quotes."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, bytes_and_offsets, bytes_held, concatenate, valid_mask
from haulage.arrow.json_tokens import first_bytes, from_utf8
from haulage.arrow.masks import as_mask, marks, matches, only, picked, replaced
from haulage.arrow.parse import parse_each
from haulage.arrow.text import to_text
from haulage.errors import UsageError
from haulage.formats.writing.text import NESTED_VALUES, TextFormat
from haulage.job.file_output import FileOutput
from haulage.schema import JSON, TEXT, Table

_BYTE_ORDER_MARK = "\ufeff"
_END_OF_COPY = "\\."  # bare on a line, it makes PostgreSQL's COPY pass over all that follows
_MARKED_ENCODINGS = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_NO_CHARACTER_SETS = ("idna", "punycode")  # Python's codecs for host names, whose pieces do not join
_IN_SCALARS = re.compile(r"[\w.:+-]")  # all that a number, time or UUID can hold
# Leading apostrophes count, so that the one that is added can be told from a value's own.
_FORMULA = r"(?s)'*(?:[\t\r\n]| *[-=+@＝＋－＠]).*"
_FORMULA_STARTS = np.isin(np.arange(256), list(b"'\t\r\n -=+@\xef"))  # EF begins the full-width signs
_NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "\n": "LF", "\r\n": "CR LF", "\r": "CR"}
_NEGATIVE_NUMBER = r"-\d+(?:\.\d+)?(?:e[+-]?\d+)?"


@dataclass(frozen=True)
class CsvOutputDialect:
    """The output options with their defaults filled in. The writer and the typed reader share it."""

    delimiter: str
    quote: str  # empty if nothing is quoted
    escape: str
    null: str
    line_end: str
    for_excel: bool

    @classmethod
    def of(cls, options: FileOutput) -> Self:
        """Fills in the defaults of the options' format."""
        quote = '"' if options.output_quote is None else options.output_quote
        for_excel = options.format == "csv-excel"
        return cls(
            options.output_delimiter or ("\t" if options.format == "tsv" else ","),
            quote,
            options.output_escape or quote,
            options.output_null or "",
            options.line_end or ("\r\n" if for_excel else "\n"),
            for_excel,
        )

    def __post_init__(self) -> None:
        marks = [self.delimiter, self.line_end, *{self.quote, self.escape} - {""}]
        if len(set(marks)) < len(marks):
            raise UsageError("the delimiter, the line end and the quote or escape must all differ")
        if self.escape and not self.quote:
            raise UsageError(
                "--output-escape applies inside quotes, so it does not go with --output-quote none"
            )
        if self.for_excel and not self.quote == self.escape == '"':
            raise UsageError(
                "a spreadsheet reads only doubled quotes, so csv-excel takes no other quote or escape"
            )
        reserved = [self.delimiter, self.line_end, self.quote, self.escape * 2, "\r", "\n"]
        if any(mark and mark in self.null for mark in reserved):
            raise UsageError(
                "--output-null cannot hold the delimiter, the quote, a doubled escape or a line end"
            )

    @property
    def special(self) -> str:
        """The characters that a value can hold only in quotes."""
        other_delimiters = ",;\t" if self.for_excel else ""  # a spreadsheet splits at its locale's
        marks = self.delimiter + self.quote + self.escape + self.line_end + "\r\n" + other_delimiters
        return "".join(dict.fromkeys(marks))

    def may_clash(self, kind: pa.DataType) -> bool:
        """Whether a value of this type can hold a special character, or be spelled like NULL."""
        if kind in (TEXT, JSON, pa.binary()) or pa.types.is_nested(kind) or _IN_SCALARS.search(self.special):
            return True
        return bool(self.null) and not parse_each(from_utf8([self.null.lstrip("'").encode()]), kind)[1][0]


class CsvWriter(TextFormat):
    """Writes CSV and TSV, quoting only the values that need it."""

    takes = (
        *TextFormat.takes,
        *("output_delimiter", "output_quote", "output_escape", "output_null", "output_encoding", "line_end"),
        *("force_quote", "empty_as_null", "no_header", "used_columns"),
    )

    def __init__(self, name: str, table: Table, options: FileOutput) -> None:
        super().__init__(name, table, options)
        self.dialect = dialect = CsvOutputDialect.of(options)
        self.suffix = "tsv" if name == "tsv" else "csv"
        self.restorable = not options.empty_as_null
        if "\0" in (dialect.delimiter, dialect.quote):
            self.unasked_loss = "text whose delimiter or quote is NUL cannot be read back; choose another"
        if options.force_quote and not dialect.quote:
            raise UsageError("--force-quote does not go with --output-quote none")
        self.may_need_quotes = {
            column.name for column in table.columns if options.force_quote or dialect.may_clash(column.type)
        }
        asked = options.output_encoding or "utf-8"
        self.encoding = _MARKED_ENCODINGS.get(asked, asked)
        is_marked = asked in _MARKED_ENCODINGS or (dialect.for_excel and asked.startswith("utf"))
        header = "" if options.no_header else self._header()
        self.head = _BYTE_ORDER_MARK + header if is_marked else header
        if asked in _NO_CHARACTER_SETS:
            raise UsageError(f"--output-encoding {asked} is not a character set for files")
        marks = dialect.delimiter + dialect.quote + dialect.escape + dialect.line_end
        if not self.can_encode(self.head + dialect.null + marks):
            raise UsageError(
                f"{asked} lacks a character of a column's name, of --output-null, or of the delimiter or quote"
            )

    @classmethod
    def describe(cls, options: FileOutput) -> str:
        dialect = CsvOutputDialect.of(options)
        if not dialect.quote:
            quoting = "Nothing is quoted."
        elif dialect.quote == dialect.escape == '"':
            quoting = 'Values are quoted as in RFC 4180, and `""` is the empty string.'
        else:
            quoting = (
                f"Values are quoted with {_shown(dialect.quote)} and escaped with {_shown(dialect.escape)}."
            )
        guard = "Text that a spreadsheet would take for a formula has an apostrophe added in front. "
        name = "TSV" if options.format == "tsv" else "CSV"
        null = f"An unquoted {_shown(dialect.null)}" if dialect.null else "An empty field"
        return (
            f"**{name}** files are {(options.output_encoding or 'utf-8').upper()} text with "
            f"{_shown(dialect.delimiter)} between fields and {_shown(dialect.line_end)} after each row. "
            f"{quoting} {null} is NULL. {guard if dialect.for_excel else ''}{NESTED_VALUES}"
        )

    def lines(self, rows: pa.Table) -> pa.Array:
        dialect = self.dialect
        fields = [self._field(rows, name) for name in self.names]
        joined = partial(pc.binary_join_element_wise, null_handling="replace", null_replacement=dialect.null)
        return joined(*fields[:-1], joined(fields[-1], dialect.line_end, ""), dialect.delimiter)

    def _header(self) -> str:
        names = from_utf8([name.encode() for name in self.names])
        names = guarded(names) if self.dialect.for_excel else names
        needed = self._needs_quotes(names, may_begin_file=True)
        if needed.any() and not self.dialect.quote:
            raise UsageError(
                f"the column name {self.names[needed.argmax()]!r} needs quotes; "
                "rename it with --columns, or drop --output-quote none"
            )
        return self.dialect.delimiter.join(self._quoted(names, needed).to_pylist()) + self.dialect.line_end

    def _field(self, rows: pa.Table, name: str) -> pa.Array:
        text = to_text(rows[name])
        if self.options.empty_as_null:
            text = only(text, np.diff(bytes_and_offsets(text)[1]) > 0)
        if self.dialect.for_excel:
            text = guarded(text)
        if name not in self.may_need_quotes:
            return text
        needed = self._needs_quotes(text, may_begin_file=self.options.no_header and name == self.names[0])
        if not self.dialect.quote:
            problem = (
                "without quotes, a value cannot hold the delimiter or a line end, nor be spelled like NULL; "
                "drop --output-quote none, or see --output-delimiter, --output-null and --empty-as-null"
            )
            self.refuse(rows, needed & valid_mask(text), name, problem)
            return text
        return self._quoted(text, needed)

    def _needs_quotes(self, text: pa.Array, may_begin_file: bool) -> Numbers:
        if self.options.force_quote:
            return np.ones(len(text), bool)
        data, offsets = bytes_and_offsets(text)
        is_empty = np.diff(offsets) == 0
        needed = as_mask(pc.equal(text, self.dialect.null)) if self.dialect.null else is_empty
        if found := bytes_held(text, self.dialect.special.encode()):
            is_special = np.zeros(len(data) + 1, bool)
            for byte in found:
                is_special[:-1] |= data == byte
            needed = needed | (np.logical_or.reduceat(is_special, offsets[:-1]) & ~is_empty)
        if len(self.names) == 1 and self.dialect.quote:
            needed = needed | as_mask(pc.equal(text, _END_OF_COPY))
        return needed | as_mask(pc.starts_with(text, _BYTE_ORDER_MARK)) if may_begin_file else needed

    def _quoted(self, text: pa.Array, needed: Numbers) -> pa.Array:
        if not needed.any():
            return text
        quote, escape = self.dialect.quote, self.dialect.escape
        for character in dict.fromkeys([escape, quote]):
            if bytes_held(text, character.encode()):
                text = pc.replace_substring(text, character, escape + character)
        mark = marks(needed, quote)
        return concatenate(mark, text, mark)


def _shown(text: str) -> str:
    """As code, in which Markdown reads no markup."""
    printable = "".join(c if c.isprintable() and c != "`" else f"<U+{ord(c):04X}>" for c in text)
    return _NAMES.get(text, f"`{printable}`")


def guarded(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before whatever a spreadsheet would take for a formula."""
    suspect = _FORMULA_STARTS[first_bytes(text)]
    if not suspect.any():
        return text
    values = picked(text, suspect)
    is_formula = matches(values, _FORMULA) & ~matches(values, _NEGATIVE_NUMBER)
    return replaced(text, suspect, concatenate(marks(is_formula, "'"), values))


def unguarded(text: pa.Array) -> pa.Array:
    """Undoes `guarded`."""
    return pc.replace_substring_regex(text, f"^'({_FORMULA})$", r"\1")
