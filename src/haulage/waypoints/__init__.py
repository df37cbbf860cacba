"""A waypoint: a folder that keeps one record for each key, whatever columns the records have."""

from pathlib import Path

from haulage.errors import UsageError

PREFIX = "waypoint:"
# The temporary metadata that a waypoint gives each record.
KEY, UPDATED = "#key", "#updated"


def folder_of(location: str) -> Path:
    if not (path := location.removeprefix(PREFIX)) or "://" in path:
        raise UsageError("a waypoint is a local folder, as in waypoint:state/tags")
    return Path(path)


def is_waypoint(location: object) -> bool:
    return isinstance(location, str) and location.startswith(PREFIX)
