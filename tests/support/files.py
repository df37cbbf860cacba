"""Reads files the way the engine does, in this process."""

import io
import pickle
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa

from haulage.arrow.text import to_text
from haulage.file_source.opening import open_files
from haulage.job.options import build
from haulage.job.read import Read
from haulage.schema import type_name
from haulage.source import SchemaWidened


def put(folder, files):
    """Write files, given by path, as text or bytes. Returns the path of the first."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook(**sheets):
    """An .xlsx file with these rows in each sheet. One that is named "hidden" is so."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def source_of(location, scratch=None, **options):
    def run(tasks):
        return (pickle.loads(pickle.dumps(task))() for task in tasks)

    return open_files(
        build(Read, {"source": location, **options}), scratch or Path(tempfile.gettempdir()), run
    )


def scanned(source, table):
    """The rows, and how often the table had to start again."""
    for restarts in range(10):
        try:
            parts = pickle.loads(pickle.dumps(source.scan(table).parts))
            batches = [batch for part in parts for batch in part.batches()]
            return pa.Table.from_batches(batches, table.arrow_schema), restarts
        except SchemaWidened as wider:
            table = table.widened(wider.columns)
    raise AssertionError("the restarts do not end")


def read_table(location, hidden=False, **options):
    source = source_of(location, **options)
    (table,) = source.catalog().tables
    return scanned(source, table if hidden else table.visible())[0]


def as_text(rows):
    """Each column's type and values."""
    return {
        name: (type_name(column.type), *to_text(column).to_pylist())
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
    }
