"""Private folders that are gone when their job ends or, after a kill, when the next one starts."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from haulage.errors import HaulageError
from haulage.storage.workspace import MARKER, Workspace

_PREFIX = ".haulage-scratch-"
_NEW_SECONDS = 60


def scratch_path(parent: str | Path) -> Path:
    """Return a new name for a scratch folder in `parent`."""
    return Path(parent).absolute() / f"{_PREFIX}{uuid.uuid4().hex}"


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Create and lock a private folder, and remove it afterwards."""
    workspace = Workspace(path, 0o700)
    try:
        yield path
    finally:
        workspace.remove()


def sweep(parent: Path) -> None:
    """Remove the scratch folders that killed jobs left in `parent`."""
    for marker in parent.glob(f"{_PREFIX}*/{MARKER}"):
        with suppress(HaulageError, OSError):  # in use, or someone else's
            # Its owner may be between making the marker and locking it.
            if len(list(marker.parent.iterdir())) > 1 or time.time() - marker.stat().st_mtime > _NEW_SECONDS:
                Workspace(marker.parent).remove()
