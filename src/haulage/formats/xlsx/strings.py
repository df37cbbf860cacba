"""A workbook's shared strings. Where they are many, they are kept on disk and put into the cells that use them."""

import mmap
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage import progress
from haulage.arrow.arrays import bytes_and_offsets, concatenate, to_numpy
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import matches
from haulage.schema import TEXT

_PART = "xl/sharedStrings.xml"
_FEW_BYTES = 1 << 20  # so few are quicker to load again for each slice
_MOST_INLINED_BYTES = 3 << 20
_STARTS = re.compile(rb"<(?:\w+:)?is[ />]|</(?:\w+:)?sst>")
_TAGS = re.compile(rb"(</?(?:\w+:)?)si(?=[ />])")
_CDATA_OR_COMMENT = re.compile(rb"(?s)<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|(<![-\[].*)")


def without_cdata(xml: bytes) -> bytes:
    """Replaces CDATA by escapes and drops comments, so that each < begins a tag.

    One that is not closed stays.
    """

    def escaped(found: re.Match[bytes]) -> bytes:
        return found[2] or (found[1] or b"").replace(b"&", b"&amp;").replace(b"<", b"&lt;")

    return _CDATA_OR_COMMENT.sub(escaped, xml) if b"<!" in xml else xml


class SharedStrings:
    """Supplies each slice with the strings that its cells refer to."""

    def __init__(self, archive: zipfile.ZipFile, spare: IO[bytes]) -> None:
        """`spare` is an empty file."""
        self.archive, self.copy = archive, spare
        self.are_few = _PART not in archive.namelist() or archive.getinfo(_PART).file_size <= _FEW_BYTES
        self._starts = np.empty(0, np.int64)  # in the copy, as far as it goes
        self._more = self._copied()

    @cached_property
    def whole(self) -> dict[str, bytes]:
        """The whole table of strings, as a part of a workbook."""
        return {_PART: self.archive.read(_PART)} if _PART in self.archive.namelist() else {}

    def inlined(self, rows: bytes, prefix: str) -> bytes | None:
        """Puts the strings into the cells.

        Returns `rows` itself if it finds none to put, and None if they would grow too large.
        """
        fragments = pc.split_pattern(from_utf8([rows]), ' t="s"').flatten()
        if (
            len(fragments) == 1
            or not matches(fragments[1:], rf"(?s)[^<>]*><{prefix}v>\d{{1,9}}</{prefix}v>.*").all()
        ):
            return rows
        tags, rest = _halves(fragments[1:], f"<{prefix}v>")
        digits, rest = _halves(rest, f"</{prefix}v>")
        places = to_numpy(chosen := digits.cast(pa.int64()), np.int64)
        while len(self._starts) <= places.max() + 1:
            if (more := next(self._more, None)) is None:
                raise IndexError("a cell's string is missing")
            self._starts = np.append(self._starts, more)
        if (self._starts[places + 1] - self._starts[places]).sum() > _MOST_INLINED_BYTES:
            return None
        # Mapped afresh each time, so that the pages do not add up.
        text = pa.py_buffer(mmap.mmap(self.copy.fileno(), 0, access=mmap.ACCESS_READ))
        every = pa.Array.from_buffers(
            pa.large_binary(), len(self._starts) - 1, [None, pa.py_buffer(self._starts), text]
        )
        cells = concatenate(' t="inlineStr"', tags, every.take(chosen).cast(pa.binary()).view(TEXT), rest)
        return b"".join([bytes_and_offsets(fragments[:1])[0].data, bytes_and_offsets(cells)[0].data])

    def _copied(self) -> Iterator[np.ndarray]:
        """Copies a stretch at a time, spelled as a cell holds a string, and tells where each begins."""
        with self.archive.open(_PART) as stream:
            rest = b""
            while data := rest + (more := stream.read(_FEW_BYTES)):
                data = without_cdata(data)
                end = data.find(b"<!") if b"<!" in data else data.rfind(b"<")  # what is not closed yet
                end = end if more and end >= 0 else len(data)
                text, rest = data[:end].replace(b"<si>", b"<is>").replace(b"</si>", b"</is>"), data[end:]
                text = _TAGS.sub(rb"\1is", text) if b":si" in text or b"<si" in text else text
                starts = np.fromiter(map(re.Match.start, _STARTS.finditer(text)), np.int64) + self.copy.tell()
                self.copy.write(text)
                self.copy.flush()
                progress.advance(0)
                yield starts


def _halves(text: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    pairs = pc.split_pattern(text, separator, max_splits=1)
    return pc.list_element(pairs, 0), pc.list_element(pairs, 1)
