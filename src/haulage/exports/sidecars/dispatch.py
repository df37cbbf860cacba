"""Checks, writes and verifies whichever sidecars an export has. Most have none, so each kind loads on use."""

from collections.abc import Container

from haulage.errors import UsageError
from haulage.execution.context import Context
from haulage.exports.integrity import Damage
from haulage.exports.manifest import Manifest
from haulage.exports.recorded_source import HasManifest
from haulage.job.options import options_of
from haulage.job.scope import Sidecars
from haulage.job.write import Write
from haulage.schema import LeftOut
from haulage.selection import ReadPlan
from haulage.storage import Store


def check_sidecars(write: Write, selected: ReadPlan, is_folder_export: bool, context: Context) -> None:
    """Checks the options for sidecars, before any table is read."""
    asked = _asked_for(write, selected)
    if not asked:
        return
    from haulage.exports.sidecars import attachments, graph, sheets  # on use, for a quick start-up

    if not is_folder_export:
        raise UsageError(f"{', '.join(asked)}: only an export folder has a manifest to list such files in")
    if write.indexes and not any(each.path or each.partition_by for each in (write, *write.layouts.values())):
        raise UsageError("--indexes lists the files of partitioned tables; add --path or --partition-by")
    for path, sheet in write.spreadsheets.items():
        sheets.spreadsheet(path, sheet, selected)
    for table, files in write.document_files.items():
        attachments.listing_plan(table, files, selected)
    if selected.read.graph:
        graph.open_graph(selected.read.graph, context).check()


def write_sidecars(
    write: Write, selected: ReadPlan, manifest: Manifest, store: Store, context: Context
) -> None:
    """Writes each sidecar that was asked for, and adds it to `manifest.other_files`.

    Call it after the tables are written, and before the README.
    """
    if export := selected.ability(HasManifest):
        held = {file.kind for file in export.manifest.other_files} & {"graph", "document"}
        reason = "only the tables of the export that this was made from are copied"
        manifest.left_out += tuple(LeftOut(kind, "all", reason) for kind in sorted(held))
    if not _asked_for(write, selected):
        return
    from haulage.exports.sidecars import attachments, graph, indexes, sheets  # on use, for a quick start-up
    from haulage.exports.sidecars.writer import SidecarWriter

    writer = SidecarWriter(manifest, store, context)
    if selected.read.graph:
        graph.export_graph(selected.read.graph, selected.subjects, writer)
    for path, sheet in write.spreadsheets.items():
        writer.add_table(sheets.spreadsheet(path, sheet, selected), path)
    for table, files in write.document_files.items():
        attachments.write_documents(table, files, selected, writer)
    if write.indexes:
        indexes.write_indexes(writer)
    if write.schema_file:
        indexes.write_schema(writer)


def sidecar_damage(
    store: Store, manifest: Manifest, damaged: Container[str], context: Context
) -> list[Damage]:
    """Finds the faults in sidecars that checksums cannot show. `damaged` are the paths that failed those."""
    if all(file.kind == "readme" for file in manifest.other_files):
        return []
    from haulage.exports.sidecars import attachments, indexes  # on use, for a quick start-up

    return [
        *indexes.index_damage(store, manifest, damaged, context),
        *attachments.misnamed_documents(manifest),
    ]


def _asked_for(write: Write, selected: ReadPlan) -> list[str]:
    """The names of the options that ask for a sidecar."""
    asked = [name for name in options_of(Sidecars) if getattr(write, name)]
    if selected.read.graph:
        asked.append("graph")
    return asked
