"""Documents, named by their SHA-256: each is listed, and included where its content is at hand."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from haulage.errors import DataError, UsageError
from haulage.execution.partitioning.segments import segment
from haulage.exports.integrity import Damage
from haulage.exports.manifest import Manifest
from haulage.exports.sidecars.sheets import exported_feed, refuse_withheld, reshaped
from haulage.exports.sidecars.writer import SidecarWriter, digest_of
from haulage.job.scope import DocumentFiles
from haulage.plan.parts import counted
from haulage.plan.table_plan import TablePlan
from haulage.privacy.withheld import masked
from haulage.schema import TEXT, Column, Table
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sql.names import quote_all
from haulage.storage import is_url, open_store

_FOLDER = "documents"
_LISTED = (Column("sha256", TEXT), Column("content_included", pa.bool_()))


def listing_feed(table: str, files: DocumentFiles, selected: ReadPlan) -> TablePlan:
    """With --allow-secret, the content or path may be a withheld column, which the table then need not repeat."""
    feed = exported_feed(table, selected)
    user = f"the documents of {feed.label}"
    if files.columns:
        refuse_withheld(quote_all(files.columns), feed, selected, user)
    for name in filter(None, (files.sha256, files.content, files.file)):
        name = feed.stored.column(name).name
        if name in selected.withheld.allowed.get(feed.label, ()):
            continue
        if name in (*feed.selection.excluded, *masked(feed)):
            raise UsageError(
                f"{user} would show {feed.label}.{name}, which is excluded. "
                f"If it is to be there and not in the table, add --allow-secret {feed.label}.{name}"
            )
        selected.withheld.check([(feed.stored, name)], user)
    given = [name for name in (files.sha256, files.content, files.file, *files.columns) if name]
    names = [feed.stored.column(name).name for name in given]
    if files.content and feed.stored.column(files.content).type not in (pa.binary(), TEXT):
        raise UsageError(f"{feed.label}.{files.content} holds neither bytes nor text, so it is no document")
    return reshaped(feed, quote_all(dict.fromkeys(names)))


def write_documents(table: str, files: DocumentFiles, selected: ReadPlan, adder: SidecarWriter) -> None:
    feed = listing_feed(table, files, selected)

    def write(scan: Scan) -> None:
        own = [column.name for column in _LISTED]
        shown = [column for column in map(scan.table.column, files.columns) if column.name not in own]
        listing = Table(_FOLDER, (*_LISTED, *shown))
        pieces = _Collector(files, scan.table, adder).listed(scan, listing)
        adder.add_csv(
            listing, pieces, f"{_FOLDER}/{segment(feed.label)}.csv", "document list", table=feed.label
        )

    adder.context.progress.stage(f"{feed.label}: documents", None)
    feed.consume(write)


def misnamed(manifest: Manifest) -> list[Damage]:
    return [
        Damage(file.path, "changed: its name is not its checksum")
        for file in manifest.other_files
        if file.kind == "document" and file.path != f"{_FOLDER}/{file.sha256}"
    ]


class _Collector:
    def __init__(self, files: DocumentFiles, table: Table, adder: SidecarWriter) -> None:
        self.table, self.adder = table, adder
        names = {role: getattr(files, role) for role in ("sha256", "content", "file")}
        self.names = {role: table.column(name).name for role, name in names.items() if name}
        self.folder = files.folder or ""
        self.included = {file.sha256 for file in adder.manifest.other_files if file.kind == "document"}

    def listed(self, scan: Scan, listing: Table) -> Iterator[pa.Table]:
        for batch in counted(scan.batches()):
            given = batch.select(list(self.names.values())).rename_columns(list(self.names)).to_pylist()
            found = [self._document(**row) for row in given]
            own = [pa.array([row[place] for row in found], c.type) for place, c in enumerate(_LISTED)]
            shown = [batch.column(name) for name in listing.names[len(_LISTED) :]]
            yield pa.Table.from_arrays([*own, *shown], schema=listing.arrow_schema)

    def _document(
        self, sha256: Any = None, content: bytes | str | None = None, file: Any = None
    ) -> tuple[str | None, bool]:
        """Its checksum, and whether its content is included."""
        expected = None if sha256 is None else self._digest(sha256)
        if content is None and file is None:
            return expected, False
        draft = self.adder.draft()
        if content is None:
            self._fetch(str(file), draft)
        else:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
        digest = digest_of(draft)
        if expected not in (None, digest):
            raise DataError(
                f"{self.table.label}: {file or 'the content'} has the SHA-256 {digest}, and its row says "
                f"{expected}. Correct one of them, or only list the documents"
            )
        if digest in self.included:
            draft.unlink()
        else:
            self.adder.add(draft, f"{_FOLDER}/{digest}", "document")
            self.included.add(digest)
        return digest, True

    def _digest(self, value: Any) -> str:
        text = value.hex() if isinstance(value, bytes) else str(value).strip().lower().removeprefix("sha256:")
        if not re.fullmatch("[0-9a-f]{64}", text):
            raise DataError(f"{self.table.label}.{self.names['sha256']}: {value!r:.80} is not a SHA-256")
        return text

    def _fetch(self, path: str, draft: Path) -> None:
        place = f"{self.table.label}.{self.names['file']}"
        if is_url(self.folder):
            is_inside = {"", ".", ".."}.isdisjoint(path.split("/"))
        else:
            is_inside = Path(self.folder, path).resolve().is_relative_to(Path(self.folder).resolve())
        if not is_inside:
            raise DataError(f"{place}: the path {path!r} leads outside {self.folder}")
        try:
            with open_store(self.folder).open(path) as file, draft.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        except (FileNotFoundError, IsADirectoryError):
            raise DataError(
                f"{place}: there is no file {path!r} in {self.folder}. Restore it, or only list the documents"
            ) from None
