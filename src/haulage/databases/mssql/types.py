"""SQL Server's types as Arrow's. All but integers, floats and bytes travel as text, which no driver can round."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.parse import parse_each
from haulage.databases.mssql.connection import quote
from haulage.errors import DataError
from haulage.schema import JSON, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, Column
from haulage.source import SchemaWidened

EXACT_COLLATION = "Latin1_General_100_BIN2"  # a column with no `collation` has it
NARROW_TEXTS = ("char", "varchar", "text")  # in a code page
TEXTS = (*NARROW_TEXTS, "nchar", "nvarchar", "ntext")
NANOSECONDS = {TIME: pa.time64("ns"), TIMESTAMP: pa.timestamp("ns"), TIMESTAMPTZ: pa.timestamp("ns", "UTC")}
_KINDS = {
    **dict.fromkeys(TEXTS, TEXT),
    **dict.fromkeys(("binary", "varbinary", "image", "geometry", "geography", "hierarchyid"), pa.binary()),
    **dict.fromkeys(("datetime2", "datetime", "smalldatetime"), TIMESTAMP),
    "bit": pa.bool_(),
    "tinyint": pa.uint8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "float": pa.float64(),
    "money": pa.decimal128(19, 4),
    "smallmoney": pa.decimal128(10, 4),
    "date": pa.date32(),
    "time": TIME,
    "datetimeoffset": TIMESTAMPTZ,
    "uniqueidentifier": UUID,
    "json": JSON,
}


def family_of(column: Column) -> str:
    """Return a column's type without its sizes."""
    return column.source_type.partition("(")[0]


def sizes_of(column: Column) -> list[int]:
    """Return the numbers in brackets after a column's type."""
    return list(map(int, re.findall(r"\d+", column.source_type.partition("(")[2])))


def is_long(column: Column) -> bool:
    """Tell whether a column is too long for any index to have it as a key."""
    unindexed = ("text", "ntext", "image", "xml", "json", "vector", "geometry", "geography")
    return column.source_type.endswith("(max)") or family_of(column) in unindexed


def spelled(family: str, length: int, precision: int, scale: int) -> str:
    """Spell a type from the numbers that the catalog has for it. `length` is in bytes."""
    if family in ("char", "varchar", "nchar", "nvarchar", "binary", "varbinary"):
        size = length // 2 if family[0] == "n" else length
        return f"{family}({'max' if length < 0 else size})"
    if family in ("decimal", "numeric"):
        return f"{family}({precision},{scale})"
    if family in ("time", "datetime2", "datetimeoffset"):
        return f"{family}({scale})"
    # A row version's values can be restored only as plain bytes.
    return {"timestamp": "binary(8)", "vector": f"vector({(length - 8) // 4})"}.get(family, family)


def typed_column(name: str, source_type: str, **details: Any) -> Column:
    """Make a column with the Arrow type that holds this type exactly, or else as text."""
    column = Column(name, TEXT, source_type, form="text", **details)
    family = family_of(column)
    kind = pa.decimal128(*sizes_of(column)) if family in ("decimal", "numeric") else _KINDS.get(family)
    return replace(column, type=kind, form="native") if kind else column


def travels_as(kind: pa.DataType) -> tuple[str, pa.DataType]:
    """Return the server's type and Arrow's for values in a bulk copy."""
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return "bigint", pa.int64()
    if pa.types.is_floating(kind):
        return "float", pa.float64()
    return ("varbinary(max)", kind) if kind == pa.binary() else ("nvarchar(max)", TEXT)


def selected(column: Column) -> str:
    """Return SQL that reads a column. The driver fetches short ones many rows at a time, and (max) ones value by value."""
    name, family, sizes = quote(column.name), family_of(column), sizes_of(column)
    if family == "sql_variant":
        raise DataError(
            f"column {column.name!r} is a sql_variant, whose values have types of their own. "
            "Convert it in --query, or --exclude it"
        ).excludable()
    carrier, kind = travels_as(column.type)
    if family.endswith("money"):  # which would be spelled with two places
        name = f"CONVERT(decimal(19, 4), {name})"
    if family.endswith(("char", "binary")) and sizes and sizes[0] <= 4000:
        carrier = carrier.replace("max", str(sizes[0]))
    elif (
        kind == TEXT
        and not is_long(column)
        and family in (*_KINDS, "decimal", "numeric")
        and family not in TEXTS
    ):
        carrier = "nvarchar(50)"
    return f"CONVERT({carrier}, {name}{', 121' * pa.types.is_temporal(column.near or column.type)})"


def decode(array: pa.Array, column: Column) -> pa.Array:
    """Raises `SchemaWidened` for a seventh digit of a second, and for an offset from UTC, which only text keeps."""
    array = array.cast(travels_as(column.type)[1])
    if array.type != TEXT:
        return array.cast(column.type)
    if getattr(column.type, "tz", None) and pc.ends_with(array, "+00:00").false_count:
        raise SchemaWidened([column.as_text()])
    values, bad = parse_each(array, column.type)
    if bad.any():
        finer = NANOSECONDS.get(column.type)
        raise SchemaWidened([replace(column, type=finer) if finer else column.as_text()])
    return values
