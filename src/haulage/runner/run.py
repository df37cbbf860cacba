"""Runs a job description."""

import os
import sys
import time

from haulage.execution.context import Context
from haulage.job import Job, Load, Read, Write
from haulage.progress import Progress
from haulage.results import JobResult, Result

_SMALL_FILE = 8 << 20


def run_job(job: Job, watcher: Progress | None = None) -> JobResult:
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
        from haulage.sources import open_read
        from haulage.waypoints import is_waypoint

        match [(stream.read, *stream.steps) for stream in job.streams]:
            case [(Read() as read, Write() as write)]:
                from haulage.exports.sink import write_step

                with open_read(read, context) as selected:
                    report(write_step(write, selected, context))
            case [(Read() as read, Load() as load)] if not (load.only_changed or is_waypoint(load.target)):
                from haulage.load.sink import load_step

                with open_read(load.reading(read), context) as selected:
                    report(load_step(load, selected, context))
            case _:
                from haulage.runner.pipeline import Pipeline

                Pipeline(job, context, report).run()
    return result


def _may_be_long(job: Job) -> bool:
    sources = [stream.read.source for stream in job.streams if stream.read]
    return any(
        isinstance(source, str) and not (os.path.isfile(source) and os.path.getsize(source) < _SMALL_FILE)
        for source in sources
    )
