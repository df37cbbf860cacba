"""The default graph of an RDF store, as an export's Turtle file: written, compared and loaded."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

from haulage.errors import DataError, HaulageError, UsageError, import_extra
from haulage.execution.context import Context
from haulage.exports.manifest import Manifest, OtherFile
from haulage.exports.recorded_source import HasManifest
from haulage.job.verify import Verify
from haulage.results import count
from haulage.secrets import redact
from haulage.selection import ReadPlan
from haulage.storage import Store

if TYPE_CHECKING:  # every import asks this module about a graph, and needs no writer
    from haulage.exports.sidecars.writer import SidecarWriter

if TYPE_CHECKING:
    from haulage.exports.sidecars.graph_stores import GraphStore
    from haulage.scope.patterns import TextSet

_PATH, _KIND = "graph/default.ttl", "graph"
_TRIPLES_PER_WRITE = 20_000
_EXAMPLES = 3


def open_graph(location: str, context: Context, writing: bool = False) -> GraphStore:
    """Opens the graph store at a URL or in a folder."""
    for module in ("pyoxigraph", "httpx"):
        import_extra(module, "graph")
    from haulage.exports.sidecars.graph_stores import OxigraphFolder, SparqlEndpoint  # an optional extra

    is_endpoint = location.lower().startswith(("http://", "https://"))
    return SparqlEndpoint(location, context.scratch) if is_endpoint else OxigraphFolder(location, writing)


def export_graph(location: str, subjects: TextSet | None, writer: SidecarWriter) -> None:
    """Adds the store's triples to the export: those about `subjects`, or else all."""
    graph, scratch_file, total = open_graph(location, writer.context), writer.scratch_file(), 0
    from haulage.exports.sidecars import triples  # an optional extra

    def counted() -> Iterator[Any]:
        nonlocal total
        for triple in triples.about(graph.triples(subjects), subjects):
            total += 1
            yield triple

    writer.context.progress.stage("graph", None)
    triples.write_turtle(counted(), scratch_file)
    if subjects and not total:
        raise HaulageError(
            f"no subject in {redact(location)} fits {', '.join(subjects.as_patterns()[:_EXAMPLES])}; "
            "correct --graph-subject, or drop --graph"
        )
    chosen = {"prefixes": sorted(subjects.prefixes), "subjects": sorted(subjects.exact)} if subjects else {}
    writer.add(scratch_file, _PATH, _KIND, triples=total, **chosen)


def verify_graph(
    store: Store, manifest: Manifest, request: Verify, damaged: Container[str], context: Context
) -> tuple[list[str], list[str]]:
    """Compares the export's graph with a store. Returns the differences, and notes for the summary.

    Only the user names the store: the manifest's URL is never contacted.
    """
    if not request.graph:
        is_expected = _has_graph(manifest) and (request.against is not None or request.loaded)
        return [], ["The graph was not compared; add --graph URL to compare it"] if is_expected else []
    file = _graph_file(manifest, store)
    if file.path in damaged:
        return [], ["The graph was not compared, since the export is damaged"]
    differences = _differences(store, manifest, request.graph, context, bool(request.loaded))
    if differences:
        return differences, []
    return [], [f"The graph store {'holds' if request.loaded else 'matches'} the export's graph"]


def _differences(
    store: Store, manifest: Manifest, location: str, context: Context, loaded: bool = False
) -> list[str]:
    """How the store differs from the export, within its subjects. `loaded` allows the store to hold more."""
    file = _graph_file(manifest, store)
    graph = open_graph(location, context)
    from haulage.exports.sidecars import triples  # an optional extra

    with triples.StoredTriples(graph, _subjects(file), context.scratch) as stored:
        sides = {
            "only in the export": triples.count_triples(stored.lacking(_exported(store, file)), _EXAMPLES)
        }
        if not loaded:
            sides["only in the store"] = triples.count_triples(stored.unmatched(), _EXAMPLES)
    return [
        f"{count(total, 'triple')} {side}, such as {'; '.join(examples)}"
        for side, (total, examples) in sides.items()
        if total
    ]


def graph_is_current(store: Store, manifest: Manifest, selected: ReadPlan, context: Context) -> bool:
    """Whether the read would give the graph that the export has."""
    if not selected.read.graph:
        return True
    same_subjects = _subjects(_graph_file(manifest, store)) == selected.subjects
    return same_subjects and not _differences(store, manifest, selected.read.graph, context)


def check_graph(selected: ReadPlan, context: Context) -> None:
    """Checks, before an import writes anything, that there is a graph to load and a store to take it."""
    if selected.read.graph:
        if not (source := selected.ability(HasManifest)):
            raise UsageError("--graph loads the graph of an export, and the source is not one")
        _graph_file(source.manifest, source.store)
        open_graph(selected.read.graph, context, writing=True).check()


def load_graph(selected: ReadPlan, context: Context) -> list[str]:
    """Adds the triples that the store lacks, so a rerun finishes an interrupted load. Returns summary lines."""
    source, location = selected.ability(HasManifest), selected.read.graph
    if not source or not _has_graph(source.manifest):
        return []
    if not location:
        return ["The export's graph was not loaded; add --graph URL to load it"]
    file = _graph_file(source.manifest, source.store)
    graph = open_graph(location, context, writing=True)
    from haulage.exports.sidecars import triples  # an optional extra

    context.progress.stage("graph", None)
    added, waiting = 0, list[Any]()
    with triples.StoredTriples(graph, _subjects(file), context.scratch) as stored:
        for component in stored.lacking(triples.about(_exported(source.store, file), selected.subjects)):
            added += len(component)
            if not context.runtime.dry_run:
                waiting += component  # whole, since a blank node means nothing outside its request
            if len(waiting) >= _TRIPLES_PER_WRITE:
                graph.add(waiting)
                waiting = []
    if waiting:
        graph.add(waiting)
    verb = "would add" if context.runtime.dry_run else "added"
    return [f"Graph: {verb} {count(added, 'triple')} to {redact(location)}"]


def _has_graph(manifest: Manifest) -> bool:
    return any(file.kind == _KIND for file in manifest.other_files)


def _graph_file(manifest: Manifest, store: Store) -> OtherFile:
    if not _has_graph(manifest):
        raise HaulageError(f"the export {store.url()} holds no graph; drop --graph")
    return next(file for file in manifest.other_files if file.kind == _KIND)


def _subjects(file: OtherFile) -> TextSet | None:
    from haulage.scope.patterns import TextSet  # which a plain export never loads

    prefixes, exact = (frozenset(map(str, file.details.get(name, ()))) for name in ("prefixes", "subjects"))
    return TextSet(prefixes, exact) if prefixes or exact else None


def _exported(store: Store, file: OtherFile) -> Iterator[Any]:
    from haulage.exports.sidecars.triples import read_turtle  # an optional extra

    try:
        with store.open(file.path) as opened:
            yield from read_turtle(opened)
    except SyntaxError as error:
        raise DataError(f"{store.url(file.path)} is not valid Turtle: {error}") from None
