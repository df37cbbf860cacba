"""Reads any table's rows as records: one text for each, with where it came from and its digest."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, concatenate, first_true, from_numpy, storage_of, with_type
from haulage.arrow.json_tokens import without_layout
from haulage.arrow.parse import Unparsable, parse
from haulage.arrow.text import json_objects, to_json, to_text
from haulage.documents.table import CONTENT_TYPE, DETAILS, DOC, URI
from haulage.errors import DataError
from haulage.job.file_input import FILE, LINE, RAW
from haulage.schema import JSON, TEXT, Column, Table

TABLE = "#table"
DIGEST = "#digest"
DIGEST_TYPE = pa.binary(16)

# A JSON record's own text; a row, spelled as JSON; or a row that is a document already.
RecordForm = Literal["json", "row", "document"]


def digests(texts: pa.Array) -> Numbers:
    """The first 16 bytes of each text's SHA-256, a row for each. Stored URIs depend on this."""
    sha256 = hashlib.sha256
    values = storage_of(texts).view(pa.binary()).to_numpy(zero_copy_only=False)
    whole = b"".join([sha256(value).digest() for value in values])
    return np.frombuffer(whole, np.uint8).reshape(-1, 32)[:, :16]


def location_of(records: pa.RecordBatch, row: int) -> str:
    """Say where a record came from, for a message."""
    file, line, table = (records[name][row].as_py() for name in (FILE, LINE, TABLE))
    return f"{file}, line {line}" if file else f"a row of {table}"


@dataclass(frozen=True)
class RecordReader:
    """Turns batches of one table into records."""

    source: Table
    form: RecordForm
    digested: bool

    @property
    def table(self) -> Table:
        """The records' columns."""
        types = {DOC: JSON, FILE: TEXT, LINE: pa.int64(), TABLE: TEXT}
        if self.form == "document":
            doc_type = self.source.column(DOC).type
            types |= {DOC: doc_type if doc_type in (TEXT, pa.binary()) else JSON, URI: TEXT}
            types |= {name: JSON for name in DETAILS if name in self.source.names}
            types |= {CONTENT_TYPE: TEXT} if CONTENT_TYPE in self.source.names else {}
        types |= {DIGEST: DIGEST_TYPE} if self.digested else {}
        return Table(self.source.name, tuple(Column(name, kind) for name, kind in types.items()))

    def read(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Turn one batch into records."""
        schema = self.table.arrow_schema
        arrays = {TABLE: pa.repeat(self.source.label, len(rows))} | {
            name: rows[name] if name in rows.schema.names else pa.nulls(len(rows), schema.field(name).type)
            for name in (FILE, LINE)
        }
        if self.form == "document":
            arrays |= {f.name: self._as(rows[f.name], f) for f in schema if f.name not in (*arrays, DIGEST)}
            for name in (URI, DOC):
                if (row := first_true(arrays[name].is_null())) is not None:
                    raise DataError(f"{location_of(pa.record_batch(arrays), row)}: its {name} is NULL")
        elif self.form == "row":
            names = self.source.visible().names
            arrays[DOC] = with_type(json_objects(names, [rows[name] for name in names], len(rows)), JSON)
        else:
            arrays[DOC] = with_type(without_layout(rows[RAW]), JSON)
        if self.digested:
            identity = self._identity(rows) if self.form == "row" else arrays.get(URI, arrays[DOC])
            arrays[DIGEST] = from_numpy(DIGEST_TYPE, digests(identity))
        return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)

    def _as(self, values: pa.Array, field: pa.Field) -> pa.Array:
        try:
            return values if values.type == field.type else parse(to_text(values), field.type)
        except Unparsable as error:
            raise DataError(f"a value of {field.name} in {self.source.label} {error.reason}") from None

    def _identity(self, rows: pa.RecordBatch) -> pa.Array:
        """A row's text for hashing. It stays the same if the input gains a column, or numbers become text."""
        names = sorted(self.source.visible().names)
        texts = json_objects(
            names, [with_type(to_json(to_text(rows[name])), JSON) for name in names], len(rows)
        )
        # Equal rows of two tables are different things, even if they are loaded apart.
        return texts if FILE in self.source.names else concatenate(self.source.label + "\n", texts)
