"""Where a cluster's workers leave rows for each other: with the job's destination, or at --exchange."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from haulage.errors import HaulageError
from haulage.execution.workers import Location
from haulage.formats import named_by
from haulage.job import Write
from haulage.job.options import to_plain
from haulage.storage import is_url, open_store
from haulage.storage.nodes import is_on_nodes
from haulage.storage.scratch import scratch_folder, scratch_path, sweep


@contextmanager
def exchange(job: Any, given: str | None) -> Iterator[Location | None]:
    """Give an empty place that is removed afterwards, or None if the job has none that workers could share."""
    steps = [step for stream in getattr(job, "streams", ()) for step in stream.steps]
    # The last, since an export that is complete clears its working files.
    write = next((step for step in reversed(steps) if isinstance(step, Write) and step.dest != "-"), None)
    location = given
    if write and not location:
        location = _beside(write)
    if not location:
        yield None
    elif not is_url(location):
        sweep(Path(location))
        with scratch_folder(scratch_path(location)) as folder:
            yield str(folder), {}
    else:
        credentials = write.dest_credentials if write and _bucket(write.dest) == _bucket(location) else {}
        # Two jobs cannot make the same write, so what is under its name once it is done was left by a kill.
        name = hashlib.sha256(str(to_plain(write) if write else uuid.uuid4()).encode()).hexdigest()[:16]
        ours = f"{location.rstrip('/')}/exchange-{name}"
        attempt = f"{ours}/{uuid.uuid4().hex}"
        try:
            yield attempt, credentials
        except BaseException:
            _remove(attempt, credentials)
            raise
        _remove(ours, credentials)


def _beside(write: Write) -> str:
    """Return a place for working files next to a write's destination."""
    if is_on_nodes(write.dest):
        return f"{write.dest.rstrip('/')}.partial"
    is_one_file = bool(named_by(write.dest)[0])
    if is_url(write.dest):
        folder = write.dest.rpartition("/")[0] if is_one_file else write.dest.rstrip("/")
        return f"{folder}/.haulage"
    folder = os.path.realpath(write.dest)
    return folder if write.loose and os.path.isdir(folder) else os.path.dirname(folder)


def _bucket(location: str) -> list[str]:
    return location.split("/")[:3]


def _remove(location: str, credentials: dict[str, str]) -> None:
    with suppress(HaulageError, OSError):  # the job's own outcome matters more
        store: Any = open_store(location, credentials)
        store.remove()
