"""Reads a run of files as blocks, joining small ones, since each block costs milliseconds to type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers
from haulage.errors import DataError
from haulage.formats.reading.base import Block, Cells, Needs, Reader
from haulage.formats.reading.streams import chunks

_SMALL_ROWS = 500
_SMALL_FILE_BYTES = 64 << 10
_JOINED_BYTES = 1 << 20
_FEW_FILES = 8


@dataclass(frozen=True)
class Piece:
    """A file, or a span of one."""

    reader: Reader
    values: Mapping[str, str | None]  # from its path
    span: Any = None


@dataclass(frozen=True)
class Gathered:
    block: Block
    pieces: Sequence[Piece]
    owners: Numbers  # for each row, which of the pieces it came from

    def place(self, row: int) -> str:
        return self.pieces[int(self.owners[row])].reader.place(self.block.lines[row])


def gathered(pieces: Sequence[Piece], needs: Needs) -> Iterator[Gathered]:
    for (_, are_small), run in groupby(pieces, lambda piece: (piece.reader.name, _is_small(piece))):
        for some, texts in _texts(run) if are_small else [(list(run), [])]:
            yield from _as_one_text(some, texts, needs) if texts else _block_by_block(some, needs)


def _is_small(piece: Piece) -> bool:
    return piece.reader.file.size < _SMALL_FILE_BYTES


def _texts(run: Iterable[Piece]) -> Iterator[tuple[list[Piece], list[bytes]]]:
    """Runs of small files with their text, or with none if they must be read one by one."""
    pieces: list[Piece] = []
    texts: list[bytes] = []
    size = 0
    for piece in run:
        reader = piece.reader
        pieces.append(piece)
        if not reader.joins:
            continue
        text, *more = list(islice(chunks(reader.file, reader.options), 2)) or [b""]
        if more:  # it was tightly packed
            yield from [(pieces[:-1], texts), ([piece], [])]
        else:
            texts.append(text)
            if (size := size + len(text)) < _JOINED_BYTES:
                continue
            yield pieces, texts
        pieces, texts, size = [], [], 0
    yield pieces, texts


def _as_one_text(pieces: list[Piece], texts: list[bytes], needs: Needs) -> Iterator[Gathered]:
    """A file that is odd or faulty ends up alone, where it gets its own checks and messages."""
    joined = None
    if len(pieces) > 1:
        with suppress(DataError):
            joined = pieces[0].reader.together(texts, needs)
    if joined:
        blocks, owners = joined
        for block in blocks:
            yield Gathered(block, pieces, owners[: len(block.lines)])
            owners = owners[len(block.lines) :]
    elif len(pieces) <= _FEW_FILES:
        yield from _block_by_block(pieces, needs)
    else:
        half = len(pieces) // 2
        yield from _as_one_text(pieces[:half], texts[:half], needs)
        yield from _as_one_text(pieces[half:], texts[half:], needs)


def _block_by_block(pieces: Sequence[Piece], needs: Needs) -> Iterator[Gathered]:
    held: list[tuple[Block, Piece]] = []
    layout, size = None, 0
    for piece in pieces:
        for block in piece.reader.blocks(piece.span, needs):
            small = _is_small(piece) and len(block.lines) < _SMALL_ROWS
            alike = [(name, getattr(values, "type", None)) for name, values in block.columns.items()]
            if held and not (small and alike == layout and size < _JOINED_BYTES):
                yield _joined(held)
                held, size = [], 0
            if small:
                held.append((block, piece))
                layout, size = alike, size + block.size
            else:
                yield Gathered(block, [piece], np.zeros(len(block.lines), np.int32))
    if held:
        yield _joined(held)


def _joined(held: list[tuple[Block, Piece]]) -> Gathered:
    blocks, pieces = zip(*held, strict=True)
    columns = {name: _join([block.columns[name] for block in blocks]) for name in blocks[0].columns}
    block = Block(columns, _join([block.lines for block in blocks]), _join([block.raw for block in blocks]))
    return Gathered(block, pieces, np.repeat(np.arange(len(blocks)), [len(one.lines) for one in blocks]))


def _join(parts: list[Any]) -> Any:
    first = parts[0]
    if first is None or len(parts) == 1:
        return first
    if isinstance(first, Cells):
        fields = ("text", "strings", "nested", "tokens")
        return Cells(*(_join([getattr(part, field) for part in parts]) for field in fields))
    if callable(first):
        return lambda: _join([part() for part in parts])
    return np.concatenate(parts) if isinstance(first, np.ndarray) else pa.concat_arrays(parts)
