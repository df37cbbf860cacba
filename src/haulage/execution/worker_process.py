"""Workers that are other Python processes on this machine.

`multiprocessing` would import the user's script again, which needs a `__main__` guard.
"""

import importlib
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO

from haulage import progress
from haulage.errors import HaulageError
from haulage.execution.workers import Worker, WorkerPool
from haulage.process import launch, tune_process

_GRACE_SECONDS = 2  # for a stopped task to abort its upload and remove its file
_MOST_WORKERS = 8  # by default: each is a connection to someone's database
_shared = ExitStack()  # in a worker: what its tasks have in common


class ProcessPool(WorkerPool):
    """A `WorkerPool` of processes on this machine."""

    is_remote = False

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.default_size = min(cores or 1, _MOST_WORKERS)

    def new_worker(self) -> Worker:
        return ProcessWorker()

    def shared_location(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        pass


class ProcessWorker(Worker):
    """A child process that is sent pickled tasks, and answers with counts of rows and then an outcome."""

    def __init__(self) -> None:
        self.process = launch(__name__)
        self._killer: threading.Timer | None = None

    def prepare(self) -> None:
        self.call(_release)

    def call(self, task: Callable[[], Any]) -> Any:
        # These load pyarrow, which must wait until the first worker has been started.
        from haulage.execution.task_result import UNPICKLABLE, result_of
        from haulage.source import ConnectionRejected, RunLocally

        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        try:
            request = pickle.dumps(pickle.dumps(task))  # twice, so that only the worker's main thread imports
        except UNPICKLABLE:
            raise RunLocally from None
        try:
            requests.write(request)
            requests.flush()
            while isinstance(reply := pickle.load(replies), int):
                progress.advance(reply)
        except BaseException as error:
            self.stop()
            status = self.process.wait()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise HaulageError(
                    f"a worker process ended with status {status}. If memory ran out, use fewer --workers"
                ) from None
            raise
        try:
            return result_of(pickle.loads(reply))
        except ConnectionRejected:
            raise RunLocally from None

    def release(self) -> None:
        self.call(_release)

    def stop(self) -> None:
        if not self._killer:
            self._killer = threading.Timer(_GRACE_SECONDS, self.process.kill)
            self._killer.daemon = True
            self._killer.start()
            self.process.terminate()

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:  # closes the pipes, and waits
            pass
        self.process.wait()
        if self._killer:
            self._killer.cancel()


def serve() -> None:
    """The main function of a worker process: run tasks until the coordinator is gone."""
    tune_process()
    signal.signal(signal.SIGTERM, _unwind)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True).start()

    def send(reply: int | bytes) -> None:
        try:
            replies.write(pickle.dumps(reply))
            replies.flush()
        except BrokenPipeError:
            os._exit(1)

    progress.listener.set(send)
    try:
        from haulage.execution.task_result import outcome_of  # loads pyarrow, so it comes after the tuning

        importlib.import_module("haulage.plan.table_plan")  # which nearly every task needs
        while True:
            send(outcome_of(partial(pickle.loads, requests.get())))
    finally:
        os._exit(1)


def _release() -> None:
    """Close the connections that earlier tasks shared. Connecting for each part would cost a tenth of reading it."""
    from haulage.source import sharing_connections  # loads pyarrow, so it comes after the tuning

    _shared.close()
    _shared.enter_context(sharing_connections())


def _unwind(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[bytes]") -> None:
    """Queue the requests, and end this process the moment its coordinator is gone."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)
