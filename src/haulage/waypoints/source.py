"""A waypoint as a source: one table, with every column that a load has brought."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.parse import parse
from haulage.coverage import ALL, Coverage
from haulage.databases.sqlite.connection import explained
from haulage.errors import HaulageError, UsageError
from haulage.job.read import Read
from haulage.plan.spelling import raw_text_column
from haulage.schema import TEXT, TIMESTAMPTZ, Catalog, Column, Table
from haulage.source import BATCH_BYTES, Scan
from haulage.waypoints import KEY, UPDATED, folder_of, store
from haulage.waypoints.records import unpacked
from haulage.waypoints.values import has_spellings

_OWN = (Column(KEY, TEXT, hidden=True, pinned=True), Column(UPDATED, TIMESTAMPTZ, hidden=True, pinned=True))


class WaypointSource:
    """Reads a waypoint's records, in one transaction."""

    filters = False

    def __init__(self, read: Read) -> None:
        if read.query or len(read.tables) > 1:
            raise UsageError("a waypoint is one table, and takes no --query; use --where and --columns")
        folder = folder_of(read.source)
        self._opened = ExitStack()
        self._connection: sqlite3.Connection | None = None
        known: list[Column] = []
        if store.exists(folder):
            with ExitStack() as opened:
                self._connection = opened.enter_context(store.opened(folder, "ro"))
                self._connection.execute("BEGIN")
                known = [_as_read(each.column) for each in store.read_columns(self._connection)]
                self._opened = opened.pop_all()
        elif not read.missing_ok:
            raise HaulageError(f"there is no waypoint at {folder}")
        self._began = datetime.now(UTC)
        self._places, columns = {column.name: place for place, column in enumerate(known)}, [*_OWN, *known]
        self._places |= {raw_text_column(name).name: place for name, place in self._places.items()}
        if read.no_content or all(column.pinned for column in columns):  # then they are all there is to show
            columns = [replace(column, hidden=False) for column in columns if column.pinned]
        self._table = Table(next(iter(read.tables), folder.resolve().name), tuple(columns))

    def catalog(self) -> Catalog:
        return Catalog((self._table,))

    def coverage(self, table: Table) -> Coverage:
        return ALL

    def moment(self) -> dict[str, Any]:
        return {"engine": "waypoint", "at": self._began.isoformat(), "consistent": True}

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        if not self._connection:
            return Scan(table, [], 0)
        with explained(f"reading {table.label}"):
            (rows,) = self._connection.execute(f"SELECT count(*) FROM {store.RECORDS}").fetchone()
        return Scan(table, [_RecordsPart(self._connection, table, self._places)], rows, local=True)

    def close(self) -> None:
        self._opened.close()


def _as_read(column: Column) -> Column:
    """A record holds a value as its file spelled it, so it can be asked for as text, as a file can."""
    return replace(column, inferred=has_spellings(column.type) and not column.hidden)


@dataclass(frozen=True)
class _RecordsPart:
    """All of the records, unpacked, in the order in which they were first stored."""

    connection: sqlite3.Connection
    table: Table
    places: dict[str, int]

    def batches(self) -> Iterator[pa.RecordBatch]:
        wanted = {c: self.places[c.name] for c in self.table.columns if c.name in self.places}
        with explained(f"reading {self.table.label}"):
            content = store.content_sql(self.connection) if wanted else "x''"
            sql = f"SELECT CAST(key AS BLOB), CAST(updated AS BLOB), {content} FROM {store.RECORDS} ORDER BY rowid"
            cursor, count = self.connection.execute(sql), 1
            while rows := cursor.fetchmany(count):
                keys, times, records = map(from_utf8, zip(*rows, strict=True))
                arrays = {KEY: keys, UPDATED: parse(times, TIMESTAMPTZ), **unpacked(records, wanted)}
                size = records.nbytes + len(rows) * (300 + 8 * len(arrays))
                count = max(1, min(8 * count, count * BATCH_BYTES // size))
                yield pa.record_batch([arrays[name] for name in self.table.names], self.table.arrow_schema)
