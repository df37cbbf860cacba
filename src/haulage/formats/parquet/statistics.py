"""Reads the column statistics in the footer of a Parquet file that Haulage wrote."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from haulage.arrow.arrays import with_type
from haulage.formats.writing.statistics import ColumnStatistics


def footer_statistics(file: BinaryIO, schema: pa.Schema) -> dict[str, ColumnStatistics]:
    """Combine the statistics of the file's row groups, by column. `schema` is what it was written with."""
    footer = pq.read_metadata(file)
    row_groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    statistics = {}
    leaf = 0
    for field in schema:
        if pa.types.is_nested(field.type):  # the footer describes only its leaves
            statistics[field.name] = ColumnStatistics(footer.num_rows)
        else:
            chunks = [group.column(leaf).statistics for group in row_groups if group.num_rows]
            statistics[field.name] = _combine(chunks, field.type, footer.num_rows)
        leaf += _count_leaves(field.type)
    return statistics


def _count_leaves(kind: pa.DataType) -> int:
    if not pa.types.is_nested(kind):
        return 1
    return sum(_count_leaves(kind.field(number).type) for number in range(kind.num_fields))


def _combine(chunks: Sequence[Any], kind: pa.DataType, rows: int) -> ColumnStatistics:
    """A figure is known only if every row group gives it. One with very long values has no bounds."""
    if any(chunk is None or not chunk.has_null_count for chunk in chunks):
        return ColumnStatistics(rows)
    null_count = sum(chunk.null_count for chunk in chunks)
    with_values = [chunk for chunk in chunks if chunk.num_values]
    if not with_values or not all(chunk.has_min_max for chunk in with_values):
        return ColumnStatistics(rows, null_count)
    least = min(_comparable(chunk.min_raw, kind) for chunk in with_values)
    greatest = max(_comparable(chunk.max_raw, kind) for chunk in with_values)
    return ColumnStatistics(rows, null_count, _scalar(least, kind), _scalar(greatest, kind))


def _comparable(raw: Any, kind: pa.DataType) -> Any:
    """Turn a bound as Parquet stores it into a value that sorts as the column does.

    pyarrow's own conversion goes through `datetime`, which holds neither nanoseconds nor the year 10000.
    """
    if pa.types.is_unsigned_integer(kind):  # stored in the bits of a signed integer
        return raw % (1 << kind.bit_width)
    if pa.types.is_decimal(kind) and isinstance(raw, bytes):
        return int.from_bytes(raw, "big", signed=True)
    return raw


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_decimal(kind):
        unscaled = value.to_bytes(kind.byte_width, "little", signed=True)
        return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(unscaled)])[0]
    storage = getattr(kind, "storage_type", kind)  # JSON and UUID are extension types
    return with_type(pa.array([value], storage), kind)[0]
