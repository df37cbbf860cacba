"""Tells what kinds of value a column of text holds, from the few digit patterns that they have.

A value's pattern is its text with each digit as 1, but for an exponent and a zero at either end.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import bytes_and_offsets, from_bytes_and_offsets, holds_any, valid_mask
from haulage.formats.reading.types.stats import FLOAT_DIGITS, TypeStats
from haulage.schema import TEXT

# No plus sign and no leading zero: those are codes and telephone numbers.
_NUMBER = re.compile(r"(-?)(0|[1-9]\d*|(?=\.))(?:\.(\d+)|(?<=\d))(?:[eE]([+-]?\d{1,4}))?", re.ASCII)
_DATE, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_OTHERS = {
    "date": _DATE,
    "timestamp": f"{_DATE}[T ]{_CLOCK}",
    "timestamptz": rf"{_DATE}[T ]{_CLOCK} ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)",
    "time": r"\d\d:\d\d:\d\d(?:\.\d{1,9})?",
    "bool": "(?i:true|false)",
    "non-finite": "NaN|-?Infinity|nan|-?inf",
}
_SHORT = 64  # longer patterns are not worth remembering
_ZERO = ord("0")


def stats_by_pattern(text: pa.Array) -> TypeStats:
    """Returns what the patterns show.

    What only the digits can tell is left open, as facts that begin with "maybe".
    """
    found = []
    for pattern in _patterns(text).unique().drop_null().to_pylist():
        found.append(_of_pattern_cached(pattern) if len(pattern) < _SHORT else _of_pattern(pattern))
        if "text" in found[-1].facts:
            return found[-1]
    return TypeStats.union(found)


def _patterns(text: pa.Array) -> pa.Array:
    data, offsets = bytes_and_offsets(text)
    if not len(data):
        return text
    digits = data - _ZERO
    patterns = data - (digits - 1) * (digits < 10)
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") == ord("-"))
    edges = np.concatenate([starts, offsets[1:] - 1])
    np.put(patterns, edges[data.take(edges, mode="clip") == _ZERO], _ZERO, mode="clip")
    if holds_any(text, b"eE"):
        marks = np.flatnonzero((data[1:] | 0x20 == ord("e")) & (digits[:-1] < 10)) + 1
        lasts = offsets[np.searchsorted(offsets, marks, "right")] - 1
        exponents = np.minimum(marks + np.arange(1, 6)[:, None], lasts)
        patterns[exponents] = data[exponents]
    return from_bytes_and_offsets(TEXT, patterns, offsets, valid_mask(text) if text.null_count else None)


def _of_pattern(pattern: str) -> TypeStats:
    if not (number := _NUMBER.fullmatch(pattern)):
        kind = next((kind for kind, form in _OTHERS.items() if re.fullmatch(form, pattern, re.ASCII)), "text")
        if re.search(r"\.\d{7}", pattern[:_SHORT]):
            return TypeStats.of(kind, "maybe nanoseconds")
        return TypeStats.of(kind)
    sign, whole, fraction, exponent = number.groups("")
    facts = {
        "number": True,
        "negative": sign,
        "fraction": fraction or exponent or pattern == "-0",  # an integer has no -0
        "exponent": exponent,
        "trailing zero": len(fraction) > 1 and fraction.endswith("0"),
        "like a float": fraction or exponent[:1] in ("+", "-"),
        "like a code": exponent,  # 12E5 is a seat or a part, unless the column has plainer floats
        "maybe beyond int64": len(whole) > 18,
        "beyond float": not fraction and len(whole) > FLOAT_DIGITS,
        "maybe beyond float": exponent or len(whole + fraction) > FLOAT_DIGITS,
        "maybe too precise": len(whole + fraction) > 17,
    }
    power = int(exponent or 0)
    scales = frozenset([max(len(fraction) - power, 0)] if facts["fraction"] else [])
    return TypeStats(frozenset(filter(facts.get, facts)), max(len(whole) + power, 0), scales)


_of_pattern_cached = lru_cache(4096)(_of_pattern)
