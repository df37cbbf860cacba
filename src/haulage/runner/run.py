"""Runs a job description."""

import os
import sys
import time

from haulage.execution.context import Context
from haulage.job import Job
from haulage.progress import Progress
from haulage.results import JobResult, Result

_SMALL_FILE = 8 << 20


def run_job(job: Job, watcher: Progress | None = None) -> JobResult:
    """Run a job's streams, and collect the result of each write or load."""
    result = JobResult()
    began = time.perf_counter()

    def report(step: Result) -> None:
        step.seconds = time.perf_counter() - began - result.seconds
        result.seconds += step.seconds
        result.steps.append(step)

    with Context(job.runtime, watcher) as context:
        # Loading the libraries leaves the other cores idle, so a worker may as well load its own meanwhile.
        if "pyarrow" not in sys.modules and not job.runtime.dry_run and _may_be_long(job):
            context.workers.start_early()
        from haulage.runner.pipeline import run_pipeline  # only now, for a quick start-up: it loads pyarrow

        run_pipeline(job, context, report)
    return result


def _may_be_long(job: Job) -> bool:
    sources = [stream.read.source for stream in job.streams if stream.read]
    return any(
        isinstance(source, str) and not (os.path.isfile(source) and os.path.getsize(source) < _SMALL_FILE)
        for source in sources
    )
