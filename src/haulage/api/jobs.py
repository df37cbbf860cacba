"""Runs a job that any front has built: to its end, or in the background."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any

import haulage
from haulage.errors import UsageError, explained, unknown
from haulage.history.run import announce, run_new
from haulage.job import Job
from haulage.job.verify import Verification
from haulage.progress import Progress
from haulage.results import JobResult

if TYPE_CHECKING:
    from haulage.history.running import RunningJob

_FUNCTIONS = {"export": "export", "import": "import_", "verify": "verify", "copy": "copy", "run": "run"}


def run_job(job: Job | Verification, progress: Progress | None = None) -> JobResult:
    """With `detach`, the result's one step is a `Detached`, which has the job's id."""
    with explained():
        if job.runtime.detach and job.runtime.dry_run:
            raise UsageError("--dry-run keeps no record of its result, so it does not go with --detach")
        if job.runtime.detach:
            from haulage.history.detached import detach

            return JobResult(steps=[detach(job)])
        return run_new(job, progress)


def start(what: Job | str | Callable[..., Any], *arguments: Any, **options: Any) -> "RunningJob":
    """Begin a job and return at once: `start("export", source, dest, order_by="ts")`.

    `what` is a command's name, its function (`haulage.export`) or a ready `Job`. The job runs in a
    thread, which a script waits for at its end. With `detach=True` it gets a process of its own.
    """
    from haulage.history.running import RunningJob

    if isinstance(what, str):
        if (name := _FUNCTIONS.get(what.rstrip("_"))) is None:
            raise UsageError(unknown("command", what, _FUNCTIONS))
        function = getattr(haulage, name)
    else:
        function, arguments = (run_job, (what, *arguments)) if isinstance(what, Job) else (what, arguments)
    began: Future[str] = Future()
    outcome: Future[Any] = Future()

    def run() -> None:
        announce.set(began.set_result)
        try:
            outcome.set_result(function(*arguments, **options))
        except BaseException as error:
            outcome.set_exception(error)

    _in_background(run)
    wait([began, outcome], return_when=FIRST_COMPLETED)
    if not began.done():
        outcome.result()
        raise UsageError(f"{what!r} ran no job")
    is_detached = what.runtime.detach if isinstance(what, Job) else options.get("detach")
    return RunningJob(began.result(), None if is_detached else outcome)


def _in_background(run: Callable[[], None]) -> None:
    import concurrent.futures.thread  # noqa: F401

    thread = threading.Thread(target=run, name="haulage-job", daemon=True)
    # Exit hooks run last to first, so the job ends before the import above closes all thread pools.
    threading._register_atexit(thread.join)  # type: ignore[attr-defined]
    thread.start()


def find_job(id: str) -> "RunningJob":
    """Any job that has a record, by the id that `haul jobs` shows."""
    from haulage.history.running import RunningJob

    return RunningJob(id)
