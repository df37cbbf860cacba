"""Sends one table's rows to a stage in the target, in chunks that commit with their digests.

A rerun reads the input again, and sends only the chunks that are missing. If one that is there has
another digest, the input or the command has changed, and the stage starts anew.
"""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.databases import OWN_PREFIX
from haulage.databases.target import Address, Refused, Target, short_name
from haulage.engine.context import Context
from haulage.engine.load.ledger import HASH, Digest, content_hashes
from haulage.engine.load.plan import Plan
from haulage.engine.load.rejects import ROW_BITS, Refuser
from haulage.engine.load.shape import Shaper
from haulage.engine.load.shortcut import Held
from haulage.engine.ordering import Ordering
from haulage.engine.spill import as_batch, new_name
from haulage.errors import HaulageError
from haulage.schema import TEXT, Column, Key, Table
from haulage.source import Part, Scan
from haulage.values.arrays import Numbers, flags, indices, regrouped
from haulage.values.sql_text import quote_all

NUMBER = f"{OWN_PREFIX}_number"  # see ROW_BITS
DELETES = f"{OWN_PREFIX}_deletes"  # not 0: the row only names a key to delete
CHUNK_BYTES = 6 << 20
_CHUNK_VALUES = 200_000  # where each value is a Python object for a moment
_CHUNK_KEY = ("part", "number")

# The coordinator's connection, which a task in its process borrows.
_lent: dict[str, Target] = {}


class _Stale(Exception):
    """The stage holds something other than this input's rows."""


