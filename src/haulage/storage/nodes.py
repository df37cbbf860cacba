"""One folder on the disk of each of a cluster's workers, seen as a single store.

A file is on the disk of whichever worker made it. Others fetch it from there through Dask.
"""

import asyncio
import errno
import io
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from haulage.errors import HaulageError, UsageError
from haulage.storage.local import LocalStore
from haulage.storage.transfer import Download

R = TypeVar("R")
SCHEME = "localhost://"
_CHUNK_BYTES = 4 << 20

cluster_client: ContextVar[Any] = ContextVar("cluster_client", default=None)  # of the job in this thread


def is_on_nodes(location: str) -> bool:
    """Whether the location names a folder on each worker's own disk."""
    return location.lower().startswith(SCHEME)


class NodeStore:
    """A `Store` whose files are spread over the workers' own disks."""

    kind = "nodes"

    def __init__(self, location: str) -> None:
        self.root = location[len(SCHEME) :].rstrip("/")  # as text, since it is no path of this machine
        if not self.root.startswith(("/", "./")) or self.root.endswith(("/.", "/..")):
            raise UsageError(
                f"{location}: name a folder as {SCHEME}/PATH or, from each worker's own folder, {SCHEME}./PATH"
            )
        self._found: dict[str, tuple[str, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeStore, (self.url(),)

    def url(self, path: str = "") -> str:
        """Return the file's path or URL."""
        return f"{SCHEME}{self.root}/{path}".rstrip("/")

    def open(self, path: str) -> BinaryIO:
        """Open a file on whichever worker has it."""
        full = f"{self.root}/{path}"
        if _is_in_worker() and os.path.isfile(full):
            return open(full, "rb")
        if path not in self._found:
            holders = [(worker, size) for worker, size in on_workers(_size, full).items() if size is not None]
            if not holders:
                raise FileNotFoundError(errno.ENOENT, "On none of the cluster's workers", self.url(path))
            self._found[path] = holders[0]
        worker, size = self._found[path]
        return io.BufferedReader(
            Download(size, lambda *span: memoryview(on_worker(worker, _read, full, *span)))
        )

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """Open a new file. It gets its name by a rename, so that a worker that dies leaves no part of it there."""
        full = f"{self.root}/{path}"
        draft = f"{self.root}/.{uuid.uuid4().hex}"
        if _is_in_worker():
            with LocalStore(".").create(draft) as file:
                yield file
            _rename(draft, full)
            return
        workers = sorted(client().nthreads())
        if not workers:
            raise HaulageError(f"the cluster has no worker to hold {self.url(path)}")
        worker = workers[hash(path) % len(workers)]
        with io.BufferedWriter(_RemoteWriter(worker, draft), _CHUNK_BYTES) as file:
            on_worker(worker, _append, draft, b"")
            yield cast(BinaryIO, file)
        on_worker(worker, _rename, draft, full)

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Yield the path and size of every file below `folder`."""
        listings = on_workers(files_in, self.root, folder).values()
        return iter({path: size for files in listings for path, size in files.items()}.items())

    def delete(self, path: str) -> None:
        """Delete a file, if it is there."""
        on_workers(_delete, f"{self.root}/{path}")

    def remove(self) -> None:
        """Remove the whole folder, which must be one that Haulage made."""
        on_workers(remove_tree, self.root)


class _RemoteWriter(io.RawIOBase):
    """Appends to a file on one worker's disk."""

    def __init__(self, worker: str, path: str) -> None:
        self.worker, self.path = worker, path

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data[:_CHUNK_BYTES])
        on_worker(self.worker, _append, self.path, chunk)
        return len(chunk)


def client() -> Any:
    """Return the Dask client of this job or, in a task, of its worker."""
    if found := cluster_client.get():
        return found
    if not _is_in_worker():
        raise UsageError(f"{SCHEME} names a folder on each worker of a cluster, so it needs --cluster")
    import distributed  # an optional extra

    return distributed.get_client()


def on_workers(function: Callable[..., R], *arguments: Any, only: Any = None) -> dict[str, R]:
    """Call a function on each worker, and return the results by address. It takes none of the threads for tasks."""
    try:
        results: dict[str, R] = client().run(_in_thread, function, arguments, workers=only)
    except OSError as error:
        raise HaulageError(f"on a worker's disk: {error}") from None
    return results


def on_worker(worker: str, function: Callable[..., R], *arguments: Any) -> R:
    """Call a function on the worker at that address."""
    if not _is_in_worker():
        return on_workers(function, *arguments, only=[worker])[worker]
    # What `Client.run` does, without the detour through the scheduler.
    from distributed.protocol.pickle import dumps  # an optional extra

    here = client()
    reply = here.sync(here.rpc(worker).run, function=dumps(_in_thread), args=dumps((function, arguments)))
    return cast(R, reply["result"])


async def _in_thread(function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
    return await asyncio.to_thread(function, *arguments)


def _is_in_worker() -> bool:
    """Whether this thread runs a task of a Dask worker's."""
    return hasattr(getattr(sys.modules.get("distributed.worker"), "thread_state", None), "execution_state")


def files_in(root: str, folder: str = "") -> dict[str, int]:
    """Return the size of each file below a local folder, by path."""
    return dict(LocalStore(root).list(folder))


def remove_tree(root: str) -> None:
    """Remove a local folder, and the `.partial` folder that holds it if that is then empty."""
    shutil.rmtree(root, ignore_errors=True)
    parent = Path(root).parent
    with suppress(OSError):
        if parent.suffix == ".partial":
            parent.rmdir()  # once it is empty


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def _read(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)


def _append(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)


def _rename(old: str, new: str) -> None:
    os.makedirs(os.path.dirname(new), exist_ok=True)
    os.replace(old, new)


def _delete(path: str) -> None:
    Path(path).unlink(missing_ok=True)
