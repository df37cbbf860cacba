"""Gives every record the keys that any of them has, at every depth. No value changes."""

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import concatenate, with_type
from haulage.arrow.masks import picked, replaced
from haulage.arrow.text import json_objects
from haulage.documents.json_tree import children, is_array, is_object
from haulage.errors import DataError
from haulage.formats.reading.base import MAX_KEYS
from haulage.schema import JSON, TEXT

Shape = dict[str | None, "Shape"]  # by key, with the shape of an array's items under None

_ADVICE = "so the records cannot be conformed; load them without --conform, or with --json-lines-raw"
_CELLS = 1 << 20  # filled at a time: sparse records grow by the keys of all the others


def shape_of(json: pa.Array) -> Shape:
    found = children(json)
    shape: Shape = {}
    for name, alike in found.by_name() if len(found.values) else ():
        if name is not None and not np.diff(alike.owners).all():
            raise DataError(f"the key {name!r} occurs twice in one object, {_ADVICE}")
        shape[name] = shape_of(alike.values)
        _limit(len(shape))
    return shape


def widen(shape: Shape, other: Shape) -> None:
    _merge(shape, other)
    _limit(_size(shape))


def rows_at_a_time(shape: Shape) -> int:
    return _CELLS // (1 + _size(shape))


def conformed(json: pa.Array, shape: Shape) -> pa.Array:
    names = sorted(name for name in shape if name is not None)
    if names and (objects := is_object(json)).any():
        found = children(picked(json, objects))
        columns = dict.fromkeys(names, pa.nulls(found.rows, TEXT))
        for name, alike in found.by_name() if len(found.values) else ():
            columns[str(name)] = alike.spread(conformed(alike.values, shape[name]))
        values = [with_type(column.fill_null("null"), JSON) for column in columns.values()]
        json = replaced(json, objects, json_objects(names, values, found.rows))
    if shape.get(None) and (arrays := is_array(json)).any():
        found = children(picked(json, arrays))
        items = found.joined(conformed(found.values, shape[None]), ",")
        json = replaced(json, arrays, concatenate("[", items, "]"))
    return json


def _merge(shape: Shape, other: Shape) -> None:
    for name, inner in other.items():
        _merge(shape.setdefault(name, {}), inner)


def _size(shape: Shape) -> int:
    return len(shape) + sum(map(_size, shape.values()))


def _limit(keys: int) -> None:
    if keys > MAX_KEYS:
        raise DataError(f"there are over {MAX_KEYS:,} different keys, {_ADVICE}")
