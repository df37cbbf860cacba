"""Finds the files that a source names: paths, folders, globs, zip files and standard input."""

import glob
import os
import re
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from haulage.errors import HaulageError
from haulage.files.finding.patterns import SPECIAL, Pattern, hive_values
from haulage.files.readers import split_name
from haulage.files.streams import InputFile, unpacking_errors
from haulage.job.read import Read
from haulage.schema import LeftOut
from haulage.secrets import redact
from haulage.storage import Store, open_store
from haulage.values.json_tokens import from_pieces
from haulage.values.parse import parse_each

_PACKED_STARTS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f": "zstd"}


@dataclass(frozen=True)
class Found:
    file: InputFile
    origin: str  # the name of the folder or file that the user gave
    path: str  # below that
    values: dict[str, str | None] = field(default_factory=dict)  # what the path says of its rows


class Listing:
    def __init__(self, read: Read, scratch: Path) -> None:
        self.read, self.scratch = read, scratch
        self.left_out: list[LeftOut] = []
        self.types: dict[str, pa.DataType] = {}  # of the patterns' fields
        found: dict[str, Found] = {}
        for location in read.source if isinstance(read.source, tuple | list) else [read.source]:
            location = os.fspath(location)
            try:
                some = [member for one in self._at(location) for member in self._unzipped(one)]
            except FileNotFoundError:
                raise HaulageError(f"{redact(location)}: no such file or folder") from None
            if not some:
                hint = "; for files with other extensions, give --input-format" * bool(self.left_out)
                raise HaulageError(f"{redact(location)}: found no file to read{hint}")
            found |= {one.file.url: one for one in some if one.file.url not in found}
        self.files = list(found.values())

    def _at(self, location: str) -> list[Found]:
        if location == "-":
            return [self._spooled(sys.stdin.buffer, "standard input")]
        is_local = "://" not in location
        if is_local:
            location = os.path.expanduser(location).replace(os.sep, "/")
            if os.path.exists(location) and not os.path.isfile(location) and not os.path.isdir(location):
                with open(location, "rb") as pipe:
                    return [self._spooled(pipe, location)]
        steps = location.split("/")
        for count, step in enumerate(steps, 1):
            if SPECIAL.search(step) and not (is_local and os.path.exists("/".join(steps[:count]))):
                folder = "/".join([*steps[: count - 1], ""]) or "."
                return self._in_folder(folder, Pattern("/".join(steps[count - 1 :])), is_local)
        is_file = not os.path.isdir(location) if is_local else bool(steps[-1]) and len(steps) > 3
        if is_file:
            store = open_store("/".join([*steps[:-1], ""]) or ".", self.read.source_credentials)
            try:
                with store.open(steps[-1]) as stream:
                    file = self._file(store, steps[-1], stream.seek(0, os.SEEK_END))
                return (
                    [Found(file, split_name(steps[-1])[0], steps[-1])]
                    if self._passes_filter(steps[-1])
                    else []
                )
            except (FileNotFoundError, IsADirectoryError):
                if is_local:
                    raise
        return self._in_folder(location, None, is_local)

    def _file(self, store: Store, path: str, size: int, entry: zipfile.ZipInfo | None = None) -> InputFile:
        compression = self.read.input_compression or split_name(entry.filename if entry else path)[2]
        file = InputFile(store, path, size, None if compression == "none" else compression, entry)
        return replace(file, scratch=str(self.scratch)) if compression or entry else file

    def _spooled(self, stream: IO[bytes], label: str) -> Found:
        """A stream can be read only once, and a file may be read twice."""
        path = self.scratch / uuid.uuid4().hex
        with open(path, "w+b") as copy:
            shutil.copyfileobj(stream, copy)
            size = copy.tell()
            copy.seek(0)
            compression = _PACKED_STARTS.get(copy.read(3))
        file = self._file(open_store(str(self.scratch)), path.name, size)
        return Found(replace(file, label=label, compression=file.compression or compression), "documents", "")

    def _in_folder(self, folder: str, pattern: Pattern | None, is_local: bool) -> list[Found]:
        store = open_store(folder, self.read.source_credentials)
        origin = (
            (os.path.abspath(folder).replace(os.sep, "/") if is_local else folder)
            .rstrip("/")
            .rpartition("/")[2]
        )
        listed = _globbed(store, pattern) if pattern and is_local else store.list()
        self.types |= pattern.types if pattern else {}
        found = []
        for path, size in sorted(set(listed), key=lambda entry: _in_natural_order(entry[0])):
            if "_delta_log" in path.split("/"):
                raise HaulageError(f"{store.url()} holds a Delta table, whose files include deleted rows")
            fields, below = (pattern.match(path) or (None, "")) if pattern else ({}, f"/{path}")
            if fields is None or (not self.read.recursive and below.count("/") > 1):
                continue
            one = Found(
                self._file(store, path, size), origin or "documents", path, hive_values(path) | fields
            )
            if misfits := [name for name, text in fields.items() if not _fits(text, self.types[name])]:
                self.left_out.append(LeftOut("file", one.file.url, f"its path has no valid {misfits[0]}"))
            else:
                found.append(one)
        return self._data_among(found, named=pattern is not None)

    def _passes_filter(self, path: str) -> bool:
        name_filter = self.read.name_filter
        return not name_filter or bool(Pattern(name_filter).match(path.rpartition("/")[2]))

    def _data_among(self, found: list[Found], named: bool) -> list[Found]:
        """Without bookkeeping files and, unless nothing else was `named`, files of no known format."""
        found = [one for one in found if self._passes_filter(one.path) and not _is_bookkeeping(one.path)]
        known = [bool(split_name(one.path)[1]) or _is_zip(one) for one in found]
        if self.read.input_format or self.read.name_filter or (named and not any(known)):
            return found
        unknown = [one for one, is_known in zip(found, known, strict=True) if not is_known]
        self.left_out += [LeftOut("file", one.file.url, "its extension names no format") for one in unknown]
        return [one for one, is_known in zip(found, known, strict=True) if is_known]

    def _unzipped(self, found: Found) -> list[Found]:
        """A zip file is a folder."""
        if not _is_zip(found):
            return [found]
        file, folder = found.file, found.path.rpartition("/")[0]
        try:
            with file.store.open(file.path) as stream, zipfile.ZipFile(stream) as archive:
                entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        except unpacking_errors() as error:
            raise file.error(None, f"cannot be unpacked as zip: {error}") from None
        file.check_unpacked(sum(entry.file_size for entry in entries), self.read)
        if len({entry.filename for entry in entries}) < len(entries):
            raise file.error(None, "two of its files have one name; unpack it first")
        members = []
        for entry in sorted(entries, key=lambda entry: _in_natural_order(entry.filename)):
            member = self._file(file.store, file.path, entry.compress_size, entry)
            if entry.flag_bits & 1:
                raise member.error(None, "it needs a password; unpack it first")
            path = f"{folder}/{entry.filename}".lstrip("/")
            members.append(Found(member, found.origin, path, found.values | hive_values(entry.filename)))
        return self._data_among(members, named=True)


def _globbed(store: Store, pattern: Pattern) -> Iterator[tuple[str, int]]:
    """Spares `*.csv` a walk through every folder below."""
    for match in glob.iglob(pattern.glob, root_dir=store.url(), recursive=True):
        path = match.replace(os.sep, "/")
        if os.path.isdir(store.url(path)):
            yield from store.list(path)
        else:
            yield path, os.path.getsize(store.url(path))


def _is_zip(found: Found) -> bool:
    return found.path.lower().endswith(".zip") and not found.file.member


def _is_bookkeeping(path: str) -> bool:
    *folders, name = path.split("/")
    if any(folder.startswith(".") or folder in ("_temporary", "__MACOSX") for folder in folders):
        return True
    return name.startswith((".", "~$")) or (name.startswith("_") and not split_name(name)[1])


def _in_natural_order(path: str) -> tuple[list[str | int], str]:
    """So that part-2 comes before part-10."""
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", path))], path


def _fits(text: str | None, kind: pa.DataType) -> bool:
    return text is None or not parse_each(from_pieces([text.encode(errors="replace")]), kind)[1][0]
