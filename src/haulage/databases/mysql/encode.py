"""Rows as the lines of LOAD DATA, or as the lists of an INSERT where the server allows no such load."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.databases.mysql.connection import Connection, MysqlError, quote
from haulage.databases.mysql.types import Spelled
from haulage.schema import JSON, TEXT, UUID, Column
from haulage.values.arrays import concatenate, holds_any, plain, spans
from haulage.values.text import to_hex, to_text

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\0": "\\0", "'": "\\'"}
_STATEMENT_BYTES = 512 << 10
_TRUNCATED, _UNSAFE_FOR_THE_LOG = 1265, 1592


def load(connection: Connection, name: str, columns: Sequence[Column], lines: pa.Array) -> int:
    places, conversions = [], []
    for number, column in enumerate(columns):
        conversion = _conversion(column)
        places.append(f"@v{number}" if conversion else quote(column.name))
        conversions += [f"{quote(column.name)} = {conversion.format(places[-1])}"] if conversion else []
    settings = f" SET {', '.join(conversions)}" if conversions else ""
    sql = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {name} CHARACTER SET utf8mb4 ({', '.join(places)}){settings}"
    _require_exact(connection, connection.load(sql, spans(lines)[0].data), len(lines))
    return len(lines)


def lines(rows: pa.RecordBatch, columns: Sequence[Column]) -> pa.Array:
    fields = [
        _text(array, column).fill_null("\\N") for array, column in zip(rows.columns, columns, strict=True)
    ]
    return concatenate(*fields[:-1], concatenate(fields[-1], "\n"), separator="\t")


def value_lists(rows: pa.RecordBatch, columns: Sequence[Column]) -> pa.Array:
    values = [constants(array, column) for array, column in zip(rows.columns, columns, strict=True)]
    return concatenate(",(", concatenate(*values, separator=","), ")")


def insert(connection: Connection, name: str, columns: Sequence[Column], lists: pa.Array) -> int:
    head = f"INSERT INTO {name} ({', '.join(quote(column.name) for column in columns)}) VALUES ".encode()
    data, offsets = spans(lists)
    first = 0
    while first < len(lists):
        end = max(first + 1, int(np.searchsorted(offsets, offsets[first] + _STATEMENT_BYTES)) - 1)
        statement = head + data[offsets[first] + 1 : offsets[end]].tobytes()
        _require_exact(connection, connection.execute(statement), end - first)
        first = end
    return len(lists)


def constants(array: pa.Array, column: Column) -> pa.Array:
    """Each value as SQL."""
    before, _, after = (_conversion(column) or "{}").partition("{}")
    return concatenate(f"{before}'", _text(array, column), f"'{after}").fill_null("NULL")


def _require_exact(connection: Connection, loaded: int, sent: int) -> None:
    """LOAD DATA LOCAL only warns of a row that it skips or changes, so each warning is a refusal."""
    warned = connection.driver._result.warning_count
    listed = connection.warnings() if warned else []
    faults = [message for code, message in listed if code != _UNSAFE_FOR_THE_LOG]
    if faults or warned > len(listed) or loaded != sent:
        reason = faults[0].rsplit(" at row ", 1)[0] if faults else "the row was skipped or changed"
        raise MysqlError(f"{connection.engine}: {reason}", _TRUNCATED)


def _conversion(column: Column) -> str | None:
    """As text, 0 would be the year 2000, and a BIT would take its characters' bits."""
    family = Spelled.of(column.source_type).family
    if column.type == pa.binary() or (column.type == UUID and family == "binary"):
        return "UNHEX({})"
    return "CAST({} AS UNSIGNED)" if family in ("bit", "year") else None


def _text(array: pa.Array, column: Column) -> pa.Array:
    kind = array.type
    if _conversion(column) == "UNHEX({})":
        return to_hex(plain(array).cast(pa.binary()))
    if pa.types.is_boolean(kind):
        return array.cast(pa.int8()).cast(TEXT)
    if pa.types.is_floating(kind):  # a FLOAT's shortest text may round to another one by way of a double
        return array.cast(pa.float64()).cast(TEXT)
    if pa.types.is_timestamp(kind):
        return array.view(pa.timestamp(kind.unit)).cast(TEXT)
    text = to_text(array)
    if column.source_type.startswith("timestamp"):
        text = pc.ascii_rtrim(text, "Z")
    for character, escape in _ESCAPES.items() if kind in (TEXT, JSON) else ():
        if holds_any(text, character.encode()):
            text = pc.replace_substring(text, character, escape)
    return text
