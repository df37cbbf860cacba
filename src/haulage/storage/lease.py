"""Keeps a second job out of a place in an object store, which has no lock that ends with a process.

The holder rewrites one object every few seconds. Others watch it and need no common clock.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

import msgspec

from haulage.errors import HaulageError
from haulage.storage.objects import Conflict, ObjectStore
from haulage.storage.workspace import InUse

BEAT_SECONDS = 5.0
_MISSED_BEATS = 6  # after which the holder counts as dead


class _Holder(msgspec.Struct):
    """The content of the lease's object."""

    machine: str
    process: int
    job: str
    beat: str = ""  # makes each version differ


class Lease:
    """Held while its block runs. Entering waits out a dead holder, and raises `InUse` if another job is alive."""

    def __init__(self, store: ObjectStore, path: str) -> None:
        self._store, self._path = store, path
        self._me = _Holder(_machine(), os.getpid(), uuid.uuid4().hex)
        self._ended, self._lock = threading.Event(), threading.RLock()

    def __enter__(self) -> Self:
        holder, version = self._read()
        deadline = time.monotonic() + BEAT_SECONDS * _MISSED_BEATS
        while holder and not _has_died(holder) and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 10)
            earlier, (holder, version) = holder, self._read()
            if holder and holder != earlier:
                raise InUse(
                    f"another job is writing to {self._store.url()}: "
                    f"process {holder.process} on {holder.machine.partition(' ')[0]}"
                )
        self._write(version)
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, suppress(HaulageError, OSError):  # one that stays behind lapses
            self._ended.set()
            if (holder := self._read()[0]) and holder.job == self._me.job:
                self._store.delete(self._path)

    def renew(self) -> None:
        """Rewrite the lease, or raise `InUse` if another job has taken it over."""
        with self._lock:
            holder, version = self._read()
            if not holder or holder.job != self._me.job:
                raise InUse(f"another job took over {self._store.url()} while this one was out of touch")
            self._write(version)

    def _keep_renewing(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            with suppress(HaulageError, OSError):  # the commit renews it too, and reports a failure
                self.renew()

    def _read(self) -> tuple[_Holder | None, dict[str, str | None] | None]:
        data, version = self._store.read(self._path)
        if data is None:
            return None, None
        try:
            return msgspec.json.decode(data, type=_Holder), version
        except msgspec.MsgspecError:
            raise HaulageError(
                f"{self._store.url(self._path)} is in the way, and Haulage did not make it"
            ) from None

    def _write(self, expected: dict[str, str | None] | None) -> None:
        self._me.beat = uuid.uuid4().hex
        try:
            self._store.put_if(self._path, msgspec.json.encode(self._me), expected)
        except Conflict:
            raise InUse(f"another job is writing to {self._store.url()}") from None


def _machine() -> str:
    """Name this machine and its process namespace: containers may share a host's name, and not its process ids."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.islink(namespace) else ''}"


def _has_died(holder: _Holder) -> bool:
    """Whether the holder was a process of this machine that has ended, so that a rerun need not wait."""
    if os.name == "nt" or holder.machine != _machine():
        return False
    try:
        os.kill(holder.process, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
