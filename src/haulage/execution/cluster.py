"""Runs tasks on a Dask cluster, which decides where each one goes and repeats those of a dead worker."""

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from haulage import __version__, progress
from haulage.errors import Cancelled, HaulageError, UsageError, import_extra
from haulage.execution.shipping import Packer, Shipment, loads
from haulage.execution.task_result import outcome_of, result_of
from haulage.job.credentials import current_job
from haulage.source import RunLocally

distributed = import_extra("distributed", "cluster")

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60  # how long a job waits for a cluster that has no worker
_STOP_SECONDS = 30
_PROCESS = uuid.uuid4().hex


class Cluster:
    def __init__(self, where: Any, scratch: Path) -> None:
        """`where` is a scheduler's address, or a Dask client or cluster."""
        self._is_own = not isinstance(where, distributed.Client)
        self.client = _connect(where) if self._is_own else where
        try:
            if self.client.asynchronous:
                raise UsageError("cluster= takes a blocking Dask client, or the scheduler's address")
            self.threads = self.wait_for_workers()
            self.is_encrypted = self.ask(self.client.run_on_scheduler, _speaks_only_tls)
        except BaseException:
            self.close()
            raise
        self.packer = Packer(current_job.get(), scratch, self.is_encrypted)

    def ask(self, call: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        try:
            if self.client.status != "running":
                raise OSError(f"the client is {self.client.status}")
            return call(*arguments, **settings)
        except ImportError as error:
            raise HaulageError(f"the Dask scheduler needs Haulage installed too: {error}") from None
        except OSError as error:
            raise HaulageError(f"lost the connection to the Dask scheduler: {error}") from None

    def wait_for_workers(self, stopped: Callable[[], bool] = lambda: False) -> int:
        """How many threads they have."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (threads := sum(self.ask(self.client.nthreads).values())) and not stopped():
            if time.monotonic() > deadline:
                raise HaulageError(f"the cluster has had no worker for {WORKERLESS_SECONDS} s; start one")
            progress.advance(0)
            time.sleep(0.1)
        return int(threads)

    def seat(self) -> "_Seat":
        return _Seat(self)

    def close(self) -> None:
        if self._is_own:
            # A client that has lost its scheduler logs a traceback as it closes, on top of the job's error.
            log = logging.getLogger("distributed.client")
            was_disabled, log.disabled = log.disabled, True
            try:
                self.client.close()
            finally:
                log.disabled = was_disabled


class _Seat:
    """Room for one task at a time on the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._stopped = False
        self._news = threading.Event()

    def prepare(self) -> None:
        pass

    def call(self, task: Callable[[], Any]) -> Any:
        cluster, client = self.cluster, self.cluster.client
        shipment, originals = cluster.packer.pack(task)
        request = _Opaque((__version__, _PROCESS, pickle.dumps(shipment)))
        future = cluster.ask(client.submit, _run, request, key=f"haulage-{uuid.uuid4().hex}")
        try:
            self._wait(future)
            worker, rows, reply = cluster.ask(future.result)
        except distributed.KilledWorker:
            raise HaulageError(
                "one task ended several Dask workers in turn. If they ran out of memory, raise their "
                "--memory-limit or lower --memory"
            ) from None
        except distributed.CancelledError as error:
            raise HaulageError(f"the cluster dropped a task: {error}") from None
        except ImportError as error:
            raise HaulageError(f"each Dask worker needs Haulage installed: {error}") from None
        except BaseException:
            self._recall(future)
            raise
        try:
            result = result_of(loads(reply, originals))
        except HaulageError as error:
            if worker not in str(error):
                is_stripped = not cluster.is_encrypted and cluster.packer.has_credentials
                advice = ", which finds credentials only in its own environment without TLS" * is_stripped
                error.args = (f"{error} (on worker {worker}{advice})", *error.args[1:])
            raise
        progress.advance(rows)
        return result

    def rest(self) -> None:
        """Its tasks share nothing, since they run wherever there is room."""

    def stop(self) -> None:
        self._stopped = True
        self._news.set()

    def close(self) -> None:
        pass

    def _wait(self, future: Any) -> None:
        future.add_done_callback(lambda _: self._news.set())
        while not future.done():
            if self._stopped:
                raise Cancelled("the task is no longer needed")
            if not self._news.wait(1):
                self.cluster.wait_for_workers(lambda: self._stopped)
            self._news.clear()

    def _recall(self, future: Any) -> None:
        """Dask cannot interrupt a task, so wait until it has noticed, and writes no more."""
        cluster, deadline = self.cluster, time.monotonic() + _STOP_SECONDS
        with suppress(HaulageError):
            cluster.ask(future.cancel)
            while time.monotonic() < deadline:
                if not any(cluster.ask(cluster.client.run, _has, future.key, on_error="ignore").values()):
                    return
                time.sleep(0.05)


class _Opaque:
    """Dask neither searches this for its keys, nor shows its content in a log."""

    def __init__(self, content: tuple[str, str, bytes]) -> None:
        self.content = content


class _Client(distributed.Client):  # type: ignore[name-defined,misc]
    """Closes at once if it cannot connect.

    Dask would leave its thread running, and leave closing to the garbage collector. That deadlocks if it
    happens while the next client starts.
    """

    def start(self, **settings: Any) -> None:
        try:
            super().start(**settings)
        except BaseException:
            try:
                self.close()
            finally:
                self._loop_runner.stop()  # which `close` skips after a refused connection
            raise


def _connect(where: Any) -> Any:
    if not (":" in where if isinstance(where, str) else hasattr(where, "scheduler_address")):
        raise UsageError(f"--cluster {where!r}: expected a Dask scheduler's address, such as tcp://host:8786")
    try:
        return _Client(where, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--cluster {where}: {error}") from None
    except (OSError, TypeError, RuntimeError) as error:
        raise HaulageError(f"cannot connect to the Dask scheduler at {where}: {error}") from None


def _speaks_only_tls(dask_scheduler: Any) -> bool:
    """A task goes from the caller to a worker only by connections that both of them made to the scheduler."""
    return all(listener.listen_address.startswith("tls://") for listener in dask_scheduler.listeners)


def _has(key: str, dask_worker: Any) -> bool:
    return key in dask_worker.state.tasks


def _run(request: _Opaque) -> tuple[str, int, bytes]:
    """On a worker. Returns its name, the rows done and the packed outcome."""
    version, origin, packed = request.content
    worker = distributed.get_worker()
    name, state, done = str(worker.name), worker.state.tasks[worker.get_current_task()], 0
    if version != __version__:
        raise ImportError(f"worker {name} has version {__version__}, and this job {version}")

    def listen(rows: int) -> None:
        nonlocal done
        done += rows
        if state.state == "cancelled":  # as it also is once the job's process has died
            raise Cancelled("the task is no longer needed")

    def unpack() -> Callable[[], Any]:
        if origin == _PROCESS:  # a worker's threads would all read through the job's one connection
            raise RunLocally
        listen(0)
        return shipment.unpack(name)

    shipment: Shipment = pickle.loads(packed)
    token = progress.listener.set(listen)
    try:
        reply = outcome_of(unpack, shipment.pack_reply)
    finally:
        progress.listener.reset(token)
    return name, done, reply
