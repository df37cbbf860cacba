"""The write step: selected tables become an export, loose files, or one plain file."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from haulage import __version__
from haulage.coverage import Coverage
from haulage.databases import back_end_of
from haulage.errors import DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.execution.partitioning.segments import folded, segments
from haulage.execution.partitioning.template import Template, template_of
from haulage.exports import manifest as manifests
from haulage.exports.data_file import DataFile, without_run
from haulage.exports.manifest import CHECKSUMS, MANIFEST, README, Manifest, TableEntry
from haulage.exports.publish import export_folder, plain_files
from haulage.exports.publish.base import ExportPublication, PlainPublication
from haulage.exports.publish.disk import StandardOutput
from haulage.exports.publish.trial import Trial
from haulage.exports.readme import readme
from haulage.exports.result import ExportResult, TableResult
from haulage.exports.sidecars import check_sidecars, write_sidecars
from haulage.exports.unused_options import is_one_file, refuse_ignored, unused_read_options
from haulage.exports.update.changes import Changes, Version
from haulage.exports.update.extent import Extent, can_update
from haulage.exports.update.run import Update
from haulage.exports.writer.table import TableWrite, WrittenTable, write_tables
from haulage.formats.writing.base import Format
from haulage.job.file_output import FileOutput
from haulage.job.options import options_of, to_plain
from haulage.job.write import Layout, Write
from haulage.plan.origins import absent_columns
from haulage.plan.table_plan import TablePlan
from haulage.privacy.definitions import without_withheld_types
from haulage.results import some
from haulage.schema import Table, match_table
from haulage.secrets import redact
from haulage.selection import ReadPlan, counted_rows, self_contained
from haulage.sql.references import mentioned
from haulage.storage import Store, open_store

_NOT_PART_OF_THE_RESULT = {
    "dest",
    "overwrite",
    "update",
    "allow_removal",
    "dest_credentials",
    "source_credentials",
    "trust_sql",
}
Observer = Callable[[TableWrite, WrittenTable, Store], None]  # told of each table, and of the destination


def write_step(
    write: Write, selected: ReadPlan, context: Context, observe: Observer | None = None
) -> ExportResult:
    if back_end_of(write.dest) or write.dest.startswith("waypoint:"):
        raise UsageError(f"{redact(write.dest)} is a database; use haul import to load one")
    is_plain = is_one_file(write) or write.loose
    check_sidecars(write, selected, not is_plain, context)
    writes = [_one_file(write, selected)] if is_one_file(write) else _table_writes(write, selected)
    refuse_ignored(write, selected, writes)
    if is_plain:
        return _write_plain(write, selected, writes, context, observe)
    return _write_export(write, selected, writes, context, observe)


def _write_export(
    write: Write, selected: ReadPlan, writes: Sequence[TableWrite], context: Context, observe: Observer | None
) -> ExportResult:
    _require_restorable(each.format(each.plan.table(each.extra_expressions)) for each in writes)
    dest = open_store(write.dest, write.dest_credentials)
    is_dry = context.runtime.dry_run
    place = nullcontext(Trial(dest, context)) if is_dry else export_folder(dest)
    with place as publication:
        earlier = publication.earlier
        if earlier and not write.overwrite:
            _require_same_job(earlier, write, selected)
            if not write.update:
                _require_current(dest, write, selected.with_until(earlier.cut.until), context)
                result = ExportResult.of_manifest(dest, earlier, "current")
                result.left_out = list(dict.fromkeys([*result.left_out, *selected.catalog.unread]))
                return result
        updated = earlier if write.update else None
        update = Update(Version(dest, updated), selected, write, context) if updated else None
        extent = update.extent if update else Extent(selected, selected)
        if extent.read is not selected:
            writes = _table_writes(write, extent.read)
        if is_dry and not write.update:
            return ExportResult.planned(write.dest, writes, extent.read)
        if is_dry and not updated:
            added = {each.plan.label: Changes(added=counted_rows(each.plan)) for each in writes}
            return ExportResult.planned(write.dest, writes, extent.read).with_changes(added)
        pending = _resumed(writes, publication.begin(), updated)
        if update:
            pending = update.with_kept_rows(pending, publication.journal)
        written = _run(pending, publication, dest, context, observe)
        _require_restorable(table.format for table in written)  # a late value may have changed a type
        manifest = _manifest(write, extent.held, writes, written)
        manifest.run = publication.journal.run
        changes = {entry.name: Changes(added=entry.rows) for entry in manifest.tables}
        if update:
            changes = update.finish(Version(publication.store, manifest))
        if is_dry:
            return ExportResult.planned(write.dest, writes, extent.read, manifest).with_changes(
                changes, updated
            )
        write_sidecars(write, extent.held, manifest, publication.store, context)
        _describe(manifest, publication.store)
        publication.publish(manifest)
    kept = sum(file.kept for table in written for file in table.files)
    result = ExportResult.of_manifest(
        dest, manifest, "updated" if updated else "written", kept, selected.notes
    )
    return result.with_changes(changes, updated) if write.update else result


def _require_restorable(formats: Iterable[Format]) -> None:
    for format in formats:
        if format.unasked_loss:
            raise DataError(
                f"the export of {format.table.label} would not restore: {format.unasked_loss}, "
                "or write plain files with --loose"
            )


def _resumed(
    writes: Sequence[TableWrite], finished: dict[str, list[DataFile]], updated: Manifest | None
) -> list[TableWrite]:
    """With the files that each may keep: those of the export, and of unfinished runs."""
    for entry in updated.tables if updated else ():
        finished[entry.name] = [*entry.files, *finished.get(entry.name, ())]
    return [replace(w, earlier=files) if (files := finished.get(w.plan.label)) else w for w in writes]


def _write_plain(
    write: Write, selected: ReadPlan, writes: Sequence[TableWrite], context: Context, observe: Observer | None
) -> ExportResult:
    if write.update:
        raise UsageError("--update needs an export's manifest; name a folder, and drop --loose")
    if write.dest.lower().startswith("localhost://"):
        raise UsageError(
            "on the workers' own disks, files are written only as an export folder, not loose or single"
        )
    dest = open_store(
        (os.path.dirname(write.dest) or ".") if is_one_file(write) else write.dest, write.dest_credentials
    )
    if context.runtime.dry_run:
        return ExportResult.planned(write.dest, writes, selected)
    identity = str([(each.folder, each.template.texts, each.layout.file_name) for each in writes])
    place = (
        nullcontext(StandardOutput(context.spill_store()))
        if write.dest == "-"
        else plain_files(dest, identity, write.overwrite)
    )
    pattern = write.supersedes
    superseded = {path for path, _ in dest.list() if re.fullmatch(pattern, path)} if pattern else set()
    with place as publication:
        written = _run(writes, publication, dest, context, observe)
        files = [file for table in written for file in table.files]
        changed = publication.publish(files) or not files  # no rows is no sign of an earlier run
        for path in superseded - {file.path for file in files}:
            dest.delete(path)
            changed = True
    tables = [TableResult.of(table.table, table.files, dest) for table in written]
    if write.dest == "-":
        tables = [replace(table, files=["-"]) for table in tables]
    return ExportResult(
        dest=redact(write.dest),
        status="written" if changed else "current",
        tables=tables,
        left_out=selected.catalog.unread,
        notes=list(selected.notes),
    )


def _run(
    writes: Iterable[TableWrite],
    publication: ExportPublication | PlainPublication,
    dest: Store,
    context: Context,
    observe: Observer | None,
) -> list[WrittenTable]:
    def done(file: DataFile) -> None:
        if not context.runtime.dry_run:
            context.progress.file_done(dest.url(file.path))

    written = []
    for each, result in write_tables(writes, publication.store, publication.journal, done, context):
        written.append(result)
        if observe:
            observe(each, result, dest)
    paths = [file.path for table in written for file in table.files]
    _refuse_shared_paths(map(without_run, paths) if publication.journal.run else paths)
    return written


def _one_file(write: Write, selected: ReadPlan) -> TableWrite:
    if len(selected.tables) != 1:
        labels = some(feed.label for feed in selected.tables) or "none"
        raise UsageError(
            f"{write.dest} is one file, for one table; choose it with --table (there is {labels})"
        )
    if write.partition_by or write.path or write.is_capped:
        raise UsageError(f"{write.dest} is one file, so it cannot be partitioned or split; name a folder")
    if write.dest == "-":
        layout, template = replace(write, format=write.format or "csv"), Template()
    else:
        layout, template = write, Template((os.path.basename(write.dest),))
    return _table_write(selected, selected.tables[0], layout, template, "")


def _table_write(
    selected: ReadPlan, feed: TablePlan, layout: Layout, template: Template, folder: str
) -> TableWrite:
    """Every table's write is made here, so that none names a file or sheet after a withheld value."""
    write = TableWrite(feed, layout, template, folder)
    option = "--partition-by" if template.is_hive else "--path"
    expressions = {option: [placeholder.expression for placeholder in template.placeholders]}
    if layout.sheet_by:
        expressions["--sheet-by"] = [layout.sheet_by]
    selected.withheld.check_output(feed, selected.tables, expressions)
    return write


