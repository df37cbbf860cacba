"""Which SQL Server type holds other engines' values, what each would round or cut, and how values get there."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, to_numpy, valid_mask
from haulage.arrow.text import to_text
from haulage.databases import coercion as rules
from haulage.databases.coercion import ColumnCoercion, ValueRule, at_least_bytes, between, refuse_mixed
from haulage.databases.mssql.types import NANOSECONDS, family_of, sizes_of, travels_as, typed_column
from haulage.errors import DataError
from haulage.schema import END_DAY, JSON, TEXT, Column, type_name

_NAMES = {
    "bool": "bit",
    "uint8": "tinyint",
    **dict.fromkeys(("int8", "int16"), "smallint"),
    **dict.fromkeys(("uint16", "int32"), "int"),
    **dict.fromkeys(("uint32", "int64"), "bigint"),
    "uint64": "decimal(20,0)",
    "float32": "real",
    "float64": "float",
    "text": "nvarchar(max)",
    "bytes": "varbinary(max)",
    "date": "date",
    "time": "time(6)",
    "time_ns": "time(7)",
    "timestamp": "datetime2(6)",
    "timestamp_ns": "datetime2(7)",
    "timestamptz": "datetimeoffset(6)",
    "timestamptz_ns": "datetimeoffset(7)",
    "uuid": "uniqueidentifier",
}
_DAY, _MINUTE = 86_400_000_000, 60_000_000
_DAYS = {"datetime": (-79257, END_DAY), "smalldatetime": (-25567, 39969)}  # from 1753; 1900 to 6 June 2079


def column_for(column: Column) -> Column:
    """Give another dialect's column the type that holds its values."""
    refuse_mixed(column, "SQL Server")
    kind = column.type
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        name = f"decimal({kind.precision},{kind.scale})"
    else:
        name = _NAMES.get(
            "text" if kind == JSON or pa.types.is_nested(kind) else type_name(kind), "nvarchar(max)"
        )
    return replace(column, source_type=name, type=typed_column("", name).type, form="native", near=None)


def coercion_for(column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
    """Say how a column takes the values of the input's column `given`."""
    family, sizes = family_of(column), sizes_of(column)
    if same_dialect and given.source_type == column.source_type:
        return ColumnCoercion(replace(column, type=given.type, form=given.form))
    if family == "sql_variant":
        raise DataError(
            f"column {column.name!r} is a sql_variant, which would take every value as text; --exclude it"
        )
    found: list[ValueRule] = []
    if column.type in NANOSECONDS and sizes == [7] and (given.near or given.type) in NANOSECONDS.values():
        column = replace(column, type=NANOSECONDS[column.type])
        found = [ValueRule(partial(_off_the_steps, 100, [0]), "would be rounded to 7 digits of a second")]
    elif column.type in NANOSECONDS and sizes:
        found = [rules.second_digits(sizes[0])] if sizes[0] < 6 else []
    elif family in _DAYS:
        first, end = _DAYS[family]
        steps = (10_000, [0, 3000, 7000]) if family == "datetime" else (_MINUTE, [0])
        found = [
            between(first * _DAY, end * _DAY - 1, f"is outside the years of a {family}"),
            ValueRule(partial(_off_the_steps, *steps), f"would be rounded by a {family}"),
        ]
    elif family.endswith("char") and sizes:
        found = [rules.at_most_characters(sizes[0])]  # the server would drop trailing spaces
    elif family.endswith("binary") and sizes:
        found = [rules.at_most_bytes(sizes[0])]
        if family == "binary":
            found.append(at_least_bytes(sizes[0]))
    elif pa.types.is_floating(column.type):
        found = [rules.finite("SQL Server")]
    return ColumnCoercion(column, tuple(found))


def carried(array: pa.Array) -> pa.Array:
    """Convert values to the type in which they travel."""
    kind = travels_as(array.type)[1]
    if kind != TEXT:
        return array.cast(kind)
    text = to_text(array)
    return (
        pc.replace_substring_regex(text, r"(\.\d{7})00", r"\1")
        if array.type in NANOSECONDS.values()
        else text
    )


def arrived(sql: str, column: Column) -> str:
    """Return SQL that gives a value that travelled its column's type. CONVERT would cut text and bytes, so they stay."""
    family = family_of(column)
    if family.endswith(("char", "text", "binary", "image")):
        return sql
    if family in _DAYS:  # these read three digits of a second at most
        sql = f"CONVERT(datetime2(7), {sql})"
    return f"CONVERT({column.source_type}, {sql}{', 1' if family == 'xml' else ''})"


def _off_the_steps(period: int, steps: list[int], moments: pa.Array) -> Numbers:
    return ~np.isin(to_numpy(moments, np.int64) % period, steps) & valid_mask(moments)
