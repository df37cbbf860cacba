"""Writes several tables. A small one is too little work to share out, so workers take those whole."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from haulage.execution.context import Context
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import FileWriter, Partition
from haulage.exports.writer.journal import Ending, Journal
from haulage.exports.writer.table import TableWrite, WrittenTable
from haulage.plan.parts import counted
from haulage.source import Scan, SchemaWidened, sharing_connections
from haulage.storage import Store

_TASKS_PER_WORKER = 4
_MOST_TABLES_PER_TASK = 64  # each stays locked until its task ends


@dataclass(frozen=True)
class _Small:
    writer: FileWriter
    partition: Partition
    scan: Scan


def write_tables(
    writes: Iterable[TableWrite],
    store: Store,
    journal: Journal,
    done: Callable[[DataFile], None],
    context: Context,
) -> list[tuple[TableWrite, WrittenTable]]:
    """In the order of `writes`. `done` hears of each file soon after it is finished."""
    results: dict[int, tuple[TableWrite, WrittenTable]] = {}
    small: dict[int, tuple[TableWrite, _Small]] = {}
    for place, write in enumerate(writes):
        scan = None
        with suppress(SchemaWidened):  # `run` meets it again
            scan = write.plan.scan(write.extra_expressions) if write.is_direct and not write.earlier else None
        if scan and len(scan.parts) == 1 and not scan.local and not context.cluster:
            small[place] = write, _Small(write.writer(store, journal, scan), write.whole, scan)
        else:
            results[place] = write, write.run(store, journal, done, scan)
    with closing(_written([table for _, table in small.values()], journal, context)) as outcomes:
        for (place, (write, table)), outcome in zip(small.items(), outcomes, strict=True):
            if isinstance(outcome, SchemaWidened):
                write.plan.widen(outcome.columns, outcome.derived)
                results[place] = write, write.run(store, journal, done)
            else:
                results[place] = write, write.finish(table.writer, outcome, done)
    return [results[place] for place in sorted(results)]


def _written(
    tables: Sequence[_Small], journal: Journal, context: Context
) -> Generator[list[DataFile] | SchemaWidened, None, None]:
    if tables:
        label = tables[0].scan.table.label if len(tables) == 1 else f"{len(tables):,} small tables"
        context.progress.stage(label, sum(table.scan.rows or 0 for table in tables) or None)
    step = min(len(tables) // (_TASKS_PER_WORKER * context.workers.count) + 1, _MOST_TABLES_PER_TASK)
    tasks = (partial(_write, tables[start : start + step], journal) for start in range(0, len(tables), step))
    with closing(context.run(tasks)) as results:
        for outcomes in results:
            yield from outcomes


def _write(tables: Sequence[_Small], journal: Journal) -> list[list[DataFile] | SchemaWidened]:
    outcomes: list[list[DataFile] | SchemaWidened] = []

    def endings() -> Iterator[Ending]:
        for table in tables:
            files = []
            try:
                for ending in table.writer.stream(counted(table.scan.batches()), table.partition):
                    files.append(ending.file)
                    yield ending
                outcomes.append(files)
            except SchemaWidened as wider:
                outcomes.append(wider.with_traceback(None))

    with sharing_connections():
        journal.noted(endings())
    return outcomes
