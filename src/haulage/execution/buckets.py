"""Spills rows into numbered buckets, and reads any bucket back in the order in which its rows came.

Each buffer of rows is sorted by bucket and cut into pages of one file, so memory and open files do not grow
with the number of buckets. Small buckets share a page. Only the index of the pages stays in memory.

A page holds the numbers of its buckets, their row counts, a note in JSON, and the rows in Arrow's format.
The note gives the columns that have one value throughout the buffer, which are not stored.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, bytes_before, combine_chunks, index_array, is_uniform, slice_batches
from haulage.execution.spill import PageWriter, new_name, page_rows, read_page
from haulage.storage import Store

SMALL_PAGE = 32 << 10  # buckets share a page until it is this large
LARGE_PAGE = 1 << 20  # a bucket's rows go on in another page beyond this
_LONGEST_CONSTANT = 64  # characters of a value that every page's note repeats
_INDEX_ENTRY = np.dtype(
    [
        ("file", "u4"),
        ("offset", "u8"),
        ("size", "u4"),
        ("rows", "u4"),
        ("buckets", "u4"),
        ("note_size", "u4"),
        ("first", "u8"),  # bucket
        ("last", "u8"),
    ]
)
Constants = dict[str, str | None]  # the value of each column that has only one


@dataclass(frozen=True)
class BucketSpill:
    """Rows that have been spilled into buckets. It is pickled to workers."""

    store: Store
    schema: pa.Schema  # of the rows that are read back
    stored_schema: pa.Schema  # of the rows as they were added
    files: Sequence[str]
    pages: Numbers
    buffers: int = 0  # how many were added
    constants: Constants = field(default_factory=dict)  # of all the rows

    @classmethod
    def concatenate(cls, spills: Sequence["BucketSpill"]) -> "BucketSpill":
        """Join spills of one schema and store. In each bucket, their rows follow in this order."""
        files: list[str] = []
        indexes = []
        for spill in spills:
            indexes.append(spill.pages.copy())
            indexes[-1]["file"] += len(files)
            files += spill.files
        return replace(
            spills[0],
            files=files,
            pages=np.concatenate(indexes),
            buffers=sum(spill.buffers for spill in spills),
            constants=_common([spill.constants for spill in spills if spill.buffers]),
        )

    def without_constants(self) -> Self:
        """Return a spill that leaves out the `constants` when it is read, for a caller that adds them later."""
        return replace(self, schema=_without(self.schema, self.constants))

    def narrowed(self, first: int, last: int) -> Self:
        """Return a spill with only the pages that buckets `first` to `last` need, which is cheaper to pickle."""
        return replace(self, pages=self._pages_of(first, last))

    def read(self, first: int, last: int) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
        """Yield the rows of buckets `first` to `last`, a page at a time.

        Each batch is sorted by bucket, and comes with a header of two rows: its buckets, and their row counts.
        """
        last_note = None
        for file, (_, offset, size, _, buckets, note_size, _, _) in self._opened(self._pages_of(first, last)):
            data = memoryview(read_page(file, (offset, size)))
            header = _header(data, buckets)
            rows_start = header.nbytes + note_size
            note = bytes(data[header.nbytes : rows_start])
            if note != last_note:
                last_note, constants = note, msgspec.json.decode(note)
                page_schema = _without(self.stored_schema, constants)
            batch = page_rows(data[rows_start:], page_schema)
            if len(page_schema) < len(self.schema):
                batch = pa.record_batch(fill_constants(batch, self.schema, constants), self.schema)
            if buckets > 1:
                start = header[0].searchsorted(np.uint64(first))
                end = header[0].searchsorted(np.uint64(last), "right")
                batch = batch.slice(int(header[1, :start].sum()), int(header[1, start:end].sum()))
                header = header[:, start:end]
                if 2 * batch.nbytes < size:  # a slice would keep its whole page in memory
                    batch, header = pa.concat_batches([batch]), header.copy()
            if len(batch):
                yield batch, header
        progress.advance(0)

    def batches(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows of one bucket."""
        return (batch for batch, _ in self.read(bucket, bucket))

    def bucket(self, number: int) -> "Bucket":
        """Count one bucket's rows in each of its pages, so that any range of them can be read alone."""
        pages = self._pages_of(number, number)
        is_shared = pages["buckets"] > 1
        own_rows = []
        for file, (_, offset, _, _, buckets, *_) in self._opened(pages[is_shared]):
            numbers, counts = _header(read_page(file, (offset, 16 * buckets)), buckets)
            own_rows.append(counts[numbers == np.uint64(number)].sum())
        pages["rows"][is_shared] = own_rows
        return Bucket(replace(self, pages=pages), number, int(pages["rows"].sum()))

    def delete(self) -> None:
        """Delete the files."""
        for name in self.files:
            self.store.delete(name)

    def _pages_of(self, first: int, last: int) -> Numbers:
        pages = self.pages
        return pages[(pages["last"] >= np.uint64(first)) & (pages["first"] <= np.uint64(last))]

    def _opened(self, pages: Numbers) -> Iterator[tuple[BinaryIO, tuple[int, ...]]]:
        """Yield each index entry with its file. One file is open at a time."""
        with ExitStack() as opened:
            current = None
            for entry in pages.tolist():
                if entry[0] != current:
                    opened.close()
                    current = entry[0]
                    file = opened.enter_context(self.store.open(self.files[current]))
                yield file, entry


