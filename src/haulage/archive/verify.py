"""Checks an export: its files first, and then its rows against a source or a target."""

from collections.abc import Container
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from haulage.archive import companions
from haulage.archive.export_source import stored_scan, why_not_comparable
from haulage.archive.integrity import Damage, find_damage
from haulage.archive.manifest import MANIFEST, DamagedManifest, Manifest, TableEntry, read_manifest, recorded
from haulage.archive.publish import as_published
from haulage.archive.publish.unfinished import RunView
from haulage.archive.selection import Selected, recorded_sql, select
from haulage.archive.trust import require_harmless
from haulage.archive.verify_result import TableReport, VerifyResult
from haulage.databases import back_end_of
from haulage.engine.compare.differences import compare
from haulage.engine.compare.matching import KINDS, Kind
from haulage.engine.context import Context
from haulage.engine.feed import Feed
from haulage.engine.write.partitioner import Partitioner
from haulage.engine.write.template import Template
from haulage.errors import HaulageError, UsageError
from haulage.job import Read
from haulage.job.scope import instant
from haulage.job.verify import Verify
from haulage.results import count, some
from haulage.source import Scan
from haulage.storage import Store, open_store
from haulage.values.clock import as_at

_DROPPED = "the source does not have this table"
_EXPORTED: tuple[Kind, ...] = ("changed", "extra")  # the differences that an exported row can have


def verify(request: Verify, context: Context) -> VerifyResult:
    store = open_store(request.export)
    try:
        manifest, text = read_manifest(store)
    except DamagedManifest as error:
        return VerifyResult(export=store.url(), damage=[Damage(MANIFEST, str(error))])
    store = as_published(store, manifest)
    notes = _unfinished(store)
    compares = request.against is not None or bool(request.loaded)
    damage = find_damage(store, manifest, text, context, text_contents=not compares)
    damaged = {item.path for item in damage}
    tables: list[TableReport] = []
    graph: list[str] = []
    if MANIFEST in damaged:
        notes += ["The rows were not compared, since the manifest cannot be trusted"] * compares
    elif request.against is not None:
        read = _recorded_read(manifest, request)
        if (then := _as_exported(read, manifest)) is not read:
            notes.append("The selection reads the clock, which was set to the time of the export")
        tables = _against_read(store, manifest, then, damaged, context)
    elif request.loaded:
        from haulage.archive.verify_loaded import check_loaded

        tables = check_loaded(store, manifest, request, damaged, context)
    if MANIFEST not in damaged:
        damage += companions.companion_damage(store, manifest, damaged, context)
        graph, graph_notes = companions.verify_graph(store, manifest, request, damaged, context)
        notes += graph_notes
    return VerifyResult(
        export=store.url(),
        files=sum(len(entry.files) for entry in manifest.tables),
        rows=sum(entry.rows for entry in manifest.tables),
        damage=damage,
        compared_with=("target" if request.loaded else "source") if compares else None,
        tables=tables,
        graph=graph,
        notes=notes,
    )


def is_current(store: Store, selected: Selected, context: Context) -> bool:
    """Whether the export is intact, and has the rows that the selection would give now."""
    manifest, text = read_manifest(store)
    if find_damage(as_published(store, manifest), manifest, text, context, text_contents=False):
        return False
    reports = _against(store, manifest, selected, ())
    tables_match = all(report.compared and not report.differs for report in reports)
    return tables_match and companions.is_current(store, manifest, selected, context)


def _unfinished(store: Store) -> list[str]:
    if not (isinstance(store, RunView) and store.hidden):
        return []
    return [
        f"An unfinished run has {count(len(store.hidden), 'file')} beside the export, perhaps with other rows. "
        "Run its command again before you hand the folder over"
    ]


def _recorded_read(manifest: Manifest, request: Verify) -> Read:
    """Only the user names what is contacted, and recorded SQL reaches a database only if it is harmless."""
    if manifest.cut.get("stepped"):
        raise UsageError(
            "a pipeline's steps made this export's rows, so the source alone cannot give them; "
            "run the pipeline again to check that the export is current"
        )
    read = recorded(Read, {**manifest.job.get("read", {}), "source": request.against})
    read = replace(read, graph=None, graph_subjects=(), source_credentials={}, trust_sql=request.trust_sql)
    dialect = _dialect(read)
    if dialect != "duckdb":  # in which an expression sees only its row, with no access to files
        for condition in filter(None, [read.where, *recorded_sql(read)]):
            require_harmless(condition, dialect, "the export's filter", request.trust_sql)
    if read.query:
        require_harmless(read.named_query[1], dialect, "the export's query", request.trust_sql, query=True)
    return read


def _dialect(read: Read) -> str:
    back_end = back_end_of(read.source) or "duckdb"
    return {"mssql": "tsql", "waypoint": "sqlite"}.get(back_end, back_end)


