"""Reads a query's rows straight off the connection, a block at a time, and splits them into columns.

A packet is three bytes of length, one that counts the packets, and a body. A row's body is each value
as text, after its length.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, from_bytes_and_offsets, from_numpy
from haulage.databases.mysql.connection import Connection, MysqlError, pymysql
from haulage.source import BATCH_BYTES

_FULL = 0xFFFFFF  # a packet of this length goes on in the next
_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
_END_BYTES = 9
_COLUMNS_TO_A_BATCH = 64
_PADDING = 16  # spare bytes after a block, so that looking past its end is harmless
_WIDTHS = np.array([0] * 0xFC + [2, 3, 8, 0])  # of a long value's length, by the byte before it


class ResultStream:
    """Has the connection until its blocks run out or it is abandoned."""

    def __init__(self, connection: Connection, sql: str) -> None:
        self.connection = connection
        self.is_finished, self.has_warnings = False, False
        self._is_abandoned = False
        self._buffer, self._end = np.empty(BATCH_BYTES + _PADDING, np.uint8), 0
        self._columns = 0
        connection.send(sql)
        self._blocks = self._read()

    def columns(self) -> Iterator[list[pa.Array]]:
        """Each block of rows, as an array of bytes for each column."""
        for data, starts in self._blocks:
            yield split_rows(data, starts, self._columns)
            if self._is_abandoned:
                raise MysqlError(f"{self.connection.engine} was asked for two results at once")

    def abandon(self) -> None:
        """Stop reading. Only the statement ends: its transaction keeps its snapshot."""
        self._is_abandoned = True
        is_interrupted = False
        with suppress(MysqlError):
            for _ in self._blocks:
                if not (self.is_finished or is_interrupted):
                    self.connection.interrupt()
                    is_interrupted = True
        if is_interrupted:
            with suppress(MysqlError):  # an interruption that came too late may hit the next statement
                self.connection.execute("DO 0")

    def _read(self) -> Iterator[tuple[Numbers, Numbers]]:
        """Bytes, and where the rows' bodies begin in them."""
        first = self._packet()
        self._columns = int.from_bytes(first[1:] or first, "little")
        for _ in range(self._columns + 1):  # their descriptions, and an end
            self._packet()
        if more := min(self._columns // _COLUMNS_TO_A_BATCH, 3):  # decoding has a cost per column and block
            self._buffer = np.concatenate([self._buffer, np.empty(more * BATCH_BYTES, np.uint8)])
        while not self.is_finished:
            self._fill(len(self._buffer) - _PADDING, is_needed=False)
            starts, used = find_rows(self._buffer, self._end)
            if len(starts):
                self.is_finished = self._end == used + _END_BYTES and self._ends_here()
                self.has_warnings = self.is_finished and bool(self._buffer[used + 5 : used + 7].any())
                yield self._buffer, starts + 4
                self._discard(used)
            elif (body := self._packet())[0] == _END and len(body) < _END_BYTES:
                self.is_finished, self.has_warnings = True, any(body[1:3])
            else:  # a row that is larger than a block, or slow to come
                body += bytes(_PADDING)
                yield np.frombuffer(body, np.uint8), np.zeros(1, np.int64)

    def _packet(self) -> bytearray:
        body, length = bytearray(), _FULL
        while length == _FULL:
            self._fill(4)
            length = left = int.from_bytes(self._buffer[:3].data, "little")
            self._discard(4)
            while left:
                self._fill(share := min(left, BATCH_BYTES))
                body += self._buffer[:share].data
                self._discard(share)
                left -= share
        if body[0] == _ERROR:
            self.is_finished = True
            with self.connection.translated():
                pymysql.err.raise_mysql_exception(bytes(body))
        return body

    def _fill(self, wanted: int, is_needed: bool = True) -> None:
        """Unless the bytes are needed, this returns early at a pause, or at what looks like the end."""
        connection = self.connection
        while self._end < wanted and (is_needed or not self._ends_here()):
            if not connection.has_news():
                progress.advance(0)
                if is_needed:
                    continue
                return
            received = 0
            with suppress(OSError):
                room = len(self._buffer) - _PADDING if self._columns and not is_needed else wanted
                received = connection.driver._sock.recv_into(self._buffer[self._end : room].data)
            if not received:
                if not is_needed:  # the bytes so far may say why
                    return
                raise connection.lost()
            self._end += received

    def _ends_here(self) -> bool:
        tail = self._buffer[max(self._end - _END_BYTES, 0) : self._end].tobytes()
        return len(tail) == _END_BYTES and tail[:3] == b"\5\0\0" and tail[4] == _END

    def _discard(self, used: int) -> None:
        self._buffer[: self._end - used] = self._buffer[used : self._end]
        self._end -= used


def find_rows(data: Numbers, end: int) -> tuple[Numbers, int]:
    """Where the whole rows' packets begin, up to any other packet, and how many bytes they take.

    Whatever looks like a short packet's header, with the next number after its body, is a candidate,
    also inside a value. Only those that a chain of lengths reaches from the start are rows.
    """
    last = max(end - 4, 0)
    starts = np.flatnonzero((data[2 : last + 2] == 0) & ((data[:last] | data[1 : last + 1]) != 0))
    ends = np.minimum(starts + 4 + data[starts] + (data[starts + 1].astype(np.int64) << 8), end)
    plausible = (ends + 4 <= end) & (data[ends + 3] == data[starts + 3] + 1) & (data[starts + 4] < _END)
    starts, ends = starts[plausible], ends[plausible]
    chain_ends = [*np.flatnonzero(ends[:-1] != starts[1:]).tolist(), len(starts) - 1]
    chains, position = [starts[:0]], 0
    while position + 4 < end and data[position + 4] < _END:  # a row begins with 0xFE only beyond 16 MB
        first = int(starts.searchsorted(position))
        if first < len(starts) and starts[first] == position:
            final = chain_ends[bisect_left(chain_ends, first)]
            chains.append(starts[first : final + 1])
            position = int(ends[final])
        elif (after := position + 4 + int.from_bytes(data[position : position + 3].data, "little")) <= end:
            chains.append(np.array([position]))
            position = after
        else:
            break
    return np.concatenate(chains), position


def split_rows(data: Numbers, positions: Numbers, columns: int) -> list[pa.Array]:
    """Split the rows that begin at these positions into an array of bytes for each column."""
    arrays = []
    evens = np.arange(0, 2 * len(positions), 2, dtype=np.int32)
    for _ in range(columns):
        lengths, starts, valid = data[positions].astype(np.int64), positions + 1, None
        if lengths.max() >= _NULL:
            valid = lengths != _NULL
            long = np.flatnonzero(lengths > _NULL)
            widths = _WIDTHS[lengths[long]]
            words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[starts[long]]
            lengths[long] = words & ((1 << 8 * np.minimum(widths, 4)) - 1)
            starts[long] += widths
            lengths *= valid
        positions = starts + lengths
        # The block is an array of values and the gaps between them: take every other one.
        bounds = np.empty(2 * len(starts), np.int32)
        bounds[0::2], bounds[1::2] = starts, positions
        arrays.append(
            from_bytes_and_offsets(pa.binary(), data, bounds).take(from_numpy(pa.int32(), evens, valid))
        )
    return arrays
