"""An external merge sort: stable, in a fixed amount of memory, and in steps that workers can share.

Rows are sorted a buffer at a time into runs of pages. The pages are then read in the order of their first
rows: all that sorts before the latest such row is final. A range of the result needs only some of the pages.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage import progress
from haulage.arrow.arrays import Numbers, index_array, regrouped, slice_batches
from haulage.execution.sorting.ordering import Ordering
from haulage.execution.spill import PageWriter, as_batch, new_name, page_rows, page_starts, read_page
from haulage.execution.workers import RunTasks, run_serially
from haulage.storage import Store

_FAN_IN = 128
_PAGE_BYTES_PER_COLUMN = 1 << 10  # in a smaller page, the description of the columns outweighs them
_KEYS_PER_PAGE = 100  # since each page's first key stays in memory
_PAGE = np.dtype([("run", "i4"), ("offset", "i8"), ("size", "i8"), ("rows", "i8")])
Rows = Iterable[pa.Table | pa.RecordBatch]


@dataclass(frozen=True)
class SortedRun:
    """Some sorted rows, spilled as pages."""

    file: str
    schema: pa.Schema
    pages: Numbers
    first_keys: pa.Table  # of each page


@dataclass(frozen=True)
class Sorter:
    """Sorts rows that have the ordering's keys (see `Ordering.with_keys`)."""

    ordering: Ordering
    store: Store
    buffer_bytes: int

    def sorted(self, batches: Rows, limit: int | None = None) -> Iterator[pa.Table]:
        """Yield the rows in order. With a `limit`, rows past it may be missing."""
        loads = self._loads(batches)
        first_two = list(islice(loads, 2))
        if len(first_two) < 2:
            yield from map(self.ordering.sort, first_two)
            return
        merge = self.merged(self.runs(chain((first_two.pop(0) for _ in range(2)), loads), limit))
        yield from merge.batches()
        merge.delete()

    def runs(self, batches: Rows, limit: int | None = None) -> list[SortedRun]:
        """Sort each buffer of the rows and spill it, keeping at most `limit` rows of each."""

        def in_order(load: pa.Table) -> list[pa.Table]:
            return [load.take(self.ordering.positions(load)[:limit])]

        return self._write(map(in_order, self._loads(batches)))

    def merged(self, runs: Sequence[SortedRun], run_tasks: RunTasks = run_serially) -> "SortedRows":
        """Plan the merge of runs, given in the order of their rows. Too many are first merged into fewer."""
        while True:
            merge = self._merge(runs)
            most = self._fan_in(runs[0], merge)
            if len(runs) <= most:
                return merge
            groups = [self._merge(runs[start : start + most]) for start in range(0, len(runs), most)]
            runs = [*chain.from_iterable(run_tasks(partial(self._rewrite, group) for group in groups))]
            for group in groups:
                group.delete()

    def _fan_in(self, run: SortedRun, merge: "SortedRows") -> int:
        """Return how many runs can be merged at once. Long values make large pages, and so allow fewer."""
        usual = self.buffer_bytes // 4 // self._page_bytes(run.schema, run.first_keys)
        return max(4, min(usual, len(merge.files) * 2 * self.buffer_bytes // merge.most_held()))

    def _loads(self, batches: Rows) -> Iterator[pa.Table]:
        return regrouped(batches, self.buffer_bytes // 2)  # two may be held, and a sorted copy

    def _page_bytes(self, schema: pa.Schema, keys: pa.Table | pa.RecordBatch) -> int:
        least = max(len(schema) * _PAGE_BYTES_PER_COLUMN, keys.nbytes // len(keys) * _KEYS_PER_PAGE)
        return max(self.buffer_bytes // (4 * _FAN_IN), least)

    def _rewrite(self, merge: "SortedRows") -> list[SortedRun]:
        return self._write([merge.batches()])

    def _write(self, runs: Iterable[Iterable[pa.Table]]) -> list[SortedRun]:
        name, written = new_name(), []
        key_names = list(dict.fromkeys(key[0] for key in self.ordering.keys))
        with self.store.create(name) as file:
            writer = PageWriter(file)
            for run in runs:
                pages, first_keys = [], []
                for rows in map(as_batch, filter(len, run)):
                    schema, keys = rows.schema, rows.select(key_names)
                    starts = page_starts(rows, self._page_bytes(schema, keys))
                    for start, count in zip(starts.tolist(), np.diff(starts, append=len(rows)), strict=True):
                        pages.append((0, *writer.write(rows.slice(start, count).serialize()), count))
                    first_keys.append(keys.take(index_array(starts)))
                    progress.advance(0)
                    del rows, keys  # before the next are read
                del run
                written.append(
                    SortedRun(name, schema, np.array(pages, _PAGE), pa.Table.from_batches(first_keys))
                )
        return written

    def _merge(self, runs: Sequence[SortedRun]) -> "SortedRows":
        pages = np.concatenate([run.pages for run in runs])
        pages["run"] = np.repeat(np.arange(len(runs)), [len(run.pages) for run in runs])
        order = self.ordering.positions(pa.concat_tables(run.first_keys for run in runs)).to_numpy()
        return SortedRows(
            self, [run.file for run in runs], runs[0].schema, pages[order], int(pages["rows"].sum())
        )


@dataclass(frozen=True)
class SortedRows:
    """The rows of several runs, or a range of them, merged as they are read. It is pickled to workers."""

    sorter: Sorter
    files: Sequence[str]  # of each run
    schema: pa.Schema
    pages: Numbers  # in the order of their first rows
    count: int
    skipped: int = 0

    def between(self, start: int, end: int) -> Self:
        """Return a range of the rows.

        Of the pages before the last one that may begin by `start`, only each run's latest can reach into it.
        """
        counts, runs = self.pages["rows"], self.pages["run"]
        before = np.cumsum(counts) - counts
        first = int(before.searchsorted(start, "right")) - 1
        latest = np.full(len(self.files), -1)
        np.maximum.at(latest, runs[:first], np.arange(first))
        reaching = np.sort(latest[latest >= 0])
        last = int(before.searchsorted(end + len(self.files) * counts.max()))
        pages = np.concatenate([self.pages[reaching], self.pages[first:last]])
        skipped = start - int(before[first] - counts[reaching].sum())
        return replace(self, pages=pages, count=end - start, skipped=skipped)

    def most_held(self) -> int:
        """Return the most bytes that the merge holds at once, which is the latest page of each run."""
        runs, sizes = self.pages["run"], self.pages["size"]
        by_run = np.argsort(runs, kind="stable")
        earlier, later = by_run[:-1], by_run[1:]
        growth = sizes.copy()
        growth[later] -= np.where(runs[earlier] == runs[later], sizes[earlier], 0)
        return int(np.cumsum(growth).max())

    def batches(self) -> Iterator[pa.Table]:
        """Yield the rows in order."""
        return slice_batches(self._windows(), self.skipped, self.count)

    def delete(self) -> None:
        """Delete the runs' files."""
        for name in set(self.files):
            self.sorter.store.delete(name)

    def _windows(self) -> Iterator[pa.Table]:
        held: dict[tuple[int, int], pa.RecordBatch] = {}  # what is left of each page
        filled = 0
        with ExitStack() as opened:
            file_of = cache(lambda name: opened.enter_context(self.sorter.store.open(name)))
            for number, (run, offset, size, _) in enumerate(self.pages.tolist(), 1):
                page = page_rows(read_page(file_of(self.files[run]), (offset, size)), self.schema)
                held[run, offset] = page
                filled += size
                if number == len(self.pages) or filled >= self.sorter.buffer_bytes // 4:
                    filled = 0
                    progress.advance(0)
                    yield self._final(held, None if number == len(self.pages) else (run, offset))

    def _final(self, held: dict[tuple[int, int], pa.RecordBatch], latest: tuple[int, int] | None) -> pa.Table:
        """Take out of `held`, sorted, the rows before the first of its `latest` page or, with none, all."""
        places = sorted(held)  # so that ties stay in the order in which they came
        counts = [len(held[place]) for place in places]
        rows = pa.Table.from_batches([pa.concat_batches([held[place] for place in places])])
        positions = self.sorter.ordering.positions(rows)
        if latest:
            positions = positions[: pc.index(positions, sum(counts[: places.index(latest)])).as_py()]
        owners = np.repeat(np.arange(len(places)), counts).take(positions.to_numpy().view(np.int64))
        for place, used in zip(places, np.bincount(owners, minlength=len(places)).tolist(), strict=True):
            if len(rest := held.pop(place).slice(used)):
                held[place] = rest
        return rows.take(positions)
