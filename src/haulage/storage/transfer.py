"""Reads and writes an object as a file, in a fixed amount of memory."""

import io
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from haulage.errors import Cancelled

_CHUNK_BYTES = 1 << 20
_LEAST_FETCH, _MOST_FETCH = 256 << 10, 4 << 20


class Download(io.RawIOBase):
    """A seekable file that fetches byte ranges, which grow for as long as each follows the one before."""

    def __init__(self, size: int, fetch: Callable[[int, int], memoryview]) -> None:
        self._size, self._fetch = size, fetch
        self._position = self._start = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        """Tell `io` that it can be read."""
        return True

    def seekable(self) -> bool:
        """Tell `io` that it can seek."""
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move the position, without fetching anything."""
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        """Copy from the range that is held, after fetching another if need be."""
        if self._position >= self._size:
            return 0
        offset = self._position - self._start
        if not 0 <= offset < len(self._held):
            ahead = 2 * len(self._held) if offset == len(self._held) else 0
            length = min(max(len(buffer), ahead, _LEAST_FETCH), _MOST_FETCH)
            self._held, self._start, offset = memoryview(b""), self._position, 0  # frees it first
            self._held = self._fetch(self._position, min(self._position + length, self._size))
        data = self._held[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Upload:
    """Sends up to a part's worth of bytes in one request, and more as a stream, from a thread of its own."""

    def __init__(self, send: Callable[[bytes | Iterator[bytes]], None], part_bytes: int) -> None:
        self._send, self._part_bytes = send, part_bytes
        self._held: list[bytes] = []
        self._size = 0
        self._chunks: queue.Queue[bytes | bool] = queue.Queue(2)  # ends with whether to keep the object
        self._sent: Future[None] = Future()
        self.has_begun = False

    def write(self, data: bytes | memoryview, /) -> int:
        """Take more bytes, and start streaming once they exceed one part."""
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _CHUNK_BYTES):
            self._held.append(bytes(view[start : start + _CHUNK_BYTES]))
            self._size += len(self._held[-1])
            if self._size > self._part_bytes:
                self._pass_on()
        return len(view)

    def finish(self) -> None:
        """Send the rest, and wait until the object is stored."""
        if self.has_begun:
            self._put(True)
            self._sent.result()
        else:
            data, self._held = b"".join(self._held), []
            self._send(data)

    def abort(self) -> None:
        """Make the stream fail, at which obstore has the store drop the parts."""
        if self.has_begun:
            with suppress(Exception):
                self._put(False)
                self._sent.result()

    def _pass_on(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            threading.Thread(target=self._stream, daemon=True).start()
        self._held.reverse()
        while self._held:
            self._put(self._held.pop())

    def _put(self, item: bytes | bool) -> None:
        while not self._sent.done():
            with suppress(queue.Full):
                return self._chunks.put(item, timeout=0.1)
        return self._sent.result()

    def _stream(self) -> None:
        try:
            self._send(self._queued())
        except BaseException as error:
            self._sent.set_exception(error)
        else:
            self._sent.set_result(None)

    def _queued(self) -> Iterator[bytes]:
        while isinstance(item := self._chunks.get(), bytes):
            yield item
        if not item:
            raise Cancelled("the upload was given up")
