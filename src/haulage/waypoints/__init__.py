"""A waypoint: a folder that keeps one record for each key, whatever columns the records have."""

from pathlib import Path
from typing import TypeGuard

from haulage.errors import UsageError

PREFIX = "waypoint:"
# The temporary metadata that a waypoint gives each record.
KEY, UPDATED = "#key", "#updated"


def folder_of(location: str) -> Path:
    """The folder that a waypoint's location names."""
    if not (path := location.removeprefix(PREFIX)) or "://" in path:
        raise UsageError("a waypoint is a local folder, as in waypoint:state/tags")
    return Path(path)


def is_waypoint(location: object) -> TypeGuard[str]:
    """Whether a source or a target is a waypoint."""
    return isinstance(location, str) and location.startswith(PREFIX)


def is_same_waypoint(first: object, second: object) -> bool:
    """Whether two sources or targets are one waypoint."""
    return (
        is_waypoint(first)
        and is_waypoint(second)
        and folder_of(first).resolve() == folder_of(second).resolve()
    )
