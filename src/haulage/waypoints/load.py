"""Loads waypoints: each row becomes a record, and the records go through the SQLite merge."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout

from haulage import progress
from haulage.arrow.arrays import first_true, index_array
from haulage.coverage import Coverage
from haulage.databases.sqlite.connection import BUSY_SECONDS
from haulage.errors import DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.job import Load, Read
from haulage.job.file_input import FILE, LINE
from haulage.job.options import to_plain
from haulage.job.steps import INDEX, TEMPORARY, Sort
from haulage.load.import_result import ImportResult
from haulage.plan.steps.changes import each_batch
from haulage.plan.steps.combine import common_type
from haulage.plan.steps.pipe import Pipe, ScanSource
from haulage.plan.steps.rowwise import derived, numbered, with_arrays
from haulage.results import some
from haulage.schema import TEXT, Catalog, Column, Key, Table
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sql.lists import split_list
from haulage.sql.names import plain_column, quote, unquote
from haulage.waypoints import KEY, folder_of, is_waypoint, store
from haulage.waypoints.records import key_text, packed
from haulage.waypoints.store import Known

_OPTIONS = {"target", "mode", "key", "delete_when", "only_changed", "timestamp", "buffer_rows", "timeout"}
_DELETE = "#delete"


class Waypoints:
    """Those that one job loads. It holds them from start to end, so that jobs that share one take turns."""

    def __init__(self, loads: Sequence[Load], context: Context) -> None:
        for load in loads:
            _check(load)
        self.context = context
        self._waits = {
            folder_of(load.target).resolve(): BUSY_SECONDS if load.timeout is None else load.timeout
            for load in loads
            if is_waypoint(load.target)
        }
        self._passed: list[tuple[Path, Scan, list[str]]] = []  # changed rows, and their key's columns
        self._locks = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as locks:
            for folder in () if self.context.runtime.dry_run else sorted(self._waits):  # so none deadlock
                locks.callback(_locked(folder, self._waits[folder]).release)
            self._locks = locks.pop_all()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._locks:
            for folder, scan, key in () if failure else self._passed:
                with store.opened(folder) as connection:
                    store.mark_delivered(connection, (_keys(batch, key) for batch in scan.batches()))

    def will_load(self, location: str) -> bool:
        return is_waypoint(location) and folder_of(location).resolve() in self._waits

    def check(self, load: Load, pipes: Sequence[Pipe]) -> None:
        """Finds a bad key or rule without reading."""
        if not is_waypoint(load.target):
            return
        if len(pipes) != 1:
            labels = some(pipe.label for pipe in pipes) or "none"
            raise UsageError(f"a waypoint holds one table; choose it with --table (there is {labels})")
        if not pipes[0].lacks_types:
            _records(pipes[0], load, [], self.context)

    def load(self, load: Load, origin: ReadPlan, pipes: Sequence[Pipe]) -> tuple[ImportResult, Pipe]:
        """Also returns the rows to pass on."""
        self.check(load, pipes)
        pipe, folder = pipes[0].settled(), folder_of(load.target)
        if self.context.runtime.dry_run:
            return self._rehearse(load, origin, pipe), pipe
        store.prepare(folder)
        with store.opened(folder) as connection:
            before = store.read_columns(connection)
            columns = _widened(before, pipe.rows)
            store.track_changes(connection, load.only_changed)
            # First, since a record must never be there without the columns that read it.
            store.write_columns(connection, columns)
            version = store.pragma(connection, "data_version")
            try:
                result = self._merge(load, origin, _records(pipe, load, columns, self.context), folder)
            except BaseException:
                if store.pragma(connection, "data_version") == version:  # it came before the commit
                    store.write_columns(connection, before)
                raise
        if not load.only_changed:
            return result, pipe
        key = _key_columns(load, pipe.stored)
        changed = replace(pipe.rows, parts=[_Undelivered(pipe.rows, key, folder)])
        passed = pipe.holding(
            spool(changed, self.context), Coverage.incomplete("it has only the rows that changed")
        )
        self._passed.append((folder, passed.rows, key))
        return result, passed

    def _rehearse(self, load: Load, origin: ReadPlan, pipe: Pipe) -> ImportResult:
        folder, before = folder_of(load.target), []
        if store.exists(folder):
            with store.opened(folder, "ro") as connection:
                before = store.read_columns(connection)
                if store.is_old(connection):
                    folder = Path(tempfile.mkdtemp(dir=self.context.scratch))
                    connection.execute("VACUUM INTO ?", [str(folder / store.FILE)])
                    store.prepare(folder)
        return self._merge(
            load, origin, _records(pipe, load, _widened(before, pipe.rows), self.context), folder
        )

    def _merge(self, load: Load, origin: ReadPlan, records: Pipe, folder: Path) -> ImportResult:
        from haulage.load.sink import load_step

        merge = replace(
            load,
            target=f"sqlite:///{folder / store.FILE}",
            mode="upsert",
            key=(),
            updated_column="updated",
            delete_when=load.delete_when and quote(_DELETE),
            only_changed=False,
        )
        read = Read(source=origin.read.source)
        catalog = Catalog((records.stored,), left_out=origin.catalog.left_out)
        selected = ReadPlan(read, ScanSource(records.rows), catalog, [records])
        result = load_step(merge, selected, self.context)
        assert isinstance(result, ImportResult)
        result.target = load.target
        return result


def _check(load: Load) -> None:
    if not is_waypoint(load.target):
        if load.only_changed:
            raise UsageError("only_changed needs a waypoint as the target")
    elif other := sorted(to_plain(load).keys() - _OPTIONS):
        raise UsageError(f"a waypoint takes no --{other[0].replace('_', '-')}")
    elif load.mode not in ("add", "upsert"):
        raise UsageError(f"a waypoint always upserts, so it takes no --mode {load.mode}; see --delete-when")


def _locked(folder: Path, patience: float) -> FileLock:
    folder.mkdir(parents=True, exist_ok=True)
    lock, began = FileLock(folder / "waypoint.lock", thread_local=False), time.monotonic()
    while not patience or time.monotonic() - began < patience:
        with suppress(Timeout):
            lock.acquire(timeout=0.1)
            return lock
        progress.advance(0)
    raise HaulageError(f"another job has held the waypoint {folder} for {patience:g} s; see --timeout")


def _key_columns(load: Load, table: Table) -> list[str]:
    if load.key:
        names = [name for names in load.key for name in split_list(names)]
        return [plain_column(name, table.names) or table.column(unquote(name)).name for name in names]
    if table.primary_key:
        return list(table.primary_key.columns)
    if KEY in table.names:
        return [KEY]
    raise UsageError(f"a waypoint needs --key, since {table.label} has no primary key")


def _keys(batch: pa.RecordBatch, key: Sequence[str]) -> pa.Array:
    keys = key_text([batch.column(name) for name in key])
    if (place := first_true(keys.is_null())) is not None:
        row = batch.slice(place, 1)
        origin = ", line ".join(str(row[name][0]) for name in (FILE, LINE) if name in row.schema.names)
        raise DataError(
            f"{origin or 'a row'} has no value in the waypoint's key ({', '.join(key)}); "
            "leave such rows out with --where or a filter"
        )
    return keys


def _is_stored(column: Column) -> bool:
    return not column.name.startswith(TEMPORARY) if column.pinned and column.hidden else not column.hidden


def _records(pipe: Pipe, load: Load, known: Sequence[Known], context: Context) -> Pipe:
    """If the rows were ordered, the last of a key wins, as in any load."""
    scan, key = pipe.rows, _key_columns(load, pipe.stored)
    stored = {column.name for column in scan.table.columns if _is_stored(column)}
    places = {each.column.name: place for place, each in enumerate(known) if each.column.name in stored}
    if load.delete_when:
        scan = derived(scan, {_DELETE: f"CAST(({load.delete_when}\n) AS BOOLEAN)"}, hidden=True)
    if pipe.selection.order_by:
        scan = numbered(scan)
    columns = [Column("key", TEXT), Column("content", pa.binary())]
    columns += [c for c in scan.table.columns if c.hidden and c.name in (_DELETE, INDEX, FILE, LINE)]
    table = Table(store.RECORDS, tuple(columns), primary_key=Key(("key",)))
    records = Pipe.over(each_batch(scan, table, partial(_as_records, table, key, places)), context)
    return records.then(Sort(order_by=quote(INDEX))) if pipe.selection.order_by else records


def _as_records(
    table: Table, key: Sequence[str], places: Mapping[str, int], batch: pa.RecordBatch
) -> pa.RecordBatch:
    return with_arrays(batch, table, {"key": _keys(batch, key), "content": packed(batch, places)})


def _widened(before: Sequence[Known], scan: Scan) -> list[Known]:
    """The waypoint's columns, with types that hold these rows too."""
    known = {each.column.name: each for each in before}
    given = [
        Column(c.name, c.type, form=c.form, hidden=c.hidden, pinned=c.hidden)
        for c in scan.table.columns
        if _is_stored(c)
    ]
    news = [column for column in given if known.get(column.name) != Known(column, True)]
    empty = {column.name for column in news}
    for batch in scan.batches() if empty else ():
        if not (empty := {name for name in empty if batch.column(name).null_count == len(batch)}):
            break
    for column in news:
        old = known.get(column.name)
        if column.name in empty:
            known.setdefault(column.name, Known(column, False))
        elif not old or not old.has_values:
            known[column.name] = Known(column, True)
        elif old.column.hidden != column.hidden:
            raise DataError(f"{column.name!r} would be both a column and metadata in the waypoint; rename it")
        else:
            kind = common_type([old.column.type, column.type]) or TEXT
            form = column.form if column.form == old.column.form else "native"
            known[column.name] = Known(replace(column, type=kind, form=form), True)
    return list(known.values())


@dataclass(frozen=True)
class _Undelivered:
    scan: Scan
    key: Sequence[str]
    folder: Path

    def batches(self) -> Iterator[pa.RecordBatch]:
        with store.opened(self.folder, "ro") as connection:
            for batch in self.scan.batches():
                progress.advance(0)
                if places := store.undelivered(connection, _keys(batch, self.key)):
                    yield batch.take(index_array(np.array(places)))
