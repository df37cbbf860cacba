"""Runs tasks: in the calling thread at first, and on other workers as soon as the work proves long enough."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from haulage import progress
from haulage.errors import Cancelled, HaulageError

R = TypeVar("R")
Task = Callable[[], R]
RunTasks = Callable[[Iterable[Task[Any]]], Iterable[Any]]
Location = tuple[str, dict[str, str]]  # a path or URL, and its credentials

_START_DELAY_SECONDS = 0.05  # tasks that wait longer than this are worth another process
_POLL_SECONDS = 0.1  # how often a caller that waits looks for a cancellation


def run_serially(tasks: Iterable[Task[R]]) -> Iterable[R]:
    """Run the tasks one after another, in this thread."""
    return (task() for task in tasks)


class Worker(Protocol):
    """Another process that runs tasks, one at a time."""

    def prepare(self) -> None:
        """Wait until a task would start at once."""

    def call(self, task: Task[R]) -> R:
        """Run a task, or raise `RunLocally` if it cannot run there. However this ends, the task has stopped."""

    def release(self) -> None:
        """Close what the tasks of one group have shared, such as connections."""

    def stop(self) -> None:
        """From another thread: make the current or next call end soon. None follows it."""

    def close(self) -> None:
        """Free the worker for good."""


class WorkerPool(Protocol):
    """Where workers come from: processes on this machine, or a cluster."""

    is_remote: bool  # its workers are on other machines, and the caller is not one of them
    default_size: int  # how many tasks to run at once, unless the user says

    def new_worker(self) -> Worker:
        """Start one more worker, without waiting until it is ready."""

    def shared_location(self) -> AbstractContextManager[Location | None]:
        """Give an empty place that all workers can reach, and remove it afterwards. None: use local scratch."""

    def close(self) -> None:
        """Let go of the pool, once its workers are closed."""


@dataclass(eq=False)
class _TaskGroup:
    """The tasks of one call of `Workers.run`, by number."""

    tasks: dict[int, Task[Any]]
    waiting: deque[int]
    report: Callable[[int], None]
    sent_back: deque[int] = field(default_factory=deque)  # only the caller can run these
    workers: list[Worker] = field(default_factory=list)  # at work on it
    interrupted: list[Worker] = field(default_factory=list)  # at work when it failed, so perhaps stopped
    results: dict[int, Any] = field(default_factory=dict)
    failure: BaseException | None = None

    def advance(self, rows: int) -> None:
        if self.failure:
            raise Cancelled("the task is no longer needed")
        self.report(rows)


class Workers:
    """Hands tasks to up to `count` workers from a pool, each of which is served by a thread.

    On one machine the caller is one of them, so `count` workers cost `count` processes of memory. With a
    remote pool, the caller runs only what the workers cannot.
    """

    def __init__(self, count: int, pool: WorkerPool) -> None:
        self.count = count
        self.ran_here = 0  # tasks that remote workers did not get, or sent back
        self._pool = pool
        self._groups: list[_TaskGroup] = []
        self._threads: set[threading.Thread] = set()  # one for each worker
        self._workers: set[Worker] = set()
        self._changed = threading.Condition()
        self._early: Worker | None = None  # until a thread takes it
        self._closed = False

    def run(self, tasks: Iterable[Task[R]], local: bool = False) -> Generator[R, None, None]:
        """Yield the tasks' results in order. When one fails, or the caller stops, the rest are stopped first.

        `local` tasks run in the calling thread, as does any that cannot be pickled.
        """
        tasks = list(tasks)
        if local or (len(tasks) == 1 and not self._pool.is_remote):
            self._count_ran_here(len(tasks))
            yield from run_serially(tasks)
            return
        count = len(tasks)
        group = _TaskGroup(dict(enumerate(tasks)), deque(range(count)), progress.listener.get())
        del tasks
        with self._changed:
            self._groups.append(group)
            self._changed.notify_all()
        try:
            for number in range(count):
                while not self._work_until(group, number):
                    group.report(0)
                del group.tasks[number]
                yield group.results.pop(number)
        finally:
            self._cancel(group)

    def start_early(self) -> None:
        """Start one local worker now, so that it imports its libraries while the caller does."""
        if self._threads_wanted and not self._pool.is_remote:
            with suppress(OSError):
                self._early = self._pool.new_worker()

    def resize(self, count: int) -> None:
        """Change the number of workers, from any thread. One that is no longer wanted finishes its task first."""
        with self._changed:
            self.count = count
            self._start_threads()
            self._changed.notify_all()

    def close(self) -> None:
        """Stop all workers, and wait until no task is running. After this, tasks run in the calling thread."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for group in list(self._groups):
                self._cancel(group)
            for worker in self._workers:
                worker.stop()
            if self._early:
                self._early.close()
            self._changed.wait_for(lambda: not self._workers)

    @property
    def _threads_wanted(self) -> int:
        if self._closed:
            return 0
        return self.count if self._pool.is_remote else self.count - 1

    @property
    def _has_too_many(self) -> bool:
        return len(self._threads) > self._threads_wanted

    def _count_ran_here(self, tasks: int) -> None:
        if self._pool.is_remote:
            self.ran_here += tasks

    def _work_until(self, group: _TaskGroup, wanted: int) -> bool:
        """Return whether the wanted task is done. If it is not, run one task or wait a moment."""
        with self._changed:
            if group.failure:
                raise group.failure
            if wanted in group.results:
                return True
            number = None
            if group.sent_back:
                number = group.sent_back.popleft()
            elif group.waiting and (self._closed or not self._pool.is_remote):
                number = group.waiting.popleft()
            self._start_threads()
            if number is None:
                self._changed.wait(_POLL_SECONDS)
                return False
        token = progress.listener.set(group.advance)
        try:
            group.results[number] = group.tasks[number]()
        except Exception:
            if not group.failure:  # which is the cause, and is raised next
                raise
        finally:
            progress.listener.reset(token)
        return False

    def _cancel(self, group: _TaskGroup) -> None:
        """Drop the group's waiting tasks, stop its running ones, and wait for them."""
        with self._changed:
            group.failure = group.failure or Cancelled("the job has ended")
            group.waiting.clear()
            for worker in group.workers:
                worker.stop()
            self._changed.wait_for(lambda: not group.workers)
            with suppress(ValueError):
                self._groups.remove(group)

    def _start_threads(self) -> None:
        work = sum(len(group.waiting) + len(group.workers) for group in self._groups)
        while len(self._threads) < min(self._threads_wanted, work):
            thread = threading.Thread(target=self._serve, name="haulage-worker", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _next_group(self) -> _TaskGroup | None:
        """Return the latest group with waiting tasks: it was begun to handle a result of the one before."""
        return next((group for group in reversed(self._groups) if group.waiting and not group.failure), None)

    def _serve(self) -> None:
        """In a thread of its own: start a worker, and feed it tasks for as long as it is wanted."""
        worker = None
        try:
            with self._changed:
                delay = 0 if self._pool.is_remote or self._early else _START_DELAY_SECONDS
                self._changed.wait_for(lambda: self._closed, delay)
                if self._closed or not self._next_group():
                    return
                worker, self._early = self._early or self._pool.new_worker(), None
                self._workers.add(worker)
            worker.prepare()  # meanwhile, the other workers go on taking tasks
            while group := self._await_group():
                while self._do_next(worker, group):
                    pass
                if worker in group.interrupted:
                    break
                worker.release()
        except (OSError, HaulageError):  # the machine has no room for more
            with self._changed:
                self.count = min(self.count, len(self._threads))
        finally:
            if worker:
                worker.close()
            with self._changed:
                self._workers.discard(worker)
                self._threads.discard(threading.current_thread())
                self._changed.notify_all()

    def _await_group(self) -> _TaskGroup | None:
        """Wait for a group with waiting tasks. None if this thread's worker is no longer wanted."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_too_many or self._next_group())
            if not self._has_too_many:
                return self._next_group()
            self._threads.discard(threading.current_thread())  # at once, or the others would leave too
            return None

    def _do_next(self, worker: Worker, group: _TaskGroup) -> bool:
        """Run one of the group's tasks on the worker. Return whether it may go on to another."""
        # Imported here, since it loads pyarrow, which must come after `start_early`.
        from haulage.source import RunLocally

        with self._changed:
            if self._has_too_many or self._next_group() is not group:
                return False
            number = group.waiting.popleft()
            group.workers.append(worker)
        progress.listener.set(group.advance)
        result, failure = None, None
        try:
            result = worker.call(group.tasks[number])
        except BaseException as error:
            failure = error
        with self._changed:
            if isinstance(failure, RunLocally):
                group.sent_back.append(number)
                self._count_ran_here(1)
            elif failure:
                group.failure = group.failure or failure
            else:
                group.results[number] = result
            group.workers.remove(worker)
            self._changed.notify_all()
            if group.failure:
                group.interrupted.append(worker)
            return not group.failure