def _as_exported(read: Read, manifest: Manifest) -> Read:
    """Last week is the week before the export. A database's clock is that of its snapshot."""
    dialect = _dialect(read)
    columns = [column for entry in manifest.tables for column in entry.definition.columns]
    at = manifest.created if dialect == "duckdb" else manifest.snapshot.get("at") or manifest.created
    moment = datetime.fromisoformat(instant(at))

    def then(sql: str | None, dialect: str = dialect) -> str | None:
        return sql and as_at(moment, sql, dialect, columns)

    changes: dict[str, Any] = {name: then(getattr(read, name)) for name in ("where", "query", "scope")}
    changes["filter"] = then(read.filter, "duckdb")
    changes["rules"] = {name: replace(rule, where=then(rule.where)) for name, rule in read.rules.items()}
    is_same = all(getattr(read, name) == value for name, value in changes.items())
    return read if is_same else replace(read, **changes)


def _against_read(
    store: Store, manifest: Manifest, read: Read, damaged: Container[str], context: Context
) -> list[TableReport]:
    """A table or column that the job named, and that has since gone, is drift and no error."""
    while True:
        try:
            with select(read, context) as selected:
                return _against(store, manifest, selected, damaged)
        except HaulageError as error:
            tables = tuple(name for name in read.tables if not _is_unknown(name, error))
            exclude = tuple(name for name in read.exclude if not _is_unknown(name, error))
            if (tables, exclude) == (read.tables, read.exclude):
                raise
            if read.tables and not tables:
                return [TableReport(entry.name, False, problems=[_DROPPED]) for entry in manifest.tables]
            read = replace(read, tables=tables, exclude=exclude)


def _is_unknown(name: str, error: HaulageError) -> bool:
    spellings = (f"table {name!r}", f"column {name!r}", f"column {name.rpartition('.')[2]!r}")
    return "unknown " in str(error) and any(spelling in str(error) for spelling in spellings)


def _against(
    store: Store, manifest: Manifest, selected: Selected, damaged: Container[str]
) -> list[TableReport]:
    feeds = {feed.label: feed for feed in selected.feeds}
    if len(feeds) == len(manifest.tables) == 1 and not selected.source.filters:
        feeds = {manifest.tables[0].name: selected.feeds[0]}  # a file's table is named after the file
    reports = []
    for entry in manifest.tables:
        if not (feed := feeds.pop(entry.name, None)):
            reports.append(TableReport(entry.name, False, problems=[_DROPPED]))
        elif reason := why_not_comparable(entry, damaged):
            reports.append(TableReport(entry.name, False, notes=[f"not compared, since {reason}"]))
        else:
            reports.append(_compare_table(store, entry, feed))
    return [
        *reports,
        *(TableReport(label, False, problems=["the export does not have this table"]) for label in feeds),
    ]


def _compare_table(store: Store, entry: TableEntry, feed: Feed) -> TableReport:
    """Rows that match are proof, however they were chosen. A difference is none if chance may have made it."""
    kinds, notes = KINDS, []
    if not feed.selection.repeatable:
        if entry.rows == feed.selection.limit:
            kinds, notes = _EXPORTED, ["a limit with no order takes any rows, so the source may have more"]
        feed = feed.reselected(limit=None)
    report = _compare_feed(store, entry, feed, kinds)
    if not report.differs or report.problems or not (reason := feed.why_unrepeatable):
        return replace(report, notes=notes)
    note = f"not compared, since its selection cannot be repeated ({reason})"
    whole = feed.reselected(where=None, filter=None, limit=None)
    if not whole.why_unrepeatable:
        if (report := _compare_feed(store, entry, whole, _EXPORTED)).differs:
            return report
        note += ". The source has each exported row, but nothing shows that none is missing"
    return TableReport(entry.name, False, notes=[note])


def _compare_feed(store: Store, entry: TableEntry, feed: Feed, kinds: tuple[Kind, ...]) -> TableReport:
    template = entry.template
    carried = [island.expression for island in template.islands]
    try:
        return feed.consume(partial(_compare_scan, store, entry, template, kinds, feed.context), carried)
    except HaulageError as error:
        if not str(error).startswith("unknown column"):
            raise
        return TableReport(
            entry.name, False, problems=[f"the source lacks a column that the job uses: {error}"]
        )


def _compare_scan(
    store: Store,
    entry: TableEntry,
    template: Template,
    kinds: tuple[Kind, ...],
    context: Context,
    theirs: Scan,
) -> TableReport:
    table, their_names = entry.definition, theirs.table.visible().names
    shared = tuple(column for column in table.columns if column.name in their_names)
    lacking = {
        "source": [name for name in table.names if name not in their_names],
        "export": [name for name in their_names if name not in table.names],
    }
    key, report = table.key_columns, TableReport(entry.name)
    context.progress.stage(f"comparing {entry.name}", 2 * entry.rows)
    if shared:
        ours = stored_scan(store, entry, replace(table, columns=shared))
        partitioner = Partitioner(template, theirs.table) if template.islands else None
        found = compare(
            ours, theirs, key if set(key) <= set(their_names) else (), context, partitioner, kinds
        )
        report.record(found, [island.name for island in template.islands])
    report.problems = [
        f"the {side} lacks the columns {some(names)}" for side, names in lacking.items() if names
    ]
    return report
