"""Sends chunks in the background, so that the server works on one while the next is read."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Generic, Self, TypeVar

from haulage.databases.target import Target, connect_target
from haulage.source import RunLocally

R = TypeVar("R")


class CopyConnectionPool(Generic[R]):
    """Holds up to `most` connections, and adds one only when all are busy. `done` gets the results, in order."""

    def __init__(self, target: Target, most: int, done: Callable[[R], None]) -> None:
        self._address = replace(target.address, is_helper=True)
        self._most, self._done = most, done
        self._idle = [target]
        self._busy: deque[tuple[Future[R], Target]] = deque()
        self._opened = ExitStack()
        self._threads = ThreadPoolExecutor(most)

    def start(self, send: Callable[..., R], *arguments: object) -> None:
        """Call `send` on a thread, with a connection before the arguments."""
        while not self._idle:
            if self._busy[0][0].done() or len(self._busy) >= self._most:
                self._finish_oldest()
            else:
                self._add_connection()
        target = self._idle.pop()
        self._busy.append((self._threads.submit(send, target, *arguments), target))

    def run(self, send: Callable[..., R], *arguments: object) -> None:
        """Call `send` now, for so little that handing it to a thread would take longer than sending it."""
        while self._busy:
            self._finish_oldest()
        self._done(send(self._idle[-1], *arguments))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._opened, self._threads:
            while self._busy and not failure:
                self._finish_oldest()

    def _add_connection(self) -> None:
        try:
            self._idle.append(self._opened.enter_context(closing(connect_target(self._address))))
        except RunLocally:  # the server is full
            self._most = len(self._busy)

    def _finish_oldest(self) -> None:
        sending, target = self._busy.popleft()
        self._done(sending.result())
        self._idle.append(target)
