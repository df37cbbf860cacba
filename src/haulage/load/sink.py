"""The load step: any selected rows into a database, or to a function."""

import os
from dataclasses import replace
from functools import partial

from haulage.databases import back_end_of, database_file
from haulage.databases.target import Undefined
from haulage.errors import UsageError
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.exports.reading.source import ExportSource
from haulage.exports.reading.trust import vet_definitions
from haulage.exports.sidecars.graph import check_graph, load_graph
from haulage.job.load import Load
from haulage.job.options import to_plain
from haulage.load.import_result import ImportResult
from haulage.load.loader import Inputs, load_tables
from haulage.load.result import TableCounts
from haulage.load.vetted_coverage import vetted_coverage
from haulage.plan.cut import Cut
from haulage.plan.parts import counted, in_order
from haulage.results import Result
from haulage.secrets import redact
from haulage.selection import ReadPlan

__all__ = ["ImportResult", "load_step"]


def load_step(load: Load, selected: ReadPlan, context: Context) -> Result:
    for feed in selected.tables:
        selected.withheld.check_generated(feed, has_masks=False)
    if load.wants_documents:
        from haulage.documents.sinks import documents_step

        return documents_step(load, selected, context)
    if callable(load.target):
        return _call(load, selected, context)
    if not back_end_of(load.target):
        raise UsageError(
            f"{redact(str(load.target))} is no database: give a URL, or a path that ends in .sqlite, .sqlite3 "
            "or .db. To write files, use haul export"
        )
    check_graph(selected, context)
    is_untrusted = isinstance(selected.source, ExportSource) and not selected.read.trust_sql
    inputs = Inputs(
        selected.tables,
        selected.catalog,
        partial(vetted_coverage, selected),
        vet_definitions if is_untrusted else lambda catalog, dialect: None,
        _name_of(selected.read.source),
        not (selected.source.filters or isinstance(selected.source, ExportSource)),
        selected.cut
        or (selected.source.manifest.cut if isinstance(selected.source, ExportSource) else Cut()),
        selected.source.close if _is_one_file(selected.read.source, load.target) else None,
    )
    try:
        outcome = load_tables(load, inputs, context)
    except Undefined as error:
        if extensions := [item.name for item in selected.catalog.left_out if item.kind == "extension"]:
            raise Undefined(f"{error}. The source had the extensions {', '.join(extensions)}") from None
        raise
    creates = any(table.created for table in outcome.tables)
    return ImportResult(
        target=redact(load.target),
        status="planned" if context.runtime.dry_run else "loaded",
        mode=load.mode,
        tables=outcome.tables,
        rejects=load.rejects,
        left_out=[*outcome.left_out, *(selected.catalog.left_out if creates else selected.catalog.unread)],
        notes=[*outcome.notes, *load_graph(selected, context)],
    )


def _name_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        return "Python"
    return redact(str(source)) if "://" in str(source) else os.path.abspath(source)


def _is_one_file(source: object, target: str) -> bool:
    ours, theirs = database_file(source), database_file(target)
    return bool(ours and theirs and theirs.exists() and theirs.samefile(ours))


def _call(load: Load, selected: ReadPlan, context: Context) -> ImportResult:
    """The rows are set aside first, so that the function sees each once, and in their final types."""
    for name in to_plain(load).keys() - {"target", "buffer_rows"}:
        raise UsageError(f"{name} is for a database; a function takes the rows as they are")
    tables = []
    for feed in selected.tables:
        scan = feed.consume(lambda scan: spool(scan, context))
        names = scan.table.visible().names
        for batch in (
            ()
            if context.runtime.dry_run
            else counted(in_order(scan, feed.selection.order_by, context).batches())
        ):
            rows = batch.select(names).replace_schema_metadata({"table": feed.label})
            step = load.buffer_rows or max(len(rows), 1)
            for start in range(0, len(rows), step):
                load.target(rows.slice(start, step))
        tables.append(TableCounts(feed.label, rows=scan.rows or 0, inserted=scan.rows or 0))
    result = ImportResult(
        target=getattr(load.target, "__name__", "a function"), tables=tables, left_out=selected.catalog.unread
    )
    return replace(result, status="planned") if context.runtime.dry_run else result
