"""One table of files: its columns as far as they are known, and the plan of a scan."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import pyarrow as pa

from haulage.file_source import Run
from haulage.file_source.finding.grouping import Member
from haulage.file_source.parts import (
    FilePart,
    SchemaSample,
    column_names,
    column_of,
    is_as_inferred,
    take_census,
)
from haulage.file_source.pieces import Piece, gathered
from haulage.formats.reading.base import Needs
from haulage.formats.reading.types import spelling
from haulage.formats.reading.types.evidence import TypeStats
from haulage.job.file_input import FILE, LINE, RAW, SHEET, FileInput
from haulage.schema import JSON, TEXT, Column, Table, type_name
from haulage.source import PART_BYTES, Scan, SchemaWidened

_LOOK_BYTES = 2 << 20  # read for the catalog
_LOOK_FILES = 100
_FILES_IN_A_PART = 500
_PACKED_RATIO = 5  # roughly, for sharing work out


class FileTable:
    def __init__(
        self,
        namespace: str | None,
        name: str,
        members: Sequence[Member],
        path_columns: Sequence[Column],
        options: FileInput,
        run: Run,
    ) -> None:
        self.namespace, self.name, self.options, self.run = namespace, name, options, run
        self.members = members
        self.is_json = all(member.reader.name in ("json", "jsonl") for member in members)
        self.is_raw = options.raw_records and self.is_json
        self.path_columns = () if self.is_raw else path_columns
        self.given: dict[str, pa.DataType] = {}  # by --type
        self.census = SchemaSample()
        self.settled = self.is_raw  # the census covers the whole input
        self._estimate: int | None = None
        self._scans = 0
        self._advised: set[str] = set()
        self._hints: dict[str, str | None] = {}
        if any(member.reader.declares for member in members):
            self.settle()
        elif not self.settled:
            self._look()

    def _look(self) -> None:
        """Take a census of the start of the input, which may be all of it."""
        size = 0
        pieces = [Piece(member.reader, {}) for member in self.members[:_LOOK_FILES]]
        for rows in gathered(pieces, Needs(raw=True)):
            self.census.add_rows(rows)
            for name, cells in rows.block.columns.items():
                if name not in self._hints and self.census.columns[name].facts & {"text", "nested"}:
                    self._hints[name] = spelling.suggestion(cells, self.options)
            size += rows.block.size * (_PACKED_RATIO if rows.pieces[0].reader.has_sheets else 1)
            if size > _LOOK_BYTES:
                files = [member.found.file for member in self.members]
                if (
                    not any(file.compression or file.member for file in files)
                    and not self.members[0].reader.sheet
                ):
                    self._estimate = self.census.rows * sum(file.size for file in files) // size
                return
        self.settled = len(self.members) <= _LOOK_FILES

    def settle(self) -> None:
        """Make the types final, by reading all the input."""
        if not self.settled:
            known, self.census = self.census.columns, SchemaSample()
            whole = all(member.reader.declares for member in self.members)
            shares = self._shares(split=False) if whole else self._split_shares
            for census in self.run([partial(take_census, share, known) for share in shares]):
                self.census.add(census)
            self.settled = True

    def _advise(self, table: Table) -> None:
        """Once, and only about columns whose type nobody chose."""
        for column in filter(is_as_inferred, table.columns):
            lone = (
                column.type == JSON and self.settled and self.census.rows == 1 and not self.options.one_table
            )
            hint = self._hints.get(column.name)
            if self.census.columns.get(column.name, TypeStats()).may_be_versions(self.options):
                hint = "1.10 and 1.1 may be different codes; for numbers, give --type or --decimal-mark ."
            if hint and (column.type == TEXT or lone) and column.name not in self._advised:
                self._advised.add(column.name)
                logging.getLogger("haulage").warning(
                    f"column {column.name!r} of {self.name} is {column.source_type}: {hint}"
                )

    def table(self) -> Table:
        columns = {
            name: column_of(name, evidence, self.options)
            for name, evidence in self.census.columns.items()
            if evidence != TypeStats() or not self.options.drop_empty_columns
        }
        columns |= {column.name: column for column in self.path_columns if column.name not in columns}
        columns |= {name: Column(name, kind, type_name(kind)) for name, kind in self.given.items()}
        for name in self._partial & columns.keys():
            columns[name] = replace(columns[name], partial=True)
        hidden = [Column(FILE, TEXT, hidden=True), Column(LINE, pa.int64(), hidden=True)]
        if self.members[0].reader.has_sheets:
            hidden.append(Column(SHEET, TEXT, hidden=True))
        if self.members[0].reader.has_raw:
            hidden.append(Column(RAW, TEXT, "json" if self.is_json else "", hidden=True))
        columns |= {column.name: column for column in hidden if column.name not in columns}
        return Table(self.name, tuple(columns.values()), namespace=self.namespace)

    @cached_property
    def _partial(self) -> set[str]:
        """The columns that an export marks as holding less than their source had."""
        tables = (member.found.recorded.table for member in self.members if member.found.recorded)
        return {column.name for table in tables for column in table.columns if column.partial}

    def absent_columns(self) -> dict[tuple[str, str | None], set[str]]:
        """By file and sheet, the columns that other files of the table have and this one lacks."""
        if len(self.members) == 1 or self.is_raw:
            return {}
        shares = self._shares(split=False)
        found = chain.from_iterable(self.run([partial(column_names, share) for share in shares]))
        present = dict(zip(((m.found.file.url, m.reader.sheet) for m in self.members), found, strict=True))
        every = set().union(*present.values())
        return {place: every - names for place, names in present.items() if names != every}

    def scan(self, table: Table, limit: int | None) -> Scan:
        """The first scan trusts the start of the input. Another means that a value did not fit."""
        new: set[str] = set()
        if self._scans and not self.settled and table.visible().columns:
            before = set(self.census.columns)
            self.settle()
            new = self.census.columns.keys() - before - set(table.names)
        self._scans += 1
        stale = {column.name: column for column in table.columns if is_as_inferred(column)}
        changed = [c for c in self.table().columns if c.name in new or stale.get(c.name, c).type != c.type]
        if changed:
            raise SchemaWidened(changed)
        self._advise(table)
        shares = self._split_shares if limit is None else self._shares(split=False)
        parts = [FilePart(share, table, self.census.columns, self.settled) for share in shares]
        return Scan(table, parts, (self.census.rows if self.settled else self._estimate) or None)

    @cached_property
    def _split_shares(self) -> list[list[Piece]]:
        return self._shares(split=True)

    def _shares(self, split: bool) -> list[list[Piece]]:
        """Large files in several shares, and small ones several to a share."""
        shares: list[list[Piece]] = []
        room = 0
        for member in self.members:
            reader, file = member.reader, member.found.file
            spans = reader.spans() if split else [None]
            is_text = not (file.compression or file.member or reader.declares or reader.has_sheets)
            size = PART_BYTES if len(spans) > 1 else file.size * (1 if is_text else _PACKED_RATIO)
            for span in spans:
                if size > room or len(shares[-1] if shares else ()) in (0, _FILES_IN_A_PART):
                    shares.append([])
                    room = PART_BYTES
                shares[-1].append(Piece(reader, member.found.values, span))
                room -= size
        return shares
