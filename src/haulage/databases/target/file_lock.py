"""A lock file, by which imports take turns at a database that is a local file."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def try_file_lock(path: Path) -> BaseFileLock | None:
    """Take the lock, or return None if another import has it."""
    lock = FileLock(path, thread_local=False)
    with suppress(Timeout, FileNotFoundError), path.open("a") as file:
        lock.acquire(blocking=False)
        # Its holder removes the file, so a lock counts only if the file is still the one at the path.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return lock
    lock.release()
    return None


def release_file_lock(lock: BaseFileLock) -> None:
    """Remove the lock's file while it is still held, and then release it."""
    with suppress(OSError):
        os.unlink(lock.lock_file)
    lock.release()
