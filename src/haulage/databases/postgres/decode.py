"""Turns a block of binary rows into Arrow, one column of all rows at a time."""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, boolean_array, from_numpy, index_array, with_type
from haulage.databases.postgres.fields import Block, Cursor, Fields
from haulage.schema import END_DAY, FIRST_DAY, JSON, TEXT, UUID, Column
from haulage.source import SchemaWidened

EPOCH_DAYS = 10957  # PostgreSQL counts from the year 2000
DAY_MICROSECONDS = 86_400_000_000
BINARY_DIGITS = 18  # a longer numeric overflows 64 bits, and comes as text

_FIRST_DAY, _END_DAY = FIRST_DAY - EPOCH_DAYS, END_DAY - EPOCH_DAYS
_POWERS = 10 ** np.arange(19, dtype=np.int64)
_FEW_ARRAYS = 48  # with fewer than these left, a loop beats another numpy step


class _OutOfRange(Exception):
    """The column holds a value that its Arrow type cannot."""


def is_binary(column: Column) -> bool:
    """Whether to ask the server for this column in binary. Text is the same either way, and costs it less as text."""
    long_decimal = pa.types.is_decimal(column.type) and column.type.precision > BINARY_DIGITS
    return column.form == "native" and column.type not in (JSON, TEXT) and not long_decimal


def decode_rows(block: Block, positions: Numbers, columns: Sequence[Column]) -> list[pa.Array]:
    """Decode the rows that begin at these positions into an array for each column."""
    arrays, widenings = [], []
    cursor = Cursor(block, positions)
    for column in columns:
        try:
            arrays.append(_decode(cursor.next(), column.type))
        except _OutOfRange:
            widenings.append(column.as_text())
    if widenings:
        raise SchemaWidened(widenings)
    return arrays


def _decode(fields: Fields, kind: pa.DataType) -> pa.Array:
    valid = fields.valid
    if fields.all_null:
        return pa.nulls(len(fields), kind)
    if kind in (TEXT, pa.binary()):
        return fields.slices(kind)
    if kind == JSON:
        return with_type(fields.slices(TEXT), JSON)
    if kind == UUID:
        return with_type(from_numpy(pa.binary(16), fields.raw("V16").copy(), valid), UUID)
    if pa.types.is_boolean(kind):
        return from_numpy(pa.uint8(), fields.raw("u1").copy(), valid).cast(kind)
    if pa.types.is_list(kind):
        return _lists(fields, kind)
    if pa.types.is_decimal(kind):
        return _decimals(fields, kind)
    values = fields.raw(f">i{kind.byte_width}").astype(f"i{kind.byte_width}")  # floats too: a swap of bytes
    if valid is not None:
        values *= valid
    if pa.types.is_date(kind):
        values = _within(values, _FIRST_DAY, _END_DAY) + EPOCH_DAYS
    elif pa.types.is_timestamp(kind):
        values = _within(values, _FIRST_DAY * DAY_MICROSECONDS, _END_DAY * DAY_MICROSECONDS)
        values += EPOCH_DAYS * DAY_MICROSECONDS
    elif pa.types.is_time(kind):
        _within(values, 0, DAY_MICROSECONDS)
    return from_numpy(kind, values, valid)


def _within(values: Numbers, first: int, end: int) -> Numbers:
    if values.min() < first or values.max() >= end:
        raise _OutOfRange
    return values


def _decimals(fields: Fields, kind: pa.DataType) -> pa.Array:
    """A numeric is a count, a weight, a sign and a scale, then that many digits in base 10,000."""
    if kind.precision > BINARY_DIGITS:
        try:
            return fields.slices(TEXT).cast(kind)
        except pa.ArrowInvalid:
            raise _OutOfRange from None
    words = fields.block.raw(fields.starts, 20).view(">i2").reshape(-1, 10).T  # 18 digits span six at most
    counts, weights, signs = words[:3].astype(np.int64, order="C") * (
        True if fields.valid is None else fields.valid
    )
    if (signs < 0).any():  # NaN or an infinity
        raise _OutOfRange
    unscaled = np.zeros(len(fields), np.int64)
    for place in range(counts.max()):
        digits = words[4 + place] * (place < counts)
        exponents = 4 * (weights - place) + kind.scale
        if exponents.min() < 0:
            digits = digits // _POWERS.take(-exponents, mode="clip")
        unscaled += digits * _POWERS.take(exponents, mode="clip")
    unscaled = np.where(signs, -unscaled, unscaled)
    return from_numpy(kind, np.stack([unscaled, unscaled >> 63], axis=1), fields.valid)


def _lists(fields: Fields, kind: pa.DataType) -> pa.Array:
    """An array is its dimensions, flags and type, a size and lower bound for each dimension, and fields."""
    block, starts, valid = fields.block, fields.starts, fields.valid
    dimensions = block.read(starts, "i4") * (True if valid is None else valid)
    if dimensions.max() > 1 or (block.read(starts[dimensions == 1] + 16, "i4") != 1).any():
        raise _OutOfRange
    offsets = np.concatenate([[0], np.cumsum(block.read(starts + 12, "i4") * dimensions)])
    positions = _item_positions(block, starts + 20, offsets)
    items = (
        _decode(Cursor(block, positions).next(), kind.value_type)
        if len(positions)
        else pa.nulls(0, kind.value_type)
    )
    missing = None if valid is None else boolean_array(~valid)
    return pa.ListArray.from_arrays(index_array(offsets.astype(np.int32)), items, kind, mask=missing)


def _item_positions(block: Block, firsts: Numbers, offsets: Numbers) -> Numbers:
    """Steps through the first items of all arrays, then the second, and so on."""
    positions = np.empty(offsets[-1], np.int64)
    filled = np.diff(offsets) > 0
    cursors, slots, ends = firsts[filled], offsets[:-1][filled], offsets[1:][filled]
    while len(cursors) >= _FEW_ARRAYS:
        positions[slots] = cursors
        cursors, slots = cursors + 4 + np.maximum(block.read(cursors, "i4"), 0), slots + 1
        going = slots < ends
        cursors, slots, ends = cursors[going], slots[going], ends[going]
    data = block.bytes.data
    for cursor, first, end in zip(cursors.tolist(), slots.tolist(), ends.tolist(), strict=True):
        for slot in range(first, end):
            positions[slot] = cursor
            cursor += 4 + max(struct.unpack_from(">i", data, cursor)[0], 0)
    return positions
