"""Recognizes a workbook that is still as Haulage wrote it, and so has its columns' types in a stamp."""

import zipfile
import zlib
from contextlib import suppress

import msgspec

from haulage.formats.reading.streams import InputFile, seekable
from haulage.formats.xlsx.workbook import BOOK_PATH, Stamp, sheet_path
from haulage.job.file_input import FileInput

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, msgspec.MsgspecError)
_LARGEST_BOOK = 16 << 20  # of the part that lists the sheets


def untouched_stamp(file: InputFile, options: FileInput) -> Stamp | None:
    """Returns the stamp of such a workbook.

    None for any other, and where the options ask for the cells in another way.
    """
    if options.skip_rows or options.skip_footer or options.input_null or options.header_rows not in (None, 1):
        return None
    # What is no sound workbook is for the general reader to explain.
    with (
        seekable(file, options) as stream,
        suppress(*DAMAGE, RuntimeError),
        zipfile.ZipFile(stream) as archive,
    ):
        with archive.open(BOOK_PATH) as book:
            stamp = Stamp.found_in(book.read(_LARGEST_BOOK))
        if stamp and list(stamp.checksums.values()) == [sheet.CRC for sheet in sheet_entries(archive)]:
            file.check_unpacked(sum(entry.file_size for entry in archive.infolist()), options)
            return stamp
    return None


def sheet_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Returns the zip entries of the sheets, in order."""
    count = sum(name.startswith("xl/worksheets/") for name in archive.namelist())
    return [archive.getinfo(sheet_path(number)) for number in range(1, count + 1)]
