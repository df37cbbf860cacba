"""MySQL's types as Arrow's: how to ask for each, and how to read the text that comes."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, concatenate
from haulage.arrow.masks import matches, only
from haulage.arrow.parse import parse_each
from haulage.databases.mysql.charsets import charset_of, exact_text
from haulage.databases.mysql.connection import quote
from haulage.errors import DataError
from haulage.schema import JSON, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, Column, type_from_spec
from haulage.source import SchemaWidened

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
SIZES = ("tiny", "", "medium", "long")
TEXTS = ("char", "varchar", "enum", "set", *(f"{size}text" for size in SIZES))
_SHAPES = "geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection geomcollection"
_BYTES = ("binary", "varbinary", "vector", *(f"{size}blob" for size in SIZES), *_SHAPES.split())
_KINDS = {
    **dict.fromkeys(TEXTS, TEXT),
    **dict.fromkeys(_BYTES, pa.binary()),
    "float": pa.float32(),
    "double": pa.float64(),
    "year": pa.int16(),
    "date": pa.date32(),
    "time": TIME,
    "datetime": TIMESTAMP,
    "timestamp": TIMESTAMPTZ,
    "json": JSON,
    "uuid": UUID,
}
# By a result's type code. An expression's integers may be wider than it says.
_FIELD_TYPES = {
    **dict.fromkeys((0, 246), "decimal"), **dict.fromkeys((1, 2, 3, 8, 9), "bigint"), 4: "float", 5: "double",
    7: "timestamp", 10: "date", 11: "time", 12: "datetime", 13: "year", 16: "bit", 245: "json", 255: "geometry",
}  # fmt: skip
_UNSIGNED_FLAG, _BINARY_CHARSET = 32, 63
_ERROR_VALUE = " "  # stands for an ENUM's error value; no label ends in a space


class Spelled(NamedTuple):
    """A type such as `decimal(6,2) unsigned`, in pieces."""

    family: str
    size: int | None
    scale: int | None
    is_unsigned: bool

    @staticmethod
    @cache
    def of(source_type: str) -> "Spelled":
        found: Any = re.match(r"(\w*)(?:\((\d+)(?:,(\d+))?\))?( unsigned)?", source_type)
        return Spelled(found[1], found[2] and int(found[2]), found[3] and int(found[3]), bool(found[4]))

    @property
    def is_long(self) -> bool:
        """Whether an index can take only a prefix of it."""
        return self.family.endswith(("text", "blob", "json"))

    @property
    def kind(self) -> pa.DataType | None:
        if self.family in ("tinyint", "bit") and self.size == 1 and not self.is_unsigned:
            return pa.bool_()
        if self.family in INTEGER_BITS:
            return pa.type_for_alias(f"{'u' if self.is_unsigned else ''}int{INTEGER_BITS[self.family]}")
        if self.family == "decimal":
            return type_from_spec(f"decimal({self.size or 10},{self.scale or 0})")
        return pa.uint64() if self.family == "bit" else _KINDS.get(self.family)


def typed_column(name: str, source_type: str, **details: Any) -> Column:
    """Make a column with the Arrow type that holds this type exactly, or else as text."""
    kind = Spelled.of(source_type).kind
    if kind is None or pa.types.is_decimal256(kind):  # which most readers would round
        return Column(name, TEXT, source_type, form="text", near=kind and pa.float64(), **details)
    return Column(name, kind, source_type, **details)


def labels_of(column: Column) -> list[str]:
    """The labels of an ENUM or a SET."""
    return [_unescaped(label) for label in re.findall(r"'((?:[^'\\]|''|\\.)*)'", column.source_type)]


def _unescaped(label: str) -> str:
    special = {"\\0": "\0", "\\n": "\n", "\\r": "\r"}
    return re.sub(r"''|\\.", lambda pair: special.get(pair[0], pair[0][1]), label)


def field_column(field: Any) -> Column:
    """A column of a query's result."""
    is_unsigned = bool(field.flags & _UNSIGNED_FLAG)
    family = _FIELD_TYPES.get(
        field.type_code, "longblob" if field.charsetnr == _BINARY_CHARSET else "longtext"
    )
    digits = min(max(field.length - bool(field.scale) - (not is_unsigned), field.scale, 1), 65)
    details = {
        "bigint": " unsigned" if is_unsigned else "",
        "decimal": f"({digits},{field.scale})",
        "bit": f"({field.length})",
        **dict.fromkeys(("time", "datetime", "timestamp"), f"({min(field.scale, 6)})"),
    }
    is_flag = (field.type_code, field.length, is_unsigned) == (1, 1, False)
    return typed_column(field.name, "tinyint(1)" if is_flag else family + details.get(family, ""))


