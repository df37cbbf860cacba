"""Reads back an export's Parquet files."""

from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from haulage.arrow.normal import conform
from haulage.formats.parquet.footer import PARTITION_PREFIX
from haulage.formats.parquet.read import ParquetFileReader, RowGroups
from haulage.formats.reading.typed_reader import UNLIMITED, FileFooter, TypedReader
from haulage.job.file_input import FileInput


class ParquetTypedReader(TypedReader):
    """Reads as the plain reader does, and then gives each column the table's type."""

    @classmethod
    def is_preferred(cls, options: FileInput, restorable: bool) -> bool:
        return False  # the file describes itself

    @classmethod
    def footer(cls, stream: IO[bytes]) -> FileFooter:
        parquet = pq.ParquetReader()
        parquet.open(stream, arrow_extensions_enabled=True)
        prefix = PARTITION_PREFIX.encode()
        partition = {
            key.removeprefix(prefix).decode(): value.decode()
            for key, value in (parquet.metadata.metadata or {}).items()
            if key.startswith(prefix)
        }
        return FileFooter(parquet.schema_arrow, parquet.metadata.num_rows, partition)

    @property
    def _reader(self) -> ParquetFileReader:
        return ParquetFileReader("parquet", self.file, UNLIMITED)

    def splits(self) -> Sequence[RowGroups | None]:
        return self._reader.splits()

    def batches(self, split: RowGroups | None) -> Iterator[pa.RecordBatch]:
        schema = self.table.arrow_schema
        for batch in self._reader.batches(split, schema.names):
            if missing := set(schema.names) - set(batch.schema.names):
                raise self.file.error(None, f"it has no column {min(missing)!r}")
            yield batch if batch.schema.equals(schema, check_metadata=True) else conform(batch, schema)
