"""The columns of a table of documents."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import msgspec
import pyarrow as pa

from haulage.arrow.arrays import storage_of
from haulage.errors import DataError
from haulage.job.documents import DocumentOptions
from haulage.schema import JSON, TEXT, Column, Key, Table

URI, DOC, CONTENT_TYPE = "uri", "doc", "content_type"
COLLECTIONS, PERMISSIONS, METADATA, PROPERTIES = "collections", "permissions", "metadata", "properties"
# What is kept beside a document, each as JSON of this shape.
DETAILS: dict[str, Any] = {
    COLLECTIONS: list[str],
    PERMISSIONS: dict[str, list[str]],
    METADATA: dict[str, Any],
    PROPERTIES: dict[str, Any],
    "quality": int,
}
NAMES = (URI, DOC, CONTENT_TYPE, *DETAILS)
# What becomes of a document. One that is "sent" is written without asking whether it was there.
Verdict = Literal["inserted", "updated", "unchanged", "skipped", "sent"]


def document_table(name: str, doc_type: pa.DataType, others: Collection[str]) -> Table:
    """Describe a table of documents, with those of the optional columns that are among `others`."""
    types = {URI: TEXT, DOC: doc_type, CONTENT_TYPE: TEXT} | dict.fromkeys(DETAILS, JSON)
    columns = [Column(n, types[n], nullable=n in NAMES[2:]) for n in NAMES if n in (URI, DOC, *others)]
    return Table(name, tuple(columns), primary_key=Key((URI,)))


def holds_documents(table: Table) -> bool:
    """Whether a table's rows are documents already."""
    return {URI, DOC} <= set(table.visible().names) <= set(NAMES)


def given_details(options: DocumentOptions) -> dict[str, Any]:
    """What the options give to every document."""
    permissions: dict[str, list[str]] = {}
    for role, capability in dict.fromkeys(
        zip(options.permissions[::2], options.permissions[1::2], strict=True)
    ):
        permissions.setdefault(role, []).append(capability)
    details = {
        COLLECTIONS: list(options.collections),
        PERMISSIONS: permissions,
        METADATA: options.doc_metadata,
        PROPERTIES: options.doc_prop,
    }
    return {name: value for name, value in details.items() if value}


class Document(msgspec.Struct, gc=False):
    """One row, for a target that takes documents one by one."""

    uri: str
    content: bytes
    content_type: str
    details: dict[str, Any]


def documents_in(rows: pa.RecordBatch | pa.Table) -> Iterator[Document]:
    """Turn the rows of a table of documents into objects."""

    def values(name: str) -> list[Any]:
        return storage_of(rows[name]).to_pylist() if name in rows.schema.names else [None] * len(rows)

    kind = rows[DOC].type
    contents = storage_of(rows[DOC]).cast(pa.binary()).to_pylist()
    decoded: dict[tuple[str | None, ...], dict[str, Any]] = {}
    for uri, content, content_type, texts in zip(
        values(URI), contents, values(CONTENT_TYPE), zip(*map(values, DETAILS), strict=True), strict=True
    ):
        if texts not in decoded:
            decoded[texts] = {
                n: _detail(uri, n, text) for n, text in zip(DETAILS, texts, strict=True) if text
            }
        yield Document(uri, content, content_type or _content_type(kind, content), decoded[texts])


def _content_type(kind: pa.DataType, content: bytes) -> str:
    """Guess a content type. MarkLogic goes by it only where it does not know the URI's extension."""
    if kind == TEXT:
        return "application/xml" if content.startswith(b"<") else "text/plain"
    return "application/json" if kind == JSON else "application/octet-stream"


def _detail(uri: str, name: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=DETAILS[name])
    except msgspec.DecodeError as error:
        raise DataError(f"document {uri}: bad {name}: {error}") from None


class FailedDocument(NamedTuple):
    """A document that the target refused, and why."""

    document: Document
    reason: str


def verdict_on(uri: str, mode: str, holder: str) -> Verdict:
    """What a mode makes of a document that the target holds in another version."""
    if mode == "add":
        raise DataError(
            f"{holder} already holds {uri!r}, with other content or metadata. "
            "Use --mode upsert to replace it, or --mode skip to leave it"
        )
    return "skipped" if mode == "skip" else "updated"
