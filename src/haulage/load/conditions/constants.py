"""Reads a constant of parsed SQL as the value that its engine compares a column with.

Only spellings that can mean one thing are read. All others raise `NotPortable`.
"""

import re
import struct
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from haulage.databases.dialect.conditions import ConditionRules
from haulage.load.conditions.parsing import NotPortable, rules_of, written
from haulage.schema import Column
from haulage.sql.syntax import syntax_of

_DOUBLE_DIGITS, _FLOAT_DIGITS = 15, 6  # a float of each size keeps any decimal of so many digits
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(?P<exponent>[eE][+-]?\d{1,2})?")
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_MOMENT = re.compile(rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK}(Z|[+-]\d\d(:\d\d)?)?)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MOMENT_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATETIME", "DATETIME2")  # to sqlglot
_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}


def unwrapped(node: Any) -> tuple[Any, list[Any]]:
    """Take off parentheses and casts, and list the types of those casts. One with a size may round or cut."""
    types = []
    while node.key in ("paren", "cast"):
        if node.key == "cast":
            if node.to.expressions:
                raise NotPortable
            types.append(node.to)
        node = node.this
    return node, types


def number_constant(node: Any, column: Column, dialect: str) -> Decimal:
    """Read a number or a boolean that is compared with this column."""
    rules = rules_of(dialect)
    node, casts = unwrapped(node)
    sign = ""
    if node.key == "neg":
        node, sign = node.this.unnest(), "-"
    if node.key not in ("literal", "boolean"):
        raise NotPortable
    text = sign + (str(int(node.this)) if node.key == "boolean" else node.this)
    if node.is_string and rules.reads_truth_words and column.type == pa.bool_():
        text = _TRUTHS.get(text.lower(), text)
    if not (match := _NUMBER.fullmatch(text)):
        raise NotPortable
    value = Decimal(text)
    is_float = pa.types.is_floating(column.type)
    # Beside a constant that is a float, an exact column would be compared as a float too.
    if match["exponent"] and not is_float:
        raise NotPortable
    if not all(_cast_keeps_number(cast.this.name, value, is_float, rules) for cast in casts):
        raise NotPortable
    if node.is_string and not rules.reads_quoted_number(text, column):
        raise NotPortable
    if rules.misreads_number(value, column):
        raise NotPortable
    is_stored_as_float = rules.fractions_are_floats and value != int(value)
    require_exact_float(value, pa.float64() if is_stored_as_float else column.type)
    return value


def require_exact_float(value: Decimal, kind: pa.DataType) -> None:
    """For a column of floats, refuse a number unless every engine takes it for the same float."""
    digits = len(value.normalize().as_tuple().digits)
    if kind == pa.float64() and (digits > _DOUBLE_DIGITS or abs(value) >= 10**_DOUBLE_DIGITS):
        raise NotPortable("a float cannot hold that number")
    if kind == pa.float32():  # some engines round the number to 32 bits, and others widen the column
        is_short = digits <= _FLOAT_DIGITS and abs(value) < 10**_FLOAT_DIGITS
        if not is_short or Decimal(struct.unpack("f", struct.pack("f", value))[0]) != value:
            raise NotPortable("a 32-bit float cannot hold that number")


def _cast_keeps_number(cast: str, value: Decimal, is_float: bool, rules: ConditionRules) -> bool:
    if cast in ("SMALLINT", "INT", "BIGINT"):
        return value == int(value)
    if cast == "BOOLEAN":
        return value in (0, 1)
    return (cast == "DECIMAL" and rules.keeps_decimal_casts) or (cast == "DOUBLE" and is_float)


def time_constant(node: Any, column: Column, dialect: str) -> datetime | time:
    """Read a time that is compared with this column.

    A date is its midnight. A time with a zone is returned in UTC, without one: every session is in UTC.
    """
    rules = rules_of(dialect)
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
    if read_as not in (("TIME",) if is_clock else _MOMENT_TYPES):
        raise NotPortable
    keeps_fraction = rules.keeps_microseconds or (not casts and "(6)" in column.source_type)
    if value.microsecond and not keeps_fraction:
        raise NotPortable("the source may round that fraction of a second")
    if isinstance(value, time):
        return value
    if read_as == "DATE" and value.time() != time():
        raise NotPortable("it compares a date with a time of day")
    if value.tzinfo and (read_as != "TIMESTAMPTZ" or not rules.reads_zones):
        raise NotPortable("it gives a zone for a time that has none")
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _time_type(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    return "TIME" if pa.types.is_time(kind) else "DATE"


def text_constant(node: Any, column: Column, dialect: str) -> str:
    """Read a text that is compared with this column."""
    node, casts = unwrapped(node)
    if not (node.is_string or node.key == "national"):
        raise NotPortable
    rules = rules_of(dialect)
    for cast in casts:  # a catalog may spell out a constant's type in a check
        name = written(cast, dialect).replace('"', "").lower()
        is_plain = name in ("text", "varchar") and column.form == "native"
        if not rules.keeps_text_casts or not (is_plain or rules.is_own_type(name, column)):
            raise NotPortable
    if syntax_of(dialect).tokens.unicode_prefix and node.is_string and not node.this.isascii():
        raise NotPortable("the source may read that text in a code page")
    return str(node.this)


def uuid_constant(node: Any) -> str:
    """Read a UUID, and return it in lower case."""
    node, casts = unwrapped(node)
    if not node.is_string or any(cast.this.name != "UUID" for cast in casts):
        raise NotPortable
    if not _UUID.fullmatch(text := node.this.lower()):
        raise NotPortable
    return str(text)
