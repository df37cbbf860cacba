"""Places that hold files, behind one protocol."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Protocol, cast

from haulage.storage.local import LocalStore


class Store(Protocol):
    """A picklable view of one folder. Paths are relative to it, with forward slashes.

    Failures are `OSError`s (`FileNotFoundError`, `FileExistsError`) or `HaulageError`s.
    """

    @property
    def kind(self) -> str:
        """What holds the files, which decides how they are published: disk, objects or nodes. Or else view."""

    def url(self, path: str = "") -> str:
        """Return the file's path or URL, as a user would write it."""

    def open(self, path: str) -> BinaryIO:
        """Open a file for reading. It is seekable."""

    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Open a new file for writing. If the block fails, the file is not there."""

    def list(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Yield the path and size of every file at any depth below `folder`, in no set order."""

    def delete(self, path: str) -> None:
        """Delete a file. One that is already gone is no error."""


def sha256_of(store: Store, path: str) -> str:
    """Read a file, and return its SHA-256 in hex."""
    with store.open(path) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def is_url(location: str) -> bool:
    """Whether the location begins with a scheme, such as `s3://`."""
    return bool(re.match(r"[a-z][a-z0-9+]+://", location, re.IGNORECASE))


def open_store(location: str, credentials: Mapping[str, str] | None = None) -> Store:
    """Return the store for the folder at a path or URL. Nothing is read or sent until it is used."""
    if not is_url(location):
        return LocalStore(location)
    # These are imported on use, since most jobs need neither and they are slow to load.
    if location.lower().startswith("localhost://"):
        from haulage.storage.nodes import NodeStore

        return NodeStore(location)
    from haulage.storage.objects import ObjectStore  # loads obstore

    return ObjectStore(location, credentials)
