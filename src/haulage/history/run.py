"""Runs a job under a record: a new one, or its own from an earlier attempt."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

from haulage.errors import HaulageError, UsageError, explained
from haulage.history.record import Record, jobs_folder, prune
from haulage.history.recorder import Recorder
from haulage.history.stored import Unrepeatable, load
from haulage.job import Job
from haulage.job.credentials import current_job
from haulage.job.verify import Verification
from haulage.progress import Progress
from haulage.reporting import reporting
from haulage.results import JobResult

# Set by whoever starts a job without waiting for it, and so needs its id.
announce: ContextVar[Callable[[str], None] | None] = ContextVar("announce", default=None)


def run_new(job: Job | Verification, watcher: Progress | None) -> JobResult:
    """A job that someone waits for can do without a record, as in a container with no writable home."""
    recorder = None
    if announce.get() or not job.runtime.dry_run:
        try:
            recorder = Recorder(Record.create(), job, watcher)
        except OSError as error:
            if announce.get():
                raise HaulageError(
                    f"cannot keep the job's record in {jobs_folder()}: {error.strerror}. "
                    "Set HAULAGE_HOME to a folder that you can write"
                ) from None
    with reporting():
        return _run_recorded(job, recorder) if recorder else _perform(job, watcher)


def run_again(record: Record, watcher: Progress | None) -> JobResult:
    """Changes to the job's folder, so it is for a process that has nothing else to do."""
    if record.status(in_full=False).state == "running" or not record.lock(seconds=1):
        raise UsageError(f"job {record.id} is still running")
    try:
        status = record.saved("status")
        if status["state"] == "done":  # a second run of --mode append would add its rows again
            raise UsageError(f"job {record.id} is done, so there is nothing to resume")
        try:
            job = load(record.saved("job"))
        except (Unrepeatable, TypeError, AttributeError) as error:
            raise UsageError(
                f"job {record.id} cannot be resumed from its record, since {error}. Run its command again"
            ) from None
        if status["workers_asked"] and not job.runtime.memory:
            job = replace(job, runtime=replace(job.runtime, workers=status["workers_asked"]))
        os.chdir(status["folder"])
        recorder = Recorder(record, job, watcher, status["attempt"] + 1)
    except BaseException:
        record.unlock()
        raise
    with reporting():
        return _run_recorded(job, recorder)


def _run_recorded(job: Job | Verification, recorder: Recorder) -> JobResult:
    def work(watcher: Progress) -> JobResult:
        if listener := announce.get():
            announce.set(None)  # a job that this one runs in turn is another matter
            listener(recorder.record.id)
        with suppress(OSError):
            prune()
        return _perform(job, watcher)

    return recorder.run(work)


def _perform(job: Job | Verification, watcher: Progress | None) -> JobResult:
    token = current_job.set(job)
    try:
        with explained():
            if isinstance(job, Verification):
                return _verify(job, watcher)
            from haulage.runner.run import run_job

            return run_job(job, watcher)
    finally:
        current_job.reset(token)


def _verify(job: Verification, watcher: Progress | None) -> JobResult:
    from haulage.execution.context import Context
    from haulage.verification import verify

    began = time.perf_counter()
    with Context(job.runtime, watcher) as context:
        result = verify(job.request, context)
    result.seconds = time.perf_counter() - began
    return JobResult(steps=[result], seconds=result.seconds)
