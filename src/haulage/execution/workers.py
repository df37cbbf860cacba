"""Runs tasks: in the calling thread at first, and on helpers as soon as the work proves long enough."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from haulage import progress
from haulage.errors import Cancelled, HaulageError

R = TypeVar("R")
Task = Callable[[], R]
RunTasks = Callable[[Iterable[Task[Any]]], Iterable[Any]]

_PATIENCE_SECONDS = 0.05  # tasks that wait longer than this are worth another process
_POLL_SECONDS = 0.1  # how often a caller that waits looks for a cancellation


def in_turn(tasks: Iterable[Task[R]]) -> Iterable[R]:
    return (task() for task in tasks)


class Helper(Protocol):
    """Somewhere else to run tasks, one at a time."""

    def prepare(self) -> None:
        """Returns once a task would start at once."""

    def call(self, task: Task[R]) -> R:
        """Raises `RunLocally` if the task cannot run there. However this ends, the task has stopped."""

    def rest(self) -> None:
        """Let go of what the tasks of one round have shared."""

    def stop(self) -> None:
        """From another thread: make the current or next call end soon. None follows it."""

    def close(self) -> None: ...


@dataclass(eq=False)
class _Round:
    """The tasks of one call of `run`, by number."""

    tasks: dict[int, Task[Any]]
    waiting: deque[int]
    report: Callable[[int], None]
    sent_back: deque[int] = field(default_factory=deque)  # only the caller can run these
    helpers: list[Helper] = field(default_factory=list)  # at work on it
    spent: list[Helper] = field(default_factory=list)  # at work when it failed, so perhaps stopped
    results: dict[int, Any] = field(default_factory=dict)
    failure: BaseException | None = None

    def advance(self, rows: int) -> None:
        if self.failure:
            raise Cancelled("the task is no longer needed")
        self.report(rows)


class Workers:
    """On one machine the caller is the first worker, so `count` workers cost `count` processes of memory.

    If the helpers are `remote`, there are `count` of them, and the caller runs only what they cannot.
    """

    def __init__(self, count: int, new_helper: Callable[[], Helper], remote: bool = False) -> None:
        self.count = count
        self.ran_here = 0  # tasks that remote helpers did not get, or sent back
        self._new_helper = new_helper
        self._remote = remote
        self._rounds: list[_Round] = []
        self._threads: set[threading.Thread] = set()  # one for each helper
        self._helpers: set[Helper] = set()
        self._changed = threading.Condition()
        self._early: Helper | None = None  # until a thread takes it
        self._closed = False

    def run(self, tasks: Iterable[Task[R]], local: bool = False) -> Generator[R, None, None]:
        """Results in the tasks' order. When one fails, or the caller stops, the rest stop first.

        `local` tasks run in the calling thread, as does any that cannot be pickled.
        """
        tasks = list(tasks)
        if local or (len(tasks) == 1 and not self._remote):
            self.ran_here += len(tasks) * self._remote
            yield from in_turn(tasks)
            return
        count = len(tasks)
        round = _Round(dict(enumerate(tasks)), deque(range(count)), progress.listener.get())
        del tasks
        with self._changed:
            self._rounds.append(round)
            self._changed.notify_all()
        try:
            for number in range(count):
                while not self._work_until(round, number):
                    round.report(0)
                del round.tasks[number]
                yield round.results.pop(number)
        finally:
            self._abandon(round)

    def start_early(self) -> None:
        """A helper that gets ready while the caller does."""
        if self._helpers_wanted and not self._remote:
            with suppress(OSError):
                self._early = self._new_helper()

    def resize(self, count: int) -> None:
        """From any thread. A worker that is no longer wanted finishes its task first."""
        with self._changed:
            self.count = count
            self._hire()
            self._changed.notify_all()

    def close(self) -> None:
        """Returns once no task is running. After it, tasks run in the calling thread."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for round in list(self._rounds):
                self._abandon(round)
            for helper in self._helpers:
                helper.stop()
            if self._early:
                self._early.close()
            self._changed.wait_for(lambda: not self._helpers)

    @property
    def _helpers_wanted(self) -> int:
        return 0 if self._closed else self.count - (not self._remote)

    @property
    def _is_overstaffed(self) -> bool:
        return len(self._threads) > self._helpers_wanted

    def _work_until(self, round: _Round, wanted: int) -> bool:
        """Whether that task is done. If not, this runs one task or waits a moment."""
        with self._changed:
            if round.failure:
                raise round.failure
            if wanted in round.results:
                return True
            mine = round.sent_back or (None if self._remote and not self._closed else round.waiting)
            number = mine.popleft() if mine else None
            self._hire()
            if number is None:
                self._changed.wait(_POLL_SECONDS)
                return False
        token = progress.listener.set(round.advance)
        try:
            round.results[number] = round.tasks[number]()
        except Exception:
            if not round.failure:  # which is the cause, and is raised next
                raise
        finally:
            progress.listener.reset(token)
        return False

    def _abandon(self, round: _Round) -> None:
        with self._changed:
            round.failure = round.failure or Cancelled("the job has ended")
            round.waiting.clear()
            for helper in round.helpers:
                helper.stop()
            self._changed.wait_for(lambda: not round.helpers)
            with suppress(ValueError):
                self._rounds.remove(round)

    def _hire(self) -> None:
        work = sum(len(round.waiting) + len(round.helpers) for round in self._rounds)
        while len(self._threads) < min(self._helpers_wanted, work):
            thread = threading.Thread(target=self._serve, name="haulage-helper", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _next_round(self) -> _Round | None:
        """The latest first: it was begun to handle a result of the one before."""
        return next((round for round in reversed(self._rounds) if round.waiting and not round.failure), None)

    def _serve(self) -> None:
        helper = None
        try:
            with self._changed:
                patience = 0 if self._remote or self._early else _PATIENCE_SECONDS
                self._changed.wait_for(lambda: self._closed, patience)
                if self._closed or not self._next_round():
                    return
                helper, self._early = self._early or self._new_helper(), None
                self._helpers.add(helper)
            helper.prepare()  # meanwhile, the other workers go on taking tasks
            while round := self._await_round():
                while self._do_next(helper, round):
                    pass
                if helper in round.spent:
                    break
                helper.rest()
        except (OSError, HaulageError):  # the machine has no room for more
            with self._changed:
                self.count = min(self.count, len(self._threads))
        finally:
            if helper:
                helper.close()
            with self._changed:
                self._helpers.discard(helper)
                self._threads.discard(threading.current_thread())
                self._changed.notify_all()

    def _await_round(self) -> _Round | None:
        """None if this thread's helper is no longer wanted."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_overstaffed or self._next_round())
            if not self._is_overstaffed:
                return self._next_round()
            self._threads.discard(threading.current_thread())  # at once, or the others would leave too
            return None

    def _do_next(self, helper: Helper, round: _Round) -> bool:
        """Whether the helper ran one of the round's tasks, and may go on to another."""
        from haulage.source import RunLocally  # loads pyarrow, which must come after `start_early`

        with self._changed:
            if self._is_overstaffed or self._next_round() is not round:
                return False
            number = round.waiting.popleft()
            round.helpers.append(helper)
        progress.listener.set(round.advance)
        result, failure = None, None
        try:
            result = helper.call(round.tasks[number])
        except BaseException as error:
            failure = error
        with self._changed:
            if isinstance(failure, RunLocally):
                round.sent_back.append(number)
                self.ran_here += self._remote
            elif failure:
                round.failure = round.failure or failure
            else:
                round.results[number] = result
            round.helpers.remove(helper)
            self._changed.notify_all()
            if round.failure:
                round.spent.append(helper)
            return not round.failure
