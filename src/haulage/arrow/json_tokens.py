"""Columns of JSON values as their own text, so that no number passes through a float."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import (
    Numbers,
    bytes_and_offsets,
    combine_chunks,
    concatenate,
    from_bytes_and_offsets,
    holds_any,
    index_array,
    valid_mask,
)
from haulage.arrow.masks import as_mask, only, picked, replaced
from haulage.schema import TEXT

_ARROW_JSON_BYTES = 32 << 20  # Arrow's parser refuses a very long line
_HIGH, _LOW = r"\\u[dD][89abAB]\w\w", r"\\u[dD][c-fC-F]\w\w"
_ESCAPE = re.compile(rf"\\\\|{_HIGH}{_LOW}|({_HIGH}|{_LOW})")


def from_utf8(pieces: Sequence[Any], empty: str | None = "") -> pa.Array:
    """Builds a text array from UTF-8 buffers. With `empty=None`, an empty one is NULL."""
    offsets = np.zeros(len(pieces) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, pieces), np.int64, len(pieces)), out=offsets[1:])
    return from_bytes_and_offsets(
        TEXT, b"".join(pieces), offsets, np.diff(offsets) > 0 if empty is None else None
    )


def from_texts(values: Sequence[str | None]) -> pa.Array:
    """Builds a text array from Python strings. Unlike `pa.array`, this never imports pandas."""
    text = from_utf8([(value or "").encode(errors="backslashreplace") for value in values])
    return only(text, np.array([value is not None for value in values], bool))


def from_slices(data: bytes, starts: Numbers, ends: Numbers) -> pa.Array:
    """Builds a text array from ranges of UTF-8, which are in order and do not overlap."""
    with_gaps = from_bytes_and_offsets(TEXT, data, np.append(np.stack([starts, ends], 1), len(data)))
    return with_gaps.take(index_array(np.arange(len(starts)) * 2))


def first_bytes(tokens: pa.Array) -> Numbers:
    """Returns each value's first byte, which tells its kind, or 0 for NULL."""
    data, offsets = bytes_and_offsets(tokens)
    if not len(data):
        return np.zeros(len(tokens), np.uint8)
    first = data.take(offsets[:-1], mode="clip")
    return first * valid_mask(tokens) if tokens.null_count else first


def without_nulls(tokens: pa.Array) -> pa.Array:
    """Turns JSON's null into SQL's NULL."""
    return only(tokens, first_bytes(tokens) != ord("n"))


def without_layout(json: pa.Array) -> pa.Array:
    """Puts each value on one line, since indentation is the file's.

    One that is on a line already stays as it is.
    """
    if not holds_any(json, b"\r\n"):
        return json
    spread = as_mask(pc.match_substring_regex(json, r"[\r\n]"))
    values = picked(json, spread).view(pa.binary()).to_pylist()
    return replaced(json, spread, from_utf8([msgspec.json.format(text, indent=-1) for text in values]))


def pointer_steps(pointer: str) -> list[str]:
    """Splits a JSON Pointer, whose first slash may be left off, into its keys and positions."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.removeprefix("/").split("/")]


def token_text(tokens: pa.Array, strings: Numbers | None = None) -> pa.Array:
    """Unquotes the strings, and leaves all other values as they are. `strings` marks them, if known."""
    strings = first_bytes(tokens) == ord('"') if strings is None else strings
    count = np.count_nonzero(strings)
    if not count:
        return tokens
    if count == len(tokens) - tokens.null_count:
        return _unquoted(tokens)
    return replaced(tokens, strings, _unquoted(picked(tokens, strings)))


def _unquoted(strings: pa.Array) -> pa.Array:
    return unescaped(pc.binary_slice(strings.view(pa.binary()), 1, -1).view(TEXT))


def unescaped(insides: pa.Array) -> pa.Array:
    """Undoes the escapes of JSON strings, given what stands between their quotes."""
    data, offsets = bytes_and_offsets(insides)
    if not len(escapes := np.flatnonzero(data == ord("\\"))):
        return insides
    if (data.take(escapes + 1, mode="clip") == ord('"')).all():
        kept = data.tobytes().replace(b"\\", b"")
        return from_bytes_and_offsets(
            TEXT, kept, offsets - np.searchsorted(escapes, offsets), valid_mask(insides)
        )
    if len(data) > _ARROW_JSON_BYTES:
        return from_texts([text and msgspec.json.decode(f'"{text}"') for text in insides.to_pylist()])
    import pyarrow.json  # few jobs need it, and it slows start-up

    lines = bytes_and_offsets(concatenate('{"":"', insides, '"}\n').fill_null("{}\n"))[0]
    table = pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(lines)),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema({"": TEXT})),
    )
    return combine_chunks(table.column(0))


def without_lone_surrogates(json: pa.Array) -> pa.Array:
    """Replaces each half of a UTF-16 pair by U+FFFD.

    A database's JSON may hold those, and strict parsers refuse them.
    """
    suspect = as_mask(pc.match_substring_regex(json, f"{_HIGH}|{_LOW}"))
    if not suspect.any():
        return json
    values = picked(json, suspect).to_pylist()
    mended = [_ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], value) for value in values]
    return replaced(json, suspect, from_utf8([value.encode() for value in mended]))
