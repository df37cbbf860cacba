"""Sends one table's rows to a stage in the target, in chunks that commit with their digests.

A rerun reads the input again, and sends only the chunks that are missing. If one that is there has
another digest, the input or the command has changed, and the stage starts anew.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128

from haulage import progress
from haulage.databases import OWN_PREFIX
from haulage.databases.target import Address, Refused, Target, short_name
from haulage.engine.context import Context
from haulage.engine.load.lanes import Lanes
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
_FEW_BYTES = 256 << 10
_CHUNK_KEY = ("part", "number")
_MOST_LANES = 4  # each holds a chunk in memory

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
    chunks: Table | None  # None: it is brief, and a rerun fills it anew
    doubtful: Table | None  # see `Held`
    home: Table  # where the stages of its table are kept, and what their names begin with
    label: str  # of the table that it serves
    is_bare: bool  # it has only the new table's own columns, and will become that table

    @classmethod
    def of(cls, plan: Plan, target: Target, is_bare: bool, is_brief: bool, has_doubts: bool) -> "Stage":
        prefix = f"{OWN_PREFIX}_stage_{short_name(plan.table.label)[:12]}_"
        home = Table(prefix, (), target.own_namespace(plan.table))
        is_brief = is_brief and not target.had_own(home)
        written = {each.name: each.slot.column for each in plan.fields}
        if is_bare:
            columns = [written.get(column.name, column) for column in plan.table.columns]
            columns += [Column(target.row_id, pa.int64(), hidden=True)] if target.row_id else []
        else:
            own = {NUMBER: pa.int64(), DELETES: pa.int16(), **({} if plan.key else {HASH: pa.int64()})}
            columns = [*written.values(), *(target.own_column(name, kind) for name, kind in own.items())]
        key, traits = (plan.table.primary_key, plan.table.traits) if is_bare else (Key((NUMBER,)), ())
        name = prefix + short_name(repr((columns, key, traits)))[:12]
        space = (is_brief and not is_bare and target.private_namespace) or home.namespace
        listed = [target.own_column(name, pa.int64()) for name in _CHUNK_KEY]
        listed.append(target.own_column("digest", TEXT))
        chunks = Table(f"{name}_chunks", tuple(listed), space, unique_keys=(Key(_CHUNK_KEY),))
        table = Table(name, tuple(columns), space, primary_key=key, traits=traits)
        keys = tuple(column for column in columns if column.name in plan.key)
        doubtful = Table(f"{name}_keys", keys, home.namespace) if has_doubts else None
        return cls(table, None if is_brief else chunks, doubtful, home, plan.table.label, is_bare)

    def open(self, target: Target, keep: bool) -> None:
        """Makes the stage, unless an earlier run left this very one. Drops the table's other stages."""
        found = target.names_like(self.home) if self.chunks else []
        wanted = {self.table.name, self.chunks.name if self.chunks else None}
        keep = keep and wanted <= set(found) and not self.is_merged(target)
        for name in sorted(set(found) - wanted if keep else found, reverse=True):  # lists of chunks go first
            target.drop(replace(self.home, name=name))
        if not keep:
            (target.create_bare if self.is_bare else target.create_own)(self.table)
        if self.chunks and not keep:
            (target.create if self.is_bare else target.create_own)(self.chunks)

    def holds(self, chunks: int, target: Target) -> bool:
        return not self.chunks or target.value(f"SELECT count(*) FROM {target.name(self.chunks)}") == chunks

    def mark_merged(self, target: Target) -> None:
        """In the merge's transaction, so that the mark tells whether it committed."""
        if self.chunks:
            target.execute(f"INSERT INTO {target.name(self.chunks)} VALUES (-1, -1, '')")

    def is_merged(self, target: Target) -> bool:
        if not (self.chunks and target.exists(self.chunks)):
            return False
        return target.any_row(f"{target.name(self.chunks)} WHERE {target.quote('part')} = -1")

    def drop(self, target: Target, is_merged: bool = False) -> None:
        is_adopted = is_merged and self.is_bare
        for table in filter(None, (self.chunks, self.doubtful, None if is_adopted else self.table)):
            target.drop(table)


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
        stage = self.stage
        is_alone = bool(stage and (not stage.chunks or target.is_private(stage.table)))
        is_alone |= bool(stage and stage.is_bare) and _gains_by_order(plan, scan, target, context)
        is_local = is_alone or scan.local or (bool(context.runtime.cluster) and not target.is_remote)
        # Workers that have no part to read lend their connections to those that do.
        spare = context.workers.count // (1 if is_local else max(len(scan.parts), 1))
        lanes = 1 if is_alone or target.keeps_order else max(1, min(spare, _MOST_LANES))
        for keep in (True, False):
            context.progress.stage(f"staging {plan.table.label}", scan.rows)
            if stage:
                stage.open(target, keep)
            total = Tally()
            _lent[self.token] = target
            try:
                tasks = [partial(self.send, place, part, lanes) for place, part in enumerate(scan.parts)]
                for tally in context.run(tasks, is_local):
                    total.add(tally)
            except _Stale:
                continue
            finally:
                _lent.pop(self.token, None)
            if not stage or stage.holds(total.chunks, target):
                self._send_doubts(target)
                return total
        raise HaulageError(
            f"the stage of {plan.table.label} changed while it was being filled; run this again"
        )

    def send(self, place: int, part: Part, most_lanes: int) -> Tally:
        tally, only_first = Tally(), not self.refuser.store
        with self._connection() as target, Lanes(target, most_lanes, partial(self._refuse, tally)) as lanes:
            staged = self._staged_digests(target, place)
            most = self.chunk_rows or (
                1 << 20 if target.is_remote else _CHUNK_VALUES // len(self.shaper.fields)
            )
            for chunk in map(as_batch, regrouped(part.batches(), CHUNK_BYTES, most)):
                given, rows = self._rows(chunk, place << ROW_BITS | tally.rows, tally)
                if self.stage and len(rows):
                    mark = (place, tally.chunks, xxh3_128(rows.serialize()).hexdigest())
                    if tally.chunks not in staged:
                        encoded = target.encode(self.stage.table, rows)
                        send = lanes.run if rows.get_total_buffer_size() < _FEW_BYTES else lanes.start
                        send(_commit_chunk, self.stage, mark, given, rows, encoded, only_first)
                    elif staged[tally.chunks] != mark[2]:
                        raise _Stale
                    tally.kept += tally.chunks in staged
                    tally.chunks += 1
                progress.advance(len(chunk))
        return tally

    def _send_doubts(self, target: Target) -> None:
        if self.stage and (table := self.stage.doubtful) and self.held and self.held.doubtful:
            target.create_own(table)
            for keys in regrouped(self.held.doubtful.batches(), CHUNK_BYTES, _CHUNK_VALUES):
                target.commit_chunk(table, target.encode(table, as_batch(keys)), None)
            target.index_stage(table, table.names)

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
        values = [arrays[NUMBER if column.hidden else column.name] for column in columns]
        rows = pa.RecordBatch.from_arrays(values, [column.name for column in columns])
        if wanted.all() or not columns:
            return chunk, rows
        return chunk.filter(flags(wanted)), rows.filter(flags(wanted))

    def _refuse(self, tally: Tally, refused: list[tuple[pa.RecordBatch, str]]) -> None:
        if refused:
            rows = as_batch(pa.Table.from_batches([row for row, _ in refused]))
            tally.rejects += self.refuser.refuse(rows, [reason for _, reason in refused])
            tally.rejected += len(rows)

    def _staged_digests(self, target: Target, place: int) -> dict[int, str]:
        if not (self.stage and self.stage.chunks):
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
    note = f"INSERT INTO {target.name(stage.chunks)} VALUES ({mark[0]}, {mark[1]}, " if stage.chunks else None
    with suppress(Refused):
        target.commit_chunk(stage.table, encoded, note and f"{note}'{mark[2]}')")
        return []
    refused: list[tuple[pa.RecordBatch, str]] = []
    spans = [(0, len(rows))]
    with target.transaction():
        try:
            if note:  # no digest: a rerun would not know of the rows that it lost
                target.execute(f"{note}'')")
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
