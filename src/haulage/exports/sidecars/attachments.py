"""Documents that a table's rows point to. Each is listed by its SHA-256, and copied if its content is available."""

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
from haulage.exports.sidecars.sheets import exported_plan, refuse_withheld, second_reading
from haulage.exports.sidecars.writer import SidecarWriter, digest_of
from haulage.job.scope import DocumentFiles
from haulage.plan.parts import counted
from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import masked
from haulage.schema import TEXT, Column, Table
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sql.names import quote_all
from haulage.storage import is_url, open_store

_FOLDER = "documents"
_LISTED = (Column("sha256", TEXT), Column("content_included", pa.bool_()))


def listing_plan(table: str, files: DocumentFiles, selected: ReadPlan) -> TablePlan:
    """Checks the options for a table's documents, and returns the plan that reads their columns.

    With --allow-secret, the content or path may be a withheld column, which the table then need not repeat.
    """
    plan = exported_plan(table, selected)
    user = f"the documents of {plan.label}"
    if files.columns:
        refuse_withheld(quote_all(files.columns), plan, selected, user)
    for name in filter(None, (files.sha256, files.content, files.file)):
        name = plan.stored.column(name).name
        if name in selected.withheld.allowed.get(plan.label, ()):
            continue
        if name in (*plan.selection.excluded, *masked(plan)):
            raise UsageError(
                f"{user} would show {plan.label}.{name}, which is excluded. "
                f"If it is to be there and not in the table, add --allow-secret {plan.label}.{name}"
            )
        selected.withheld.check([(plan.stored, name)], user)
    given = [name for name in (files.sha256, files.content, files.file, *files.columns) if name]
    names = [plan.stored.column(name).name for name in given]
    if files.content and plan.stored.column(files.content).type not in (pa.binary(), TEXT):
        raise UsageError(f"{plan.label}.{files.content} holds neither bytes nor text, so it is no document")
    return second_reading(plan, quote_all(dict.fromkeys(names)))


def write_documents(table: str, files: DocumentFiles, selected: ReadPlan, writer: SidecarWriter) -> None:
    """Adds a table's documents to the export, with a CSV file that lists them."""
    plan = listing_plan(table, files, selected)

    def write(scan: Scan) -> None:
        own = [column.name for column in _LISTED]
        shown = [column for column in map(scan.table.column, files.columns) if column.name not in own]
        listing = Table(_FOLDER, (*_LISTED, *shown))
        pieces = _DocumentCollector(files, scan.table, writer).listed(scan, listing)
        writer.add_csv(
            listing, pieces, f"{_FOLDER}/{segment(plan.label)}.csv", "document list", table=plan.label
        )

    writer.context.progress.stage(f"{plan.label}: documents", None)
    plan.consume(write)


def misnamed_documents(manifest: Manifest) -> list[Damage]:
    """The documents whose file names are not their checksums."""
    return [
        Damage(file.path, "changed: its name is not its checksum")
        for file in manifest.other_files
        if file.kind == "document" and file.path != f"{_FOLDER}/{file.sha256}"
    ]


class _DocumentCollector:
    """Copies each row's document into the export, once for each distinct content."""

    def __init__(self, files: DocumentFiles, table: Table, writer: SidecarWriter) -> None:
        self.table, self.writer = table, writer
        names = {role: getattr(files, role) for role in ("sha256", "content", "file")}
        self.names = {role: table.column(name).name for role, name in names.items() if name}
        self.folder = files.folder or ""
        self.included = {file.sha256 for file in writer.manifest.other_files if file.kind == "document"}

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
        """Includes one row's document if it can. Returns its checksum, and whether its content is included."""
        expected = None if sha256 is None else self._digest(sha256)
        if content is None and file is None:
            return expected, False
        scratch_file = self.writer.scratch_file()
        if content is None:
            self._fetch(str(file), scratch_file)
        else:
            scratch_file.write_bytes(content.encode() if isinstance(content, str) else content)
        digest = digest_of(scratch_file)
        if expected not in (None, digest):
            raise DataError(
                f"{self.table.label}: {file or 'the content'} has the SHA-256 {digest}, and its row says "
                f"{expected}. Correct one of them, or only list the documents"
            )
        if digest in self.included:
            scratch_file.unlink()
        else:
            self.writer.add(scratch_file, f"{_FOLDER}/{digest}", "document")
            self.included.add(digest)
        return digest, True

    def _digest(self, value: Any) -> str:
        text = value.hex() if isinstance(value, bytes) else str(value).strip().lower().removeprefix("sha256:")
        if not re.fullmatch("[0-9a-f]{64}", text):
            raise DataError(f"{self.table.label}.{self.names['sha256']}: {value!r:.80} is not a SHA-256")
        return text

    def _fetch(self, path: str, scratch_file: Path) -> None:
        place = f"{self.table.label}.{self.names['file']}"
        if is_url(self.folder):
            is_inside = {"", ".", ".."}.isdisjoint(path.split("/"))
        else:
            is_inside = Path(self.folder, path).resolve().is_relative_to(Path(self.folder).resolve())
        if not is_inside:
            raise DataError(f"{place}: the path {path!r} leads outside {self.folder}")
        try:
            with open_store(self.folder).open(path) as file, scratch_file.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        except (FileNotFoundError, IsADirectoryError):
            raise DataError(
                f"{place}: there is no file {path!r} in {self.folder}. Restore it, or only list the documents"
            ) from None
