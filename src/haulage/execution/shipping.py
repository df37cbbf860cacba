"""Packs a task for a worker on another machine: the one place where credentials may leave this one.

The job's credentials are lifted out of the pickle, and travel beside it whole or stripped. A task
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


@dataclass
class Shipment:
    """What a worker gets."""

    task: bytes = b""
    lifted: list[Any] = field(default_factory=list)  # None stands for a temporary folder
    witnesses: dict[str, str] = field(default_factory=dict)  # of each working folder, a file just made in it
    folders: dict[str, tuple[int, int] | None] = field(default_factory=dict)  # other paths, by `_identity`

    def unpack(self, worker: str) -> Callable[[], Any]:
        for folder, witness in self.witnesses.items():
            if not os.path.exists(witness):
                raise HaulageError(
                    f"worker {worker} does not see {folder}. On a cluster, write to an object store, to a "
                    "folder that all machines share, or to each worker's own disk (localhost:///PATH)"
                )
        if any(_identity(path) != identity for path, identity in self.folders.items()):
            raise RunLocally
        self.lifted = [tempfile.gettempdir() if value is None else value for value in self.lifted]
        task: Callable[[], Any] = loads(self.task, self.lifted)
        return task

    def pack_reply(self, reply: Any) -> bytes:
        """What was lifted goes back by its number, and so arrives whole."""
        numbers = {id(value): number for number, value in enumerate(self.lifted) if value is not None}
        return _dumps(reply, lambda value: numbers.get(id(value)))


class Packer:
    def __init__(self, job: Any, scratch: Path, is_encrypted: bool) -> None:
        self._scratch = str(scratch)
        self._is_encrypted = is_encrypted
        self._witness = f".haulage-witness-{uuid.uuid4().hex}"
        self._locations: set[str] = set()
        self._settings: list[dict[str, str]] = []
        for _, declared, value in options_in(job):
            if declared.is_location and isinstance(value, str) and redact(value) != value:
                self._locations.add(value)
            elif declared.secret and isinstance(value, dict) and value:
                self._settings.append(value)

    @property
    def has_credentials(self) -> bool:
        return bool(self._locations or self._settings)

    def pack(self, task: Callable[[], Any]) -> tuple[Shipment, list[Any]]:
        """Also returns what was lifted, as it was, for `loads` to put back in the reply."""
        shipment, originals = Shipment(), []

        def lift(value: Any) -> int | None:
            if isinstance(value, Path):
                self._note_path(sent := value, shipment)
            elif not isinstance(value, str | dict) or (sent := self._as_sent(value)) is _ORDINARY:
                return None
            originals.append(value)
            shipment.lifted.append(sent)
            return len(originals) - 1

        try:
            shipment.task = _dumps(task, lift)
        except UNPICKLABLE:
            raise RunLocally from None
        return shipment, originals

    def _as_sent(self, value: str | dict[Any, Any]) -> Any:
        if isinstance(value, dict):
            if not any(settings.keys() == value.keys() and settings == value for settings in self._settings):
                return _ORDINARY
            return value if self._is_encrypted else public_settings(value)
        if value == self._scratch:
            return None
        if value in self._locations:
            if sent := value if self._is_encrypted else unmasked(redact(value)):
                return sent
            raise RunLocally
        if value.startswith(self._scratch) or (not self._is_encrypted and _holds_secret(value)):
            raise RunLocally
        return _ORDINARY

    def _note_path(self, path: Path, shipment: Shipment) -> None:
        if path.is_relative_to(self._scratch) or not path.is_absolute():
            raise RunLocally
        places = [path, *path.parents]
        if workspace := next((p for p in islice(places, _WORKSPACE_DEPTH) if (p / MARKER).exists()), None):
            (workspace / self._witness).touch()
            shipment.witnesses[str(workspace)] = str(workspace / self._witness)
        else:
            shipment.folders[str(path)] = _identity(str(path))


def _holds_secret(text: str) -> bool:
    masked = redact(text)
    return masked != text and (holds_known_secret(text) or unmasked(masked) is not None)


def _identity(path: str) -> tuple[int, int] | None:
    """A copy at the same path on another disk, which may be out of date, has another."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


def _dumps(value: Any, lift: Callable[[Any], int | None]) -> bytes:
    class Pickler(pickle.Pickler):
        persistent_id = staticmethod(lift)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(data: bytes, lifted: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(lifted.__getitem__)

    return Unpickler(io.BytesIO(data)).load()
