"""Turns the rows of any plans into one scan of documents, each with a URI of its own.

Every record is read, checked and set aside first, so that a target sees nothing of a bad input.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, to_numpy
from haulage.documents.conform import Shape, widen
from haulage.documents.making import DocumentPart, Maker, survey
from haulage.documents.records import DIGEST, Form, RecordPart, RecordReader, digests, place
from haulage.documents.table import DOC, URI, holds_documents
from haulage.documents.uris import OCCURRENCE, UNRESOLVED, UriRule
from haulage.errors import DataError, UsageError
from haulage.execution.context import Context
from haulage.execution.sorting.repeats import find_repeats, marked, row_at
from haulage.execution.spill import spool
from haulage.formats.writing.markup import element_name
from haulage.job.documents import Documents, keeps_text
from haulage.job.file_input import FILE, LINE, RAW
from haulage.job.read import Read
from haulage.plan.parts import in_order, map_batches
from haulage.plan.table_plan import TablePlan
from haulage.results import count
from haulage.schema import JSON
from haulage.source import Scan
from haulage.sql.names import quote

_SUPERSEDED = "#superseded"
_warn = logging.getLogger("haulage").warning


def make_documents(plans: Sequence[TablePlan], read: Read, options: Documents, context: Context) -> Scan:
    _check(options)
    forms = [_form(plan, read) for plan in plans]
    rule = UriRule(options, has_uris="document" in forms)
    records = _records(plans, forms, rule, context)
    if options.reshapes and records.table.column(DOC).type != JSON:
        raise UsageError("some of these documents are not JSON, so they can only be loaded as they are")
    shape: Shape = {}
    if options.conform:
        context.progress.stage("finding keys", records.rows)
        for found in context.run([partial(survey, part) for part in records.parts]):
            widen(shape, found)
    if rule.uses_uuids:
        context.progress.stage("counting equal records", records.rows)
        repeats = find_repeats(records, partial(_identities, rule), context)
        records = marked(records, OCCURRENCE, ((r.positions, r.occurrences) for r in repeats), context)
    maker = Maker(options, rule, records.table, shape)
    documents = Scan(maker.table, [DocumentPart(part, maker) for part in records.parts], records.rows)
    if options.reshapes or rule.may_collide:
        context.progress.stage("making documents", records.rows)
        documents = spool(documents, context)
    if rule.may_collide:
        context.progress.stage("checking URIs", records.rows)
        documents = _distinct(documents, any(plan.selection.order_by for plan in plans), context)
    if options.uri_template and options.uri_template_warn_on_missing_field:
        uris = (batch[URI] for batch in documents.batches())
        if unresolved := sum(pc.match_substring(each, UNRESOLVED).true_count for each in uris):
            _warn(
                f"--uri-template lacked a value for {count(unresolved, 'record')}; their URIs have {UNRESOLVED}"
            )
    return documents


def _check(options: Documents) -> None:
    root = options.xml_root_name
    if root and options.json_root_name:
        raise UsageError("give --json-root-name or --xml-root-name, not both")
    if root and element_name(root) != root:
        raise UsageError(f"--xml-root-name takes a plain element name, which {root!r} is not")
    if options.xml_namespace and not root:
        raise UsageError("--xml-namespace goes with --xml-root-name")
    if options.uri_template:
        for name in ("uri_prefix", "uri_suffix", "uri_replace", "uri_include_file_path"):
            if getattr(options, name):
                _warn(f"--{name.replace('_', '-')} is ignored, since --uri-template makes the whole URI")


def _form(plan: TablePlan, read: Read) -> Form:
    stored = {column.name: column for column in plan.stored.columns}
    is_whole = not (plan.selection.columns or plan.selection.excluded) and keeps_text(
        replace(read, exclude=())
    )
    if RAW in stored and stored[RAW].source_type == "json" and is_whole:
        return "json"
    return "document" if FILE not in stored and holds_documents(plan.table()) else "row"


def _records(plans: Sequence[TablePlan], forms: Sequence[Form], rule: UriRule, context: Context) -> Scan:
    def set_aside(plan: TablePlan, form: Form, scan: Scan) -> Scan:
        context.progress.stage(f"reading {plan.label}", scan.rows)
        scan = in_order(scan, plan.selection.order_by, context)
        reader = RecordReader(scan.table, form, rule.uses_uuids)
        return spool(
            replace(scan, table=reader.table, parts=[RecordPart(p, reader) for p in scan.parts]), context
        )

    scans = []
    for plan, form in zip(plans, forms, strict=True):
        origin = [quote(name) for name in (FILE, LINE) if name in plan.stored.names]
        if form == "json":
            plan = plan.reselected(columns=quote(RAW))
        scans.append(plan.consume(partial(set_aside, plan, form), origin))
        if scans[-1].table.columns != scans[0].table.columns:
            raise UsageError(
                f"{plans[0].label} and {plan.label} give different kinds of document; load each by itself with --table"
            )
    parts = [part for scan in scans for part in scan.parts]
    return Scan(scans[0].table, parts, sum(scan.rows or 0 for scan in scans))


def _identities(rule: UriRule, records: pa.RecordBatch) -> Numbers:
    """Where URIs tell files apart, each file counts for itself, whatever others are loaded with it."""
    if rule.making.uri_include_file_path and not rule.making.uri_template:
        return digests(rule.uris(records))
    return to_numpy(records[DIGEST], np.uint8, 16).reshape(-1, 16)


def _uris_and_contents(documents: pa.RecordBatch) -> Numbers:
    return np.hstack([digests(documents[URI]), digests(documents[DOC])])


def _distinct(documents: Scan, last_wins: bool, context: Context) -> Scan:
    """One document for each URI. Of equal ones, or with --order-by, the last is kept."""
    merged = 0

    def superseded() -> Iterator[tuple[Numbers, Numbers]]:
        nonlocal merged
        for repeats in find_repeats(documents, _uris_and_contents, context):
            if repeats.differs.any() and not last_wins:
                at = repeats.differs.argmax()
                first, second = (row_at(documents, int(p[at])) for p in (repeats.previous, repeats.positions))
                raise DataError(
                    f"two different records have the URI {first[URI][0].as_py()!r}: {place(first, 0)} and "
                    f"{place(second, 0)}. Tell them apart with --uri-template, or keep the last with --order-by"
                )
            merged += len(repeats.previous)
            yield repeats.previous, repeats.occurrences

    flagged = marked(documents, _SUPERSEDED, superseded(), context)
    if merged:
        _warn(
            f"{count(merged, 'record')} gave way to {'a later' if last_wins else 'an equal'} one with the same URI"
        )
    return replace(map_batches(flagged, documents.table, _current), rows=(documents.rows or 0) - merged)


def _current(documents: pa.RecordBatch) -> pa.RecordBatch:
    return documents.filter(pc.equal(documents[_SUPERSEDED], 0)).drop_columns(_SUPERSEDED)
