"""Delivers a file's values as whatever type a scan asks for."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import boolean_array, valid_mask, with_type
from haulage.arrow.json_tokens import without_layout
from haulage.arrow.masks import matches
from haulage.arrow.normal import normal_array, normal_type
from haulage.arrow.parse import Unparsable, is_number, why_unparsable
from haulage.arrow.text import to_json, to_text
from haulage.errors import DataError, UsageError
from haulage.formats.reading.base import Cells
from haulage.formats.reading.types import notation
from haulage.job.file_input import FileInput
from haulage.schema import JSON, TEXT, Column, type_from_spec

_SQL_NAMES = {
    "text": "string str varchar",
    "bool": "boolean",
    "int16": "smallint",
    "int64": "int integer bigint",
    "float64": "float double real",
    "bytes": "blob bytea binary",
    "timestamp": "datetime",
    "json": "jsonb",
}


def named_type(name: str) -> pa.DataType:
    """Returns the type that --type names, as a manifest does or as SQL does."""
    spec = re.sub(r"\s", "", name.lower()).replace("numeric(", "decimal(")
    spec = next((own for own, others in _SQL_NAMES.items() if spec in others.split()), spec)
    try:
        return type_from_spec(re.sub(r"\((\d+)\)", r"(\1,0)", spec))
    except (DataError, ValueError) as error:
        raise UsageError(f"--type {name}: {error}") from None


def convert(values: Cells | pa.Array, column: Column, options: FileInput) -> pa.Array:
    """Converts values to a column's type. Raises `Unparsable`, with the value at the start of its reason.

    Text is verbatim, unless `column.near` says what it stands for: it is then spelled for `parse`.
    """
    kind = column.type
    if not isinstance(values, Cells):
        array = normal_array(values, normal_type(values.type, column.name))
        if array.type == kind:
            return array
        values = Cells(to_json(array) if kind == JSON and array.type != TEXT else to_text(array))
    meant = column.near if kind == TEXT and column.near is not None else kind
    if meant == JSON and (tokens := _json_text(values)) is not None:
        return with_type(tokens, kind)
    if meant != TEXT:
        values = values.without_empties
    if is_number(meant):
        _refuse_doubtful_point(values, options)
        values = notation.as_numbers(values, options)
    elif pa.types.is_date(meant) or pa.types.is_timestamp(meant):
        values = notation.as_timestamps(values, options, zoned=bool(getattr(meant, "tz", None)))
    array, bad = values.parsed(kind)
    if bad.any():
        value = values.text[position := int(bad.argmax())].as_py()
        raise Unparsable(position, f"{value[:80]!r} {why_unparsable(value, kind)}")
    return array


def _refuse_doubtful_point(cells: Cells, options: FileInput) -> None:
    """A worksheet keeps 1.200 as text where its locale did not take that for a number."""
    if options.decimal_mark or cells.tokens is not None or cells.strings is None:
        return
    typed_in = cells.strings & valid_mask(cells.text)
    if typed_in.any() and (doubtful := typed_in & matches(cells.text, notation.THOUSANDS)).any():
        position = int(doubtful.argmax())
        raise Unparsable(position, notation.point_doubt(cells.text[position].as_py()))


def _json_text(cells: Cells) -> pa.Array | None:
    """None if the cells are plain text, which has to be JSON already."""
    if cells.tokens is not None:
        return without_layout(cells.tokens())
    return (
        None
        if cells.nested is None
        else pc.if_else(boolean_array(cells.nested), cells.text, to_json(cells.text))
    )
