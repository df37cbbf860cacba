"""Compares each hand-written reader with the library call that could replace it.

    python benchmarks/libraries.py [xlsx | xml | json]...

Each contender runs in a process of its own. The table gives its CPU time without imports, and its peak memory
with them. A reader is worth keeping only for a gain here, which its module's docstring states.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import ijson
import msgspec
import pyarrow as pa
import python_calamine
from lxml import etree

from haulage.formats.json.records import from_document
from haulage.formats.reading.base import WantedColumns
from haulage.formats.reading.streams import InputFile, Window
from haulage.formats.xlsx.read import WorkbookReader
from haulage.formats.xml import parser as xml_parser
from haulage.formats.xml.read import XmlReader
from haulage.job.file_input import FileInput
from haulage.storage import open_store

ROWS = {"xlsx": 400_000, "xml": 300_000, "json": 1_000_000}
NAMES = ("id", "name", "city", "quantity", "price", "note")
_BATCH_ROWS = 10_000
_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def row(number):
    return (
        number,
        f"customer {number}",
        f"city {number % 97}",
        number % 13,
        number % 9973 / 100,
        f"note {number * 7}",
    )


def write_xlsx(path):
    """Writes the sheet as Excel does, with its text in a table of shared strings."""
    strings = {}

    def cell(letter, number, value):
        if isinstance(value, str):
            return f'<c r="{letter}{number}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'
        return f'<c r="{letter}{number}"><v>{value}</v></c>'

    def links(kind, target):
        link = f'<Relationship Id="rId1" Type="{_OFFICE}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{link}</Relationships>'

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write(f'<worksheet xmlns="{_MAIN}"><sheetData>'.encode())
            for number in range(1, ROWS["xlsx"] + 1):
                cells = (
                    cell(letter, number, value) for letter, value in zip("ABCDEF", row(number), strict=True)
                )
                sheet.write(f'<row r="{number}">{"".join(cells)}</row>'.encode())
            sheet.write(b"</sheetData></worksheet>")
        items = "".join(f"<si><t>{text}</t></si>" for text in strings)
        book.writestr("xl/sharedStrings.xml", f'<sst xmlns="{_MAIN}">{items}</sst>')
        sheets = '<sheets><sheet name="s" sheetId="1" r:id="rId1"/></sheets>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns="{_MAIN}" xmlns:r="{_OFFICE}">{sheets}</workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", links("worksheet", "worksheets/sheet1.xml"))
        book.writestr("_rels/.rels", links("officeDocument", "xl/workbook.xml"))


def write_xml(path):
    with path.open("w") as file:
        file.write("<rows>\n")
        for number in range(ROWS["xml"]):
            cells = (f"<{name}>{value}</{name}>" for name, value in zip(NAMES, row(number), strict=True))
            file.write(f"<row>{''.join(cells)}</row>\n")
        file.write("</rows>\n")


def write_json(path):
    with path.open("wb") as file:
        for number in range(ROWS["json"]):
            file.write(b",\n" if number else b"[\n")
            file.write(msgspec.json.encode(dict(zip(NAMES, row(number), strict=True))))
        file.write(b"\n]\n")


def input_file(path):
    return InputFile(open_store(str(path.parent)), path.name, path.stat().st_size)


def xlsx_slices(path):
    return sum(1 for _ in WorkbookReader("xlsx", input_file(path), FileInput(), "s")._rows())


def calamine_whole(path):
    sheet = python_calamine.CalamineWorkbook.from_path(path).get_sheet_by_name("s")
    return sum(1 for _ in sheet.iter_rows())


def xml_runs(path):
    blocks = XmlReader("xml", input_file(path), FileInput()).blocks(None, WantedColumns())
    return sum(len(block.lines) for block in blocks)


def expat_alone(path):
    """The same reader, with every element built by expat's callbacks."""
    xml_parser.cut = lambda *_: None
    return xml_runs(path)


def lxml_iterparse(path):
    """Gives columns of text, as the reader does, but without attributes, nesting or line numbers."""
    count, batch = 0, []
    for _, element in etree.iterparse(path, tag="row"):
        batch.append({child.tag: child.text for child in element})
        element.clear()
        if len(batch) == _BATCH_ROWS:
            count += len(pa.RecordBatch.from_pylist(batch))
            batch = []
            del element.getparent()[:-1]
    return count + len(batch)


def json_walker(path):
    return sum(map(len, from_document(Window.on(input_file(path), FileInput()), None)))


def msgspec_whole(path):
    return len(msgspec.json.decode(path.read_bytes(), type=list[msgspec.Raw]))


def ijson_items(path):
    """Also decodes each record, since ijson cannot give a record's text."""
    with path.open("rb") as file:
        return sum(1 for _ in ijson.items(file, "item"))


WRITERS = {"xlsx": write_xlsx, "xml": write_xml, "json": write_json}
CONTENDERS = {
    "xlsx": (xlsx_slices, calamine_whole),
    "xml": (xml_runs, expat_alone, lxml_iterparse),
    "json": (json_walker, msgspec_whole, ijson_items),
}


def measure(name, path):
    """Runs one contender in this process, and prints its line of the table."""
    start = time.process_time()
    rows = globals()[name](path)
    seconds = time.process_time() - start
    assert rows == ROWS[path.suffix[1:]], rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"  {name:16}{seconds:6.2f} s{peak:6.0f} MB")


def main(kinds):
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds:
            path = Path(folder, f"input.{kind}")
            # A child inherits its parent's peak memory, so the input is written by a child too.
            subprocess.run([sys.executable, __file__, "--write", path], check=True)
            print(f"{kind}: {ROWS[kind]:,} rows, {os.path.getsize(path) / 1e6:.0f} MB", flush=True)
            for contender in CONTENDERS[kind]:
                subprocess.run([sys.executable, __file__, "--measure", contender.__name__, path], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", path]:
            WRITERS[Path(path).suffix[1:]](Path(path))
        case ["--measure", name, path]:
            measure(name, Path(path))
        case kinds:
            main(kinds or CONTENDERS)
