"""Decides which files are parts of one table, and which are tables of their own."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from haulage.errors import HaulageError, unknown
from haulage.files.base import Needs, Reader
from haulage.files.finding.listing import Found
from haulage.files.readers import open_reader, split_name
from haulage.job.file_input import FileInput
from haulage.job.read import Read
from haulage.schema import LeftOut
from haulage.source import table_named

_COMPARED = 24  # files opened to compare their columns
_NOTES = re.compile(r"(?i)read ?me|notes?|about|info|instructions|cover|contents")
_DATED = re.compile(r"(?<!\d)(?:19|20)\d\d[-_]?[01]\d")
_SERIAL = re.compile(
    r"""[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}
      | (?<![^\W_])(?:part|chunk|copy|snappy|zstd|gz|gzip|[0-9a-f]*\d[0-9a-f]*)(?![^\W_])
      | (?<![^\W_])[^\W\d_]?\d[^\W_]* | \d+ | [()]""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Member:
    """A file, or one sheet of it."""

    found: Found
    reader: Reader

    @property
    def stem(self) -> str:
        return split_name(self.found.path)[0] or self.found.origin

    @cached_property
    def shape(self) -> frozenset[str]:
        """Its columns, going by its first records."""
        if self.reader.declares:
            return frozenset(column.name for column in self.reader.columns())
        return frozenset(next((block.columns for block in self.reader.blocks(None, Needs())), ()))


def members_of(found: Found, read: Read, options: FileInput) -> tuple[list[Member], list[LeftOut]]:
    """Hidden sheets and pages of prose are tables only if they are asked for."""
    reader = open_reader(found.file, options)
    if not reader.has_sheets:
        return [Member(found, reader)], []
    members, left_out, sheets = [], [], reader.sheets()
    for sheet, visible in sheets.items():
        member = Member(found, type(reader)(reader.name, found.file, options, sheet))
        if len(sheets) > 1 and visible and not member.shape:  # it is blank
            continue
        is_notes = len(sheets) > 1 and _NOTES.fullmatch(sheet) and len(member.shape) == 1
        if sheet in read.tables or (visible and not is_notes):
            members.append(member)
        else:
            reason = "it holds notes" if visible else "it is hidden"
            left_out.append(LeftOut("sheet", sheet, f"{reason}; --sheet reads it"))
    return members, left_out


def group(members: Sequence[Member], read: Read, as_one: bool) -> dict[str, list[Member]]:
    """Each table's name and files. A lone --table that picks none of them names them all."""
    name = read.tables[0] if len(read.tables) == 1 and not read.query else None
    origins = {member.found.origin for member in members}
    everything = origins.pop() if len(origins) == 1 else "documents"
    if as_one:
        return {name or everything: list(members)}
    groups = _by_name(members, everything)
    has_sheets = len({member.found.file.url for member in members}) < len(members)
    stems = dict.fromkeys(member.stem for member in members)
    if name and not (len(groups) > 1 and table_named(name, groups)):
        if has_sheets and len(groups) > 1:
            raise HaulageError(f"{unknown('table', name, groups)} (pick one with --sheet)")
        if len(groups) > 1 and _is_misspelt(name, groups) and not _are_one(groups):
            raise HaulageError(f"{unknown('table', name, groups)} (to read them as one, give --one-table)")
        if not (len(stems) > 1 and name in stems and name not in groups):
            return {name: list(members)}
    tables: dict[str, list[Member]] = {}
    for label, files in groups.items():
        for part, some in _apart(label, files).items():
            tables.setdefault(part, []).extend(some)
    if read.query:
        picks = any(is_mentioned(label, read.query) for label in tables) and not is_mentioned(
            everything, read.query
        )
    else:
        picks = bool(read.tables) or any(table_named(given, tables) for given in read.exclude)
    if len(tables) > 1 and not has_sheets and not picks and _are_one(tables):
        return {everything: list(members)}
    if name and not table_named(name, tables):  # one file of a series
        return {name: [member for member in members if member.stem == name]}
    return tables


def is_mentioned(table: str, sql: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(table)}(?!\w)", sql.replace('""', '"'), re.IGNORECASE))


def _is_misspelt(name: str, tables: Iterable[str]) -> bool:
    close = difflib.get_close_matches(name, list(tables), cutoff=0.8)
    return bool(close) and sum(name in table for table in tables) < 2


def _by_name(members: Sequence[Member], everything: str) -> dict[str, list[Member]]:
    sheets = Counter(member.found.file.url for member in members)
    folders = [_naming_folders(member.found) for member in members]
    shared = [names[0] for names in takewhile(lambda n: len(set(n)) == 1, zip(*folders, strict=False))]
    groups: dict[str, list[Member]] = {}
    for member, own in zip(members, folders, strict=True):
        if sheets[member.found.file.url] > 1:
            name = str(member.reader.sheet)
        elif len(own) > len(shared):
            name = own[len(shared)]
        elif len(members) == 1 and not member.found.values and member.stem == member.found.origin:
            name = member.stem
        else:
            name = _series(member.stem) or (shared[-1] if shared else everything)
        groups.setdefault(name, []).append(member)
    alone = {name: files[0].stem for name, files in groups.items() if len(files) == 1 and len(groups) > 1}
    # A dated file is one of a series, even on a day when it comes alone.
    alone = {name: stem for name, stem in alone.items() if _series(stem) == name and not _DATED.search(stem)}
    return {alone.get(name, name): files for name, files in groups.items()}


def _naming_folders(found: Found) -> list[str]:
    """The folders above a file that are not partitions of a table."""
    values = [value for value in found.values.values() if value]
    folders = found.path.split("/")[:-1]
    return [
        name for name in folders if "=" not in name and _series(name) and not any(v in name for v in values)
    ]


def _series(stem: str) -> str:
    """A name without its dates and numbers: orders, for orders-2024-01."""
    name = re.sub(r"([-_. ])[-_. ]+", r"\1", _SERIAL.sub("", stem)).strip("-_. ")
    return "" if name == "data" and name != stem else name


def _are_one(groups: dict[str, list[Member]]) -> bool:
    sample = [files[0] for files in islice(groups.values(), _COMPARED)]
    shapes = [member.shape for member in sample if member.shape]
    if len(set(shapes)) <= 1:
        return True
    # A folder of documents, each a record, which need not all have the same keys.
    single = all(member.reader.name in ("json", "xml") and _is_one_record(member) for member in sample)
    return single and len(groups) > 2 and bool(frozenset.intersection(*shapes))


def _is_one_record(member: Member) -> bool:
    return sum(len(block.lines) for block in islice(member.reader.blocks(None, Needs(())), 2)) == 1


def _apart(name: str, members: list[Member]) -> dict[str, list[Member]]:
    """Files that share a folder or a name, and hardly a column, are not one table after all."""
    if len({member.stem for member in members}) == 1 or any(member.found.values for member in members):
        return {name: members}
    first, *others = [member.shape for member in members[:_COMPARED] if member.shape] or [frozenset()]
    least = 0 if members[0].reader.has_raw else 0.5  # JSON and XML records leave keys out
    if all(len(first & other) > least * min(len(first), len(other)) for other in others):
        return {name: members}
    by_series = len({_series(member.stem) for member in members}) > 1
    groups: dict[str, list[Member]] = {}
    for member in members:
        groups.setdefault((by_series and _series(member.stem)) or member.stem, []).append(member)
    return groups