def _table_writes(write: Write, selected: ReadPlan) -> list[TableWrite]:
    """Each table has a folder of its name, unless a path is given for it alone."""
    labels = [feed.label for feed in selected.tables]
    absent = [item.name for item in selected.catalog.left_out]
    own = {match_table(name, [*labels, *absent]): layout for name, layout in write.layouts.items()}
    folders = segments([*labels, MANIFEST, CHECKSUMS, README])
    writes = []
    for feed in selected.tables:
        layout = own.get(feed.label, write)
        folder = folders[feed.label]
        if folder in (MANIFEST, CHECKSUMS, README):
            folder += "%"
        if layout.path and "{table}" in layout.path and "table" not in feed.stored.names:
            layout, folder = replace(layout, path=layout.path.replace("{table}", folder)), ""
        elif (layout.path and feed.label in own) or ((layout.path or write.loose) and len(labels) == 1):
            folder = ""
        try:
            writes.append(_table_write(selected, feed, layout, template_of(layout), folder))
        except HaulageError as error:
            raise type(error)(f"{feed.label}: {error}") if len(labels) > 1 else error from None
    return writes


def _recorded_job(write: Write, selected: ReadPlan) -> dict[str, dict[str, Any]]:
    groups = {"read": to_plain(selected.read), "write": to_plain(write)}
    return {
        group: {n: v for n, v in values.items() if n not in _NOT_PART_OF_THE_RESULT}
        for group, values in groups.items()
    }


