"""Reads a constant of parsed SQL as the value that its engine compares a column with.

Only spellings that can mean one thing are read. All others raise `NotPortable`.
"""

import re
import struct
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from haulage.arrow.parse import parse_each
from haulage.schema import Column

_DOUBLE_DIGITS, _FLOAT_DIGITS = 15, 6  # a float of each size keeps any decimal of so many digits
_FIRST_YEAR = 1901  # MySQL takes a smaller number for an abbreviated YEAR
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(?P<exponent>[eE][+-]?\d{1,2})?")
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_MOMENT = re.compile(rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK}(Z|[+-]\d\d(:\d\d)?)?)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}


class NotPortable(Exception):
    """SQL may mean something else in the target. Its argument says why, if more can be said."""


def unwrapped(node: Any) -> tuple[Any, list[Any]]:
    """Without parentheses and casts, and the types of those casts. One with a size may round or cut."""
    types = []
    while node.key in ("paren", "cast"):
        if node.key == "cast":
            if node.to.expressions:
                raise NotPortable
            types.append(node.to)
        node = node.this
    return node, types


def number_constant(node: Any, column: Column, dialect: str) -> Decimal:
    node, casts = unwrapped(node)
    sign = ""
    if node.key == "neg":
        node, sign = node.this.unnest(), "-"
    if node.key not in ("literal", "boolean"):
        raise NotPortable
    text = sign + (str(int(node.this)) if node.key == "boolean" else node.this)
    if node.is_string and dialect in ("postgres", "duckdb") and column.type == pa.bool_():
        text = _TRUTHS.get(text.lower(), text)
    if not (match := _NUMBER.fullmatch(text)):
        raise NotPortable
    value = Decimal(text)
    is_float = pa.types.is_floating(column.type)
    # Beside a constant that is a float, an exact column would be compared as a float too.
    if match["exponent"] and not is_float:
        raise NotPortable
    if not all(_cast_keeps_number(cast.this.name, value, is_float, dialect) for cast in casts):
        raise NotPortable
    if node.is_string and not _takes_as_number(text, column, dialect):
        raise NotPortable
    if dialect == "mysql" and column.source_type.startswith("year") and value < _FIRST_YEAR:
        raise NotPortable
    is_stored_as_float = dialect == "sqlite" and value != int(value)
    require_exact_float(value, pa.float64() if is_stored_as_float else column.type)
    return value


def require_exact_float(value: Decimal, kind: pa.DataType) -> None:
    """For a column of floats: every engine must take the number for the same one of them."""
    digits = len(value.normalize().as_tuple().digits)
    if kind == pa.float64() and (digits > _DOUBLE_DIGITS or abs(value) >= 10**_DOUBLE_DIGITS):
        raise NotPortable("a float cannot hold that number")
    if kind == pa.float32():  # some engines round the number to 32 bits, and others widen the column
        is_short = digits <= _FLOAT_DIGITS and abs(value) < 10**_FLOAT_DIGITS
        if not is_short or Decimal(struct.unpack("f", struct.pack("f", value))[0]) != value:
            raise NotPortable("a 32-bit float cannot hold that number")


def _cast_keeps_number(cast: str, value: Decimal, is_float: bool, dialect: str) -> bool:
    if cast in ("SMALLINT", "INT", "BIGINT"):
        return value == int(value)
    if cast == "BOOLEAN":
        return value in (0, 1)
    return (cast == "DECIMAL" and dialect == "postgres") or (cast == "DOUBLE" and is_float)


def _takes_as_number(text: str, column: Column, dialect: str) -> bool:
    """Whether a quoted number is neither rounded to the column's type nor compared as a float."""
    if dialect == "postgres":
        return True
    if dialect == "mysql":
        is_integer = pa.types.is_integer(column.type) and not column.source_type.startswith("bit")
        if not is_integer or len(text) > _DOUBLE_DIGITS:
            return False
    return not parse_each(pa.array([text]), column.type)[1].any()


def time_constant(node: Any, column: Column, dialect: str) -> datetime | time:
    """A date is its midnight. A time with a zone is given in UTC, without one: every session is in UTC."""
    node, casts = unwrapped(node)
    kind = column.near or column.type
    is_clock = pa.types.is_time(kind)
    if not node.is_string or len(casts) > 1 or not re.fullmatch(_CLOCK if is_clock else _MOMENT, node.this):
        raise NotPortable
    try:
        value = time.fromisoformat(node.this) if is_clock else datetime.fromisoformat(node.this)
    except ValueError:
        raise NotPortable from None
    read_as = casts[0].this.name if casts else _time_type(kind)
    if read_as not in (
        ("TIME",)
        if is_clock
        else ("DATE", "TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATETIME", "DATETIME2")
    ):
        raise NotPortable
    if (
        value.microsecond
        and dialect not in ("postgres", "duckdb")
        and (casts or "(6)" not in column.source_type)
    ):
        raise NotPortable("the source may round that fraction of a second")
    if isinstance(value, time):
        return value
    if read_as == "DATE" and value.time() != time():
        raise NotPortable("it compares a date with a time of day")
    if value.tzinfo and (read_as != "TIMESTAMPTZ" or dialect == "mysql"):
        raise NotPortable("it gives a zone for a time that has none")
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _time_type(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    return "TIME" if pa.types.is_time(kind) else "DATE"


def text_constant(node: Any, column: Column, dialect: str) -> str:
    node, casts = unwrapped(node)
    if not (node.is_string or node.key == "national"):
        raise NotPortable
    own_type = column.source_type.replace('"', "").lower()
    for cast in casts:  # PostgreSQL spells a constant's type in a check
        name = cast.sql("postgres").replace('"', "").lower()
        is_own = name == own_type or (name == "bpchar" and own_type.startswith("character("))
        is_plain = name in ("text", "varchar") and column.form == "native"
        if dialect not in ("postgres", "duckdb") or not (is_own or is_plain):
            raise NotPortable
    if dialect == "tsql" and node.is_string and not node.this.isascii():
        raise NotPortable("the source may read that text in a code page")
    return str(node.this)


def uuid_constant(node: Any) -> str:
    node, casts = unwrapped(node)
    if not node.is_string or any(cast.this.name != "UUID" for cast in casts):
        raise NotPortable
    if not _UUID.fullmatch(text := node.this.lower()):
        raise NotPortable
    return str(text)
