"""Rows that cannot be loaded: where each came from, and the file that keeps them."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, index_array
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.text import json_objects
from haulage.databases.convert import shown, value_text
from haulage.errors import DataError, HaulageError
from haulage.execution.spill import new_name, spill
from haulage.job.file_input import FILE, LINE, SHEET
from haulage.schema import TEXT, Table
from haulage.source import Part
from haulage.storage import Store

ROW_BITS = 40  # a row's number is its part's, followed by its own within the part
_SCHEMA = pa.schema(dict.fromkeys(("table", "place", "reason", "row"), TEXT))
_BEGINNINGS = (b'{"table":', b"table,place,reason,row")
_VALUES_SHOWN = 3


@dataclass(frozen=True)
class RejectHandler:
    """Says where the input's rows came from, and sets refused ones aside. With no store, the first ends the load."""

    table: Table  # as scanned
    key: Sequence[str]  # the input's columns that identify a row
    store: Store | None
    advice: str

    def refuse(self, rows: pa.RecordBatch, reasons: Iterable[str]) -> Sequence[Part]:
        """Spill these rows with their reasons, for the file of rejects. With no store, raise for the first."""
        if not self.store:
            raise DataError(
                f"{self.places(rows.slice(0, 1))[0]}: {next(iter(reasons)).rstrip('.')}. {self.advice}"
            )
        names = self.table.visible().names
        texts = ([self.table.label] * len(rows), self.places(rows), reasons)
        columns = [from_utf8([text.encode() for text in column]) for column in texts]
        columns.append(json_objects(names, [rows.column(name) for name in names], len(rows)))
        return spill([pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)], _SCHEMA, self.store)

    def places(self, rows: pa.RecordBatch) -> list[str]:
        """Return each row's file and line, or else its table and key."""
        if LINE in rows.schema.names and not rows.column(LINE).null_count:
            sheets = rows.column(SHEET).to_pylist() if SHEET in rows.schema.names else [None] * len(rows)
            files, lines = rows.column(FILE).to_pylist(), rows.column(LINE).to_pylist()
            return [
                f"{file}, sheet {sheet!r}, row {line}"
                if sheet
                else f"{file}, {'row' if file.lower().endswith('.parquet') else 'line'} {line}"
                for file, sheet, line in zip(files, sheets, lines, strict=True)
            ]
        names = self.key or self.table.visible().names[:_VALUES_SHOWN]
        return [f"{self.table.label}, the row with {values}" for values in self.values(rows, names)]

    def values(self, rows: pa.RecordBatch, names: Sequence[str]) -> list[str]:
        """Return each row as `id = 4, site = 'a'`."""
        columns = []
        for column in map(self.table.column, names):
            is_number = pa.types.is_integer(column.near or column.type)
            texts = value_text(rows.column(column.name), column).to_pylist()
            columns.append(
                [f"{column.name} = {text if is_number and text else shown(text)}" for text in texts]
            )
        return [", ".join(row) for row in zip(*columns, strict=True)]


def rows_numbered(parts: Sequence[Part], numbers: Numbers) -> Iterator[pa.RecordBatch]:
    """Reads the input again for the rows with these numbers, which ascend."""
    for part in np.unique(numbers >> ROW_BITS).tolist():
        first = part << ROW_BITS
        end = np.searchsorted(numbers, first + (1 << ROW_BITS))
        for batch in parts[part].batches():
            start, stop = np.searchsorted(numbers, [first, first + len(batch)])
            if stop > start:
                yield batch.take(index_array(numbers[start:stop] - first))
            if stop == end:
                break
            first += len(batch)
            progress.advance(0)


class RejectsFile:
    """JSON Lines, or CSV if its name says so. It replaces only an earlier file of rejects."""

    def __init__(self, location: str) -> None:
        self.path = Path(location)
        if "://" in location or not self.path.absolute().parent.is_dir():
            raise HaulageError(
                f"--rejects takes a file in a local folder that exists, which {location} is not"
            )
        if self.path.exists():
            with self.path.open("rb") as file:
                if (start := file.read(32)) and not start.startswith(_BEGINNINGS):
                    raise HaulageError(
                        f"{location} exists and is no file of rejects; name another with --rejects"
                    )

    def write(self, parts: Iterable[Part]) -> None:
        """Write the whole file and sync it, before the rows that were accepted commit."""
        records = (record for part in parts for batch in part.batches() for record in batch.to_pylist())
        partial = self.path.with_name(f".{self.path.name}.{new_name()}.partial")
        try:
            with partial.open("wb") as file:
                if self.path.suffix.lower() == ".csv":
                    text = io.TextIOWrapper(file, "utf-8", newline="")
                    csv.writer(text).writerows([_SCHEMA.names])
                    csv.writer(text).writerows(record.values() for record in records)
                    text.detach()
                else:
                    for record in records:
                        file.write(msgspec.json.encode(record | {"row": msgspec.Raw(record["row"])}) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)
