"""Deals runs of rows out to worksheets, and packs the sheets into a workbook."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import msgspec
from isal import isal_zlib

from haulage.errors import DataError
from haulage.formats.writing import markup
from haulage.formats.writing.base import ByteSink, Piece
from haulage.formats.writing.compression import deflate
from haulage.formats.writing.spool import Place, Spool
from haulage.formats.xlsx.package import MemberSizes, Package
from haulage.formats.xlsx.styles import MAIN

MOST_SHEETS = 10_000
ROW_END = b"</row>"
BOOK_PATH = "xl/workbook.xml"
_NARROWEST = 6
_LONGEST_NAME = 31  # UTF-16 units
_ILLEGAL_IN_NAME = re.compile(r"[\\/?*\[\]:\x00-\x1f\x7f\ufffe\uffff]|^'|'$|(?<=_)x(?=[0-9A-Fa-f]{4}_)")
_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_DEFAULTS = (
    '<Default Extension="xml" ContentType="application/xml"/>'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
)
# Bounds on the packed size of all that is not rows.
_BOOK_BYTES, _SHEET_BYTES, _COLUMN_BYTES = 2500, 1500, 30


class Stamp(NamedTuple):
    """The columns' types, which hold for as long as no program has saved the sheets again."""

    declaration: str
    checksums: dict[str, int]  # by each sheet's name, in order

    def comment(self) -> str:
        """Returns the stamp as an XML comment, which a program that saves the workbook drops."""
        return f"<!--haulage {base64.b64encode(msgspec.json.encode(self)).decode()}-->"

    @staticmethod
    def found_in(book: bytes) -> "Stamp | None":
        """Undoes `comment`, given the XML that lists the sheets."""
        match = re.search(rb"<!--haulage ([\w+/=]+)-->", book)
        return msgspec.json.decode(base64.b64decode(match[1]), type=Stamp) if match else None


class SheetRows(NamedTuple):
    """Deflated rows that belong to one sheet."""

    sheet: str | None
    rows: int
    packed: int
    crc: int
    size: int


@dataclass(frozen=True)
class SheetPlan:
    """What all the sheets of a table's workbooks share."""

    name: str  # of the sheet in a workbook with no rows
    header: str  # as XML
    rows: int  # the most on a sheet, below the header
    frozen: tuple[int, int]  # columns and rows
    least_widths: Sequence[int]
    widths: dict[int, float]  # those that the user chose, by the column's place
    styles: str  # as XML
    declaration: str
    level: int | None


@dataclass
class _Sheet:
    """A sheet's rows so far, by their places in the spool."""

    rows: int = 0
    sizes: MemberSizes = field(default_factory=MemberSizes)
    places: list[Place] = field(default_factory=list)


