"""An export's files that hold no table: its graph, indexes, documents, spreadsheets and schema."""

from collections import Counter
from collections.abc import Container

from haulage.errors import UsageError
from haulage.execution.context import Context
from haulage.exports.integrity import Damage
from haulage.exports.manifest import Manifest
from haulage.exports.reading.source import ExportSource
from haulage.exports.sidecars import attachments as documents
from haulage.exports.sidecars import graph, indexes, sheets
from haulage.exports.sidecars.graph import check_graph, load_graph
from haulage.exports.sidecars.writer import SidecarWriter
from haulage.job.options import options_of
from haulage.job.scope import Sidecars
from haulage.job.write import Write
from haulage.results import count
from haulage.schema import LeftOut
from haulage.selection import ReadPlan
from haulage.storage import Store

__all__ = ["check", "check_graph", "companion_damage", "load_graph", "summary", "write_companions"]


def check(write: Write, selected: ReadPlan, is_folder_export: bool, context: Context) -> None:
    """Finds what is wrong with the request before any table is read."""
    asked = [name for name in options_of(Sidecars) if getattr(write, name)]
    asked += ["graph"] * bool(selected.read.graph)
    if asked and not is_folder_export:
        raise UsageError(f"{', '.join(asked)}: only an export folder has a manifest to list such files in")
    if write.indexes and not any(each.path or each.partition_by for each in (write, *write.layouts.values())):
        raise UsageError("--indexes lists the files of partitioned tables; add --path or --partition-by")
    for path, sheet in write.spreadsheets.items():
        sheets.spreadsheet(path, sheet, selected)
    for table, files in write.document_files.items():
        documents.listing_feed(table, files, selected)
    if selected.read.graph:
        graph.open_graph(selected.read.graph, context).check()


def write_companions(
    write: Write, selected: ReadPlan, manifest: Manifest, store: Store, context: Context
) -> None:
    """Once the tables are written, and before the README. Each file joins `manifest.other_files`."""
    adder = SidecarWriter(manifest, store, context)
    if isinstance(selected.source, ExportSource):
        held = {file.kind for file in selected.source.manifest.other_files} & {"graph", "document"}
        reason = "only the tables of the export that this was made from are copied"
        manifest.left_out += tuple(LeftOut(kind, "all", reason) for kind in sorted(held))
    if selected.read.graph:
        graph.export_graph(selected.read.graph, selected.subjects, adder)
    for path, sheet in write.spreadsheets.items():
        adder.add_table(sheets.spreadsheet(path, sheet, selected), path)
    for table, files in write.document_files.items():
        documents.write_documents(table, files, selected, adder)
    if write.indexes:
        indexes.write_indexes(adder)
    if write.schema_file:
        indexes.write_schema(adder)


def companion_damage(
    store: Store, manifest: Manifest, damaged: Container[str], context: Context
) -> list[Damage]:
    """What checksums cannot show. `damaged` are the paths that have failed those already."""
    return [*indexes.index_damage(store, manifest, damaged, context), *documents.misnamed(manifest)]


def summary(manifest: Manifest) -> list[str]:
    kinds = Counter(file.kind for file in manifest.other_files)
    parts = [
        f"a graph of {count(f.details.get('triples', 0), 'triple')}"
        for f in manifest.other_files
        if f.kind == "graph"
    ]
    nouns = {"document": "document", "document list": "document list", "spreadsheet": "spreadsheet"}
    nouns |= {"index": "index file", "schema": "schema file"}
    parts += [count(kinds[kind], noun) for kind, noun in nouns.items() if kinds[kind]]
    return [f"Beside the tables: {', '.join(parts)}"] if parts else []
