"""Which values a worksheet holds as numbers, and how. Whatever it would change goes as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, bytes_and_offsets, from_numpy, to_numpy, valid_mask
from haulage.arrow.masks import as_mask, only
from haulage.arrow.parse import is_number, parse
from haulage.arrow.text import to_text
from haulage.schema import TEXT

_BOOLEAN_FORMAT = '"TRUE";"TRUE";"FALSE"'  # without it, LibreOffice shows 1 and 0
_DIGITS = 15  # all that Excel keeps of a number that is typed or edited
_SMALLEST, _LARGEST = 2.2251e-308, 9.99999999999999e307
_EPOCH = 25569  # the serial number of 1970-01-01
# Excel takes 1900 for a leap year, so other programs read its earlier days differently.
_FIRST_SERIAL, _END_SERIAL = 61, 2958466
_MICROSECONDS = 86_400_000_000


def number_format(kind: pa.DataType) -> str:
    """Returns the Excel number format that shows a type's values in full."""
    if pa.types.is_boolean(kind):
        return _BOOLEAN_FORMAT
    if pa.types.is_integer(kind):
        return "0"  # General would show 1.23457E+11
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= _DIGITS:
        return f"0.{'0' * kind.scale}".rstrip(".")
    if pa.types.is_date(kind):
        return "yyyy-mm-dd"
    if pa.types.is_timestamp(kind):
        return "yyyy-mm-dd hh:mm:ss" + (' "UTC"' if kind.tz else "")
    return "hh:mm:ss" if pa.types.is_time(kind) else "General"


def to_numbers(column: pa.Array) -> pa.Array:
    """Returns each value as a cell's number, or NULL where no number is exact."""
    kind = column.type
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "1", "0")
    if pa.types.is_temporal(kind):
        return _serials(column).cast(TEXT)
    if pa.types.is_floating(kind):
        values = to_numpy(column, f"f{kind.byte_width}").astype(np.float64)
        size = np.abs(values)
        fits = ((size >= _SMALLEST) & (size <= _LARGEST)) | ((size == 0) & ~np.signbit(values))
        return only(column, fits).cast(TEXT)
    if not is_number(kind):
        return pa.nulls(len(column), TEXT)
    text = to_text(column)
    if np.diff(bytes_and_offsets(text)[1]).max(initial=0) <= _DIGITS:
        return text
    pattern = r"^-?[0.]*|\.0*$|\." if pa.types.is_decimal(kind) else "^-"
    digits = pc.replace_substring_regex(pc.replace_substring_regex(text, r"(\.\d*?)0+$", r"\1"), pattern, "")
    return only(text, as_mask(pc.less_equal(pc.binary_length(digits), _DIGITS)))


def from_cell_numbers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undoes `to_numbers`."""
    if not pa.types.is_temporal(kind):
        return parse(text, kind)
    valid = valid_mask(text)
    days = np.where(valid, to_numpy(text.cast(pa.float64()), np.float64), 0)
    if pa.types.is_date(kind):
        return from_numpy(kind, (days - _EPOCH).astype(np.int32), valid)
    ticks = _microseconds(days) - (_EPOCH * _MICROSECONDS if pa.types.is_timestamp(kind) else 0)
    return from_numpy(kind, ticks * (1000 if kind.unit == "ns" else 1), valid)


def _serials(column: pa.Array) -> pa.Array:
    """Days and their fractions. A double holds each microsecond until 2079, and after that some."""
    kind, valid = column.type, valid_mask(column)
    if pa.types.is_date(kind):
        days = to_numpy(column, np.int32).astype(np.int64) + _EPOCH
        return from_numpy(pa.int64(), days, valid & (days >= _FIRST_SERIAL) & (days < _END_SERIAL))
    ticks = to_numpy(column, np.int64)
    if kind.unit == "ns":
        ticks, valid = ticks // 1000, valid & (ticks % 1000 == 0)
    days, rest = np.divmod(ticks, _MICROSECONDS)
    if pa.types.is_timestamp(kind):
        days = days + _EPOCH
        valid = valid & (days >= _FIRST_SERIAL) & (days < _END_SERIAL)
    days = np.where(valid, days, 0)
    serials = days + rest / _MICROSECONDS
    return from_numpy(pa.float64(), serials, valid & (_microseconds(serials) == days * _MICROSECONDS + rest))


def _microseconds(serials: Numbers) -> Numbers:
    days = np.floor(serials)
    return days.astype(np.int64) * _MICROSECONDS + np.rint((serials - days) * _MICROSECONDS).astype(np.int64)  # type: ignore[no-any-return]
