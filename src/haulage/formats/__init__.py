"""File formats. A new one is a module here and a line in `WRITERS`."""

import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from haulage.errors import UsageError, unknown
from haulage.formats.writing.base import Format
from haulage.formats.writing.used_columns import UsedColumns
from haulage.job.file_output import FileOutput
from haulage.job.options import options_of
from haulage.schema import Table

# Each format's class, and the extensions that stand for it.
WRITERS: dict[str, tuple[str, Iterable[str]]] = {
    "parquet": ("parquet.write:Parquet", ["parquet"]),
    "csv": ("csv.write:Delimited", ["csv"]),
    "csv-excel": ("csv.write:Delimited", []),
    "tsv": ("csv.write:Delimited", ["tsv"]),
    "jsonl": ("json.write:JsonLines", ["jsonl", "ndjson"]),
    "json": ("json.write:JsonArray", ["json"]),
    "xlsx": ("xlsx.write:Excel", ["xlsx"]),
    "xml": ("xml.write:Xml", ["xml"]),
    "eiwm": ("eiwm.write:Eiwm", []),
    "binary": ("binary.write:Binary", []),
    "table": ("console.write:Console", []),
}
_BY_EXTENSION = {extension: name for name, (_, extensions) in WRITERS.items() for extension in extensions}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_PACKED_INSIDE = {"parquet", "xlsx"}
_CAVEATS = {
    "no_header": "There is no header: the columns are in the order listed below.",
    "used_columns": "A file leaves out the columns that are NULL in all of its rows.",
    "empty_as_null": "Empty strings were written as NULL.",
    "cut_long_text": "Text was cut at 32,767 characters.",
}


def named_by(file_name: str) -> tuple[str | None, str | None]:
    """The format and compression that a name's extensions stand for."""
    suffixes = file_name.replace("\\", "/").rpartition("/")[2].lower().split(".")[1:]
    compression = _COMPRESSIONS.get(suffixes[-1]) if suffixes else None
    if compression:
        suffixes.pop()
    return (_BY_EXTENSION.get(suffixes[-1]) if suffixes else None), compression


def open_format(table: Table, options: FileOutput, file_name: str = "") -> Format:
    """The format that the options ask for or, failing that, `file_name` stands for."""
    implied, implied_compression = named_by(file_name)
    name = (options.format or implied or "parquet").lower()
    writer = _writer(name)
    if name == "binary":  # a name says what the row's content is, and not how to write it
        implied = implied_compression = None
    if implied and name != implied and _PACKED_INSIDE & {name, implied}:
        raise UsageError(f"--format {name} does not agree with the name {file_name!r}")
    if name in _PACKED_INSIDE and implied_compression:
        raise UsageError(f"{name} is compressed inside: drop the last extension of {file_name!r}")
    if (
        implied
        and name not in _PACKED_INSIDE
        and options.compression not in (None, implied_compression or "none")
    ):
        raise UsageError(f"--compression {options.compression} does not agree with the name {file_name!r}")
    options = replace(options, format=name, compression=options.compression or implied_compression)
    for item in options_of(FileOutput).values():
        is_given = getattr(options, item.name) != item.default
        is_harmless = item.name == "compression" and options.compression == "none" and name != "xlsx"
        if is_given and not is_harmless and item.name not in ("format", *writer.takes):
            raise UsageError(f"{item.flags[0]} does not apply to the format {name}")
    format = writer(name, table, options)
    return UsedColumns(format) if options.used_columns else format


def describe(options: FileOutput) -> str:
    """How to read files that were written with these options: one paragraph of Markdown."""
    caveats = (caveat for name, caveat in _CAVEATS.items() if getattr(options, name))
    return " ".join([_writer(str(options.format)).describe(options), *caveats])


@cache
def _writer(name: str) -> type[Format]:
    if name not in WRITERS:
        raise UsageError(unknown("format", name, WRITERS))
    return pkgutil.resolve_name(f"{__name__}.{WRITERS[name][0]}")  # type: ignore[no-any-return]
