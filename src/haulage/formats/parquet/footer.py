"""Moves row groups from one Parquet footer into another, which pyarrow cannot do within a file.

A footer is a Thrift struct in the compact protocol. Field numbers are those of parquet.thrift.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

PARTITION_PREFIX = "partition."  # begins the key of each partition value in a footer's metadata

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_NUM_ROWS, _ROW_GROUPS = 3, 4

# By field number: what to do with an integer, or the edits of a nested struct or list of structs.
Edits = Mapping[int, "Callable[[int], int] | Edits"]


def moved_row_group(footer: bytes, distance: int, ordinal: int) -> bytes:
    """Returns a footer's only row group, edited for pages that now lie `distance` bytes further on."""

    def moved(offset: int) -> int:
        return offset + distance if offset else 0

    page_offsets = dict.fromkeys((9, 10, 11), moved)
    edits: Edits = {1: {2: moved, 3: page_offsets}, 5: moved, 7: lambda _: min(ordinal, 0x7FFF)}
    start = next(start for number, start in _fields(footer) if number == _ROW_GROUPS)
    output = bytearray()
    _copy(footer, start + 1, _STRUCT, edits, output)
    return bytes(output)


def extended(footer: bytes, row_groups: Sequence[bytes], rows: int) -> bytes:
    """Returns a footer of one row group with more groups added after it."""
    bounds = {number: (start, end - 1) for (number, start), (_, end) in pairwise(_fields(footer))}
    (rows_start, rows_end), (groups_start, groups_end) = bounds[_NUM_ROWS], bounds[_ROW_GROUPS]
    count = len(row_groups) + 1
    list_header = bytes([count << 4 | _STRUCT]) if count < 15 else bytes([0xF0 | _STRUCT]) + _varint(count)
    before = footer[:rows_start] + _varint(rows << 1) + footer[rows_end:groups_start]
    return b"".join(
        [before, list_header, footer[groups_start + 1 : groups_end], *row_groups, footer[groups_end:]]
    )


def _fields(data: bytes) -> Iterator[tuple[int, int]]:
    """The outermost struct's field numbers, each with where its value starts. The last is its end."""
    position = number = 0
    while header := data[position]:
        number += header >> 4
        yield number, position + 1
        position = _copy(data, position + 1, header & 15, {}, bytearray())
    yield 0, position + 1


def _copy(data: bytes, start: int, kind: int, edit: "Callable[[int], int] | Edits", output: bytearray) -> int:
    """Append the value at `start` to `output`, edited, and return where it ends."""
    if kind == _STRUCT:
        assert not callable(edit)
        position, number = start, 0
        while header := data[position]:
            begin, position = position, position + 1
            if header >> 4:
                number += header >> 4
            else:
                zigzag, position = _read_varint(data, position)
                number = zigzag >> 1
            output += data[begin:position]
            if header & 15 > _FALSE:  # a field's truth is in its header
                position = _copy(data, position, header & 15, edit.get(number, {}), output)
        output.append(0)
        return position + 1
    if kind in (_LIST, _SET):
        count, position = (
            (data[start] >> 4, start + 1) if data[start] < 0xF0 else _read_varint(data, start + 1)
        )
        output += data[start:position]
        for _ in range(count):
            position = _copy(data, position, data[start] & 15, edit, output)
        return position
    if kind in (_I16, _I32, _I64, _BINARY):
        value, end = _read_varint(data, start)
        end += value if kind == _BINARY else 0
        output += _varint(edit(value >> 1) << 1) if callable(edit) else data[start:end]
        return end
    end = start + (8 if kind == _DOUBLE else 1)
    output += data[start:end]
    return end


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


def _varint(value: int) -> bytes:
    output = bytearray()
    while value > 0x7F:
        output.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*output, value])