class WorkbookAssembler:
    """Builds a workbook.

    Rows wait in a spool, since sheets cannot interleave and each begins with its columns' widths.
    """

    def __init__(self, plan: SheetPlan, sink: ByteSink, scratch: str | None) -> None:
        self.plan, self.sink = plan, sink
        self.spool = Spool(scratch)
        self.sheets: dict[str | None, list[_Sheet]] = {}  # all but a value's last are full
        self.sheet_count = 0
        self.widths = list(plan.least_widths)
        self.packed = _BOOK_BYTES + len(deflate(plan.styles.encode(), plan.level).data)
        self.packed += 2 * len(plan.declaration)
        self.sheet_bytes = _SHEET_BYTES + _COLUMN_BYTES * len(self.widths) + len(plan.header.encode())

    def size_with(self, piece: Piece) -> int:
        """Returns an upper bound on the workbook's size, were this its last piece."""
        size = self.packed + self.sheet_count * self.sheet_bytes
        for run in piece.note[0]:
            held = self.sheets[run.sheet][-1].rows if run.sheet in self.sheets else 0
            cuts = (held + run.rows - 1) // self.plan.rows
            # A run that is cut is deflated again, in parts that may shrink less.
            size += (cuts + (not held)) * self.sheet_bytes + (run.size if cuts else run.packed)
        return size

    def add(self, piece: Piece) -> None:
        """Adds a piece's rows to their sheets."""
        runs, widths = piece.note
        self.widths = list(map(max, self.widths, widths))
        start = 0
        for run in runs:
            self._add_run(run, piece.data[start : start + run.packed])
            start += run.packed

    def finish(self) -> None:
        """Writes the whole workbook."""
        sheets = self.sheets or {self.plan.name: [_Sheet()]}
        names = legal_names([(value, len(group)) for value, group in sheets.items()])
        package = Package(self.sink)
        tail = deflate(b"</sheetData></worksheet>")
        members = []
        for number, sheet in enumerate(chain.from_iterable(sheets.values()), 1):
            head = deflate(self._head(sheet, is_first=number == 1).encode(), self.plan.level)
            sizes = MemberSizes(head.crc, head.size, len(head.data))
            sizes.add(sheet.sizes.crc, sheet.sizes.size, sheet.sizes.packed)
            sizes.add(tail.crc, tail.size, len(tail.data))
            chunks = chain([head.data], map(self.spool.read, sheet.places), [tail.data])
            members.append((sheet_path(number), sizes, chunks))
        for name, text in self._parts(names, [sizes.crc for _, sizes, _ in members]).items():
            chunk = deflate((markup.DECLARATION + text).encode(), self.plan.level)
            package.add(name, MemberSizes(chunk.crc, chunk.size, len(chunk.data)), [chunk.data])
        for member in members:
            package.add(*member)
        package.finish()

    def _add_run(self, run: SheetRows, data: bytes | memoryview) -> None:
        sheet = self._with_room(run.sheet)
        if sheet.rows + run.rows <= self.plan.rows:
            self._hold(sheet, run.rows, data, run.crc, run.size)
            return
        rows = isal_zlib.decompressobj(-15).decompress(data).split(ROW_END)[:-1]
        start = 0
        while start < len(rows):
            sheet = self._with_room(run.sheet)
            taken = rows[start : start + self.plan.rows - sheet.rows]
            self._hold(sheet, len(taken), *deflate(ROW_END.join(taken) + ROW_END, self.plan.level))
            start += len(taken)

    def _with_room(self, value: str | None) -> _Sheet:
        group = self.sheets.setdefault(value, [])
        if not group or group[-1].rows == self.plan.rows:
            group.append(_Sheet())
            self.sheet_count += 1
            if self.sheet_count > MOST_SHEETS:
                raise DataError(
                    f"a workbook would have more than {MOST_SHEETS:,} sheets; "
                    "check --sheet-by and --sheet-rows, or make several files with --path"
                )
        return group[-1]

    def _hold(self, sheet: _Sheet, rows: int, data: bytes | memoryview, crc: int, size: int) -> None:
        sheet.rows += rows
        sheet.sizes.add(crc, size, len(data))
        sheet.places.append(self.spool.hold(data))
        self.packed += len(data)

    def _head(self, sheet: _Sheet, is_first: bool) -> str:
        plan = self.plan
        last_cell = _cell(len(self.widths) - 1, max(sheet.rows + bool(plan.header) - 1, 0))
        widths = (plan.widths.get(place, max(fitted, _NARROWEST)) for place, fitted in enumerate(self.widths))
        columns = "".join(
            f'<col min="{number}" max="{number}" width="{width}" customWidth="1"/>'
            for number, width in enumerate(widths, 1)
        )
        return (
            f'{markup.DECLARATION}<worksheet xmlns="{MAIN}"><dimension ref="A1:{last_cell}"/><sheetViews>'
            f'<sheetView tabSelected="{int(is_first)}" workbookViewId="0">{_pane(*plan.frozen)}</sheetView>'
            f"</sheetViews><cols>{columns}</cols><sheetData>{plan.header}"
        )

    def _parts(self, names: Sequence[str], checksums: Sequence[int]) -> dict[str, str]:
        sheets = [sheet_path(number) for number in range(1, len(names) + 1)]
        kinds = {**dict.fromkeys(sheets, "worksheet"), "xl/styles.xml": "styles"}
        overrides = "".join(
            f'<Override PartName="/{path}" ContentType="{_CONTENT}.{kind}+xml"/>'
            for path, kind in {BOOK_PATH: "sheet.main", **kinds}.items()
        )
        listed = "".join(
            f'<sheet name={markup.attribute(name)} sheetId="{number}" r:id="rId{number}"/>'
            for number, name in enumerate(names, 1)
        )
        stamp = Stamp(self.plan.declaration, dict(zip(names, checksums, strict=True)))
        return {
            "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">{_DEFAULTS}{overrides}</Types>',
            "_rels/.rels": _relationships({BOOK_PATH: "officeDocument"}),
            "xl/_rels/workbook.xml.rels": _relationships(
                {p.removeprefix("xl/"): k for p, k in kinds.items()}
            ),
            BOOK_PATH: f'<workbook xmlns="{MAIN}" xmlns:r="{_OFFICE}"><bookViews><workbookView/></bookViews>'
            f"<sheets>{listed}</sheets></workbook>{stamp.comment() if stamp.declaration else ''}",
            "xl/styles.xml": self.plan.styles,
        }


def sheet_path(number: int) -> str:
    """Returns a sheet's path in the zip file, counting from 1."""
    return f"xl/worksheets/sheet{number}.xml"


def legal_names(groups: Sequence[tuple[str | None, int]]) -> list[str]:
    """Returns as many sheet names as each value needs. A value that is a legal name keeps it."""
    wanted = ["(null)" if value is None else value or "(empty)" for value, _ in groups]
    taken = {"history"}  # Excel keeps this one for itself
    kept = set()
    for (value, _), name in zip(groups, wanted, strict=True):
        if _legal(name) == value and _folded(name) not in taken:
            kept.add(value)
            taken.add(_folded(name))
    names = []
    numbers: dict[str, Iterator[int]] = {}
    for (value, sheets), base in zip(groups, wanted, strict=True):
        if value in kept:
            names.append(base)
        for _ in range(sheets - (value in kept)):
            name = _legal(base)
            later = numbers.setdefault(_folded(name), count(2))
            while _folded(name) in taken:
                name = _legal(base, f" ({next(later)})")
            taken.add(_folded(name))
            names.append(name)
    return names


def _legal(name: str, suffix: str = "") -> str:
    cut = name.encode("utf-16-le")[: 2 * (_LONGEST_NAME - len(suffix))].decode("utf-16-le", "ignore")
    return _ILLEGAL_IN_NAME.sub("_", cut) + suffix


def _folded(name: str) -> str:
    return name.upper().casefold()


def _cell(column: int, row: int) -> str:
    """From 0, 0 for A1."""
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def _pane(columns: int, rows: int) -> str:
    if not (columns or rows):
        return ""
    splits = "".join(f' {axis}Split="{size}"' for axis, size in (("x", columns), ("y", rows)) if size)
    active = ("bottom" if rows else "top") + ("Right" if columns else "Left")
    return f'<pane{splits} topLeftCell="{_cell(columns, rows)}" activePane="{active}" state="frozen"/>'


def _relationships(kinds: dict[str, str]) -> str:
    items = "".join(
        f'<Relationship Id="rId{number}" Type="{_OFFICE}/{kind}" Target="{path}"/>'
        for number, (path, kind) in enumerate(kinds.items(), 1)
    )
    return f'<Relationships xmlns="{_PACKAGE}/relationships">{items}</Relationships>'
