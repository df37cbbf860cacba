"""Spills rows to a store, in their order, as pages of Arrow that can be read back one at a time."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, bytes_before, combine_chunks, regrouped
from haulage.execution.context import Context
from haulage.source import BATCH_BYTES, PART_BYTES, Part, Scan
from haulage.storage import Store

Page = tuple[int, int]  # offset and size


def new_name() -> str:
    """Return a name for a spill file. It is unique to the attempt, since a task may run twice."""
    return uuid.uuid4().hex


def as_batch(rows: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
    """Return the rows as one record batch."""
    if isinstance(rows, pa.RecordBatch):
        return rows
    return pa.RecordBatch.from_arrays([combine_chunks(column) for column in rows.columns], schema=rows.schema)


def page_starts(rows: pa.RecordBatch, size: int) -> Numbers:
    """Return where to cut the rows so that no page exceeds `size` bytes by more than its first row."""
    before = bytes_before(rows.columns, np.arange(len(rows) + 1))
    return np.unique(before.searchsorted(np.arange(0, before[-1], size), "right") - 1)


class PageWriter:
    """Appends pages to a file, and tells where each lies."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = 0

    def write(self, *chunks: bytes | memoryview | pa.Buffer) -> Page:
        """Write the chunks as one page."""
        start = self.size
        for chunk in chunks:
            self.file.write(chunk)
            self.size += memoryview(chunk).nbytes
        return start, self.size - start

    def write_rows(self, rows: pa.Table | pa.RecordBatch) -> Page:
        """Write the rows as one page."""
        return self.write(as_batch(rows).serialize())


def read_page(file: BinaryIO, page: Page) -> bytes:
    """Read a page's bytes."""
    file.seek(page[0])
    return file.read(page[1])


def page_rows(data: bytes | memoryview, schema: pa.Schema) -> pa.RecordBatch:
    """Return the rows in a page, without copying them."""
    return pa.ipc.read_record_batch(pa.py_buffer(data), schema)


@dataclass(frozen=True)
class SpilledPart:
    """Some pages of one spill file, as a `Part`."""

    store: Store
    name: str
    schema: pa.Schema
    pages: Sequence[Page]
    rows: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self.store.open(self.name) as file:
            for page in self.pages:
                yield page_rows(read_page(file, page), self.schema)


def spill(batches: Iterable[pa.RecordBatch | pa.Table], schema: pa.Schema, store: Store) -> list[SpilledPart]:
    """Spill the rows, and return them in their order as parts of the usual size."""
    name = new_name()
    groups: list[list[tuple[Page, int]]] = []
    with store.create(name) as file:
        writer = PageWriter(file)
        for rows in regrouped(batches, BATCH_BYTES):
            if writer.size >= len(groups) * PART_BYTES:
                groups.append([])
            groups[-1].append((writer.write_rows(rows), len(rows)))
            progress.advance(len(rows))
    return [
        SpilledPart(store, name, schema, [page for page, _ in group], sum(count for _, count in group))
        for group in groups
    ]


def spool(scan: Scan, context: Context) -> Scan:
    """Spill a scan on all workers, for any number of readers. Its types are then final, and its count exact."""
    store = context.spill_store()
    tasks = [partial(_spill_part, part, scan.table.arrow_schema, store) for part in scan.parts]
    parts = [part for spilled in context.run(tasks, scan.local) for part in spilled]
    return Scan(scan.table, parts, sum(part.rows for part in parts))


def _spill_part(part: Part, schema: pa.Schema, store: Store) -> list[SpilledPart]:
    return spill(part.batches(), schema, store)
