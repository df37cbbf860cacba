"""What a running job has to work with: workers, scratch space and a share of memory."""

import logging
import os
import tempfile
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from haulage import progress, results
from haulage.errors import UsageError
from haulage.execution.scratch import scratch_folder, scratch_path, sweep
from haulage.execution.worker_process import WorkerProcess
from haulage.execution.workers import Workers
from haulage.job.credentials import current_job
from haulage.job.runtime import Runtime
from haulage.progress import Progress
from haulage.storage import Store, open_store

if TYPE_CHECKING:
    from haulage.execution.cluster import Cluster

WORKER_MEMORY = 226_000_000
_LIBRARIES_MEMORY = 130_000_000  # of each worker's, before it holds a row
_COPIES_OF_A_BUFFER = 5  # as read, sorted and encoded, with what the allocator keeps
_MOST_WORKERS, _MOST_ON_A_CLUSTER = 8, 32  # by default: each is a connection to someone's database


class Context:
    def __init__(self, runtime: Runtime, watcher: Progress | None = None) -> None:
        self.runtime = runtime
        self.progress = watcher or Progress()
        self.cleanup = ExitStack()  # runs when the job ends, after its workers have stopped
        self.cluster: Cluster | None = None
        self._scratch = scratch_path(runtime.temp_dir or tempfile.gettempdir())
        if runtime.memory and runtime.memory // (runtime.workers or 1) < _LIBRARIES_MEMORY + 20_000_000:
            raise UsageError("--memory must allow at least 150MB for each worker")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        most = min(cores, _MOST_WORKERS) if runtime.cluster is None else self._join_cluster()
        affordable = runtime.memory // WORKER_MEMORY if runtime.memory else most
        self._planned_workers = count = runtime.workers or max(1, min(most, affordable))
        self.workers = Workers(
            count, self.cluster.seat if self.cluster else WorkerProcess, bool(self.cluster)
        )
        self.run = self.workers.run
        each = runtime.memory // count if runtime.memory else WORKER_MEMORY
        # How many bytes of rows a task may hold. Arrow's text columns stop at 2 GB.
        self.buffer_bytes = min((each - _LIBRARIES_MEMORY) // _COPIES_OF_A_BUFFER, 512 << 20)

    @property
    def is_distributed(self) -> bool:
        return bool(self.cluster)

    @cached_property
    def scratch(self) -> Path:
        """A private local folder. On a cluster, a task that holds a path inside it runs in this process."""
        return self.cleanup.enter_context(scratch_folder(self._scratch))

    def spill_store(self) -> Store:
        """A new, empty place where tasks leave rows for each other."""
        location, credentials = self._exchange or (str(self.scratch), {})
        return open_store(f"{location}/{uuid.uuid4().hex}", credentials)

    def __enter__(self) -> Self:
        self.progress.began(self.workers.count, self._resize)
        self.cleanup.callback(progress.listener.set, progress.listener.get())
        progress.listener.set(self.progress.advance)
        sweep(self._scratch.parent)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self.cleanup:
            self.workers.close()
        if self.workers.ran_here and not failure:
            logging.getLogger("haulage").warning(
                f"{results.count(self.workers.ran_here, 'task')} ran here and not on the cluster, whose "
                "workers lacked something, such as a local file, a Python object or a free connection"
            )

    def _join_cluster(self) -> int:
        from haulage.execution.cluster import Cluster
        from haulage.storage.nodes import cluster_client

        self.cluster = Cluster(self.runtime.cluster, self._scratch)
        self.cleanup.callback(self.cluster.close)
        self.cleanup.callback(cluster_client.set, cluster_client.get())
        cluster_client.set(self.cluster.client)
        return min(self.cluster.threads, _MOST_ON_A_CLUSTER)

    @cached_property
    def _exchange(self) -> tuple[str, dict[str, str]] | None:
        if not self.cluster or self.runtime.dry_run:
            return None
        from haulage.execution.exchange import exchange

        return self.cleanup.enter_context(exchange(current_job.get(), self.runtime.exchange))

    def _resize(self, count: int) -> int:
        """Tasks are planned for their share of --memory, so with it there can be no more than at first."""
        self.workers.resize(min(count, self._planned_workers) if self.runtime.memory else count)
        return self.workers.count
