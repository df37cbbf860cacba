"""Reads a query's rows straight off the connection, a block at a time.

A driver handles each row's message in turn, which costs more than all the rest of an export. Here the
driver connects, authenticates and encrypts, and then lends its transport for one statement.
"""

import asyncio
import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from haulage.arrow.arrays import Numbers
from haulage.databases.postgres.connection import (
    BaseConnection,
    PostgresError,
    ReadConnection,
    server_error,
    wait,
)
from haulage.databases.postgres.fields import PADDING, Block

_BLOCK_BYTES = 4 << 20
_FIRST_BYTES_PER_COLUMN = 32 << 10
_BLOCK_ROWS = 2048  # wide rows get larger blocks, since decoding has a cost per column and block
_LARGEST_BLOCK = 8 << 20
_SMALL_READ = 128 << 10
_PAUSE_SECONDS = 0.001  # after a small read: waking for each 8 kB that the server sends costs seconds
_READY = b"Z\0\0\0\5"
_ERROR_FIELDS = {"M": "message", "D": "detail", "H": "hint", "C": "sqlstate", "V": "severity_en"}


class Field(NamedTuple):
    """One column of a result, as the server describes it."""

    name: str
    type_oid: int
    modifier: int


def describe(connection: BaseConnection, sql: str, planned: bool = False) -> list[Field]:
    """The columns that a query would give, without running it. If `planned`, its partitions are locked too."""
    request = _parse(sql) + _message(b"D", b"S\0")
    if planned:
        request += _message(b"B", bytes(8))
    with connection.configured():
        statement = Statement(connection, request, 0)
        statement.finish()
    body = statement.replies.get(b"T", b"\0\0")[2:]
    fields = []
    while body:
        name, _, body = body.partition(b"\0")
        fields.append(Field(name.decode(), *struct.unpack_from(">6xI2xi", body)))
        body = body[18:]
    return fields


class Reader:
    """A connection on which one statement after another is read."""

    def __init__(self, connection: ReadConnection) -> None:
        self._connection = connection
        self.encoding = connection.encoding
        self._statement: Statement | None = None
        self._is_lone = False  # the statement has a transaction to itself

    @property
    def connection(self) -> ReadConnection:
        """Back with its driver, once it has seen out any read that was abandoned."""
        self._finish()
        return self._connection

    def start(self, sql: str, binary: Sequence[bool]) -> "Statement":
        """With each column in binary or as text."""
        bind = _message(b"B", struct.pack(f">6xH{len(binary)}H", len(binary), *binary))
        # After a statement that has ended, the driver need not have the connection back first.
        if self._is_lone or not (self._statement and self._statement.has_ended):
            self._finish()
        if not self._connection.in_transaction:
            self._connection.begin()
            self._is_lone = True
        request = _parse(sql) + bind + _message(b"D", b"P\0") + _message(b"E", bytes(5))
        self._statement = Statement(self._connection, request, len(binary))
        return self._statement

    def release(self) -> None:
        """Ends the transaction that a statement had to itself, which frees its locks and its place in a pool."""
        if self._is_lone:
            self._finish()

    def close(self) -> None:
        self._connection.close()

    def _finish(self) -> None:
        statement, self._statement = self._statement, None
        if statement:
            statement.finish()
        if self._is_lone:
            self._is_lone = False
            self._connection.end()


