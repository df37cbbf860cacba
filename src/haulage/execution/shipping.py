"""Packs a task for a worker on another machine: the one place where credentials may leave this one.

The job's credentials are extracted out of the pickle, and travel beside it whole or stripped. A task
that holds any other credential, or a path that the worker does not see, stays with the caller.
"""

import io
import os
import pickle
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from haulage.errors import HaulageError
from haulage.execution.task_result import UNPICKLABLE
from haulage.job.credentials import holds_known_secret, options_in, public_settings, unmasked
from haulage.secrets import redact
from haulage.source import RunLocally
from haulage.storage.workspace import MARKER

_WORKSPACE_DEPTH = 3  # how far below its marker a working folder's store may be
_ORDINARY = object()


class FolderNotShared(HaulageError):
    """A worker cannot see a working folder of the job."""


@dataclass
class Shipment:
    """A pickled task, with the values that travel beside it and the paths that its worker must see."""

    task: bytes = b""
    extracted: list[Any] = field(default_factory=list)  # None stands for a temporary folder
    probes: dict[str, str] = field(default_factory=dict)  # of each working folder, a file just made in it
    folders: dict[str, tuple[int, int] | None] = field(default_factory=dict)  # other paths, by `_identity`

    def unpack(self, worker: str) -> Callable[[], Any]:
        """On the worker: check that it sees the task's paths, and return the task."""
        for folder, probe in self.probes.items():
            if not os.path.exists(probe):
                raise FolderNotShared(
                    f"worker {worker} does not see {folder}. On a cluster, write to an object store, to a "
                    "folder that all machines share, or to each worker's own disk (localhost:///PATH)"
                )
        if any(_identity(path) != identity for path, identity in self.folders.items()):
            raise RunLocally
        self.extracted = [tempfile.gettempdir() if value is None else value for value in self.extracted]
        task: Callable[[], Any] = loads(self.task, self.extracted)
        return task

    def pack_reply(self, reply: Any) -> bytes:
        """Pickle an outcome. An extracted value goes back as its number, and so arrives whole."""
        numbers = {id(value): number for number, value in enumerate(self.extracted) if value is not None}
        return _dumps(reply, lambda value: numbers.get(id(value)))


class Packer:
    """Packs the tasks of one job."""

    def __init__(self, job: Any, scratch: Path, is_encrypted: bool) -> None:
        self._scratch = str(scratch)
        self._is_encrypted = is_encrypted
        self._probe_name = f".haulage-witness-{uuid.uuid4().hex}"
        self._locations: set[str] = set()
        self._settings: list[dict[str, str]] = []
        for _, declared, value in options_in(job):
            if declared.is_location and isinstance(value, str) and redact(value) != value:
                self._locations.add(value)
            elif declared.secret and isinstance(value, dict) and value:
                self._settings.append(value)

    @property
    def has_credentials(self) -> bool:
        """Whether the job's options hold any credentials."""
        return bool(self._locations or self._settings)

    def pack(self, task: Callable[[], Any]) -> tuple[Shipment, list[Any]]:
        """Return the task's shipment, and the original extracted values, for `loads` to put back in the reply."""
        shipment, originals = Shipment(), []

        def extract(value: Any) -> int | None:
            if isinstance(value, Path):
                self._note_path(value, shipment)
                sent = value
            elif isinstance(value, str | dict):
                sent = self._as_sent(value)
            else:
                return None
            if sent is _ORDINARY:
                return None
            originals.append(value)
            shipment.extracted.append(sent)
            return len(originals) - 1

        try:
            shipment.task = _dumps(task, extract)
        except UNPICKLABLE:
            raise RunLocally from None
        return shipment, originals

    def _as_sent(self, value: str | dict[Any, Any]) -> Any:
        """Return what travels in place of a value, or `_ORDINARY` if it stays in the pickle."""
        if isinstance(value, dict):
            if not any(settings.keys() == value.keys() and settings == value for settings in self._settings):
                return _ORDINARY
            return value if self._is_encrypted else public_settings(value)
        if value == self._scratch:
            return None
        if value in self._locations:
            sent = value if self._is_encrypted else unmasked(redact(value))
            if sent:
                return sent
            raise RunLocally
        if value.startswith(self._scratch) or (not self._is_encrypted and _holds_secret(value)):
            raise RunLocally
        return _ORDINARY

    def _note_path(self, path: Path, shipment: Shipment) -> None:
        """Record how the worker can tell that it sees the same path."""
        if path.is_relative_to(self._scratch) or not path.is_absolute():
            raise RunLocally
        places = [path, *path.parents]
        if workspace := next((p for p in islice(places, _WORKSPACE_DEPTH) if (p / MARKER).exists()), None):
            (workspace / self._probe_name).touch()
            shipment.probes[str(workspace)] = str(workspace / self._probe_name)
        else:
            shipment.folders[str(path)] = _identity(str(path))


def _holds_secret(text: str) -> bool:
    masked = redact(text)
    return masked != text and (holds_known_secret(text) or unmasked(masked) is not None)


def _identity(path: str) -> tuple[int, int] | None:
    """Return what tells a file from a copy at the same path on another disk, which may be out of date."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


class _ExtractingPickler(pickle.Pickler):
    """Writes a number in place of each object for which `extract` gives one."""

    def __init__(self, file: io.BytesIO, extract: Callable[[Any], int | None]) -> None:
        super().__init__(file)
        self._extract = extract

    def persistent_id(self, value: Any) -> int | None:
        return self._extract(value)


class _RestoringUnpickler(pickle.Unpickler):
    """Puts the extracted objects back, by their numbers."""

    def __init__(self, file: io.BytesIO, extracted: list[Any]) -> None:
        super().__init__(file)
        self._extracted = extracted

    def persistent_load(self, number: int) -> Any:
        return self._extracted[number]


def _dumps(value: Any, extract: Callable[[Any], int | None]) -> bytes:
    file = io.BytesIO()
    _ExtractingPickler(file, extract).dump(value)
    return file.getvalue()


def loads(data: bytes, extracted: list[Any]) -> Any:
    """Unpickle, putting the extracted values back."""
    return _RestoringUnpickler(io.BytesIO(data), extracted).load()
