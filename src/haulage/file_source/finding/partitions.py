"""Whether a table's files are those of only some of its partitions: Hive folders, or dated ones."""

import glob
import os
import re
from collections.abc import Iterable, Sequence

from haulage.file_source.finding.listed_file import ListedFile
from haulage.file_source.finding.listing import FileListing
from haulage.formats.reading.detection import names_format
from haulage.storage.local import LocalStore

_HIVE = re.compile(r"[^=]+=.*", re.DOTALL)
_DATED = re.compile(r"(?<![^\W_])(?:[^\W\d_]{1,2})?(?:19|20)\d\d(?:[01]\d(?:[0-3]\d)?)?(?!\d)")
_MONTH_OR_DAY = re.compile(r"(?i)[qw]?\d\d?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
_ANOTHER_VALUE = "\0"  # which only a wildcard matches


def limiting_partition(listing: FileListing, files: Sequence[ListedFile]) -> str | None:
    """Returns a partition that these files lie in, if the source would not name all that are beside it."""
    samples = {_real_folder(found): found for found in files if not found.file.label}
    for folder, found in samples.items():
        if step := _fixed_step(listing, found, folder):
            return step
    # An export says itself what it holds, wherever it is kept.
    plain = {folder: found for folder, found in samples.items() if not found.recorded}
    local = [folder for folder, found in plain.items() if _is_local(found)]
    return _beside_unread(listing, local)


def _fixed_step(listing: FileListing, found: ListedFile, real_folder: str) -> str | None:
    """A partition for which the source would take no other. Whether there are others does not matter."""
    steps = _path(found).split("/")
    for step in real_folder.split("/"):
        if _HIVE.fullmatch(step) and step not in steps:  # a link leads into it
            return step
    folders = steps if found.file.member else steps[:-1]
    dated = [] if _is_local(found) or found.recorded else _dated_places(folders)
    for place, step in enumerate(folders):
        if _HIVE.fullmatch(step):
            other = f"{step.partition('=')[0]}={_ANOTHER_VALUE}"
        elif place in dated and place > 2:  # past the bucket. What lies beside it may not be listed
            other = re.sub(r"\d", "0", step)
        else:
            continue
        if found.file.member and place == len(steps) - 1:
            other += ".zip"
        if not listing.names("/".join([*steps[:place], other, *steps[place + 1 :]])):
            return step
    return None


def _beside_unread(listing: FileListing, folders: Iterable[str]) -> str | None:
    """A partition beside which the disk has another, with data files that the source does not name."""
    patterns = dict(filter(None, map(_like_folders, folders)))
    if not patterns:
        return None
    named = [*listing.files, *(omission.found for omission in listing.omissions)]
    seen = set(map(_real_folder, named))
    for pattern, step in patterns.items():
        for other in glob.iglob(pattern):
            if os.path.realpath(other).replace(os.sep, "/") not in seen and _has_unseen_data(other, seen):
                return step
    return None


def _like_folders(folder: str) -> tuple[str, str] | None:
    """A glob for the folder in all partitions, and the name of its own. None if it is in no partition."""
    steps = folder.split("/")
    dated = _dated_places(steps)
    pattern, own = list(map(glob.escape, steps)), None
    for place, step in enumerate(steps):
        if _HIVE.fullmatch(step):
            pattern[place], own = glob.escape(step.partition("=")[0]) + "=*", own or step
        elif place in dated:
            is_year = _DATED.search(step)
            pattern[place], own = re.sub(r"\d", "[0-9]", pattern[place]) if is_year else "*", own or step
    return ("/".join(pattern), own) if own else None


def _dated_places(steps: Sequence[str]) -> list[int]:
    places: list[int] = []
    for place, step in enumerate(steps):
        if _DATED.search(step) or (place - 1 in places and _MONTH_OR_DAY.fullmatch(step)):
            places.append(place)
    return places


def _has_unseen_data(top: str, seen: set[str]) -> bool:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if not name.startswith((".", "_"))]
        is_seen = os.path.realpath(folder).replace(os.sep, "/") in seen
        if not is_seen and any(names_format(name) or name.endswith(".zip") for name in names):
            return True
    return False


def _is_local(found: ListedFile) -> bool:
    return isinstance(found.file.store, LocalStore)


def _path(found: ListedFile) -> str:
    """For a file in a zip file, that of the zip file."""
    return found.file.store.url(found.file.path).replace(os.sep, "/")


def _real_folder(found: ListedFile) -> str:
    path = os.path.realpath(_path(found)).replace(os.sep, "/") if _is_local(found) else _path(found)
    return path.rpartition("/")[0]
