"""Runs tasks on a Dask cluster, which decides where each one goes and repeats those of a dead worker."""

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from haulage import __version__, progress
from haulage.errors import Cancelled, HaulageError, UsageError, import_extra
from haulage.execution.exchange import exchange
from haulage.execution.shipping import FolderNotShared, Packer, Shipment, loads
from haulage.execution.task_result import outcome_of, result_of
from haulage.execution.workers import Location, Worker, WorkerPool
from haulage.job.credentials import current_job
from haulage.job.runtime import Runtime
from haulage.source import RunLocally
from haulage.storage.nodes import cluster_client

distributed = import_extra("distributed", "cluster")

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60  # how long a job waits for a cluster that has no worker
_STOP_SECONDS = 30
_MOST_TASKS = 32  # at once, by default: each is a connection to someone's database
_PROCESS = uuid.uuid4().hex


class DaskPool(WorkerPool):
    """A `WorkerPool` on a Dask cluster."""

    is_remote = True

    def __init__(self, runtime: Runtime, scratch: Path) -> None:
        self._runtime, where = runtime, runtime.cluster  # a scheduler's address, or a Dask client or cluster
        self._earlier_client = cluster_client.get()
        self._is_own = not isinstance(where, distributed.Client)
        self.client = _connect(where) if self._is_own else where
        try:
            if self.client.asynchronous:
                raise UsageError("cluster= takes a blocking Dask client, or the scheduler's address")
            self.default_size = min(self.wait_for_workers(), _MOST_TASKS)
            self.is_encrypted = self.ask(self.client.run_on_scheduler, _speaks_only_tls)
        except BaseException:
            self.close()
            raise
        self.packer = Packer(current_job.get(), scratch, self.is_encrypted)
        cluster_client.set(self.client)  # so that `localhost://` names folders on its workers

    def ask(self, call: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        """Call a method of the client, and turn a lost connection into a message."""
        try:
            if self.client.status != "running":
                raise OSError(f"the client is {self.client.status}")
            return call(*arguments, **settings)
        except ImportError as error:
            raise HaulageError(f"the Dask scheduler needs Haulage installed too: {error}") from None
        except OSError as error:
            raise HaulageError(f"lost the connection to the Dask scheduler: {error}") from None

    def wait_for_workers(self, stopped: Callable[[], bool] = lambda: False) -> int:
        """Wait until the cluster has a worker, and return how many threads its workers have."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (threads := sum(self.ask(self.client.nthreads).values())) and not stopped():
            if time.monotonic() > deadline:
                raise HaulageError(f"the cluster has had no worker for {WORKERLESS_SECONDS} s; start one")
            progress.advance(0)
            time.sleep(0.1)
        return int(threads)

    def new_worker(self) -> Worker:
        return DaskWorker(self)

    def shared_location(self) -> AbstractContextManager[Location | None]:
        if self._runtime.dry_run:
            return nullcontext()
        return exchange(current_job.get(), self._runtime.exchange)

    def close(self) -> None:
        """Close the client, unless it is the user's own."""
        cluster_client.set(self._earlier_client)
        if self._is_own:
            # A client that has lost its scheduler logs a traceback as it closes, on top of the job's error.
            log = logging.getLogger("distributed.client")
            was_disabled, log.disabled = log.disabled, True
            try:
                self.client.close()
            finally:
                log.disabled = was_disabled


class DaskWorker(Worker):
    """Runs one task at a time on the cluster, on whichever of Dask's workers has room."""

    def __init__(self, cluster: DaskPool) -> None:
        self.cluster = cluster
        self._stopped = False
        self._wake = threading.Event()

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
            self._cancel(future)
            raise
        try:
            result = result_of(loads(reply, originals))
        except FolderNotShared:  # it names the worker already
            raise
        except HaulageError as error:
            place = f"on worker {worker}"
            if cluster.packer.has_credentials and not cluster.is_encrypted:
                place += ", which finds credentials only in its own environment without TLS"
            error.args = (f"{error} ({place})", *error.args[1:])
            raise
        progress.advance(rows)
        return result

    def release(self) -> None:
        """Do nothing: its tasks share no process."""

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def close(self) -> None:
        pass

    def _wait(self, future: Any) -> None:
        future.add_done_callback(lambda _: self._wake.set())
        while not future.done():
            if self._stopped:
                raise Cancelled("the task is no longer needed")
            if not self._wake.wait(1):
                self.cluster.wait_for_workers(lambda: self._stopped)
            self._wake.clear()

    def _cancel(self, future: Any) -> None:
        """Cancel a task. Dask cannot interrupt one, so wait until it has noticed, and writes no more."""
        cluster, deadline = self.cluster, time.monotonic() + _STOP_SECONDS
        with suppress(HaulageError):
            cluster.ask(future.cancel)
            while time.monotonic() < deadline:
                if not any(cluster.ask(cluster.client.run, _has, future.key, on_error="ignore").values()):
                    return
                time.sleep(0.05)


class _Opaque:
    """Wraps a request, so that Dask neither searches it for its keys nor shows it in a log."""

    def __init__(self, content: tuple[str, str, bytes]) -> None:
        self.content = content


class _SelfClosingClient(distributed.Client):  # type: ignore[name-defined,misc]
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
    has_address = ":" in where if isinstance(where, str) else hasattr(where, "scheduler_address")
    if not has_address:
        raise UsageError(f"--cluster {where!r}: expected a Dask scheduler's address, such as tcp://host:8786")
    try:
        return _SelfClosingClient(where, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--cluster {where}: {error}") from None
    except (OSError, TypeError, RuntimeError) as error:
        raise HaulageError(f"cannot connect to the Dask scheduler at {where}: {error}") from None


def _speaks_only_tls(dask_scheduler: Any) -> bool:
    """On the scheduler: whether every connection to it is encrypted. Tasks travel by no others."""
    return all(listener.listen_address.startswith("tls://") for listener in dask_scheduler.listeners)


def _has(key: str, dask_worker: Any) -> bool:
    return key in dask_worker.state.tasks


def _run(request: _Opaque) -> tuple[str, int, bytes]:
    """On a worker: run a task, and return the worker's name, the rows done and the packed outcome."""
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
