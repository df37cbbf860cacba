"""Finds the rows of a spooled scan that share a key, in a fixed amount of memory, without moving the rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, combine_chunks, from_numpy, index_array, regrouped, to_numpy
from haulage.execution.buckets import BucketSpill, bucket_writer
from haulage.execution.context import Context
from haulage.execution.spill import SpilledPart
from haulage.schema import Column
from haulage.source import Part, Scan
from haulage.storage import Store

# Gives 16 bytes for each row, spread evenly as a digest is. Up to 16 more are compared between rows of one key.
Keys = Callable[[pa.RecordBatch], Numbers]

_LOAD = 1 << 17  # rows at a time
_HIGH, _LOW, _REST, _POSITION, _WORDS = 0, 1, slice(2, 4), 4, 5  # a row's entry, as 64-bit words


@dataclass(frozen=True)
class Repeats:
    """Some rows whose key an earlier row has. Positions count through the whole scan."""

    positions: Numbers
    occurrences: Numbers  # how many rows of its key precede each
    previous: Numbers  # the position of the last of those
    differs: Numbers  # from that row, in the bytes past the key


def find_repeats(scan: Scan, keys: Keys, context: Context) -> Iterator[Repeats]:
    """Yield all the rows whose key an earlier row has, in no set order."""
    if not scan.parts:
        return
    starts, store = _starts(scan).tolist(), context.spill_store()
    buckets = 1 + starts[-1] // _LOAD
    tasks = [
        partial(_spill_entries, part, start, keys, buckets, store)
        for part, start in zip(scan.parts, starts[:-1], strict=True)
    ]
    entries = BucketSpill.concatenate(list(context.run(tasks)))
    for bucket in range(buckets):
        yield from _repeats_in(_loads(entries.batches(bucket), _WORDS))
    entries.delete()


def marked(scan: Scan, name: str, marks: Iterable[tuple[Numbers, Numbers]], context: Context) -> Scan:
    """Add a hidden column that holds the number given for each of these positions, and 0 elsewhere."""
    starts = _starts(scan)

    def part_of(pairs: Numbers) -> Numbers:
        return np.searchsorted(starts, pairs[:, 0], "right") - 1

    spill = _spill_words(map(np.column_stack, marks), 2, part_of, len(scan.parts), context.spill_store())
    parts = [
        _MarkedPart(part, name, range(*starts[number : number + 2]), spill.narrowed(number, number), number)
        for number, part in enumerate(scan.parts)
    ]
    return replace(scan, table=scan.table.widened([Column(name, pa.int64(), hidden=True)]), parts=parts)


def row_at(scan: Scan, position: int) -> pa.RecordBatch:
    """Read the one row at that position."""
    starts = _starts(scan)
    number = int(np.searchsorted(starts, position, "right")) - 1
    position -= int(starts[number])
    for batch in scan.parts[number].batches():
        if position < len(batch):
            break
        position -= len(batch)
    return batch.slice(position, 1)


def _starts(scan: Scan) -> Numbers:
    """Return the position of each part's first row, and then the number of rows."""
    return np.cumsum([0, *(cast(SpilledPart, part).rows for part in scan.parts)])


def _spill_entries(part: Part, start: int, keys: Keys, buckets: int, store: Store) -> BucketSpill:
    """Spill an entry for each row of a part, so that the rows of one key meet in one bucket."""

    def entries() -> Iterator[Numbers]:
        position = start
        for batch in part.batches():
            words, key_bytes = np.zeros((len(batch), _WORDS), np.int64), keys(batch)
            words.view(np.uint8)[:, : key_bytes.shape[1]] = key_bytes
            words[:, _POSITION] = np.arange(position, position + len(batch))
            position += len(batch)
            progress.advance(len(batch))
            yield words

    return _spill_words(entries(), _WORDS, lambda words: words[:, _HIGH] % buckets, buckets, store)


def _spill_words(
    arrays: Iterable[Numbers], width: int, bucket_of: Callable[[Numbers], Numbers], buckets: int, store: Store
) -> BucketSpill:
    """Spill rows of `width` 64-bit words, as one column of bytes."""
    kind = pa.binary(8 * width)
    schema = pa.schema({"words": kind})

    def as_batch(words: Numbers) -> pa.RecordBatch:
        return pa.record_batch([from_numpy(kind, words)], schema)

    with bucket_writer(store, schema) as writer:
        for words in _loads(map(as_batch, arrays), width):
            writer.add(as_batch(words), bucket_of(words), np.arange(buckets))
    return writer.spill()


def _loads(batches: Iterable[pa.RecordBatch], width: int) -> Iterator[Numbers]:
    """Regroup spilled words into arrays of up to `_LOAD` rows."""
    for rows in regrouped(batches, None, _LOAD):
        progress.advance(0)
        yield to_numpy(combine_chunks(rows.column(0)), np.int64, width).reshape(-1, width)


def _repeats_in(loads: Iterable[Numbers]) -> Iterator[Repeats]:
    """Search one bucket. A key may have any number of rows, so only its last is carried from load to load."""
    last, counts = np.empty((0, _WORDS), np.int64), np.empty(0, np.int64)
    for load in loads:
        rows, counts = np.concatenate([last, load]), np.concatenate([counts, np.zeros(len(load), np.int64)])
        if np.diff(np.sort(rows[:, _HIGH])).all():  # no two keys even begin alike
            last = rows
            continue
        order = np.lexsort((rows[:, _LOW], rows[:, _HIGH]))
        rows, counts = rows.take(order, axis=0), counts[order]
        is_repeat = np.r_[False, (np.diff(rows[:, _HIGH]) == 0) & (np.diff(rows[:, _LOW]) == 0)]
        places, at = np.arange(len(rows)), np.flatnonzero(is_repeat)
        firsts = np.maximum.accumulate(np.where(is_repeat, 0, places))
        counts = counts[firsts] + places - firsts
        if len(at):
            differs = (rows[at, _REST] != rows[at - 1, _REST]).any(axis=1)
            yield Repeats(rows[at, _POSITION], counts[at], rows[at - 1, _POSITION], differs)
        is_last = ~np.roll(is_repeat, -1)
        last, counts = rows[is_last], counts[is_last]


@dataclass(frozen=True)
class _MarkedPart:
    """A part with one more column, which is filled from its bucket of (position, number) pairs."""

    part: Part
    name: str
    positions: range
    marks: BucketSpill
    bucket: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        column = np.zeros(len(self.positions), np.int64)
        for pairs in _loads(self.marks.batches(self.bucket), 2):
            column[pairs[:, 0] - self.positions.start] = pairs[:, 1]
        for batch in self.part.batches():
            own, column = np.split(column, [len(batch)])
            yield batch.append_column(self.name, index_array(own))
