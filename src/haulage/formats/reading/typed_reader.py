"""Reads back a file that Haulage wrote, given its table. Nothing is inferred and nothing forgiven."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, valid_mask, with_type
from haulage.arrow.normal import conform
from haulage.arrow.parse import Unparsable, parse, parse_json
from haulage.errors import DataError, unknown
from haulage.formats.json.members import members
from haulage.formats.json.records import from_document, from_lines
from haulage.formats.json.write import text_key, without_lone_surrogates
from haulage.formats.reading.base import batch_of
from haulage.formats.reading.streams import WHOLE, InputFile, Window, split
from haulage.job.file_input import FileInput
from haulage.job.file_output import FileOutput
from haulage.schema import JSON, TEXT, Table
from haulage.source import Part
from haulage.storage import Store

RESTORERS = {
    "parquet": "reading.typed_reader:ParquetFile",
    "csv": "csv.read_typed:DelimitedExport",
    "csv-excel": "csv.read_typed:DelimitedExport",
    "tsv": "csv.read_typed:DelimitedExport",
    "jsonl": "reading.typed_reader:JsonFile",
    "json": "reading.typed_reader:JsonFile",
    "xlsx": "xlsx.read_typed:WorkbookExport",
    "xml": "xml.read_typed:XmlExport",
    "eiwm": "eiwm.read:EiwmExport",
}

# What Haulage could write it must read, so the only limit is what one Arrow array holds.
UNLIMITED = FileInput(max_record_bytes=(2 << 30) - (8 << 20), max_unpacked_bytes=1 << 62)


def restore_parts(
    store: Store, path: str, size: int, table: Table, stored_names: Sequence[str], options: FileOutput
) -> list[Part]:
    """`table` has some or all of `stored_names`, which are the file's columns in order."""
    if options.format not in RESTORERS:
        raise DataError(unknown("format to restore from", str(options.format), RESTORERS))
    packed = options.format != "parquet" and options.compression != "none"
    file = InputFile(store, path, size, options.compression if packed else None)
    kind: type[TypedReader] = pkgutil.resolve_name(f"haulage.formats.{RESTORERS[options.format]}")
    written = kind(file, table, tuple(stored_names), options)
    return [_Share(written, span) for span in written.spans()]


def parse_written(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parses values, and lets JSON hold half of a UTF-16 pair, as a database's may."""
    try:
        return parse(text, kind)
    except Unparsable:
        if kind != JSON:
            raise
    parse(without_lone_surrogates(text), kind)
    return with_type(text, kind)


@dataclass(frozen=True)
class TypedReader:
    file: InputFile
    table: Table
    stored_names: tuple[str, ...]
    options: FileOutput

    def spans(self) -> Sequence[Any]:
        return [WHOLE]

    def batches(self, span: Any) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def checked_header(self, header: Sequence[str]) -> tuple[str, ...]:
        """With --used-columns, a file may have only some of the stored names."""
        expected = [name for name in self.stored_names if name in header or not self.options.used_columns]
        if list(header) != expected:
            raise self.file.error(1, f"the header is not {', '.join(self.stored_names)}")
        return tuple(header)

    def parsed(
        self,
        texts: Sequence[pa.Array],
        lines: Numbers,
        read: Callable[[pa.Array, Any], pa.Array] = parse_written,
    ) -> pa.RecordBatch:
        """A batch from the text of each of the table's columns."""
        arrays = []
        for column, text in zip(self.table.columns, texts, strict=True):
            try:
                arrays.append(read(text, column.type))
            except Unparsable as error:
                problem = f"column {column.name!r}: {text[error.position].as_py()[:80]!r} {error.reason}"
                raise self.file.error(lines[error.position], problem) from None
        return batch_of(arrays, self.table.arrow_schema, len(lines))


@dataclass(frozen=True)
class _Share:
    written: TypedReader
    span: Any

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self.written.batches(self.span)


class ParquetFile(TypedReader):
    @property
    def reader(self) -> Any:
        from haulage.formats.parquet.read import Parquet

        return Parquet("parquet", self.file, UNLIMITED)

    def spans(self) -> Sequence[Any]:
        return self.reader.spans()  # type: ignore[no-any-return]

    def batches(self, span: Any) -> Iterator[pa.RecordBatch]:
        schema = self.table.arrow_schema
        for batch in self.reader.batches(span, schema.names):
            for name in set(schema.names) - set(batch.schema.names):
                raise self.file.error(None, f"it has no column {name!r}")
            yield batch if batch.schema.equals(schema, check_metadata=True) else conform(batch, schema)


class JsonFile(TypedReader):
    def spans(self) -> Sequence[Any]:
        return split(self.file, UNLIMITED) if self.options.format == "jsonl" else [WHOLE]

    def batches(self, span: Any) -> Iterator[pa.RecordBatch]:
        window = Window.on(self.file, UNLIMITED, span)
        window.suit(len(self.stored_names))
        for records in (
            from_lines(window) if self.options.format == "jsonl" else from_document(window, None, None)
        ):
            found = members(records, self.stored_names)
            columns = {name: found.tokens(name) for name in found.places}
            self._take_exact_texts(columns)
            for name in columns.keys() - set(self.stored_names):
                raise self.file.error(
                    records.lines[valid_mask(columns[name]).argmax()], f"unknown key {name!r}"
                )
            absent = pa.nulls(len(records), TEXT)
            yield self.parsed(
                [columns.get(name, absent) for name in self.table.names], records.lines, parse_json
            )

    def _take_exact_texts(self, columns: dict[str, pa.Array]) -> None:
        """A JSON value that a line could not hold to the letter has its text under a key of its own."""
        names = set(self.stored_names)
        if columns.keys() <= names:
            return
        for name in names & columns.keys():
            if (text := columns.pop(text_key(name, names), None)) is not None:
                columns[name] = pc.coalesce(parse_json(text, TEXT), columns[name])
