"""Remembers, by their content, the inputs that a table with no key has taken. It commits with the rows."""

import time
import zlib
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from haulage.databases import OWN_PREFIX
from haulage.databases.target import Refused, Target
from haulage.schema import TEXT, Key, Table
from haulage.values.arrays import Numbers, indices, present
from haulage.values.hashing import row_hashes

HASH = f"{OWN_PREFIX}_hash"  # a stage's column
_NAME = f"{OWN_PREFIX}_ledger"
_PRIMES = (2_147_483_647, 2_147_483_629)  # sums of remainders fit every database's integers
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
    def within(cls, origin: str, target: Target) -> Self:
        """`origin` is what follows FROM, and has the hashes."""
        sums = ", ".join(f"sum({target.quote(HASH)} % {prime})" for prime in _PRIMES)
        return cls(*(int(value or 0) for value in target.fetch(f"SELECT count(*), {sums} FROM {origin}")[0]))

    def __add__(self, other: "Digest") -> "Digest":
        return Digest(self.rows + other.rows, self.first + other.first, self.second + other.second)

    def __sub__(self, other: "Digest") -> "Digest":
        return Digest(self.rows - other.rows, self.first - other.first, self.second - other.second)


def content_hashes(arrays: Mapping[str, pa.Array]) -> Numbers:
    """By the columns' names, in any order. A NULL counts as no column, so a log may gain a column as it grows."""
    sums = np.zeros(len(next(iter(arrays.values()))), np.uint64)
    for name, array in arrays.items():
        if array.null_count < len(array):
            hashes = row_hashes([array], zlib.crc32(name.encode()))
            sums += hashes * present(array) if array.null_count else hashes
    return (row_hashes([indices(sums)]) >> np.uint64(1)).view(np.int64)


class Ledger:
    """One table's entries. A role that may create no table has none, and goes by the table's rows alone."""

    def __init__(self, table: Table, target: Target) -> None:
        self._target = target
        numbers = [target.own_column(name, pa.int64()) for name in _NUMBERS]
        columns = (*numbers, target.own_column("table_name", TEXT), target.own_column("loaded_at", TEXT))
        self.table = Table(_NAME, columns, target.own_namespace(table, _NAME), primary_key=Key(("id",)))
        self._is_kept = not target.is_private(self.table) and not target.address.dry_run
        self._label = target.literal(table.label)
        self._entries = f"{target.name(self.table)} WHERE {target.quote('table_name')} = {self._label}"
        self.inputs: list[Digest] = []  # oldest first
        self.added = Digest()  # by all of them
        if target.had_own(self.table):
            listed = (
                f"SELECT {target.quote_all(_NUMBERS[1:])} FROM {self._entries} ORDER BY {target.quote('id')}"
            )
            for row in target.fetch(listed):
                self.inputs.append(Digest(*row[:3]))
                self.added += Digest(*row[3:])

    def create(self) -> None:
        target = self._target
        if self._is_kept and not target.exists(self.table):
            # Another import may be creating it too.
            with suppress(Refused), target.attempt() if target.transactional_ddl else nullcontext():
                target.create(self.table)

    def forget(self) -> None:
        if self._is_kept and self.inputs:
            self._target.execute(f"DELETE FROM {self._entries}")
        self.inputs, self.added = [], Digest()

    def record(self, whole: Digest, added: Digest, moment: str) -> None:
        if self._is_kept and added.rows:
            values = [*map(str, (time.time_ns(), *astuple(whole), *astuple(added))), self._label]
            values.append(self._target.literal(moment))
            self._target.execute(f"INSERT INTO {self._target.name(self.table)} VALUES ({', '.join(values)})")
