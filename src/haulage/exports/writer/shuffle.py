"""Sets rows aside grouped by partition, and fetches a range of partitions back.

Each buffer of rows is ordered by the hash of its partition keys and cut into pages. A page
starts with the hashes that it holds and their row counts, and then names the columns that have one
value throughout the buffer, which are not stored. Only the list of pages stays in memory.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import (
    Numbers,
    bytes_before,
    combine_chunks,
    index_array,
    is_uniform,
    regrouped,
    slice_batches,
)
from haulage.execution.partitioning.partitioner import Partitioner, key_hash
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.sorting.sort import Rows
from haulage.execution.spill import PageWriter, new_name, page_rows, read_page
from haulage.plan.parts import counted
from haulage.source import Part
from haulage.storage import Store

PAGE = np.dtype(
    [
        ("file", "u4"),
        ("offset", "u8"),
        ("size", "u4"),
        ("rows", "u4"),
        ("keys", "u4"),
        ("note", "u4"),
        ("first", "u8"),
        ("last", "u8"),
    ]
)
SMALL_PAGE = 32 << 10  # partitions share a page until it is this large
_LARGE_PAGE = 1 << 20
_LONGEST_UNIFORM = 64  # bytes of a value that every page repeats
Uniform = dict[str, str | None]


@dataclass
class Scattered:
    """What some parts' rows became."""

    files: list[str] = field(default_factory=list)
    pages: list[Numbers] = field(default_factory=list)  # one array for each buffer
    rows: Counter[PartitionKey] = field(default_factory=Counter)
    bytes: Counter[PartitionKey] = field(default_factory=Counter)
    uniform: Uniform | None = None  # the columns that have one value in all rows; None before any row

    def meet(self, uniform: Uniform | None) -> None:
        if uniform is not None:
            self.uniform = uniform if self.uniform is None else dict(uniform.items() & self.uniform.items())

    def extend(self, other: "Scattered") -> None:
        self.meet(other.uniform)
        for pages in other.pages:
            pages["file"] += len(self.files)
        self.files += other.files
        self.pages += other.pages
        self.rows.update(other.rows)
        self.bytes.update(other.bytes)


@dataclass(frozen=True)
class Shuffle:
    partitioner: Partitioner
    ordering: Ordering
    store: Store
    buffer_bytes: int
    uniform: Uniform = field(default_factory=dict)  # known once all rows are scattered

    @cached_property
    def within_partition(self) -> Ordering:
        return self.ordering.without({*self.partitioner.constants, *self.uniform})

    @cached_property
    def stored_schema(self) -> pa.Schema:
        kept = [field for field in self.ordering.schema if field.name not in self.partitioner.constants]
        return pa.schema(kept or [self.ordering.schema[0]])

    def scatter(self, part: Part) -> Scattered:
        result = Scattered([new_name()])
        with self.store.create(result.files[0]) as file:
            writer = PageWriter(file)
            for rows in regrouped(counted(part.batches()), self.buffer_bytes):
                self._scatter_buffer(rows, writer, result)
                del rows  # before the next buffer fills
        return result

    def fetch(
        self, files: Sequence[str], pages: Numbers, first: int, last: int
    ) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
        """The rows whose key hashes lie from `first` to `last`, in the source's order.

        Each batch comes with a row of its hashes, and below that a row of their counts.
        """
        with ExitStack() as opened:
            current = None
            for number, offset, size, _, keys, note, _, _ in pages_within(pages, first, last).tolist():
                if number != current:
                    opened.close()
                    current, file = number, opened.enter_context(self.store.open(files[number]))
                data = memoryview(read_page(file, (offset, size)))
                header = np.frombuffer(data, np.uint64, 2 * keys).reshape(2, keys)
                batch = self._page_rows(data[header.nbytes :], note)
                if keys > 1:
                    start, end = (
                        header[0].searchsorted(np.uint64(first)),
                        header[0].searchsorted(np.uint64(last), "right"),
                    )
                    batch = batch.slice(int(header[1, :start].sum()), int(header[1, start:end].sum()))
                    header = header[:, start:end]
                    if 2 * batch.nbytes < size:  # a slice would keep its whole page in memory
                        batch, header = pa.concat_batches([batch]), header.copy()
                if len(batch):
                    yield batch, header
        progress.advance(0)

    def restored(self, rows: pa.Table, key: PartitionKey) -> pa.Table:
        """With the columns that were not stored, because they have one value in the partition."""
        known = {name: key[place] for name, place in self.partitioner.constants.items()} | self.uniform
        return pa.Table.from_arrays(_filled(rows, self.ordering.schema, known), schema=self.ordering.schema)

    def restored_in_steps(self, tables: Rows, key: PartitionKey, row_bytes: float) -> Iterator[pa.Table]:
        """`row_bytes` counts the columns that were not stored, which may be nearly all of a row."""
        room = self.buffer_bytes // 4
        steps = regrouped(tables, room, int(room / max(row_bytes, 4)) + 1)
        return (self.restored(rows.combine_chunks(), key) for rows in steps)

    def _page_rows(self, data: memoryview, note_size: int) -> pa.RecordBatch:
        """With all stored columns but those that are uniform in the whole table."""
        note = bytes(data[:note_size])
        if note not in self._forms:
            self._forms.clear()
            uniform = msgspec.json.decode(note)
            self._forms[note] = (
                uniform,
                _without(self.stored_schema, uniform),
                _without(self.stored_schema, self.uniform),
            )
        uniform, stored, wanted = self._forms[note]
        rows = page_rows(data[note_size:], stored)
        return rows if len(stored) == len(wanted) else pa.record_batch(_filled(rows, wanted, uniform), wanted)

    @cached_property
    def _forms(self) -> dict[bytes, tuple[Uniform, pa.Schema, pa.Schema]]:
        return {}

    def _scatter_buffer(self, rows: pa.Table, writer: PageWriter, result: Scattered) -> None:
        row_bytes = rows.nbytes / len(rows)
        places, keys = self.partitioner.group(rows)
        hashes = np.array([key_hash(key) for key in keys], np.uint64)
        by_hash = np.argsort(hashes)
        counts = np.bincount(places, minlength=len(keys))
        # numpy sorts 16-bit integers by radix, in linear time.
        ranks = np.argsort(by_hash).astype(np.uint16 if len(keys) <= 1 << 16 else np.uint32)
        order = index_array(np.argsort(ranks.take(places), kind="stable"))
        rows = self.ordering.with_keys(rows)
        result.meet(uniform := _uniform(rows, self.stored_schema.names[1:]))  # a page needs one column
        note = msgspec.json.encode(uniform)
        note += b" " * (-len(note) % 8)  # Arrow's buffers must stay aligned
        schema = _without(self.stored_schema, uniform)
        columns = (combine_chunks(rows[name]) for name in schema.names)
        arrays = [array if len(keys) == 1 else array.take(order) for array in columns]
        grouped = pa.RecordBatch.from_arrays(arrays, schema=schema)
        sizes = np.diff(bytes_before(grouped.columns, np.cumsum(np.append(0, counts[by_hash]))))
        pages: list[Any] = []
        for start, header in _cut(hashes[by_hash], counts[by_hash], sizes):
            count = int(header[1].sum())
            page = writer.write(header.tobytes(), note, grouped.slice(start, count).serialize())
            pages.append((0, *page, count, header.shape[1], len(note), header[0, 0], header[0, -1]))
        result.pages.append(np.array(pages, PAGE))
        dropped = max(row_bytes - sizes.sum() / len(rows), 0)
        for place, count, size in zip(
            by_hash.tolist(), counts[by_hash].tolist(), sizes.tolist(), strict=True
        ):
            result.rows[keys[place]] += count
            result.bytes[keys[place]] += int(size + dropped * count)