@dataclass(frozen=True)
class Bucket:
    """The rows of one bucket, or a range of them. It is a `Part`."""

    spill: BucketSpill  # its index counts only this bucket's rows
    number: int
    rows: int
    skipped: int = 0  # rows of the first page that lie before the range

    def between(self, start: int, end: int) -> Self:
        """Return a range of a whole bucket's rows."""
        pages = self.spill.pages
        ends = np.cumsum(pages["rows"], dtype=np.int64)
        first, last = ends.searchsorted(start, "right"), ends.searchsorted(end)
        skipped = start - int(ends[first]) + int(pages["rows"][first])
        spill = replace(self.spill, pages=pages[first : last + 1])
        return replace(self, spill=spill, rows=end - start, skipped=skipped)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return slice_batches(self.spill.batches(self.number), self.skipped, self.rows)


class BucketWriter:
    """Writes one file of a spill. `bucket_writer` makes it."""

    def __init__(self, store: Store, schema: pa.Schema, name: str, file: BinaryIO) -> None:
        self._store, self._schema, self._name = store, schema, name
        self._pages = PageWriter(file)
        self._indexes = [np.empty(0, _INDEX_ENTRY)]  # then one for each buffer
        self._constants: list[Constants] = []

    def add(
        self, rows: pa.Table | pa.RecordBatch, places: Numbers, buckets: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Spill a buffer of at least one row. Row `i` goes to `buckets[places[i]]`; those must be distinct.

        Returns how many rows each of `buckets` got, and about how many bytes of them were stored.
        """
        counts = np.bincount(places, minlength=len(buckets))
        ascending = np.argsort(buckets)
        # numpy sorts 16-bit integers by radix, in linear time.
        ranks = np.argsort(ascending).astype(np.uint16 if len(buckets) <= 1 << 16 else np.uint32)
        used = ascending[counts[ascending] > 0]
        constants = _find_constants(rows, self._schema.names[1:])  # a page needs one column
        self._constants = [_common([*self._constants, constants])]
        schema = _without(self._schema, constants)
        columns = (combine_chunks(rows[name]) for name in schema.names)
        if len(used) > 1:
            order = index_array(np.argsort(ranks.take(places), kind="stable"))
            columns = (column.take(order) for column in columns)
        grouped = pa.RecordBatch.from_arrays(list(columns), schema=schema)
        sizes = np.zeros(len(buckets), np.int64)
        sizes[used] = np.diff(bytes_before(grouped.columns, np.cumsum(np.append(0, counts[used]))))
        self._write(grouped, constants, _cut_pages(buckets[used], counts[used], sizes[used]))
        return counts, sizes

    def spill(self) -> BucketSpill:
        """Return what has been added. It can be read once the writer is closed."""
        pages, buffers = np.concatenate(self._indexes), len(self._indexes) - 1
        schema = self._schema
        return BucketSpill(
            self._store, schema, schema, [self._name], pages, buffers, _common(self._constants)
        )

    def _write(self, grouped: pa.RecordBatch, constants: Constants, headers: Iterator[Numbers]) -> None:
        note = msgspec.json.encode(constants)
        note += b" " * (-len(note) % 8)  # Arrow's buffers must stay aligned
        index, start = [], 0
        for header in headers:
            count = int(header[1].sum())
            page = self._pages.write(header.tobytes(), note, grouped.slice(start, count).serialize())
            index.append((0, *page, count, header.shape[1], len(note), header[0, 0], header[0, -1]))
            start += count
        self._indexes.append(np.array(index, _INDEX_ENTRY))


@contextmanager
def bucket_writer(store: Store, schema: pa.Schema) -> Iterator[BucketWriter]:
    """Open a new spill file for rows that have at least these columns."""
    name = new_name()
    with store.create(name) as file:
        yield BucketWriter(store, schema, name, file)


def fill_constants(
    rows: pa.Table | pa.RecordBatch, schema: pa.Schema, values: Mapping[str, Any]
) -> list[Any]:
    """Return the schema's columns: those named in `values` filled with that value, and the rest from `rows`."""
    columns = []
    for column in schema:
        if column.name not in values:
            columns.append(rows[column.name])
        elif values[column.name] is None:
            columns.append(pa.nulls(len(rows), column.type))
        else:
            columns.append(pa.repeat(pa.scalar(values[column.name], column.type), len(rows)))
    return columns


def _find_constants(rows: pa.Table | pa.RecordBatch, names: Sequence[str]) -> Constants:
    values = {name: rows[name][0].as_py() for name in names if is_uniform(rows[name])}
    return {name: value for name, value in values.items() if len(value or "") <= _LONGEST_CONSTANT}


def _common(constants: Sequence[Constants]) -> Constants:
    """Return the columns that have the same value in all of these."""
    if not constants:
        return {}
    return dict(set(constants[0].items()).intersection(*(each.items() for each in constants[1:])))


def _without(schema: pa.Schema, names: Container[str]) -> pa.Schema:
    if not names:
        return schema
    return pa.schema([column for column in schema if column.name not in names])


def _header(page: bytes | memoryview, buckets: int) -> Numbers:
    return np.frombuffer(page, np.uint64, 2 * buckets).reshape(2, buckets)


def _cut_pages(buckets: Numbers, counts: Numbers, sizes: Numbers) -> Iterator[Numbers]:
    """Yield the header of each page, for ascending buckets with these row counts and sizes."""
    headers = np.stack([buckets.astype(np.uint64), counts.astype(np.uint64)])
    size_before = np.concatenate([[0], np.cumsum(sizes)])
    place = 0
    while place < len(buckets):
        end = max(place + 1, int(size_before.searchsorted(size_before[place] + SMALL_PAGE, "right")) - 1)
        if sizes[place] > LARGE_PAGE:
            rows = int(counts[place])
            step = max(1, int(rows * LARGE_PAGE / sizes[place]))
            for start in range(0, rows, step):
                yield np.array([[headers[0, place]], [min(step, rows - start)]], np.uint64)
        else:
            yield headers[:, place:end]
        place = end
