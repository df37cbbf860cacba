"""Follows symbolic links that lead into an export, so that its files are known for what they are."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from haulage.exports.manifest import CHECKSUMS, MANIFEST
from haulage.file_source.finding.listed_file import ListedFile
from haulage.file_source.finding.listing import FileListing
from haulage.storage.local import LocalStore


def follow_links(listing: FileListing) -> None:
    """Replaces each path in the listing that leads into an export through a link with its real path."""
    real_folder = cache(os.path.realpath)

    @cache
    def exports_above(folder: str) -> frozenset[str]:
        """The real paths of the folders, from this one up, that may be exports."""
        parent = os.path.dirname(folder)
        is_top = parent == folder or folder.endswith("/..")  # what comes before .. is no parent
        above = frozenset() if is_top else exports_above(parent)
        if any(os.path.isfile(os.path.join(folder, name)) for name in (MANIFEST, CHECKSUMS)):
            return above | {real_folder(folder)}
        return above

    def hides_export(named: str, real: str) -> bool:
        """Whether the real folder lies in an export that the named one does not show."""
        return named != real and not exports_above(real) <= exports_above(named)

    def followed(found: ListedFile) -> ListedFile:
        file = found.file
        if file.label or not isinstance(file.store, LocalStore):
            return found
        path = file.store.url(file.path)
        folder, name = os.path.split(path)
        real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
        if not hides_export(folder, os.path.dirname(real)):
            return found
        return replace(found, file=replace(file, store=LocalStore(Path(real).parent), path=Path(real).name))

    listing.files = list({found.file.url: found for found in map(followed, listing.files)}.values())
    listing.omissions = [o if o.folder else replace(o, found=followed(o.found)) for o in listing.omissions]
    for number, location in enumerate(listing.locations):
        if "://" not in location.url and hides_export(location.url, real := os.path.realpath(location.url)):
            listing.locations[number] = replace(location, url=real)
