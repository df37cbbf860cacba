"""The formats that can be read. A new one is a module with a `Reader`, and a line in `READERS`."""

import pkgutil
from collections.abc import Iterable
from functools import cache, lru_cache

from haulage.errors import UsageError, unknown
from haulage.formats import named_by
from haulage.formats.reading.base import Reader
from haulage.formats.reading.streams import InputFile, chunks
from haulage.job.file_input import FileInput

# Each format's reader, and the extensions that stand for it.
READERS: dict[str, tuple[str, Iterable[str]]] = {
    "parquet": ("parquet.read:Parquet", ["parquet", "parq", "pq"]),
    "csv": ("csv.read:Delimited", ["csv", "psv"]),
    "csv-excel": ("csv.read:Delimited", []),
    "tsv": ("csv.read:Delimited", ["tsv", "tab"]),
    "jsonl": ("json.read:Json", ["jsonl", "ndjson", "jsonlines"]),
    "json": ("json.read:Json", ["json", "geojson"]),
    "xml": ("xml.read:Xml", ["xml"]),
    "haulage-xml": ("xml.read_typed:HaulageXml", []),
    "eiwm": ("eiwm.read:Eiwm", []),
    "xlsx": ("xlsx.read:Workbook", ["xlsx", "xlsm", "xlsb", "xls", "ods", "excel"]),
    "haulage-xlsx": ("xlsx.read_typed:HaulageWorkbook", []),
}
_BY_EXTENSION = {extension: name for name, (_, extensions) in READERS.items() for extension in extensions}
_BY_FIRST_BYTES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_BY_FIRST_CHARACTER = {b"{": "json", b"[": "json", b"<": "xml"}


@lru_cache(1 << 16)  # listing and grouping ask several times for each file
def split_name(path: str) -> tuple[str, str | None, str | None]:
    """A file's name without its extensions, and the format and compression that they stand for."""
    name = path.rpartition("/")[2]
    if compression := named_by(name)[1]:
        name = name.rpartition(".")[0]
    stem, _, extension = name.rpartition(".")
    return (stem or name), (_BY_EXTENSION.get(extension.lower()) if stem else None), compression


def names_format(name: str) -> bool:
    """Whether any of a name's extensions is a format's, as in orders.csv.part."""
    return any(extension.lower() in _BY_EXTENSION for extension in name.split(".")[1:])


def open_reader(file: InputFile, options: FileInput) -> Reader:
    """By --input-format, else by the file's name, else by how it begins."""
    given = options.input_format and options.input_format.lower()
    name = _BY_EXTENSION.get(given, given) if given else split_name(file.member or file.path)[1]
    if name is None:
        head = next(chunks(file, options), b"")
        name = _BY_FIRST_BYTES.get(head[:4]) or _BY_FIRST_CHARACTER.get(head.lstrip()[:1], "csv")
        if name == "csv" and b"\0" in head[:1024] and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
            if head.startswith(b"SQLite format 3"):
                raise file.error(None, f"this is a SQLite database; name it as sqlite:///{file.url}")
            known = [name for name, (_, extensions) in READERS.items() if extensions]
            raise file.error(None, f"its format is unknown; Haulage reads {', '.join(known)}")
    if name == "xml" and not (given or options.records):
        from haulage.formats.xml.read_typed import special_format

        name = special_format(file, options) or name
    if name == "xlsx" and not given:
        from haulage.formats.xlsx.read_typed import untouched_stamp

        name = "haulage-xlsx" if untouched_stamp(file, options) else name
    if name not in READERS:
        raise UsageError(unknown("input format", name, READERS))
    return _reader_class(name)(name, file, options)


@cache
def _reader_class(name: str) -> type[Reader]:
    return pkgutil.resolve_name(f"{__package__}.{READERS[name][0]}")  # type: ignore[no-any-return]
