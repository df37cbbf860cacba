"""Writes a zip file from data that is already deflated, which the standard library cannot."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

from isal import isal_zlib

from haulage.formats.writing.base import ByteSink
from haulage.formats.writing.compression import LAST_DEFLATE_BLOCK

ZIP64_FROM = 0xFFFFFFFF  # only where needed, since some spreadsheets refuse Zip64
_SEE_ZIP64 = 0xFFFFFFFF
_DEFLATE = 8
_FIRST_DAY = 0x21  # 1980-01-01 for every member, so that the same rows give the same bytes


@dataclass
class MemberSizes:
    """The checksum and sizes of a zip member, summed over its chunks."""

    crc: int = 0
    size: int = 0
    packed: int = 0

    def add(self, crc: int, size: int, packed: int) -> None:
        """Adds the next chunk."""
        self.crc = isal_zlib.crc32_combine(self.crc, crc, size)
        self.size += size
        self.packed += packed


class Package:
    """A zip file that is being written."""

    def __init__(self, sink: ByteSink) -> None:
        self.sink = sink
        self.position = 0
        self.directory: list[bytes] = []

    def add(self, name: str, sizes: MemberSizes, chunks: Iterable[bytes | memoryview]) -> None:
        """Writes one member from its deflated chunks."""
        offset, packed = self.position, sizes.packed + len(LAST_DEFLATE_BLOCK)
        is_large = max(sizes.size, packed, offset) >= ZIP64_FROM
        stated = (_SEE_ZIP64, _SEE_ZIP64) if is_large else (packed, sizes.size)
        version = 45 if is_large else 20
        shared = struct.pack("<5H3IH", version, 0, _DEFLATE, 0, _FIRST_DAY, sizes.crc, *stated, len(name))
        extra = struct.pack("<2H2Q", 1, 16, sizes.size, packed) if is_large else b""
        self._write(b"PK\3\4" + shared + struct.pack("<H", len(extra)) + name.encode() + extra)
        for chunk in chunks:
            self._write(chunk)
        self._write(LAST_DEFLATE_BLOCK)
        extra = struct.pack("<2H3Q", 1, 24, sizes.size, packed, offset) if is_large else b""
        place = struct.pack("<4H2I", len(extra), 0, 0, 0, 0, _SEE_ZIP64 if is_large else offset)
        self.directory.append(b"PK\1\2" + struct.pack("<H", version) + shared + place + name.encode() + extra)

    def finish(self) -> None:
        """Writes the central directory."""
        start, count, directory = self.position, len(self.directory), b"".join(self.directory)
        self._write(directory)
        if start >= ZIP64_FROM:
            end = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, len(directory), start)
            self._write(end + struct.pack("<4sIQI", b"PK\6\7", 0, self.position, 1))
            start = _SEE_ZIP64
        self._write(struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, len(directory), start, 0))

    def _write(self, data: bytes | memoryview) -> None:
        self.sink.write(data)
        self.position += len(data)
