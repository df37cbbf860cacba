"""start_export and start_import, for C3 AI's batch specs."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from haulage.api.jobs import start
from haulage.compat.c3.filter import Filter
from haulage.compat.c3.spec import BatchExportSpec, BatchImportSpec, PartiallyAppliedAction
from haulage.errors import explained
from haulage.history.record import JobStatus
from haulage.history.running import RunningJob
from haulage.job.parsers import path_as_text

__all__ = [
    "BatchExportSpec",
    "BatchImportSpec",
    "Filter",
    "PartiallyAppliedAction",
    "start_export",
    "start_import",
]
_STATES = {"done": "completed", "cancelled": "canceled", "dead": "failed"}


class BatchStatus(JobStatus):
    @property
    def status(self) -> str:
        """The state, as C3 AI spells it."""
        return _STATES.get(self.state, self.state)


class BatchJob(RunningJob):
    """A running job that also has C3 AI's methods."""

    setMaxConcurrency = RunningJob.set_concurrency

    def status(self) -> BatchStatus:
        return BatchStatus(**vars(super().status()))

    def get(self) -> SimpleNamespace:
        """Waits for the job to end. `.fileList.urls` are the files that it wrote."""
        self.result()
        return SimpleNamespace(id=self.id, fileList=SimpleNamespace(urls=self.status().urls))


def start_export(spec: BatchExportSpec | Mapping[str, Any], database: Any, **options: Any) -> BatchJob:
    """Begin the export that a spec describes, and return its job.

    `root` is the folder or store URL under which prefixes lie, and `actions` maps each `actionName` to its
    function. The other `options` are those of running.
    """
    return _start(BatchExportSpec.make(spec), database, **options)


def start_import(spec: BatchImportSpec | Mapping[str, Any], database: Any = None, **options: Any) -> BatchJob:
    """Begin the import that a spec describes, and return its job. The options are as for `start_export`."""
    return _start(BatchImportSpec.make(spec), database, **options)


def _start(
    spec: BatchExportSpec | BatchImportSpec,
    database: Any,
    root: str | os.PathLike[str] = ".",
    actions: Mapping[str, Any] | None = None,
    **options: Any,
) -> BatchJob:
    from haulage.compat.c3.jobs import Application

    with explained():
        job = Application(path_as_text(database), os.fspath(root), actions or {}).job(spec, options)
    running = start(job)
    return BatchJob(running.id, running._outcome)
