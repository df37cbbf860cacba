"""A folder on a disk."""

import ctypes
import io
import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

_SYNC_THREADS = 16  # a journalling file system commits syncs that wait together as one
_MANY_FILES = 1000
_EAGER_BYTES = 256 << 10


class _EagerWriter(io.BufferedWriter):
    """Starts writing to the disk while the job runs, so that the sync at the end finds little left."""

    _sent = 0

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        if count > _EAGER_BYTES // 8 and (unsent := self.tell() - self._sent) > _EAGER_BYTES:
            os.posix_fadvise(self.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)  # does not wait
            self._sent += unsent
        return count


class LocalStore:
    """A `Store` on this machine's file system. With `will_sync`, its files are written through early."""

    kind = "disk"

    def __init__(self, root: str | Path, will_sync: bool = False) -> None:
        self._writer = _EagerWriter if will_sync and hasattr(os, "posix_fadvise") else io.BufferedWriter
        self.root = Path(root).absolute()

    def url(self, path: str = "") -> str:
        """Return the file's path or URL."""
        return self._full_path(path) if path else str(self.root)

    def open(self, path: str) -> BinaryIO:
        """Open a file for reading."""
        return open(self._full_path(path), "rb")

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """Open a new file for writing."""
        target = self._full_path(path)
        try:
            raw = io.FileIO(target, "xb")
        except (FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            self.delete(path)  # it may be a hard link to a published file
            raw = io.FileIO(target, "xb")
        try:
            with self._writer(raw) as file:
                yield file
        except BaseException:
            self.delete(path)
            raise

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Yield the path and size of every file below `folder`."""
        pending = [folder.strip("/")] if (self.root / folder).is_dir() else []
        while pending:
            parent = pending.pop()
            with os.scandir(self.root / parent) as entries:
                for entry in entries:
                    path = f"{parent}/{entry.name}" if parent else entry.name
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path)
                    else:
                        yield path, entry.stat(follow_symlinks=entry.is_file()).st_size

    def delete(self, path: str) -> None:
        """Delete a file, if it is there."""
        with suppress(FileNotFoundError):
            os.unlink(self._full_path(path))

    def _full_path(self, path: str) -> str:
        return os.path.join(self.root, path)


def sync(path: str | Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    if os.name == "nt" and os.path.isdir(path):
        return  # Windows cannot open a folder, and journals its names itself
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Iterable[str | Path]) -> None:
    """Flush many files or folders to the disk, in parallel."""
    paths = list(paths)
    if len(paths) > _MANY_FILES and sys.platform == "linux":
        # All of a file system at once is far quicker, but only a file's own sync is sure to report a failure.
        descriptor = os.open(paths[0], os.O_RDONLY)
        ctypes.CDLL(None).syncfs(descriptor)
        os.close(descriptor)
    shares = [paths[start::_SYNC_THREADS] for start in range(min(_SYNC_THREADS, len(paths)))]
    with ThreadPoolExecutor(_SYNC_THREADS) as threads:
        list(threads.map(lambda share: list(map(sync, share)), shares))


def sync_tree(root: Path) -> None:
    """Flush a folder and all that is in it to the disk."""
    sync_all(os.path.join(folder, name) for folder, _, files in os.walk(root) for name in ("", *files))
