"""Turns any value into one path segment that is safe on every file system, and percent-decodes to the value."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

NULL = "__HIVE_DEFAULT_PARTITION__"
EMPTY = "__EMPTY__"
_LONGEST = 120  # bytes: two values and an extension still fit the usual limit of 255
_UNSAFE = re.compile(r"[^\w.,+@()' -]|^[. -](?!\d)|^[. ]|[. ]$")
_RESERVED = re.compile(
    rf"(con|prn|aux|nul|com\w|lpt\w)( *\..*)?|null|{NULL}|{EMPTY}", re.IGNORECASE | re.DOTALL
)


def segment(value: str | None, also: str = "", strict: bool = False) -> str:
    """Return the path segment for a value.

    `also` are more characters to escape. `strict` leaves only digits and small ASCII letters.
    """
    if not value:
        return NULL if value is None else EMPTY
    text = re.sub(r"[^a-z0-9]", _escaped, value) if strict else _UNSAFE.sub(_escaped, value)
    for character in also:
        text = text.replace(character, _percent(character))
    if _RESERVED.fullmatch(text):
        text = _percent(text[0]) + text[1:]
    if len(text.encode()) > _LONGEST:  # the whole value is in the manifest and in the file
        start = re.sub(r"%\w?$", "", text.encode()[: _LONGEST - 33].decode(errors="ignore"))
        text = f"{start}~{hashlib.sha256(value.encode()).hexdigest()[:32]}"
    return text


def segments(values: Collection[str | None], also: str = "") -> dict[str | None, str]:
    """Return each value's segment. Those that a disk blind to case or accents would confuse are escaped in full."""
    plain = {value: segment(value, also) for value in values}
    alike = Counter(map(folded, plain.values()))
    return {
        value: segment(value, strict=True) if alike[folded(text)] > 1 else text
        for value, text in plain.items()
    }


def folded(path: str) -> str:
    """Return the path as a disk that ignores case and Unicode normalization sees it."""
    return unicodedata.normalize("NFD", path).upper().casefold()


def _escaped(match: re.Match[str]) -> str:
    return _percent(match[0])


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())