@dataclass
class Tally:
    rows: int = 0
    held: int = 0  # not sent, as the table has them
    rejected: int = 0
    chunks: int = 0
    kept: int = 0  # chunks that an earlier run had staged
    digest: Digest = field(default_factory=Digest)
    with_nulls: set[str] = field(default_factory=set)
    rejects: list[Part] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        for name in ("rows", "held", "rejected", "chunks", "kept", "digest", "rejects"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.with_nulls |= other.with_nulls


@dataclass(frozen=True)
class Stage:
    table: Table
    chunks: Table
    label: str  # of the table that it serves
    is_bare: bool  # it has only the new table's own columns, and will become that table

    @classmethod
    def of(cls, plan: Plan, target: Target, may_be_bare: bool) -> "Stage":
        space = target.own_namespace(plan.table)
        is_bare = may_be_bare and target.name(replace(plan.table, namespace=space)) == target.name(plan.table)
        written = {each.name: each.slot.column for each in plan.fields}
        if is_bare:
            columns = [written.get(column.name, column) for column in plan.table.columns]
        else:
            own = {NUMBER: pa.int64(), DELETES: pa.int16(), **({} if plan.key else {HASH: pa.int64()})}
            columns = [*written.values(), *(target.own_column(name, kind) for name, kind in own.items())]
        key, traits = (plan.table.primary_key, plan.table.traits) if is_bare else (Key((NUMBER,)), ())
        name = f"{_prefix(plan.table)}{short_name(repr((columns, key, traits)))[:12]}"
        listed = [target.own_column(name, pa.int64()) for name in _CHUNK_KEY] + [
            target.own_column("digest", TEXT)
        ]
        return cls(
            Table(name, tuple(columns), space, primary_key=key, traits=traits),
            Table(f"{name}_chunks", tuple(listed), space, unique_keys=(Key(_CHUNK_KEY),)),
            plan.table.label,
            is_bare,
        )

    def open(self, plan: Plan, target: Target, keep: bool) -> None:
        """Makes the stage, unless an earlier run left this very one. Drops the table's other stages."""
        found = target.names_like(replace(self.table, name=_prefix(plan.table)))
        wanted = {self.table.name, self.chunks.name}
        keep = keep and wanted <= set(found) and not self.is_merged(target)
        for name in sorted(
            set(found) - wanted if keep else found, reverse=True
        ):  # a list of chunks goes first
            target.drop(replace(self.table, name=name))
        if not keep:
            (target.create_bare if self.is_bare else target.create_own)(self.table)
            (target.create if self.is_bare else target.create_own)(self.chunks)

    def mark_merged(self, target: Target) -> None:
        """In the merge's transaction, so that the mark tells whether it committed."""
        target.execute(f"INSERT INTO {target.name(self.chunks)} VALUES (-1, -1, '')")

    def is_merged(self, target: Target) -> bool:
        return target.any_row(f"{target.name(self.chunks)} WHERE {target.quote('part')} = -1")

    def drop(self, target: Target) -> None:
        target.drop(self.chunks)
        target.drop(self.table)


@dataclass(frozen=True)
class Stager:
    address: Address
    stage: Stage | None  # None: the rows are only checked
    shaper: Shaper
    refuser: Refuser
    held: Held | None
    chunk_rows: int | None
    token: str = field(default_factory=new_name)

    def fill(self, plan: Plan, scan: Scan, target: Target, context: Context) -> Tally:
        is_local = scan.local or bool(self.stage and target.is_private(self.stage.table))
        is_local |= bool(context.runtime.cluster) and not target.is_remote
        is_local |= bool(self.stage and self.stage.is_bare) and _gains_by_order(plan, scan, target, context)
        for keep in (True, False):
            context.progress.stage(f"staging {plan.table.label}", scan.rows)
            if self.stage:
                self.stage.open(plan, target, keep)
            total = Tally()
            _lent[self.token] = target
            try:
                for tally in context.run(
                    [partial(self.send, *each) for each in enumerate(scan.parts)], is_local
                ):
                    total.add(tally)
            except _Stale:
                continue
            finally:
                _lent.pop(self.token, None)
            if (
                not self.stage
                or target.value(f"SELECT count(*) FROM {target.name(self.stage.chunks)}") == total.chunks
            ):
                return total
        raise HaulageError(
            f"the stage of {plan.table.label} changed while it was being filled; run this again"
        )

    def send(self, place: int, part: Part) -> Tally:
        """One chunk is on its way while the next is read."""
        tally = Tally()
        with self._connection() as target, ThreadPoolExecutor(1) as sender:
            staged = self._staged_digests(target, place)
            sending: Future[list[tuple[pa.RecordBatch, str]]] | None = None
            most = self.chunk_rows or (
                1 << 20 if target.is_remote else _CHUNK_VALUES // len(self.shaper.fields)
            )
            for chunk in map(as_batch, regrouped(part.batches(), CHUNK_BYTES, most)):
                given, rows = self._rows(chunk, place << ROW_BITS | tally.rows, tally)
                if self.stage and len(rows):
                    mark = (place, tally.chunks, hashlib.sha256(rows.serialize()).hexdigest())
                    if tally.chunks not in staged:
                        encoded = target.encode(self.stage.table, rows)
                        self._note_refused(sending, tally)
                        sending = sender.submit(
                            _commit_chunk,
                            target,
                            self.stage,
                            mark,
                            given,
                            rows,
                            encoded,
                            not self.refuser.store,
                        )
                    elif staged[tally.chunks] != mark[2]:
                        raise _Stale
                    tally.kept += tally.chunks in staged
                    tally.chunks += 1
                progress.advance(len(chunk))
            self._note_refused(sending, tally)
        return tally

    def _rows(self, chunk: pa.RecordBatch, first: int, tally: Tally) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The rows to send: as the input has them, and for the stage."""
        shaped = self.shaper.shape(chunk)
        tally.rows += len(chunk)
        wanted = ~shaped.bad
        if shaped.bad.any():
            tally.rejects += self.refuser.refuse(chunk.filter(flags(shaped.bad)), shaped.reasons)
            tally.rejected += int(shaped.bad.sum())
        if self.held:
            held = self.held.covers(self.shaper.split(shaped.arrays)[0]) & wanted
            tally.held += int(held.sum())
            wanted &= ~held
        arrays = dict(zip((each.name for each in self.shaper.fields), shaped.arrays, strict=True))
        tally.with_nulls.update(name for name, array in arrays.items() if array.null_count)
        own: dict[str, Numbers] = {
            NUMBER: np.arange(first, first + len(chunk)),
            DELETES: shaped.deletes.astype(np.int16),
        }
        if not self.shaper.key:
            own[HASH] = content_hashes(arrays)
            tally.digest += Digest.of(own[HASH][wanted])
        arrays |= {name: indices(values) for name, values in own.items()}
        columns: Sequence[Column] = (
            [c for c in self.stage.table.columns if not c.generated] if self.stage else []
        )
        rows = pa.RecordBatch.from_arrays([arrays[c.name] for c in columns], [c.name for c in columns])
        if wanted.all() or not columns:
            return chunk, rows
        return chunk.filter(flags(wanted)), rows.filter(flags(wanted))

    def _note_refused(self, sending: Future[list[tuple[pa.RecordBatch, str]]] | None, tally: Tally) -> None:
        if refused := sending and sending.result():
            rows = as_batch(pa.Table.from_batches([row for row, _ in refused]))
            tally.rejects += self.refuser.refuse(rows, [reason for _, reason in refused])
            tally.rejected += len(rows)

    def _staged_digests(self, target: Target, place: int) -> dict[int, str]:
        if not self.stage:
            return {}
        columns, chunks = target.quote_all(["number", "digest"]), target.name(self.stage.chunks)
        return dict(target.fetch(f"SELECT {columns} FROM {chunks} WHERE {target.quote('part')} = {place}"))

    @contextmanager
    def _connection(self) -> Iterator[Target]:
        if target := _lent.pop(self.token, None):
            try:
                yield target
            finally:
                _lent[self.token] = target
        else:
            with closing(replace(self.address, is_helper=True).open()) as target:
                yield target


def _commit_chunk(
    target: Target, stage: Stage, mark: tuple[int, int, str], given: pa.RecordBatch, rows: pa.RecordBatch,
    encoded: Any, only_first: bool,
) -> list[tuple[pa.RecordBatch, str]]:  # fmt: skip
    """Returns each row that the database refused, as the input has it, with the reason."""
    note = f"INSERT INTO {target.name(stage.chunks)} VALUES ({mark[0]}, {mark[1]}, "
    with suppress(Refused):
        target.commit_chunk(stage.table, encoded, f"{note}'{mark[2]}')")
        return []
    refused: list[tuple[pa.RecordBatch, str]] = []
    spans = [(0, len(rows))]
    with target.transaction():
        try:
            target.execute(f"{note}'')")  # no digest: a rerun would not know of the rows that it lost
        except Refused:  # the same task is running elsewhere too
            raise _Stale from None
        while spans and not (refused and only_first):
            start, count = spans.pop()
            try:
                with target.attempt():
                    target.send(stage.table, target.encode(stage.table, rows.slice(start, count)))
            except Refused as error:
                if count == 1:
                    refused.append((given.slice(start, 1), str(error).replace(stage.table.name, stage.label)))
                else:
                    spans += [(start + count // 2, count - count // 2), (start, count // 2)]
    return refused


def _gains_by_order(plan: Plan, scan: Scan, target: Target, context: Context) -> bool:
    """Sorting collated text for the key costs more than a second connection saves, unless it is sorted."""
    key = [each for name in plan.key for each in plan.fields if each.name == name and each.constant is None]
    is_collated = any(each.slot.column.type == TEXT and each.slot.column.collation != "C" for each in key)
    is_collated &= not any(pa.types.is_nested(each.given.type) or each.given.near for each in key)
    if not (
        is_collated and scan.table.dialect == target.dialect and context.workers.count == 2 < len(scan.parts)
    ):
        return False
    first = pa.Table.from_batches(islice(scan.parts[0].batches(), 1), scan.table.arrow_schema)
    return Ordering(quote_all(each.given.name for each in key), scan.table.visible()).holds(first)


def _prefix(table: Table) -> str:
    return f"{OWN_PREFIX}_stage_{short_name(table.label)[:12]}_"
