"""A working folder that is provably Haulage's own, and provably in use or abandoned."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from haulage.errors import HaulageError

MARKER = ".haulage-lock"


class InUse(HaulageError):
    """Another running job has the folder."""


class Workspace:
    """Creates and locks a working folder, or raises `InUse`.

    A marker file shows that Haulage made the folder. The lock on it ends with the process, however that ends.
    """

    def __init__(self, path: Path, mode: int = 0o777) -> None:
        self.path = path
        path.mkdir(mode, parents=True, exist_ok=True)
        if path.is_symlink() or (not (path / MARKER).exists() and any(path.iterdir())):
            raise HaulageError(
                f"{path} is in the way, and Haulage did not make it; move it or choose another place"
            )
        self._lock = FileLock(path / MARKER, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InUse(f"another job is writing to {path}") from None

    def clear(self) -> None:
        """Delete all that is in the folder but the marker."""
        for entry in self.path.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != MARKER:
                entry.unlink()

    def release(self) -> None:
        """Unlock the folder, and leave it for a later run."""
        self._lock.release()

    def remove(self) -> None:
        """Delete the folder. The marker goes last, so that a kill leaves a folder that the next run may remove."""
        self.clear()
        self.release()
        (self.path / MARKER).unlink(missing_ok=True)
        with suppress(OSError):  # another job may have taken it by now, to use or to remove
            self.path.rmdir()
