"""Splits SQL array literals, such as `{1,NULL,"a b"}`, into their items."""

import re

import pyarrow as pa

from haulage.schema import TEXT

_ITEM = r'"(?:[^"\\]|\\.)*"|[^{},"]+'
_FLAT_ARRAY = re.compile(rf"\{{(?:(?:{_ITEM})(?:,(?:{_ITEM}))*)?\}}", re.DOTALL)


def split_literals(literals: pa.Array) -> pa.Array:
    """Returns each literal's items as a list of text.

    An array with several dimensions, or with bounds, gives NULL.
    """
    return pa.array([_items(literal) for literal in literals.to_pylist()], pa.list_(TEXT))


def _items(literal: str | None) -> list[str | None] | None:
    if literal is None or not _FLAT_ARRAY.fullmatch(literal):
        return None
    return [_unquoted(item) for item in re.findall(_ITEM, literal, re.DOTALL)]


def _unquoted(item: str) -> str | None:
    if item.startswith('"'):
        return re.sub(r"\\(.)", r"\1", item[1:-1], flags=re.DOTALL)
    return None if item == "NULL" else item
