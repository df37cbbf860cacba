"""Measures an .ods workbook's sheets before calamine makes room for every cell between their corners."""

import re
import zipfile

from haulage.formats.reading.streams import CHUNK_BYTES

_ROWS, _COLUMNS = (re.compile(rb'number-%b-repeated="(\d+)"' % kind) for kind in (b"rows", b"columns"))


def largest_extent(archive: zipfile.ZipFile) -> int:
    """In cells, from a sheet's first to its last row and column that hold a value."""
    largest = height = width = 0
    rest = b""
    with archive.open("content.xml") as stream:
        while chunk := stream.read(max(CHUNK_BYTES, len(rest))):
            *rows, rest = (rest + chunk).split(b"</table:table-row>")
            for row in rows:
                if b"<table:table " in row:
                    height = width = 0
                row = row[max(row.rfind(b"<table:table-row"), 0) :]
                height += int(repeated[1]) if (repeated := _ROWS.search(row)) else 1
                if (last := row.rfind(b"value-type")) >= 0:
                    filled = row[: row.find(b">", last)]
                    repeats = sum(int(count) - 1 for count in _COLUMNS.findall(filled))
                    width = max(width, filled.count(b"<table:table-cell") + repeats)
                    largest = max(largest, height * width)
    return largest
