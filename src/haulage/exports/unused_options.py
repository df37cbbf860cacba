"""Refuses the options of a write that would have no effect. A format refuses those of other formats itself."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from haulage.databases import back_end_of
from haulage.errors import UsageError
from haulage.exports.recorded_source import HasManifest
from haulage.exports.writer.table import TableWrite
from haulage.job.options import options_of
from haulage.job.write import Layout, Write
from haulage.selection import ReadPlan
from haulage.sink import is_one_file
from haulage.source import UNUSED_BY_DATABASES, UNUSED_BY_EXPORTS, IgnoresOptions
from haulage.storage import is_url


def refuse_ignored(write: Write, selected: ReadPlan, writes: Sequence[TableWrite]) -> None:
    """Refuse the first option that would have no effect on these tables."""
    problems = chain(_of_read(write, selected), _of_destination(write), _of_layouts(write, writes))
    if message := next(problems, None):
        raise UsageError(message)


def unused_read_options(selected: ReadPlan) -> set[str]:
    """The options that this kind of source has no use for. 0.2.0 accepted and recorded them."""
    if back_end_of(selected.read.source):
        return set(UNUSED_BY_DATABASES)
    if selected.ability(HasManifest):
        return set(UNUSED_BY_EXPORTS)
    source = selected.ability(IgnoresOptions)
    return source.unused_options() if source else set()


def _of_read(write: Write, selected: ReadPlan) -> Iterator[str]:
    """Options for plain files are refused earlier, when the source is opened."""
    read = selected.read
    if read.allow_secrets and not (read.scope or read.columns or selected.withheld.excluded):
        yield "--allow-secret goes with --scope, or with columns that are excluded or masked"
    for table, rule in read.rules.items():
        if (rule.null_time or rule.time_unit) and not read.time_columns:
            yield f"the rule for {table} says how to cut it by time, so it goes with --time-column"


def _of_destination(write: Write) -> Iterator[str]:
    if write.dest_credentials and not is_url(write.dest):
        yield f"dest_credentials are for an object store, and {write.dest} is not one"
    if write.dest == "-" and write.supersedes:
        yield "supersedes deletes files in a folder, so it does not go with standard output"
    if is_one_file(write) and (write.layouts or write.file_name):
        yield f"{write.dest} is one file, so it takes no layouts or file_name; name a folder"


def _of_layouts(write: Write, writes: Sequence[TableWrite]) -> Iterator[str]:
    if write.indexes and writes and not any(each.template.placeholders for each in writes):
        yield "--indexes lists the files of partitioned tables; add --partition-by, or a {column} to --path"
    if writes and not any(isinstance(each.layout, Write) for each in writes):
        for flag in _given(write, Layout).values():
            yield f"every table has a layout of its own, so {flag} applies to none; put it in their layouts"
    for each in writes:
        if each.layout.file_name and each.layout.file_names:
            yield "give file_name or file_names, not both"
        if each.template.names_files and (each.layout.file_name or each.layout.file_names):
            yield f"the path {each.layout.path} names the files, so it takes no file_name or file_names"


def _given(options: Any, group: type) -> dict[str, str]:
    """The group's options that do not have their defaults, each with its flag."""
    return {
        name: item.flags[0] if item.flags else name
        for name, item in options_of(group).items()
        if getattr(options, name) != item.default
    }