class Statement:
    """Has the connection until `finish` is called."""

    def __init__(self, connection: BaseConnection, request: bytes, columns: int) -> None:
        self.replies: dict[bytes, bytes] = {}
        self.dropped_rows = False
        self._receiver = _Receiver(
            connection.driver, min(max(columns, 8) * _FIRST_BYTES_PER_COLUMN, _LARGEST_BLOCK)
        )
        self.blocks = self._read(request + _message(b"S", b""), columns)

    @property
    def has_ended(self) -> bool:
        """Whether the server is ready for another statement."""
        return b"Z" in self.replies

    @property
    def origin(self) -> int | None:
        """The table or view that the first column was found in, once that is known."""
        table = self.replies.get(b"T", b"")[2:].partition(b"\0")[2][:4]
        return int.from_bytes(table) or None

    def finish(self) -> None:
        """Read and drop any remaining rows, and give the connection back to its driver."""
        try:
            for _ in self.blocks:
                self.dropped_rows = True
        finally:
            if self.has_ended:
                wait(self._receiver.hand_back(), cancellable=False)

    def _read(self, request: bytes, columns: int) -> Iterator[tuple[Block, Numbers]]:
        """Each block with where its rows' first fields begin. A block is overwritten by the next."""
        receiver = self._receiver
        while not self.has_ended:
            wait(receiver.fill(request))
            request = b""
            block = Block(receiver.buffer)
            rows, used = split_messages(block, receiver.end, columns, self.replies)
            if len(rows):
                yield block, rows + 7
            wanted = min(max(used * _BLOCK_ROWS // max(len(rows), 1), _BLOCK_BYTES), _LARGEST_BLOCK)
            receiver.discard(used, 0 if self.has_ended else wanted)
            if receiver.lost and not self.has_ended:
                self.replies.setdefault(b"E", b"Mthe connection was lost")
                break
        if b"E" in self.replies:
            items = self.replies[b"E"].decode(errors="replace").split("\0")
            raise server_error({_ERROR_FIELDS[i[0]]: i[1:] for i in items if i[:1] in _ERROR_FIELDS})


def split_messages(block: Block, end: int, columns: int, replies: dict[bytes, bytes]) -> tuple[Numbers, int]:
    """Where the whole row messages begin, and how many bytes all whole messages take.

    Whatever looks like a row's header is a candidate, also inside a value. Only those that a chain
    of lengths reaches from the block's start are rows, so no value can pass for one.
    """
    starts = np.flatnonzero(block.bytes[: max(end - 6, 0)] == ord("D"))  # the header must have arrived whole
    headers = block.raw(starts, 8).view(">u8").astype(np.int64)  # the kind, the length, the field count
    ends = starts + 1 + (headers >> 24 & 0xFFFFFFFF)
    plausible = (headers >> 8 & 0xFFFF == columns) & (ends <= end)
    starts, ends = starts[plausible], ends[plausible]
    chain_ends = [*np.flatnonzero(ends[:-1] != starts[1:]).tolist(), len(starts) - 1]
    chains = [starts[:0]]
    position = 0
    while position + 5 <= end:
        kind, length = struct.unpack_from(">cI", block.bytes.data, position)
        if position + 1 + length > end:
            break
        if kind == b"D":
            first = int(starts.searchsorted(position))
            if first == len(starts) or starts[first] != position:
                raise PostgresError("PostgreSQL sent a row with another number of columns than it described")
            last = chain_ends[bisect_left(chain_ends, first)]
            chains.append(starts[first : last + 1])
            position = int(ends[last])
        else:
            replies.setdefault(kind, block.bytes[position + 5 : position + 1 + length].tobytes())
            position += 1 + length
    return np.concatenate(chains), position


class _Receiver(asyncio.BufferedProtocol):
    """Stands in for the driver's protocol, and reads only while a block is being waited for."""

    def __init__(self, driver: Any, room: int) -> None:
        self.driver = driver
        self.transport = driver._transport
        self.driver_protocol = driver._protocol
        self.buffer = np.empty(room + PADDING, np.uint8)
        self.end = 0
        self.lost = False
        self.filled = asyncio.Event()
        self.timer: asyncio.TimerHandle | None = None

    async def fill(self, request: bytes) -> None:
        if request and (self.driver.is_closed() or self.transport.is_closing()):
            self.lost = True  # while the driver had the connection, so nothing will tell this protocol
        if request and not self.lost:
            self.transport.set_protocol(self)
            self.transport.write(request)
        if not self.lost and not self.filled.is_set():
            self.transport.resume_reading()
            await self.filled.wait()

    async def hand_back(self) -> None:
        if not self.lost:
            self.transport.set_protocol(self.driver_protocol)
            self.transport.resume_reading()

    def discard(self, used: int, wanted: int) -> None:
        """Drop the first bytes, and make room for `wanted` bytes and for all of the next message."""
        rest = self.buffer[used : self.end]
        needed = max(wanted, 1 + int.from_bytes(rest[1:5].tobytes()) if len(rest) >= 5 else 0) + PADDING
        if needed > len(self.buffer) or max(needed, _LARGEST_BLOCK + PADDING) < len(self.buffer):
            self.buffer = np.empty(max(needed, len(rest) + 2 * PADDING), np.uint8)
        self.buffer[: len(rest)] = rest
        self.end = len(rest)
        self.filled.clear()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.buffer[self.end : -PADDING].data

    def buffer_updated(self, nbytes: int) -> None:
        self.end += nbytes
        if self.timer:
            self.timer.cancel()
        # A value can look like the last message too; then the block is merely a short one.
        if self.end + PADDING == len(self.buffer) or self.buffer[self.end - 6 : self.end - 1].data == _READY:
            self.transport.pause_reading()
            self.filled.set()
        elif nbytes < _SMALL_READ <= self.end:
            self.transport.pause_reading()
            self.timer = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self.transport.resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self.filled.set()
        self.driver_protocol.connection_lost(exc)


def _parse(sql: str) -> bytes:
    if "\0" in sql:
        raise PostgresError("SQL cannot hold a NUL character")
    return _message(b"P", b"\0" + sql.encode() + bytes(3))


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack(">I", len(body) + 4) + body
