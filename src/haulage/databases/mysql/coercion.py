"""Which MySQL type holds other engines' values, and what each type would change without a word."""

import json
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, storage_of, to_numpy, valid_mask
from haulage.databases import coercion as rules
from haulage.databases.coercion import (
    ColumnCoercion,
    ValueRule,
    at_least_bytes,
    between,
    not_null,
    one_of,
    refuse_mixed,
)
from haulage.databases.mysql.charsets import charset_of
from haulage.databases.mysql.types import INTEGER_BITS, TEXTS, Spelled, labels_of, typed_column
from haulage.errors import DataError
from haulage.schema import JSON, TEXT, UUID, Column, type_name

_NAMES = {
    "bool": "tinyint(1)",
    **{f"int{bits}": name for name, bits in INTEGER_BITS.items()},
    **{f"uint{bits}": f"{name} unsigned" for name, bits in INTEGER_BITS.items()},
    "float32": "float",
    "float64": "double",
    "text": "longtext",
    "bytes": "longblob",
    "date": "date",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": "timestamp(6)",
    "uuid": "char(36)",
}
_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}
_MOST_DIGITS, _MOST_PLACES = 65, 30
_LAST_INSTANT = 2**31 * 10**6 - 1  # in microseconds
_EXACT_POWER = 22  # of ten, in a double


def column_for(column: Column, json_type: str = "json") -> Column:
    """Give another dialect's column the type that holds its values."""
    refuse_mixed(column, "MySQL")
    kind = column.type
    if pa.types.is_decimal(kind):
        fits = kind.precision <= _MOST_DIGITS and 0 <= kind.scale <= min(_MOST_PLACES, kind.precision)
        name = f"decimal({kind.precision},{kind.scale})" if fits else "longtext"
    else:
        is_json = kind == JSON or pa.types.is_nested(kind)
        name = json_type if is_json else _NAMES[type_name(kind).removesuffix("_ns")]
    held = typed_column(column.name, name)
    return replace(column, source_type=name, type=held.type, form=held.form, near=held.near)


def coercion_for(column: Column, given: Column, same_dialect: bool, is_mariadb: bool) -> ColumnCoercion:
    """Say how a column takes the values of the input's column `given`."""
    spelled = Spelled.of(column.source_type)
    kind, meant = spelled.kind or TEXT, given.near or given.type
    # The server would put the time, or the next id, in place of a NULL.
    found = [not_null()] if not column.nullable and (column.identity or spelled.family == "timestamp") else []
    if same_dialect and given.type == pa.binary() and Spelled.of(given.source_type).family in TEXTS:
        ours, theirs = charset_of(given.collation), charset_of(column.collation)
        if spelled.family in TEXTS and ours != theirs:  # its bytes would be taken for other characters
            raise DataError(
                f"column {given.name!r} has bytes of {ours} that are no Unicode text, so it cannot go into a column "
                f"of {theirs}. Load it into one of {ours}, or a BLOB"
            )
    if same_dialect and given.source_type == column.source_type and given.type != kind:
        # Zero dates and the like, which the column held before.
        return ColumnCoercion(replace(column, type=given.type, form=given.form), tuple(found))
    if spelled.family == "tinyint" and kind == pa.bool_() and pa.types.is_integer(meant):
        kind = pa.int8()
    if spelled.family == "binary" and spelled.size == 16 and meant == UUID:
        kind = UUID
    is_copy = same_dialect and given.source_type == column.source_type
    if not is_copy or spelled.family in ("enum", "set", "json"):
        found += _rules(column, spelled, kind, is_mariadb, is_copy)
    return ColumnCoercion(replace(column, type=kind, form="native" if spelled.kind else "text"), tuple(found))


def _rules(
    column: Column, spelled: Spelled, kind: pa.DataType, is_mariadb: bool, is_copy: bool
) -> list[ValueRule]:
    family, size = spelled.family, spelled.size
    if family in ("enum", "set"):  # which would match a label in any case, or take a number for its place
        labels = labels_of(column)
        if family == "enum":  # a copy may hold the empty value that a lenient server stores for a wrong label
            return [one_of([*labels, ""] if is_copy else labels)]
        return [ValueRule(partial(_no_subset, labels), "is not a list of the set's labels, in their order")]
    if family in TEXTS:
        padded = (
            [rules.without_pattern(" $", "ends in a space, which a CHAR column drops")]
            if family == "char"
            else []
        )
        if family in _TEXT_BYTES and (column.collation or "utf8").startswith("utf8"):
            return [rules.at_most_bytes(_TEXT_BYTES[family])]
        return padded + ([rules.at_most_characters(size)] if size else [])
    if family == "binary" and kind != UUID:
        return [at_least_bytes(size or 1)]
    if pa.types.is_floating(kind):
        rounded = [] if spelled.scale is None else [_places(spelled.scale)]
        signed = [rules.no_negative_zero("MariaDB")] if is_mariadb else []
        return [rules.finite("MySQL"), *rounded, *signed]
    if family == "year":
        return [ValueRule(_no_year, "is not a year from 1901 to 2155")]
    if family == "json" and not is_mariadb:
        reason = "has a key twice, or a number that MySQL's JSON may round; load it into a LONGTEXT column"
        return [ValueRule(_changed_as_json, reason)]
    if family in ("time", "datetime", "timestamp"):
        reason = "is outside the years 1970 to 2038 of a TIMESTAMP; load it in UTC into a DATETIME column"
        bounded = [between(10**6, _LAST_INSTANT, reason)] if family == "timestamp" else []
        return [rules.second_digits(size or 0), *bounded]
    return []


def _no_subset(labels: list[str], text: pa.Array) -> Numbers:
    def is_subset(value: str) -> bool:
        return not value or value.split(",") == [label for label in labels if label in value.split(",")]

    return one_of(list(filter(is_subset, pc.unique(text).drop_null().to_pylist()))).broken(text)


def _places(scale: int) -> ValueRule:
    return ValueRule(partial(_has_more_places, scale), f"would be rounded to {scale} decimal places")


def _has_more_places(scale: int, floats: pa.Array) -> Numbers:
    values = to_numpy(floats, f"f{floats.type.byte_width}")
    with np.errstate(all="ignore"):
        return (values.astype(float).round(scale).astype(values.dtype) != values) & valid_mask(floats)  # type: ignore[no-any-return]


def _no_year(years: pa.Array) -> Numbers:
    values = to_numpy(years, np.int16)
    return (values != 0) & ((values < 1901) | (values > 2155)) & valid_mask(years)  # type: ignore[no-any-return]


def _changed_as_json(documents: pa.Array) -> Numbers:
    """MySQL keeps the last of two equal keys, and 64-bit integers. Any other number becomes a double by one
    multiplication, which is sure to be right only if both of its factors are exact.
    """

    def members(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise ValueError

    def integer(text: str) -> None:
        if not -(2**63) <= int(text) < 2**64:
            raise ValueError

    def fraction(text: str) -> None:
        digits, _, power = text.lower().partition("e")
        whole, _, places = digits.partition(".")
        is_exact = abs(int(whole + places)) < 2**53 and abs(int(power or 0) - len(places)) <= _EXACT_POWER
        if not is_exact or Decimal(repr(float(text))) != Decimal(text):
            raise ValueError

    decoder = json.JSONDecoder(object_pairs_hook=members, parse_int=integer, parse_float=fraction)
    changed = np.zeros(len(documents), bool)
    for row, text in enumerate(storage_of(documents).to_pylist()):
        try:
            decoder.decode(text or "null")
        except (ValueError, RecursionError):
            changed[row] = True
    return changed
