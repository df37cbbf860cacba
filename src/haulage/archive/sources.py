"""Picks the back end for whatever a user names as a source. Each is imported on use."""

import pkgutil
from dataclasses import replace

from haulage.archive.manifest import has_manifest, refuse_headless
from haulage.archive.publish import refuse_unfinished
from haulage.databases import back_end_of, open_database
from haulage.engine.tasks.context import Context
from haulage.files import open_listed
from haulage.job.read import Read
from haulage.secrets import redact
from haulage.source import Source
from haulage.storage import open_store


def open_source(read: Read, context: Context, glance: bool = False) -> Source:
    """A `glance` reads a few rows, and so spares an export's checksums."""
    if isinstance(read.source, str):
        redact(read.source)  # which notes a password with spaces, in case an error quotes the source
    if back_end_of(read.source):
        return open_database(read)
    whole = replace(read, query=None, tables=()) if read.query else read
    source: Source
    if is_export(read):
        from haulage.archive.export_source import open_export

        source = open_export(whole, context, glance)
    elif opener := _opener(read):
        source = pkgutil.resolve_name(opener)(whole, context)
    else:
        from haulage.archive.listed_exports import ListedExports
        from haulage.files.finding.listing import Listing

        listed = ListedExports(Listing(read, context.scratch))
        if not listed.whole:
            return open_listed(listed.listing, context.run, listed.checked_parts(context, glance))
        source = listed.open_whole(whole, context, glance)
    if read.query:
        from haulage.files.query import query_over

        return query_over(source, read, context.scratch)
    return source


def is_export(read: Read) -> bool:
    """Refuses a folder that holds only part of one."""
    if not isinstance(read.source, str) or read.source == "-" or read.source.startswith("marklogic://"):
        return False
    if has_manifest(store := open_store(read.source, read.source_credentials)):
        return True
    refuse_unfinished(store)
    refuse_headless(store)
    return False


def _opener(read: Read) -> str | None:
    """None for plain files."""
    location = read.source
    if isinstance(location, str) and location.startswith("marklogic://"):
        return "haulage.documents.marklogic:open_source"
    paths = location if isinstance(location, list | tuple) and location else [location]
    is_files = all(isinstance(path, str) or hasattr(path, "__fspath__") for path in paths)
    return None if is_files else "haulage.engine.read.objects:ObjectSource"
