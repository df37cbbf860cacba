"""Spells a waypoint's keys anew when the types of their columns change."""

import sqlite3
from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa

from haulage import progress
from haulage.arrow.json_tokens import from_utf8
from haulage.schema import TEXT, Column, type_from_spec, type_spec
from haulage.waypoints.records import key_text
from haulage.waypoints.store import RECORDS
from haulage.waypoints.values import has_spellings, keys_of, texts_in

_ROWS = 10_000


def is_due(connection: sqlite3.Connection, key: Sequence[Column]) -> bool:
    """Whether the stored keys may be spelled otherwise than these columns' types spell them."""
    recorded = _recorded_types(connection)
    return any(recorded.get(column.name, TEXT) != _spelled_as(column) for column in key)


def rekey(connection: sqlite3.Connection, key: Sequence[Column], places: Mapping[str, int]) -> None:
    """Respell the keys in one transaction. The triggers that note changes must be off.

    A key stays if it was not made of these columns, or if another record has its new spelling.
    """
    recorded = _recorded_types(connection)
    before, after = [recorded.get(c.name, TEXT) for c in key], [c.type for c in key]
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        last = 0
        sql = f"SELECT rowid, key, content FROM {RECORDS} WHERE rowid > ? ORDER BY rowid LIMIT {_ROWS}"
        while rows := connection.execute(sql, [last]).fetchall():
            progress.advance(0)
            rowids, stored, records = zip(*rows, strict=True)
            texts = texts_in(from_utf8(records), [places[column.name] for column in key])
            spellings = (key_text(texts), keys_of(texts, before), keys_of(texts, after))
            changes = [
                (new, old)
                for old, plain, typed, new in zip(stored, *(s.to_pylist() for s in spellings), strict=True)
                if old != new and old in (plain, typed)
            ]
            for table in (RECORDS, "undelivered"):
                connection.executemany(f"UPDATE OR IGNORE {table} SET key = ? WHERE key = ?", changes)
            last = rowids[-1]
        connection.execute("CREATE TABLE IF NOT EXISTS key_types (name TEXT PRIMARY KEY, type TEXT)")
        for column in key:
            spec = msgspec.json.encode(type_spec(_spelled_as(column)))
            connection.execute("INSERT OR REPLACE INTO key_types VALUES (?, ?)", [column.name, spec.decode()])


def _spelled_as(column: Column) -> pa.DataType:
    return column.type if has_spellings(column.type) else TEXT


def _recorded_types(connection: sqlite3.Connection) -> dict[str, pa.DataType]:
    """The types by which the keys are spelled. A column that is not listed is spelled as in its record."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'key_types'").fetchone():
        return {}
    rows = connection.execute("SELECT name, type FROM key_types")
    return {name: type_from_spec(msgspec.json.decode(spec)) for name, spec in rows}
