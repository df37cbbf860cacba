"""Checks an export: its files first, and then its rows against a source or a target."""

from haulage.execution.context import Context
from haulage.exports.integrity import Damage, definition_damage, find_damage
from haulage.exports.manifest import MANIFEST, DamagedManifest, Manifest, read_manifest
from haulage.exports.publish import as_published
from haulage.exports.publish.unfinished import RunView
from haulage.exports.sidecars.dispatch import sidecar_damage
from haulage.exports.sidecars.graph import graph_is_current, verify_graph
from haulage.job.verify import Verify
from haulage.results import count, some
from haulage.schema import LeftOut
from haulage.selection import ReadPlan
from haulage.storage import Store, open_store
from haulage.verification.result import TableReport, VerifyResult


def verify(request: Verify, context: Context) -> VerifyResult:
    """Checks an export's files and, if asked, compares its rows with a source or a target."""
    store = open_store(request.export)
    try:
        manifest, text = read_manifest(store)
    except DamagedManifest as error:
        return VerifyResult(export=store.url(), damage=[Damage(MANIFEST, str(error))])
    store = as_published(store, manifest)
    notes = _unfinished(store) + _not_importable(manifest)
    compares = request.against is not None or bool(request.loaded)
    damage = find_damage(store, manifest, text, context, text_contents=not compares)
    damage += definition_damage(manifest)
    damaged = {item.path for item in damage}
    tables: list[TableReport] = []
    graph: list[str] = []
    unread: list[LeftOut] = []
    if MANIFEST in damaged:
        if compares:
            notes.append("The rows were not compared, since the manifest cannot be trusted")
    elif request.against is not None:
        from haulage.verification.against import check_against  # slow to import

        tables, unread = check_against(store, manifest, request, damaged, context)
    elif request.loaded:
        from haulage.verification.loaded import check_loaded  # slow to import

        tables = check_loaded(store, manifest, request, damaged, context)
    if MANIFEST not in damaged:
        damage += sidecar_damage(store, manifest, damaged, context)
        graph, graph_notes = verify_graph(store, manifest, request, damaged, context)
        notes += graph_notes
    other_side = "target" if request.loaded else "source"
    return VerifyResult(
        export=store.url(),
        files=sum(len(entry.files) for entry in manifest.tables),
        rows=sum(entry.rows for entry in manifest.tables),
        damage=damage,
        compared_with=other_side if compares else None,
        tables=tables,
        graph=graph,
        left_out=unread,
        notes=notes,
    )


def is_current(store: Store, selected: ReadPlan, context: Context) -> bool:
    """Whether the export is intact, and has the rows that the selection would give now."""
    from haulage.verification.against import compare_selected  # slow to import

    manifest, text = read_manifest(store)
    if find_damage(as_published(store, manifest), manifest, text, context, text_contents=False):
        return False
    reports = compare_selected(store, manifest, selected, damaged=())
    tables_match = all(report.compared and not report.differs for report in reports)
    return tables_match and graph_is_current(store, manifest, selected, context)


def _not_importable(manifest: Manifest) -> list[str]:
    if formats := sorted({str(e.file_output.format) for e in manifest.tables if not e.restorable}):
        return [f"Only the checksums were checked of the {some(formats)} files, which cannot be imported"]
    return []


def _unfinished(store: Store) -> list[str]:
    if not (isinstance(store, RunView) and store.hidden):
        return []
    return [
        f"An unfinished run has {count(len(store.hidden), 'file')} beside the export, perhaps with other rows. "
        "Run its command again before you hand the folder over"
    ]
