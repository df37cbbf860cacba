"""Judges whether what was left out belongs to a table that is read, and what follows if it does."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property

from haulage.coverage import ALL, Coverage
from haulage.errors import DataError, HaulageError
from haulage.file_source.finding.grouping import TableFile, is_numbered, naming_folders, series
from haulage.file_source.finding.listed_file import Cause, ListedFile, Omission
from haulage.formats.reading.base import FileReader
from haulage.formats.reading.detection import open_reader, split_name
from haulage.formats.reading.grid import SAMPLE_ROWS, header_rows
from haulage.job.file_input import FileInput
from haulage.results import some

# Documents, pictures, code, checksums and markers. A file of any other kind may hold rows.
_NO_ROWS = re.compile(
    r"""(?ix) .*\.(?: md|rst|pdf|docx?|odt|rtf|pptx?|html?|eml|msg | png|jpe?g|gif|svg|ico
                    | py|ipynb|sh|bat|r|sql|ya?ml|toml|ini|cfg|xsd|lnk|url
                    | md5|sha\d*(?:sum)?|crc|sig|asc | done|ok|ready|flag|lock|trg )
          | (?:read ?me|licen[cs]e|notice|changelog|makefile|(?:md5|sha\d+)sums|done|ready|success)(?:\.txt)?
          | thumbs\.db"""
)
_NUMBER = re.compile(r"[+-]?\d[\d.,:/ T-]*")  # or a date, which no header has
_ERROR_KEYS = frozenset(["error", "errors", "errorcode", "errormessage", "message", "detail", "fault"])
_ERROR_WIDTH = 6
_MESSAGE_BYTES = 64 << 10
_FILES_COMPARED = 24  # of the table itself, for its columns


class Likeness(IntEnum):
    """How likely a file that was left out is to hold rows of a table."""

    NONE = 0
    POSSIBLE = 1  # it is empty or unreadable, and nothing puts it elsewhere
    SIMILAR = 2  # it resembles the table, but may well be another
    LIKELY = 3  # it has the table's columns, or it is unreadable and named like the table's files


def could_hold_rows(found: ListedFile) -> bool:
    """False for a file whose name shows it to be something else."""
    return not _NO_ROWS.fullmatch(found.path.rpartition("/")[2])


class OmissionCheck:
    """Compares one table's files with all that the source names and the table does not read."""

    def __init__(
        self, name: str, members: Sequence[TableFile], options: FileInput, is_alone: bool, is_named: bool
    ) -> None:
        """`is_alone` if the source has no other table, and `is_named` if --table or --query picked this one."""
        self.name, self.members, self.options, self.is_alone = name, members, options, is_alone
        # One file or sheet that is asked for by its own name is a deliberate choice.
        self.is_exact = is_named and all(
            name.casefold() in (member.stem.casefold(), (member.reader.sheet or "").casefold())
            for member in members
        )

    def check(self, omissions: Sequence[Omission]) -> None:
        """Stop the job if data of the table was left out, and not by the user."""
        stopping = (o for o in omissions if o.cause in (Cause.UNREAD, Cause.NOT_PICKED))
        if self.is_exact:
            stopping = (o for o in stopping if self._has_table_name(o))
        strays = [o for o, likeness in self._judged(stopping) if likeness == Likeness.LIKELY]
        if not strays:
            return
        first = strays[0]
        flags = [f"--exclude {shlex.quote(_as_excluded(stray))}" for stray in strays[:3]]
        more = " and so on (a pattern will do)" if len(strays) > 3 else ""
        raise DataError(
            f"{some(stray.name for stray in strays)}: this looks like data of {self.name}, and would be left "
            f"out ({first.reason}). To read it, {first.remedy}; to go on without it, give {' '.join(flags)}{more}"
        ).excludable()

    def coverage(self, omissions: Sequence[Omission], other_tables: Iterable[TableFile]) -> Coverage:
        """Returns which rows the table's files stand for, given what else the source names."""
        if failed := self._failed_member():
            return Coverage.incomplete(f"{failed.reader.label} holds a message in place of the table's rows")
        coverage = ALL
        for omission, likeness in self._judged(o for o in omissions if o.cause != Cause.NO_DATA):
            is_choice = omission.cause == Cause.EXCLUDED or (self.is_exact and likeness == Likeness.LIKELY)
            if likeness in (Likeness.POSSIBLE, Likeness.LIKELY) and not is_choice:
                return Coverage.incomplete(omission.doubt)
            if likeness >= Likeness.SIMILAR or (likeness and split_name(omission.found.path)[1]):
                coverage = coverage.forgotten(omission.doubt)
        others = [Omission(m.found, "", Cause.NOT_PICKED, m.reader.sheet) for m in other_tables]
        for other in [*omissions, *others]:
            if other.cause in (Cause.EXCLUDED, Cause.NOT_PICKED) and self._may_have_failed(other):
                return coverage.forgotten(f"{other.name} may stand in the place of a file of its rows")
        for other, likeness in self._judged(filter(self._has_table_name, others)):
            if likeness == Likeness.LIKELY:
                return coverage.forgotten(
                    f"{other.name} looks like a part of it, and is read as another table"
                )
        return coverage

    def _failed_member(self) -> TableFile | None:
        """Returns a file of the table that has an error message and none of its columns.

        Such a file is small.
        """
        if len(self.members) == 1:
            return None
        smallest = sorted(self.members, key=lambda member: member.found.file.size)[:_FILES_COMPARED]
        for member in smallest:
            if member.found.file.size > _MESSAGE_BYTES or not _is_message(member.reader):
                continue
            if any(
                other.column_set and not _folded(other.column_set) & _folded(member.column_set)
                for other in smallest
            ):
                return member
        return None

    def _may_have_failed(self, omission: Omission) -> bool:
        """Whether a file with other columns may be a failed download of a part of the table."""
        found = omission.found
        if omission.sheet is not None or not _is_listable(omission) or not omission.can_open:
            return False
        name, is_in_series = _base_name(found), self._is_in_series(omission)
        if is_in_series and is_numbered(name) and name not in self._base_names:
            return True
        if found.file.size > _MESSAGE_BYTES or not could_hold_rows(found):
            return False
        if not (is_in_series or self.is_alone or self._has_table_name(omission)):
            return False
        try:
            return _is_message(open_reader(found.file, self.options))
        except (HaulageError, OSError):
            return False  # `_likeness` judges what cannot be read

    def _judged(self, omissions: Iterable[Omission]) -> Iterator[tuple[Omission, Likeness]]:
        """Yields each omission's likeness.

        Of another table's files only one is opened, since it may have thousands.
        """
        known: dict[object, Likeness] = {}
        for omission in omissions:
            found = omission.found
            key: object = omission.name
            if omission.cause in (Cause.NOT_PICKED, Cause.EXCLUDED) and found.file.size:
                key = omission.cause, series(found.path), omission.sheet, self._has_table_name(omission)
            if key not in known:
                known[key] = self._likeness(omission)
            yield omission, known[key]

    def _likeness(self, omission: Omission) -> Likeness:
        found = omission.found
        if not could_hold_rows(found):
            return Likeness.NONE
        is_related = self._has_table_name(omission) or self._is_in_series(omission)
        column_sets = self._column_sets(omission)
        if any(self._has_columns(column_set, is_related) for column_set in column_sets or ()):
            return Likeness.LIKELY
        if column_sets is None and (is_related or (self.is_alone and split_name(found.path)[1])):
            return Likeness.LIKELY
        if column_sets is not None and any(column_sets):
            if likeness := self._partial_likeness(omission, column_sets):
                return likeness
            # It may lack its header. A namesake, such as orders.txt beside orders.csv, only describes the table.
            is_next = self._is_in_series(omission) and _base_name(found) not in self._base_names
            return Likeness.LIKELY if is_next and omission.cause == Cause.UNREAD else Likeness.NONE
        if omission.sheet is not None and column_sets is not None:  # it is blank
            return Likeness.NONE
        return Likeness.POSSIBLE if is_related or self.is_alone else Likeness.NONE

    def _partial_likeness(self, omission: Omission, column_sets: Sequence[frozenset[str]]) -> Likeness:
        """Judges a file that has more or fewer columns than the table, or that may continue it without a
        header.
        """
        # What can be read as a table of its own is given the benefit of the doubt, but for deleting.
        is_table = omission.cause in (Cause.NOT_PICKED, Cause.EXCLUDED)
        for theirs in map(_folded, column_sets):
            for ours in self._own_column_sets:
                has_most = len(ours & theirs) * 2 > len(ours)
                if has_most and not is_table:
                    return Likeness.LIKELY
                if has_most and (ours <= theirs or theirs <= ours or not _is_listable(omission)):
                    return Likeness.SIMILAR
        first = self._first_row(omission)
        widths = {len(member.column_set) for member in self.members[:1]}
        if not first or not any(width // 2 < len(first) <= width for width in widths):
            return Likeness.NONE
        is_data = any(_NUMBER.fullmatch(cell) for cell in first)
        name = omission.sheet or _base_name(omission.found)
        is_next = series(name).casefold() == self.name.casefold() and name not in self._base_names
        if is_next and (is_data or len(first) in widths):
            return Likeness.LIKELY
        if is_data:
            return Likeness.SIMILAR if is_table else Likeness.LIKELY
        return Likeness.NONE

    def _first_row(self, omission: Omission) -> list[str]:
        """Returns the first row of delimited text or a sheet, without empty cells at its end."""
        file, options = omission.found.file, replace(self.options, sheet=None)
        try:
            reader = open_reader(file, options)
            if not reader.is_grid:
                return []
            sheet = omission.sheet or (next(iter(reader.sheets()), None) if reader.has_sheets else None)
            rows = type(reader)(reader.name, file, options, sheet).first_rows(1)
        except (HaulageError, OSError):
            return []
        cells = list(rows[0].cells) if rows else []
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def _column_sets(self, omission: Omission) -> list[frozenset[str]] | None:
        """Each set of names that may be its columns, or None if it cannot be read."""
        if not omission.can_open:
            return None
        found, options = omission.found, replace(self.options, sheet=None)
        if not found.file.size:
            return []
        try:
            reader = open_reader(found.file, options)
            sheets = list(reader.sheets()) if reader.has_sheets and not omission.sheet else [omission.sheet]
            column_sets = []
            for sheet in sheets:
                one = type(reader)(reader.name, found.file, options, sheet)
                if one.is_grid and header_rows(options):  # its header may be under a title
                    column_sets += [frozenset(filter(None, row.cells)) for row in one.first_rows(SAMPLE_ROWS)]
                else:
                    column_sets.append(one.first_columns())
        except (HaulageError, OSError):
            return None
        return column_sets

    def _has_columns(self, column_set: frozenset[str], is_related: bool) -> bool:
        """Whether these are the table's columns. A file with a related name need not match as closely."""
        theirs = _folded(column_set)
        for ours in self._own_column_sets:
            shared = len(ours & theirs)
            if is_related:
                is_alike = shared * 2 > min(len(ours), len(theirs)) and shared * 3 > max(
                    len(ours), len(theirs)
                )
            elif self.is_exact:
                is_alike = ours == theirs
            else:
                is_alike = shared * 3 > len(ours | theirs) * 2
            if is_alike and shared:
                return True
        return False

    def _has_table_name(self, omission: Omission) -> bool:
        """Whether its name has the table's in it, as "Sales April" has "sales"."""
        text = f"{omission.found.path} {omission.sheet or ''}"
        if omission.sheet and omission.found.file.url in self._urls:
            text = omission.sheet
        return bool(re.search(rf"(?<![^\W\d_]){re.escape(self.name)}(?![^\W\d_])", text, re.IGNORECASE))

    def _is_in_series(self, omission: Omission) -> bool:
        return omission.sheet is None and _series_of(omission.found) in self._own_series

    @cached_property
    def _own_column_sets(self) -> set[frozenset[str]]:
        ends = [*self.members[:_FILES_COMPARED], *self.members[-1:]]
        return {_folded(member.column_set) for member in ends}

    @cached_property
    def _own_series(self) -> set[tuple[str, ...]]:
        return {_series_of(member.found) for member in self.members}

    @cached_property
    def _base_names(self) -> set[str]:
        return {_base_name(member.found) for member in self.members}

    @cached_property
    def _urls(self) -> set[str]:
        return {member.found.file.url for member in self.members}


def _is_message(reader: FileReader) -> bool:
    """Whether a file holds what a server says in place of data: a line of text, a web page or an error."""
    if reader.has_schema or reader.has_sheets:
        return False
    if not reader.is_grid:
        names = _folded(reader.first_columns())
        return bool(names & _ERROR_KEYS) and len(names) <= _ERROR_WIDTH
    rows = reader.first_rows(SAMPLE_ROWS)
    if not rows:
        return False
    first = rows[0].cells
    return first[0].startswith(("<", "{")) or (len(first) == 1 and (len(rows) == 1 or " " in first[0]))


def _is_listable(omission: Omission) -> bool:
    """Whether it would be a table of the source, if it were not left out."""
    return bool(split_name(omission.found.path)[1])


def _base_name(found: ListedFile) -> str:
    return found.path.rpartition("/")[2].lstrip(".").partition(".")[0]


def _series_of(found: ListedFile) -> tuple[str, ...]:
    return *naming_folders(found), series(_base_name(found)).casefold()


def _folded(names: Iterable[str]) -> frozenset[str]:
    """Drops letter case, spaces and punctuation, in which a supplier's headers drift."""
    return frozenset(re.sub(r"[\W_]", "", name).casefold() for name in names)


def _as_excluded(omission: Omission) -> str:
    """The value of --exclude that names it."""
    if omission.folder:
        return omission.folder.rpartition("/")[2]
    if omission.sheet is not None:
        return f"{omission.found.path}[{omission.sheet}]"
    found = omission.found
    return found.file.url if found.file.member else found.path