def selected(column: Column) -> str:
    """SQL whose text is the column's exact value. The server would print a FLOAT with six digits."""
    family, name = Spelled.of(column.source_type).family, quote(column.name)
    if _has_empty_label(column):
        name = f"IF({name} + 0 = 0, '{_ERROR_VALUE}', {name})"
    if family in ("float", "double"):
        return f"{name} * 1e0"
    if family in TEXTS and column.type == pa.binary():
        return f"CAST({name} AS BINARY)"
    if family in TEXTS:
        return exact_text(name, column.collation)
    return f"{name} + 0" if family == "bit" else name


def _has_empty_label(column: Column) -> bool:
    """Whether it is an ENUM whose error value, the empty text, cannot be told from one of its labels."""
    return column.source_type.startswith("enum(") and "" in labels_of(column)


def decode(raw: pa.Array, column: Column) -> pa.Array:
    """Raises `SchemaWidened` with the type that holds a value that this one cannot."""
    if _has_empty_label(column) and _ERROR_VALUE.encode() in pc.unique(raw).to_pylist():
        name = quote(column.name)
        raise DataError(
            f"the ENUM column {column.name} holds the error value, which would come back as its label ''. "
            f"Give the rows WHERE {name} = 0 a label, or export {name} + 0 with --query"
        )
    if column.type == pa.binary():
        return raw
    text = _text(raw, column)
    if text is None:
        raise SchemaWidened([replace(column, type=pa.binary(), form="native", near=None)])
    if column.type == TEXT:  # an instant stays one as text
        return concatenate(text, "Z") if Spelled.of(column.source_type).family == "timestamp" else text
    try:
        return _parsed(text, column.type)
    except pa.ArrowInvalid:
        raise SchemaWidened(
            [replace(column, type=pa.int8()) if column.type == pa.bool_() else column.as_text()]
        ) from None


def unreal_dates(text: pa.Array, kind: pa.DataType) -> Numbers:
    """Marks values such as 0000-00-00, 2019-00-00 and 2019-02-31."""
    unreal = matches(text, r"0000.*|\d+-(?:00.*|\d+-00.*)")
    return unreal | parse_each(only(text, ~unreal), kind)[1]


def _text(raw: pa.Array, column: Column) -> pa.Array | None:
    """None if a value is no text: half of a surrogate pair, say, or a byte that its character set lacks."""
    try:
        text = raw.cast(TEXT)
    except pa.ArrowInvalid:
        return None
    if charset_of(column.collation) == "ascii" and pc.string_is_ascii(text).false_count:
        return None
    return text


def _parsed(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind in (JSON, UUID, TIME):
        values, bad = parse_each(text, kind)
        if bad.any():
            raise pa.ArrowInvalid
        return values
    if pa.types.is_floating(kind):
        return text.cast(pa.float64()).cast(kind)
    if pa.types.is_temporal(kind) and pc.starts_with(text, "0000").true_count:
        raise pa.ArrowInvalid
    return text.cast(TIMESTAMP).view(kind) if kind == TIMESTAMPTZ else text.cast(kind)
