"""MarkLogic as a source: each collection is a table of documents, read at one timestamp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from haulage.arrow.arrays import with_type
from haulage.coverage import ALL, Coverage
from haulage.documents.marklogic import multipart
from haulage.documents.marklogic.connection import RequestRefused, RestClient
from haulage.documents.table import CONTENT_TYPE, DOC, NAMES, URI, Document, document_table
from haulage.errors import HaulageError
from haulage.job.read import Read
from haulage.schema import JSON, TEXT, Catalog, Column, Table
from haulage.source import BATCH_BYTES, Scan, SchemaWidened

_DOC_TYPES = (JSON, TEXT, pa.binary())  # each holds what those before it do
_FIRST_PAGE, _LONGEST_PAGE = 20, 500


class MarkLogicSource:
    """Reads a database's documents through its search API."""

    filters = False

    def __init__(self, read: Read) -> None:
        self.read = read
        self.connection = RestClient(read.source)
        self.timestamp: str | None = None
        self._collections: dict[str, str | None] = {}  # by table label
        self._estimates: dict[str, int | None] = {}

    def catalog(self) -> Catalog:
        tables = []
        for collection in dict.fromkeys(self.read.tables) or [None]:
            documents, estimate = self.page(collection, 1, _FIRST_PAGE)
            if collection and not documents:
                raise HaulageError(
                    f"MarkLogic has no document in the collection {collection!r} for this user"
                )
            tables.append(document_table(collection or "documents", _doc_type(documents), NAMES))
            self._collections[tables[-1].label], self._estimates[tables[-1].label] = collection, estimate
        return Catalog(tuple(tables))

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        part = _PagedPart(self, self._collections[table.label], table)
        return Scan(table, [part], self._estimates[table.label], local=True)

    def coverage(self, table: Table) -> Coverage:
        if self._collections[table.label]:
            return Coverage("a collection has only some of the documents")
        return ALL

    def moment(self) -> dict[str, Any]:
        return {"engine": "MarkLogic", "consistent": bool(self.timestamp), "timestamp": self.timestamp}

    def close(self) -> None:
        self.connection.close()

    def page(self, collection: str | None, start: int, length: int) -> tuple[list[Document], int | None]:
        """Some documents, and an estimate of how many there are in all."""
        wanted = {"collection": collection, "start": start, "pageLength": length, "timestamp": self.timestamp}
        form = {"category": ["content", "metadata"], "format": "json"}
        try:
            response = self.connection.request(
                "POST", "v1/search", {**wanted, **form}, headers=multipart.ACCEPT
            )
        except RequestRefused as refusal:
            if "XDMP-OLDSTAMP" not in refusal.reason:
                raise
            raise HaulageError(
                f"{refusal}. The database no longer holds the moment at which this read began; "
                "set its merge timestamp to keep old versions for as long as the read takes"
            ) from None
        if not (self.timestamp or self.read.no_snapshot):
            self.timestamp = response.headers.get("ML-Effective-Timestamp")
            if not self.timestamp:
                raise HaulageError(
                    "MarkLogic named no timestamp, so its pages may not show one moment; --no-snapshot accepts that"
                )
        estimate = response.headers.get("vnd.marklogic.result-estimate", "")
        return list(multipart.decode(response).values()), int(estimate) if estimate.isdecimal() else None


@dataclass(frozen=True)
class _PagedPart:
    """A collection's documents, a page at a time."""

    source: MarkLogicSource
    collection: str | None
    table: Table

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Read until a page is empty, since a server may cut pages short and its count is an estimate."""
        start, length = 1, _FIRST_PAGE
        while documents := self.source.page(self.collection, start, length)[0]:
            arrays = [_array(documents, column) for column in self.table.columns]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.table.arrow_schema)
            start += len(documents)
            size = sum(len(document.content) for document in documents)
            length = max(1, min(_LONGEST_PAGE, BATCH_BYTES * len(documents) // (size + 1)))


def _doc_type(documents: Sequence[Document]) -> pa.DataType:
    def rank(content_type: str) -> int:
        if content_type.endswith("json"):
            return 0
        return 1 if content_type.startswith("text/") or content_type.endswith("xml") else 2

    return _DOC_TYPES[max((rank(document.content_type) for document in documents), default=0)]


def _array(documents: Sequence[Document], column: Column) -> pa.Array:
    if column.name == DOC:
        if _DOC_TYPES.index(needed := _doc_type(documents)) > _DOC_TYPES.index(column.type):
            raise SchemaWidened([Column(DOC, needed, nullable=False)])
        contents = pa.array([document.content for document in documents], pa.binary())
        return contents if column.type == pa.binary() else with_type(contents.cast(TEXT), column.type)
    if column.name in (URI, CONTENT_TYPE):
        return pa.array([getattr(document, column.name) for document in documents], TEXT)
    values = (document.details.get(column.name) for document in documents)
    return with_type(
        pa.array([None if value is None else msgspec.json.encode(value) for value in values], TEXT),
        column.type,
    )
