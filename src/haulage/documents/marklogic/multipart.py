"""The multipart/mixed bodies that carry documents to and from MarkLogic."""

import re
import uuid
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

import httpx
import msgspec

from haulage.documents.table import COLLECTIONS, METADATA, PERMISSIONS, Document
from haulage.errors import DataError, HaulageError

ACCEPT = {"Accept": "multipart/mixed"}
_PARAMETER = re.compile(r';\s*([\w*-]+)=(?:"((?:[^"\\]|\\.)*)"|([^;\r\n]*))')
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def encode(documents: Iterable[Document]) -> tuple[bytes, dict[str, str]]:
    """A bulk write's body and headers. A part of default metadata holds until the next."""
    boundary = uuid.uuid4().hex
    pieces: list[bytes] = []
    details: dict[str, Any] = {}

    def add(content_type: str, disposition: str, content: bytes) -> None:
        head = f"--{boundary}\r\nContent-Type: {content_type}\r\nContent-Disposition: {disposition}\r\n\r\n"
        pieces.extend((head.encode(), content, b"\r\n"))

    for document in documents:
        if document.details != details:
            details = document.details
            add("application/json", "inline; category=metadata", msgspec.json.encode(_metadata(details)))
        add(document.content_type, f"attachment; {_file_name(document.uri)}", document.content)
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    return body, {"Content-Type": f"multipart/mixed; boundary={boundary}"}


def check(document: Document) -> None:
    """Refuse a document whose content type could not stand in a header."""
    if not _MEDIA_TYPE.fullmatch(document.content_type):
        raise DataError(f"document {document.uri}: {document.content_type!r} is no content type")


def decode(response: httpx.Response) -> dict[str, Document]:
    """The documents of a bulk read, by URI. With no match, the body is empty."""
    try:
        return _documents(response) if response.content else {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise HaulageError(
            f"{response.url.host} did not answer with whole documents, as MarkLogic would"
        ) from None


def _documents(response: httpx.Response) -> dict[str, Document]:
    boundary = _parameters(response.headers.get("Content-Type", "")).get("boundary", "")
    _, *parts = (b"\r\n" + response.content).split(f"\r\n--{boundary}".encode())
    if not boundary or not parts or not parts.pop().startswith(b"--"):
        raise ValueError
    documents: dict[str, Document] = {}
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        lines = (line.partition(":") for line in head.decode().split("\r\n"))
        headers = {name.lower(): value.strip() for name, _, value in lines}
        given = _parameters(headers.get("content-disposition", ""))
        uri = unquote(given["filename*"].split("'", 2)[-1]) if "filename*" in given else given.get("filename")
        if uri is None:
            continue  # a search's own report
        document = documents.setdefault(uri, Document(uri, b"", "", {}))
        if given.get("category", "content") == "content":
            document.content = content
            document.content_type = headers.get("content-type", "").partition(";")[0].strip()
        else:
            document.details |= _details(msgspec.json.decode(content))
    return documents


def _parameters(header: str) -> dict[str, str]:
    return {
        name.lower(): re.sub(r"\\(.)", r"\1", quoted) or bare.strip()
        for name, quoted, bare in _PARAMETER.findall(header)
    }


def _file_name(uri: str) -> str:
    if uri.isascii() and uri.isprintable():
        return 'filename="{}"'.format(uri.replace("\\", "\\\\").replace('"', '\\"'))
    return f"filename*=UTF-8''{quote(uri, safe='')}"


def _metadata(details: dict[str, Any]) -> dict[str, Any]:
    metadata = {"metadataValues" if name == METADATA else name: value for name, value in details.items()}
    if PERMISSIONS in details:
        metadata[PERMISSIONS] = [{"role-name": r, "capabilities": c} for r, c in details[PERMISSIONS].items()]
    return metadata


def _details(metadata: dict[str, Any]) -> dict[str, Any]:
    details = {METADATA if name == "metadataValues" else name: value for name, value in metadata.items()}
    roles: dict[str, set[str]] = {}
    for permission in metadata.get(PERMISSIONS) or ():
        roles.setdefault(permission["role-name"], set()).update(permission["capabilities"])
    details[PERMISSIONS] = {role: sorted(roles[role]) for role in sorted(roles)}
    details[COLLECTIONS] = sorted(metadata.get(COLLECTIONS) or ())
    return {name: value for name, value in details.items() if value}
