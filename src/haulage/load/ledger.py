"""Remembers, by their content, the inputs that a table with no key has taken. It commits with the rows."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, index_array, valid_mask
from haulage.arrow.hashing import row_hashes
from haulage.databases import OWN_PREFIX
from haulage.databases.target import Target
from haulage.schema import TEXT, Key, Table

HASH = f"{OWN_PREFIX}_hash"  # a stage's column
_NAME = f"{OWN_PREFIX}_ledger"
_PRIMES = (2_147_483_647, 2_147_483_629)  # sums of remainders fit every database's integers
_ROWS_AT_A_TIME = 500
_NUMBERS = ("id", *(f"{kind}_{part}" for kind in ("input", "added") for part in ("rows", "sum_1", "sum_2")))


@dataclass(frozen=True)
class Digest:
    """Of a bag of rows, in any order."""

    rows: int = 0
    first: int = 0
    second: int = 0

    @classmethod
    def of(cls, hashes: Numbers) -> Self:
        return cls(len(hashes), *(int((hashes % prime).sum()) for prime in _PRIMES))

    @classmethod
    def grouped(cls, rows: str, by: str, target: Target) -> dict[int, Self]:
        """For each value of the expression `by`. `rows` is what follows FROM, and has the hashes."""
        sums = ", ".join(f"sum({target.sql.quote(HASH)} % {prime})" for prime in _PRIMES)
        found = target.session.fetch(f"SELECT {by}, count(*), {sums} FROM {rows} GROUP BY {by}")
        return {int(group): cls(*map(int, numbers)) for group, *numbers in found}

    def __add__(self, other: "Digest") -> "Digest":
        return Digest(self.rows + other.rows, self.first + other.first, self.second + other.second)

    def __sub__(self, other: "Digest") -> "Digest":
        return Digest(self.rows - other.rows, self.first - other.first, self.second - other.second)


@dataclass(frozen=True)
class Content:
    """The rows of one origin, as they were read."""

    digest: Digest = Digest()  # of those that fit their columns
    offered: int = 0  # all of them
    ends: tuple[int, ...] = ()  # the hashes of the first and the last

    @classmethod
    def of(cls, hashes: Numbers, offered: int) -> Self:
        return cls(Digest.of(hashes), offered, (*hashes[:1].tolist(), *hashes[-1:].tolist()))

    def __add__(self, later: "Content") -> "Content":
        ends = self.ends + later.ends
        return Content(self.digest + later.digest, self.offered + later.offered, (*ends[:1], *ends[-1:]))


class Details(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an entry says besides its digests. An entry of 0.2.0 has none, and is for a whole input."""

    origin: int | None = None
    ends: tuple[int, ...] = ()  # as in `Content`
    rejected: int = 0  # rows that are no part of the entry, so that they can come later
    altered: int = 0  # of the whole load, as in `TableCounts`
    diverted: int = 0


@dataclass(frozen=True)
class Entry:
    taken: Digest  # all the rows of one origin that the table has taken, in this load or before
    added: Digest  # those of them that this load added
    moment: str
    details: Details


def content_hashes(arrays: Mapping[str, pa.Array]) -> Numbers:
    """By the columns' names, in any order. A NULL counts as no column, so a log may gain a column as it grows."""
    sums = np.zeros(len(next(iter(arrays.values()))), np.uint64)
    for name, array in arrays.items():
        if array.null_count < len(array):
            hashes = row_hashes([array], zlib.crc32(name.encode()))
            sums += hashes * valid_mask(array) if array.null_count else hashes
    return (row_hashes([index_array(sums)]) >> np.uint64(1)).view(np.int64)


class Ledger:
    """One table's entries. A role that may create no table has none, and goes by the table's rows alone."""

    def __init__(self, table: Table, target: Target) -> None:
        self._target = target
        numbers = [target.types.work_column(name, pa.int64()) for name in _NUMBERS]
        columns = (
            *numbers,
            target.types.work_column("table_name", TEXT),
            target.types.work_column("loaded_at", TEXT),
        )
        self.table = Table(_NAME, columns, target.work.namespace(table, _NAME), primary_key=Key(("id",)))
        self._is_kept = not target.work.is_temporary(self.table) and not target.address.dry_run
        self._label = target.sql.literal(table.label)
        self._rows = f"{target.sql.name(self.table)} WHERE {target.sql.quote('table_name')} = {self._label}"
        self.entries: list[Entry] = []  # oldest first
        if target.work.existed(self.table):
            names = target.sql.quote_all([*_NUMBERS[1:], "loaded_at"])
            for *sums, text in target.session.fetch(
                f"SELECT {names} FROM {self._rows} ORDER BY {target.sql.quote('id')}"
            ):
                moment, _, listed = text.partition(" ")
                details = msgspec.json.decode(listed or "{}", type=Details)
                self.entries.append(Entry(Digest(*sums[:3]), Digest(*sums[3:]), moment, details))

    def create(self) -> None:
        if self._is_kept:
            self._target.work.create_if_missing(self.table, self._target.tables.is_transactional)

    def forget(self, keep: Sequence[Entry] = ()) -> None:
        """Remove the table's entries, except these."""
        if len(keep) < len(self.entries):
            if self._is_kept:
                self._target.session.execute(f"DELETE FROM {self._rows}")
            self.entries = []
            self.record(keep)

    def record(self, entries: Sequence[Entry]) -> None:
        target = self._target
        self.entries += entries
        # The details follow the time in its column, so that a ledger of 0.2.0 needs no ALTER.
        rows = []
        for number, entry in enumerate(entries, time.time_ns()):
            text = f"{entry.moment} {msgspec.json.encode(entry.details).decode()}"
            numbers = map(str, (number, *astuple(entry.taken), *astuple(entry.added)))
            rows.append(f"({', '.join([*numbers, self._label, target.sql.literal(text)])})")
        if not self._is_kept:
            return
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            listed = ", ".join(rows[start : start + _ROWS_AT_A_TIME])
            target.session.execute(f"INSERT INTO {target.sql.name(self.table)} VALUES {listed}")
