"""Runs a job in a process that outlives this one. The job goes there by a pipe, with its secrets."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from haulage.errors import HaulageError, UsageError, explained
from haulage.history.record import JobRecord
from haulage.history.run import on_started, run_again, run_new
from haulage.history.stored import Unrepeatable, decode_job, encode_job
from haulage.job import Job
from haulage.job.verify import Verification
from haulage.process import launch, tune_process
from haulage.results import Result
from haulage.secrets import known, remember, scrub


@dataclass(kw_only=True)
class Detached(Result):
    """What a function returns with `detach=True`, in place of its result: the `id` of the job that it started."""

    id: str

    def summary(self) -> list[str]:
        return [f"Started job {self.id}", f"Follow it with: haul jobs status {self.id}"]


def detach(job: Job | Verification) -> Detached:
    """Start a job in a process of its own."""
    stored = encode_job(replace(job, runtime=replace(job.runtime, detach=False)), with_secrets=True)
    try:
        decode_job(stored)
    except Unrepeatable as error:
        raise UsageError(f"the job cannot be detached, since {error}") from None
    return _spawn({"job": stored, "secrets": sorted(known)})


def detach_again(record: JobRecord) -> Detached:
    """Resume a job in a process of its own."""
    return _spawn({"resume": record.id})


def _spawn(request: dict[str, Any]) -> Detached:
    """Start the process, and return once it holds the record, so that the job never looks dead while it starts."""
    without_console = getattr(subprocess, "DETACHED_PROCESS", 0)
    process = launch(__name__, stderr=subprocess.DEVNULL, creationflags=without_console)
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps(request).encode())
    with process.stdout:
        reply = json.loads(process.stdout.readline() or "{}")
    threading.Thread(target=process.wait, daemon=True).start()  # or it would stay as a zombie
    if "id" not in reply:
        kind = UsageError if reply.get("exit_code") == UsageError.exit_code else HaulageError
        raise kind(reply.get("error", "the job's process ended before the job began"))
    if listener := on_started.get():
        listener(reply["id"])
    return Detached(id=reply["id"])


def serve() -> None:
    """Run the job that arrives on standard input. This is the detached process's main function."""
    tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = json.load(sys.stdin)
    replies = os.dup(1)
    os.dup2(2, 1)

    def reply(**content: Any) -> None:
        with suppress(OSError):  # nobody listens to more than the first
            os.write(replies, f"{json.dumps(content)}\n".encode())

    on_started.set(lambda id: reply(id=id))
    try:
        with explained():
            if "resume" in request:
                run_again(JobRecord.find(request["resume"]), None)
            else:
                for secret in request["secrets"]:
                    remember(secret)
                run_new(decode_job(request["job"]), None)
    except Exception as error:
        reply(error=scrub(str(error)), exit_code=getattr(error, "exit_code", 1))
