"""What XML, EIWM and worksheets share: escaping, and joining columns into elements."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, bytes_and_offsets, concatenate
from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import as_mask, picked, replaced

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
Parts = list[pa.Array | str]  # to be joined, row by row

_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f" + "\ufffe\uffff]"  # XML 1.0 has no way to write these
_CODE = re.compile(r"_x([0-9A-Fa-f]{4}|00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4})_")
_LOOKS_CODED = r"_(?=x[0-9A-Fa-f]{4})"
_NEEDS_CODE = re.compile(f"{_FORBIDDEN}|{_LOOKS_CODED}")
# A parser would turn a bare CR into LF.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_IN_ATTRIBUTES = str.maketrans({**_ENTITIES, '"': "&quot;", "\n": "&#10;", "\t": "&#9;"})


def escaped(text: pa.Array) -> pa.Array:
    """Escapes text as an element's content. It must have no `forbidden` character."""
    data = bytes_and_offsets(text)[0].tobytes()
    for character, entity in _ENTITIES.items():
        if character.encode() in data:
            text = pc.replace_substring(text, character, entity)
    return text


def unescaped(text: pa.Array) -> pa.Array:
    """Undoes `escaped`."""
    if b"&" in bytes_and_offsets(text)[0].tobytes():
        for character, entity in reversed(_ENTITIES.items()):
            text = pc.replace_substring(text, entity, character)
    return text


def attribute(text: str) -> str:
    """Escapes text as an attribute's value, and adds its quotes."""
    return f'"{text.translate(_IN_ATTRIBUTES)}"'


def has_forbidden(text: str) -> bool:
    """Whether the text has a character that XML cannot hold."""
    return bool(re.search(_FORBIDDEN, text))


def forbidden(text: pa.Array) -> Numbers:
    """Marks the values that have a character that XML cannot hold."""
    data = bytes_and_offsets(text)[0]
    if not len(data) or (data.min() >= 0x20 and data.max() < 0xEF):
        return np.zeros(len(text), bool)
    return as_mask(pc.match_substring_regex(text, _FORBIDDEN))


def looks_coded(text: pa.Array) -> Numbers:
    """Marks the values that a reader may take for the result of `code`."""
    data = bytes_and_offsets(text)[0]
    if not (data.take(np.flatnonzero(data == ord("_")) + 1, mode="clip") == ord("x")).any():
        return np.zeros(len(text), bool)
    return as_mask(pc.match_substring(text, "_x"))


def code(text: str) -> str:
    """Writes each forbidden character as a code such as `_x0007_`, as Office and SQL/XML do."""
    return _NEEDS_CODE.sub(_as_code, text)


def decode(text: str) -> str:
    """Undoes `code`."""
    return _CODE.sub(lambda match: chr(int(match[1], 16)), text)


def coded(text: pa.Array, which: Numbers, undo: bool = False) -> pa.Array:
    """Applies `code`, or with `undo` `decode`, to the marked values."""
    if not which.any():
        return text
    values = map(decode if undo else code, picked(text, which).to_pylist())
    return replaced(text, which, from_utf8([value.encode(errors="replace") for value in values]))


def element_name(name: str) -> str:
    """Returns a name that every parser takes and that `decode` undoes.

    Parsers differ on letters past Latin-1.
    """
    letters = "A-Za-z_À-ÖØ-öø-ÿΑ-ΡΣ-Ωα-ωА-яぁ-ゔァ-ヺ一-龥가-힣"
    return re.sub(rf"^[^{letters}]|[^{letters}0-9.-]|{_LOOKS_CODED}|^(?i:x(?=ml))", _as_code, name) or "_"


def element(
    start: pa.Array | str, content: pa.Array, end: pa.Array | str, absent: pa.Array | str = ""
) -> Parts:
    """Returns the parts of an element for each row. `absent` stands where the content is NULL."""
    if not content.null_count:
        return [start, content, end]
    return [pc.coalesce(concatenate(start, content, end), absent)]


def joined(parts: Iterable[pa.Array | str]) -> pa.Array:
    """Concatenates parts row by row.

    Each costs a copy per row, so neighbouring constants are merged first.
    """
    merged: Parts = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return concatenate(*merged)


def _as_code(match: re.Match[str]) -> str:
    point = ord(match[0])
    return f"_x{point:0{4 if point <= 0xFFFF else 8}X}_"
