"""Finds the rows of a spooled scan that share a key, in a fixed amount of memory, without moving the rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, from_numpy, index_array, to_numpy
from haulage.execution.context import Context
from haulage.execution.spill import SpilledPart, new_name, read_page, spool
from haulage.schema import Column, Table
from haulage.source import Part, Scan
from haulage.storage import Store

# Gives 16 bytes for each row, spread evenly as a digest is. Up to 16 more are compared between rows of one key.
Keys = Callable[[pa.RecordBatch], Numbers]

_LOAD = 1 << 17  # rows at a time
_HIGH, _LOW, _REST, _POSITION, _WORDS = 0, 1, slice(2, 4), 4, 5  # a row's entry, as 64-bit words
_ENTRIES = Table("entries", (Column("entry", pa.binary(8 * _WORDS)),))


@dataclass(frozen=True)
class Repeats:
    """Some rows whose key an earlier row has. Positions count through the whole scan."""

    positions: Numbers
    occurrences: Numbers  # how many rows of its key precede each
    previous: Numbers  # the position of the last of those
    differs: Numbers  # from that row, in the bytes past the key


def find_repeats(scan: Scan, keys: Keys, context: Context) -> Iterator[Repeats]:
    starts = _starts(scan).tolist()
    keyed = spool(Scan(_ENTRIES, list(map(_Keyed, scan.parts, starts, [keys] * len(starts)))), context)
    entries = (to_numpy(batch[0], np.int64, _WORDS).reshape(-1, _WORDS) for batch in keyed.batches())
    count = 1 + starts[-1] // _LOAD
    for bucket in _dealt(entries, count, lambda rows: rows[:, _HIGH] % count, context.spill_store()):
        yield from _repeats_in(bucket)


def marked(scan: Scan, name: str, marks: Iterable[tuple[Numbers, Numbers]], context: Context) -> Scan:
    """With one more column: the number given for each of these positions, and 0 elsewhere."""
    starts = _starts(scan)
    buckets = _dealt(
        map(np.column_stack, marks),
        len(scan.parts),
        lambda pairs: np.searchsorted(starts, pairs[:, 0], "right") - 1,
        context.spill_store(),
    )
    parts = [
        _Marked(part, name, range(*starts[number : number + 2]), bucket)
        for number, (part, bucket) in enumerate(zip(scan.parts, buckets, strict=True))
    ]
    return replace(scan, table=scan.table.widened([Column(name, pa.int64(), hidden=True)]), parts=parts)


def row_at(scan: Scan, position: int) -> pa.RecordBatch:
    starts = _starts(scan)
    number = int(np.searchsorted(starts, position, "right")) - 1
    position -= int(starts[number])
    for batch in scan.parts[number].batches():
        if position < len(batch):
            break
        position -= len(batch)
    return batch.slice(position, 1)


def _starts(scan: Scan) -> Numbers:
    return np.cumsum([0, *(cast(SpilledPart, part).rows for part in scan.parts)])


@dataclass(frozen=True)
class _Bucket:
    """Some rows of 64-bit words that were set aside, in their order."""

    store: Store
    name: str
    spans: Numbers  # of the file: where each piece begins and ends

    def loads(self, width: int) -> Iterator[Numbers]:
        with self.store.open(self.name) as file:
            pieces = (
                read_page(file, (start, end - start)) for start, end in self.spans.tolist() if end > start
            )
            yield from _gathered(np.frombuffer(piece, np.int64).reshape(-1, width) for piece in pieces)


def _dealt(
    pieces: Iterable[Numbers], count: int, bucket_of: Callable[[Numbers], Numbers], store: Store
) -> list[_Bucket]:
    name, size = new_name(), 0
    edges = [np.zeros(count + 1, np.int64)]
    with store.create(name) as file:
        for rows in _gathered(pieces):
            buckets = bucket_of(rows).astype(np.min_scalar_type(count))  # small integers sort by radix
            file.write(rows.take(np.argsort(buckets, kind="stable"), axis=0).data)
            edges.append(size + rows[0].nbytes * np.cumsum([0, *np.bincount(buckets, minlength=count)]))
            size += rows.nbytes
    table = np.array(edges)
    return [_Bucket(store, name, table[:, number : number + 2]) for number in range(count)]


def _gathered(pieces: Iterable[Numbers]) -> Iterator[Numbers]:
    held, rows = [], 0
    for piece in pieces:
        held.append(piece)
        if (rows := rows + len(piece)) >= _LOAD:
            yield np.concatenate(held)
            held, rows = [], 0
        progress.advance(0)
    if rows:
        yield np.concatenate(held)


def _repeats_in(bucket: _Bucket) -> Iterator[Repeats]:
    """One key may have any number of rows, so only the last of each is carried from load to load."""
    last, counts = np.empty((0, _WORDS), np.int64), np.empty(0, np.int64)
    for load in bucket.loads(_WORDS):
        rows, counts = np.concatenate([last, load]), np.concatenate([counts, np.zeros(len(load), np.int64)])
        if np.diff(np.sort(rows[:, _HIGH])).all():
            last = rows
            continue
        order = np.lexsort((rows[:, _LOW], rows[:, _HIGH]))
        rows, counts = rows.take(order, axis=0), counts[order]
        is_repeat = np.r_[False, (np.diff(rows[:, _HIGH]) == 0) & (np.diff(rows[:, _LOW]) == 0)]
        places, at = np.arange(len(rows)), np.flatnonzero(is_repeat)
        firsts = np.maximum.accumulate(places * ~is_repeat)
        counts = counts[firsts] + places - firsts
        if len(at):
            differs = (rows[at, _REST] != rows[at - 1, _REST]).any(axis=1)
            yield Repeats(rows[at, _POSITION], counts[at], rows[at - 1, _POSITION], differs)
        is_last = ~np.roll(is_repeat, -1)
        last, counts = rows[is_last], counts[is_last]


@dataclass(frozen=True)
class _Keyed:
    part: Part
    start: int
    keys: Keys

    def batches(self) -> Iterator[pa.RecordBatch]:
        start, schema = self.start, _ENTRIES.arrow_schema
        for batch in self.part.batches():
            entries, given = np.zeros((len(batch), _WORDS), np.int64), self.keys(batch)
            entries.view(np.uint8)[:, : given.shape[1]] = given
            entries[:, _POSITION] = np.arange(start, start := start + len(batch))
            yield pa.record_batch([from_numpy(schema.types[0], entries)], schema)


@dataclass(frozen=True)
class _Marked:
    part: Part
    name: str
    positions: range
    marks: _Bucket

    def batches(self) -> Iterator[pa.RecordBatch]:
        column = np.zeros(len(self.positions), np.int64)
        for pairs in self.marks.loads(2):
            column[pairs[:, 0] - self.positions.start] = pairs[:, 1]
        for batch in self.part.batches():
            mine, column = np.split(column, [len(batch)])
            yield batch.append_column(self.name, index_array(mine))
