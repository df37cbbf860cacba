"""The `jobs` command, which lists jobs, and watches or steers one."""

import argparse
from typing import Any

from haulage.errors import HaulageError, UsageError
from haulage.job.command import Command
from haulage.progress import Progress
from haulage.results import Result

_ACTIONS = ("list", "status", "wait", "cancel", "resume", "concurrency")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=_ACTIONS, default="list", help="Default: list.")
    parser.add_argument("id", nargs="?", metavar="ID", help="A job's id, or an end of it that no other has.")
    parser.add_argument("workers", nargs="?", metavar="N", type=int, help="For concurrency: tasks at once.")
    parser.add_argument("--detach", action="store_true", help="For resume: run in the background.")


def _run(values: dict[str, Any], progress: Progress) -> Result:
    # Imported here, since `haul --help` loads this module.
    from haulage.history.detached import detach_again
    from haulage.history.record import FinalStatus, JobRecord, list_jobs
    from haulage.history.run import run_again
    from haulage.history.running import RunningJob

    action = values["action"]
    expected = {"list": [], "concurrency": ["id", "workers"]}.get(action, ["id"])
    if expected != [name for name in ("id", "workers") if name in values]:
        raise UsageError(" ".join(["usage: haul jobs", action, *["ID", "N"][: len(expected)]]))
    if action == "list":
        return list_jobs()
    if action == "resume":
        record = JobRecord.find(values["id"])
        if values["detach"]:
            return detach_again(record)
        result = run_again(record, progress)
        return result.steps[0] if len(result.steps) == 1 else result
    job = RunningJob(values["id"])
    if action == "status":
        return job.status()
    if action == "wait":
        return FinalStatus(**vars(job.wait()))
    if (state := job.status().state) != "running":
        raise HaulageError(f"job {job.id} is not running: it is {state}")
    return job.cancel() if action == "cancel" else job.set_concurrency(values["workers"])


COMMANDS = [
    Command(
        "jobs",
        "List jobs; show, wait for, cancel or resume one, or change its concurrency.",
        "jobs status 20270102-031716-0a3f9c21",
        _run,
        add_arguments=_add_arguments,
    )
]
