"""Keeps the documents that MarkLogic refused, in zip files laid out as the vendor's archives are."""

import re
import zipfile
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from haulage.documents.table import COLLECTIONS, METADATA, PERMISSIONS, PROPERTIES, Document
from haulage.formats.writing.markup import element_name
from haulage.storage.local import sync

_IN_ONE_FILE = 10_000  # a zip's directory is held in memory


class FailureArchive:
    """Writes refused documents to zip files in a folder. With no folder, it keeps nothing."""

    def __init__(self, folder: str | None) -> None:
        self.folder = Path(folder) if folder else None
        self.files: list[str] = []
        self._open = ExitStack()
        self._added = 0
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)

    def add(self, document: Document, reason: str) -> None:
        """Keep a document, with the reason as its entry's comment."""
        if not self.folder:
            return
        if self._added % _IN_ONE_FILE == 0:
            self.close()
            paths = (self.folder / f"{datetime.now(UTC):%Y%m%d%H%M%S%z}-{number}.zip" for number in count())
            self.files.append(str(next(path for path in paths if not path.exists())))
            self._open.callback(sync, self.files[-1])
            self._zip = self._open.enter_context(zipfile.ZipFile(self.files[-1], "x", zipfile.ZIP_DEFLATED))
        self._added += 1
        name = re.sub(r"(?<![^/\\])\.\.(?![^/\\])", "%2E%2E", document.uri)  # it may be unpacked
        kinds = (kind for kind in ("json", "xml", "text") if kind in document.content_type)
        self._zip.writestr(f"{name}.{next(kinds, 'binary').upper()}.metadata", _metadata(document))
        self._zip.writestr(name, document.content)
        self._zip.filelist[-1].comment = reason[:1000].encode()

    def close(self) -> None:
        self._open.close()


def _metadata(document: Document) -> bytes:
    details = document.details
    root = Element("rapi:metadata", {"xmlns:rapi": "http://marklogic.com/rest-api"})
    group = SubElement(root, "rapi:collections")
    for collection in details.get(COLLECTIONS, ()):
        SubElement(group, "rapi:collection").text = collection
    group = SubElement(root, "rapi:permissions")
    for role, capabilities in details.get(PERMISSIONS, {}).items():
        permission = SubElement(group, "rapi:permission")
        SubElement(permission, "rapi:role-name").text = role
        for capability in capabilities:
            SubElement(permission, "rapi:capability").text = capability
    group = SubElement(root, "prop:properties", {"xmlns:prop": "http://marklogic.com/xdmp/property"})
    for name, value in details.get(PROPERTIES, {}).items():
        SubElement(group, element_name(name)).text = str(value)
    SubElement(root, "rapi:quality").text = str(details.get("quality", 0))
    group = SubElement(root, "rapi:metadata-values")
    for name, value in details.get(METADATA, {}).items():
        SubElement(group, "rapi:metadata-value", key=name).text = str(value)
    return tostring(root)
