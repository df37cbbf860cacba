"""Runs a job that any front has built: to its end, in a thread, or in a process of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from haulage.errors import UsageError, explained
from haulage.history.run import on_started, run_new
from haulage.job import Job
from haulage.job.verify import Verification
from haulage.progress import Progress
from haulage.results import JobResult


def run_job(job: Job | Verification, progress: Progress | None = None) -> JobResult:
    """Run a job and return its result. With `detach`, the one step is a `Detached`, which has the job's id."""
    with explained():
        if job.runtime.detach and job.runtime.dry_run:
            raise UsageError("--dry-run keeps no record of its result, so it does not go with --detach")
        if job.runtime.detach:
            from haulage.history.detached import detach  # here, to keep start-up quick

            return JobResult(steps=[detach(job)])
        return run_new(job, progress)


def start_in_thread(call: Callable[[], Any], name: str) -> tuple[str, Future[Any]]:
    """Call a function that runs a job, and return once the job has begun: its id, and the call's outcome.

    An error from before the job began, such as a wrong option, is raised here. `name` is for messages.
    """
    job_id: Future[str] = Future()
    outcome: Future[Any] = Future()

    def run() -> None:
        on_started.set(job_id.set_result)
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # Exit hooks run last to first. This import registers the one that closes all thread pools,
    # which must run after the job has ended.
    import concurrent.futures.thread  # noqa: F401

    thread = threading.Thread(target=run, name="haulage-job", daemon=True)
    threading._register_atexit(thread.join)  # type: ignore[attr-defined]
    thread.start()
    wait([job_id, outcome], return_when=FIRST_COMPLETED)
    if not job_id.done():
        outcome.result()
        raise UsageError(f"{name} ran no job")
    return job_id.result(), outcome
