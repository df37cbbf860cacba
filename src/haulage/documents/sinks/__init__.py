"""The load step for documents: into a table, a folder or MarkLogic."""

import os
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from haulage.coverage import ALL, Coverage, mixed
from haulage.databases import back_end_of, database_file, dialect_at
from haulage.databases.dialect import dialect_of
from haulage.databases.target import Address, connect_target
from haulage.documents.from_rows import make_documents
from haulage.documents.sinks.result import DocumentsResult
from haulage.documents.table import COLLECTIONS, DOC, PERMISSIONS, URI, holds_documents
from haulage.errors import DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.formats import named_by
from haulage.job.documents import Documents, MarkLogicOptions, is_marklogic
from haulage.job.load import Load
from haulage.job.read import Read
from haulage.plan.steps.lacking import lacking, partial_names
from haulage.plan.steps.pipe import ScanSource
from haulage.plan.steps.rowwise import reshaped
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.results import Result
from haulage.schema import JSON, Column, Table
from haulage.secrets import redact
from haulage.selection import ReadPlan
from haulage.source import EXCLUDED

_HARMLESS = ("--batch-size", "--thread-count", "--abort-on-write-failure")  # where all commits at once


def documents_step(load: Load, selected: ReadPlan, context: Context) -> Result:
    _check(load, selected)
    _refuse_overwriting_by_parts(load, selected)
    if back_end_of(load.target) or callable(load.target):
        return _into_table(load, selected, context)
    if is_marklogic(load.target):
        from haulage.documents.sinks.marklogic import into_marklogic as deliver
    else:
        from haulage.documents.sinks.folder import into_folder as deliver
    result = DocumentsResult(
        target=redact(load.target),
        mode=load.mode,
        tables=[],
        left_out=selected.catalog.unread,
        status="planned" if context.runtime.dry_run else "loaded",
    )
    deliver(load, lambda: make_documents(selected.tables, selected.read, load, context), result, context)
    return result


def _check(load: Load, selected: ReadPlan) -> None:
    target = load.target
    if not selected.tables:
        raise HaulageError("the source has no table to make documents of")
    if selected.read.graph:
        raise UsageError("--graph goes with an import of tables, not of documents")
    if load.key not in ((), (URI,)):
        raise UsageError("documents are keyed by URI; in place of --key id, give --uri-template '/{id}.json'")
    if not is_marklogic(target):
        for flag in load.given(MarkLogicOptions):
            if flag not in _HARMLESS:
                raise UsageError(f"{flag} needs MarkLogic as the target")
    if back_end_of(target) or callable(target):
        return
    if not isinstance(target, str) or target == "-" or (named_by(target)[0] and not is_marklogic(target)):
        raise UsageError("documents go to a database, a folder or MarkLogic; for one file, use haul export")
    if os.path.isfile(target):
        raise UsageError(f"{target} is a file; documents go to a database, a folder or MarkLogic")
    if load.mode not in ("add", "skip", "upsert"):
        raise UsageError(
            f"--mode {load.mode} needs one transaction, and {redact(target)} takes documents a few at a time; "
            "use add, skip or upsert"
        )
    taken = ["--mode", "--key", *load.given(Documents), *["--rejects"] * is_marklogic(target)]
    for flag in load.given(Load):
        if flag not in taken:
            raise UsageError(f"{flag} needs a table as the target")


def _partial_value(selected: ReadPlan) -> str | None:
    """A column that holds only a part of its source's value, so that each document is only a part too."""
    for feed in selected.tables:
        for column in feed.table().visible().columns:
            if column.partial and (column.type == JSON or pa.types.is_nested(column.type)):
                return column.name
    return None


def _refuse_overwriting_by_parts(load: Load, selected: ReadPlan) -> None:
    """A load of JSON into a table judges each document for itself. No other target is asked what it holds."""
    is_judged = callable(load.target) or (back_end_of(load.target) and not load.xml_root_name)
    if load.mode not in ("add", "skip") and not is_judged and (name := _partial_value(selected)):
        raise DataError(
            f"the input holds only a part of the column {name!r}, and its documents would overwrite whole ones. "
            "Load the whole column, or use --mode add or skip"
        )


def _into_table(load: Load, selected: ReadPlan, context: Context) -> Result:
    from haulage.load.sink import load_step

    read = selected.read
    documents = make_documents(selected.tables, read, load, context)
    table = replace(
        documents.table, name=selected.tables[0].stored.name if len(read.tables) == 1 else "documents"
    )
    if _makes_table(load, table):  # with room for what a later load may bring
        table = table.widened(Column(name, JSON) for name in (COLLECTIONS, PERMISSIONS))
    if dialect := dialect_at(load.target):
        table = dialect_of(dialect).definitions.document_table(table, URI, DOC)
    coverage = _coverage(selected, table)
    rows = replace(reshaped(documents, table.columns), table=table)
    for feed in selected.tables:
        if holds_documents(feed.table()):  # its columns are the documents' own
            rows = lacking(rows, partial_names(feed.table()))
    if _partial_value(selected):
        rows = lacking(rows, [DOC])
    if database_file(read.source):
        selected.source.close()  # it may be the target itself
    source = ScanSource(rows, stands_for=coverage)
    catalog = replace(source.catalog(), left_out=tuple(selected.catalog.unread))
    made = ReadPlan(
        Read(source=read.source), source, catalog, [TablePlan(source, rows.table, ScanSpec(), context)]
    )
    return load_step(load.for_tables(), made, context)


def _coverage(selected: ReadPlan, table: Table) -> Coverage:
    """No condition on a record can be stated for its document, so they stand for all or for unknown ones."""
    coverages = [feed.coverage for feed in selected.tables]
    if not all(coverage.is_all for coverage in coverages):
        return mixed(coverages, "they were made of only some records")
    omitted = [
        i
        for i in selected.catalog.left_out
        if i.kind == "table" or (i.reason == EXCLUDED and i.kind != "column")
    ]
    # Nothing says what other tables the source of a query has.
    is_query = any(feed.stored.query for feed in selected.tables)
    if not omitted and not is_query:
        return ALL
    if len(selected.read.tables) == 1:  # they get a table of their own
        return replace(ALL, only_as=table.label)
    if is_query:
        return Coverage("a query made them, and the table may hold the documents of other tables")
    return Coverage(f"no documents were made of {omitted[0].name}")


def _makes_table(load: Load, table: Table) -> bool:
    if callable(load.target) or load.rename or load.set or load.target_table:
        return False
    with closing(connect_target(Address(load.target, load.timeout, dry_run=True))) as target:
        target.locks.exclude_imports(placed := [target.catalog.placed(table)])
        return target.catalog.describe(placed) == [None]