def _require_same_job(earlier: Manifest, write: Write, selected: ReadPlan) -> None:
    ignored = {*_NOT_PART_OF_THE_RESULT, *unused_read_options(selected), "allow_secrets"}
    is_same_read = (
        can_update(earlier, selected, ignored)
        if write.update
        else selected.same_read(earlier.job.get("read", {}), ignored)
    )
    if not is_same_read or earlier.job.get("write") != _recorded_job(write, selected)["write"]:
        advice = "give the options in its manifest.json, or export to another folder"
        if not (earlier.spans or earlier.cut.until):  # such an export is kept for its old rows
            advice += ". --overwrite would discard it, with any rows that only it holds"
        raise HaulageError(f"{redact(write.dest)} holds the export of another job; {advice}")


def _require_current(dest: Store, write: Write, selected: ReadPlan, context: Context) -> None:
    from haulage.verification import is_current

    if not is_current(dest, selected, context):
        raise HaulageError(
            f"{redact(write.dest)} holds this job's export, but it is damaged or the source has changed since. "
            "See which with haul verify --against. It may hold rows that the source no longer has: export to "
            "another folder, or count what an update would remove with --update --dry-run"
        )


def _manifest(
    write: Write, selected: ReadPlan, writes: Sequence[TableWrite], written: Sequence[WrittenTable]
) -> Manifest:
    tables, lost_keys = self_contained([table.table for table in written])
    catalog = without_withheld_types(selected.catalog, selected.tables, tables)
    feeds = {feed.label: feed for feed in selected.tables}
    entries = [
        TableEntry(
            name=table.label,
            rows=sum(file.rows for file in result.files),
            encoding=_options_of_group(result.format.options, FileOutput),
            layout={
                n: v
                for n, v in _options_of_group(each.layout, Layout).items()
                if n not in options_of(FileOutput)
            },
            selection=feeds[each.plan.label].selection,
            coverage=feeds[each.plan.label].coverage,
            repeatable=not each.plan.why_unrepeatable,
            restorable=result.format.restorable,
            definition=_definition(table, each.plan),
            files=[msgspec.structs.replace(file, kept=False) for file in result.files],
        )
        for each, result, table in zip(writes, written, tables, strict=True)
    ]
    manifest = Manifest(
        format_version=manifests.FORMAT_VERSION,
        haulage_version=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        job=_recorded_job(write, selected),
        snapshot=selected.source.moment(),
        cut=selected.cut,
        left_out=(*catalog.left_out, *lost_keys),
        enums=catalog.enums,
        domains=catalog.domains,
        sequences=catalog.sequences,
        tables=entries,
    )
    _hide_listed_keys(manifest, selected)
    return manifest


def _hide_listed_keys(manifest: Manifest, selected: ReadPlan) -> None:
    """A scope's conditions list keys. `verify --against` makes them anew, so the manifest can do without."""
    cut = manifest.cut
    if not cut.owned:
        return
    telling = selected.withheld.listable(selected.tables, cut.time_columns)
    manifest.cut = cut = replace(cut, owned=dict(cut.owned))
    for entry in manifest.tables:
        conditions = filter(None, (entry.selection.where, cut.owned.get(entry.name)))
        if any(mentioned(condition, telling) for condition in conditions):
            entry.selection = replace(entry.selection, where=None)
            entry.coverage = Coverage("its rows were chosen by a column that is excluded or masked")
            cut.owned[entry.name] = None


def _definition(table: Table, feed: TablePlan) -> Table:
    """A column that one of the source's files lacks is padded with NULLs, which must overwrite nothing."""
    padded = absent_columns(feed, table)
    columns = (replace(c, inferred=False, partial=c.partial or c.name in padded) for c in table.columns)
    return replace(table, columns=tuple(columns))


def _options_of_group(options: Any, group: type) -> dict[str, Any]:
    return {name: value for name, value in to_plain(options).items() if name in options_of(group)}


def _refuse_shared_paths(paths: Iterable[str]) -> None:
    seen = set(map(folded, (MANIFEST, CHECKSUMS, README)))
    for path in paths:
        if folded(path) in seen:
            raise HaulageError(
                f"two files would have the path {path}; give each table's --path a folder of its own"
            )
        seen.add(folded(path))


def _describe(manifest: Manifest, store: Store) -> None:
    """The manifest comes last: where it is, the rest is."""
    manifest.other_files.append(manifests.add_file(store, README, readme(manifest).encode(), "readme"))
    text = manifest.to_json()
    manifests.add_file(store, CHECKSUMS, manifests.checksum_lines(manifest, text), "checksums")
    manifests.add_file(store, MANIFEST, text, "manifest")
