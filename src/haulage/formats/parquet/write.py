"""Parquet. A piece is a whole file of one row group; joining keeps the groups and merges the footers."""

import struct
from collections.abc import Callable, Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from haulage.arrow.arrays import combine_chunks, empty_table, index_array, is_uniform, storage_of
from haulage.errors import UsageError, unknown
from haulage.formats.parquet import footer as parquet_footer
from haulage.formats.parquet.statistics import footer_statistics
from haulage.formats.writing.base import ByteSink, Format, Piece
from haulage.formats.writing.compression import check_level
from haulage.formats.writing.statistics import ColumnStatistics
from haulage.job.file_output import FileOutput
from haulage.schema import Table

_MAGIC = b"PAR1"
_COMPRESSIONS = ("zstd", "snappy", "gzip", "none")
_PAGE_ROWS = 1 << 16
_SAMPLE = 2048
_LONGEST_STATISTIC = 4096
_COUNT_GROWTH = 32  # bytes by which the footer's row and group counts can lengthen


class ParquetWriter(Format):
    """Encodes rows as row groups, choosing each column's encoding from a sample."""

    description = (
        "**Parquet** opens in DuckDB, pandas, Polars, Spark and R. In DuckDB: `SELECT * FROM 'FILE';`"
    )
    takes = (*Format.takes, "row_group_size", "page_size", "parquet_version")

    def __init__(self, name: str, table: Table, options: FileOutput) -> None:
        super().__init__(name, table, options)
        self.schema = table.visible().arrow_schema
        self.compression = (options.compression or "zstd").lower()
        if self.compression not in _COMPRESSIONS:
            raise UsageError(unknown("compression", self.compression, _COMPRESSIONS))
        check_level(self.compression, options.compression_level)
        # The writer knows a column by its dotted path, which a field of a nested one may share.
        nested = tuple(f"{field.name}." for field in self.schema if pa.types.is_nested(field.type))
        self.tuned = [name for name in self.names if not name.startswith(nested)]

    @property
    def extension(self) -> str:
        return ".parquet"

    @property
    def piece_bytes(self) -> int:
        return self.options.row_group_size or min(8 + len(self.names) // 16, 20) << 20

    @property
    def piece_rows(self) -> int:
        return 1 << 20

    def encode(self, rows: pa.Table, partition: Mapping[str, str | None]) -> Piece:
        rows = rows.select(self.names)
        encodings = {name: _encoding(rows[name]) for name in self.tuned} if len(rows) > _SAMPLE // 8 else {}
        if self.options.parquet_version == 1:
            encodings = {name: encoding for name, encoding in encodings.items() if encoding == "dictionary"}
        columns = zip(self.names, rows.columns, strict=True)
        rows = pa.table(
            {n: _coded_if_constant(c) if encodings.get(n) == "dictionary" else c for n, c in columns}
        )
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink,
            rows.schema,
            compression=self.compression,
            compression_level=self.options.compression_level,
            use_dictionary=[name for name, encoding in encodings.items() if encoding == "dictionary"],
            column_encoding={name: e for name, e in encodings.items() if e not in ("dictionary", "PLAIN")}
            or None,
            write_statistics=_with_statistics(rows),
            store_schema=False,
            store_decimal_as_integer=True,
            write_page_index=False,
            write_batch_size=64
            if self.options.page_size
            else _PAGE_ROWS,  # a page can end only after a batch
            max_rows_per_page=_PAGE_ROWS,
            data_page_size=self.options.page_size,
            data_page_version="2.0" if self.options.parquet_version == 2 else "1.0",
        ) as writer:
            writer.write_table(rows, row_group_size=max(len(rows), 1))
            if values := {
                parquet_footer.PARTITION_PREFIX + name: value
                for name, value in partition.items()
                if value is not None
            }:
                writer.add_key_value_metadata(values)
        return Piece(memoryview(sink.getvalue()).cast("B"), len(rows))

    def assembler(self, sink: ByteSink) -> "_ParquetAssembler":
        return _ParquetAssembler(self, sink)

    def statistics(self, open_file: Callable[[], BinaryIO], rows: int) -> dict[str, ColumnStatistics]:
        with open_file() as file:
            return footer_statistics(file, self.schema)


def _encoding(column: pa.ChunkedArray) -> str:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_boolean(kind) or column.null_count == len(column):
        return "PLAIN"
    sample = storage_of(column.slice(0, _SAMPLE))
    if 4 * len(pc.unique(sample)) < len(sample):
        return "dictionary"
    if pa.types.is_floating(kind):
        return "BYTE_STREAM_SPLIT"
    is_short_decimal = pa.types.is_decimal(kind) and kind.precision <= 18  # which is stored as an integer
    is_integer = is_short_decimal or pa.types.is_signed_integer(kind) or pa.types.is_temporal(kind)
    return "DELTA_BINARY_PACKED" if is_integer else "PLAIN"


def _with_statistics(rows: pa.Table) -> bool | list[str]:
    """Returns the columns that get statistics.

    For long values pyarrow would copy them several times, and drop them.
    """
    room = len(rows) * _LONGEST_STATISTIC
    if rows.get_total_buffer_size() <= room or any(map(pa.types.is_nested, rows.schema.types)):
        return True
    return [name for name in rows.column_names if rows[name].nbytes <= room]


def _coded_if_constant(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Dictionary-encodes a constant column, such as a partition's own, so that pyarrow need not hash it."""
    if column.null_count or not is_uniform(column):
        return column
    return pa.DictionaryArray.from_arrays(
        index_array(np.zeros(len(column), np.int32)), combine_chunks(column[:1]), safe=False
    )


class _ParquetAssembler:
    """Appends each piece's pages, and merges their footers at the end."""

    def __init__(self, format: ParquetWriter, sink: ByteSink) -> None:
        self.format, self.sink = format, sink
        self.footer = b""  # of the first piece
        self.later_groups: list[bytes] = []
        self.position = len(_MAGIC)
        self.footer_size = self.rows = 0
        sink.write(_MAGIC)

    def size_with(self, piece: Piece) -> int:
        if not self.footer:
            return len(piece.data)
        footer_size = len(_split(piece)[1])  # its offsets lengthen when they move, by less than half
        return self.position + self.footer_size + len(piece.data) + footer_size // 2 + _COUNT_GROWTH

    def add(self, piece: Piece) -> None:
        pages, footer = _split(piece)
        if self.footer:
            moved_by, ordinal = self.position - len(_MAGIC), len(self.later_groups) + 1
            self.later_groups.append(parquet_footer.moved_row_group(footer, moved_by, ordinal))
            self.footer_size += len(self.later_groups[-1])
        else:
            self.footer, self.footer_size = footer, len(footer)
        self.sink.write(pages)
        self.position += len(pages)
        self.rows += piece.rows

    def finish(self) -> None:
        if not self.footer:
            self.add(self.format.encode(empty_table(self.format.schema), {}))
        footer = (
            parquet_footer.extended(self.footer, self.later_groups, self.rows)
            if self.later_groups
            else self.footer
        )
        self.sink.write(footer + struct.pack("<I", len(footer)) + _MAGIC)


def _split(piece: Piece) -> tuple[memoryview, bytes]:
    footer_start = -8 - struct.unpack("<I", piece.data[-8:-4])[0]
    return memoryview(piece.data)[len(_MAGIC) : footer_start], bytes(piece.data[footer_start:-8])