@dataclass(frozen=True)
class Spilled:
    """One partition's rows in the source's order, or a stretch of them."""

    shuffle: Shuffle
    files: Sequence[str]
    pages: Numbers
    hash: int
    count: int
    skipped: int = 0

    @classmethod
    def counted(cls, shuffle: Shuffle, files: Sequence[str], pages: Numbers, hash: int) -> Self:
        """With each page's count of its own rows, which `between` needs."""
        pages = pages_within(pages, hash, hash)
        for place in np.flatnonzero(pages["keys"] > 1).tolist():
            own = shuffle.fetch(files, pages[place : place + 1], hash, hash)
            pages["rows"][place] = sum(len(batch) for batch, _ in own)
        return cls(shuffle, files, pages, hash, int(pages["rows"].sum()))

    def between(self, start: int, end: int) -> Self:
        ends = np.cumsum(self.pages["rows"], dtype=np.int64)
        first, last = ends.searchsorted(start, "right"), ends.searchsorted(end)
        skipped = start - int(ends[first]) + int(self.pages["rows"][first])
        return replace(self, pages=self.pages[first : last + 1], count=end - start, skipped=skipped)

    def tables(self) -> Iterator[pa.RecordBatch]:
        fetched = self.shuffle.fetch(self.files, self.pages, self.hash, self.hash)
        return slice_batches((batch for batch, _ in fetched), self.skipped, self.count)

    def is_in_order(self) -> bool:
        """Reading twice is cheap beside a sort, and rows often lie in the order that is wanted."""
        previous: list[pa.Table] = []
        for rows in regrouped(self.tables(), _LARGE_PAGE):
            if not self.shuffle.within_partition.holds(pa.concat_tables([*previous, rows])):
                return False
            previous = [rows.slice(len(rows) - 1)]
        return True


def _uniform(rows: pa.Table, names: Sequence[str]) -> Uniform:
    values = {name: rows[name][0].as_py() for name in names if is_uniform(rows[name])}
    return {name: value for name, value in values.items() if len(value or "") <= _LONGEST_UNIFORM}


def _without(schema: pa.Schema, names: Container[str]) -> pa.Schema:
    return pa.schema([field for field in schema if field.name not in names])


def _filled(rows: pa.Table | pa.RecordBatch, schema: pa.Schema, known: Mapping[str, Any]) -> list[Any]:
    def column(name: str, kind: pa.DataType) -> Any:
        if name not in known:
            return rows[name]
        return (
            pa.nulls(len(rows), kind)
            if known[name] is None
            else pa.repeat(pa.scalar(known[name], kind), len(rows))
        )

    return [column(field.name, field.type) for field in schema]


def pages_within(pages: Numbers, first: int, last: int) -> Numbers:
    return pages[(pages["last"] >= np.uint64(first)) & (pages["first"] <= np.uint64(last))]


def _cut(hashes: Numbers, counts: Numbers, sizes: Numbers) -> Iterator[tuple[int, Numbers]]:
    """Each page's first row and header."""
    headers = np.stack([hashes, counts.astype(np.uint64)])
    size_before = np.concatenate([[0], np.cumsum(sizes)])
    place = row = 0
    while place < len(hashes):
        end = max(place + 1, int(size_before.searchsorted(size_before[place] + SMALL_PAGE, "right")) - 1)
        rows = int(counts[place:end].sum())
        if sizes[place] > _LARGE_PAGE:
            step = max(1, int(rows * _LARGE_PAGE / sizes[place]))
            for start in range(0, rows, step):
                yield row + start, np.array([[hashes[place]], [min(step, rows - start)]], np.uint64)
        else:
            yield row, headers[:, place:end]
        place, row = end, row + rows
