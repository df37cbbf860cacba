"""Makes documents of records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import pyarrow as pa

from haulage.arrow.arrays import storage_of, with_type
from haulage.arrow.text import json_objects
from haulage.documents.conform import Shape, conformed, rows_at_a_time, shape_of, widen
from haulage.documents.json_tree import trimmed, without_null_members
from haulage.documents.json_xml import Unwritable, as_xml
from haulage.documents.records import TABLE, place
from haulage.documents.table import DOC, URI, document_table, given_details
from haulage.documents.uris import UriRule, check_uris
from haulage.errors import DataError
from haulage.job.documents import Documents
from haulage.job.file_input import FILE, LINE
from haulage.progress import advance
from haulage.schema import JSON, TEXT, Table
from haulage.source import Part


def survey(part: Part) -> Shape:
    """The keys that a part's records have."""
    shape: Shape = {}
    for records in part.batches():
        widen(shape, shape_of(trimmed(storage_of(records[DOC]))))
        advance(len(records))
    return shape


@dataclass(frozen=True)
class Maker:
    options: Documents
    rule: UriRule
    records: Table
    shape: Shape  # to conform the records to

    @property
    def table(self) -> Table:
        """With each document's origin, hidden, for messages."""
        doc_type = TEXT if self.options.xml_root_name else self.records.column(DOC).type
        others = [*given_details(self.options), *self.records.names]
        origin = [replace(self.records.column(name), hidden=True) for name in (FILE, LINE, TABLE)]
        return document_table(self.records.name, doc_type, others).widened(origin)

    def make(self, records: pa.RecordBatch) -> pa.RecordBatch:
        options, schema = self.options, self.table.arrow_schema
        arrays = dict(zip(records.schema.names, records.columns, strict=True))
        json = self._reshaped(trimmed(storage_of(records[DOC]))) if options.reshapes else None
        if options.xml_root_name:
            try:
                arrays[DOC] = as_xml(json, options.xml_root_name, options.xml_namespace)
            except Unwritable as error:
                raise DataError(f"{place(records, error.row)}: {error.reason}") from None
        elif json is not None:
            arrays[DOC] = with_type(json, JSON)
        arrays[URI] = self.rule.uris(records, json)
        if self.rule.may_collide:
            check_uris(arrays[URI], records)
        else:  # they differ only in their UUIDs and in file URLs, which are escaped
            check_uris(arrays[URI][:1], records)
        for name, value in given_details(options).items():
            arrays[name] = with_type(pa.repeat(msgspec.json.encode(value).decode(), len(records)), JSON)
        return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)

    def _reshaped(self, json: pa.Array) -> pa.Array:
        json = conformed(json, self.shape)
        if self.options.ignore_null_fields:
            json = without_null_members(json)
        root = self.options.json_root_name
        return json_objects([root], [with_type(json, JSON)], len(json)) if root else json


@dataclass(frozen=True)
class DocumentPart:
    records: Part
    maker: Maker

    def batches(self) -> Iterator[pa.RecordBatch]:
        rows = rows_at_a_time(self.maker.shape)
        for batch in self.records.batches():
            for start in range(0, len(batch), rows):
                yield self.maker.make(batch.slice(start, rows))
