"""Keeps credentials out of everything that Haulage prints or stores."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

MASK = "***"

_NAME = r"[\w-]*(?:password|passwd|pwd|secret|token|sig|signature|(?:access|account|api)[_-]?key)\s*=\s*"
_QUOTED = r"""(?:\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^'\\]|''|\\.)*')?"""


def _patterns(character: str) -> list[re.Pattern[str]]:
    """Compile the patterns that find credentials, whose characters match `character`.

    People paste passwords unescaped, so one runs to the last "@", or to the next NAME=.
    """
    patterns = (
        rf"://[^\s:/]*:({character}+)@",
        rf"(?:^|[\s'\"])(?!waypoint:)[\w.@-]{{2,}}:(?!//|\s)({character}+)@[\w.-]+:\d",  # without its scheme
        rf"[?&]{_NAME}((?:(?!&[\w-]+=){character})+)",
        rf"(?:^|[;\s]){_NAME}({_QUOTED}(?:(?!;\s*(?:[\w -]+=|$)){character})*)",
    )
    return [re.compile(pattern, re.IGNORECASE | re.DOTALL) for pattern in patterns]


_IN_LOCATION, _IN_TEXT = _patterns("."), _patterns(r"\S")
# Those of a store's settings that say where it is, and not who may use it.
PUBLIC_SETTING = re.compile(
    r"endpoint|region|allow_http|account_name|style|emulator|skip_sign", re.IGNORECASE
)
_SHORTEST_MASKED = 4  # masking "a" wherever it occurs would garble every message
known: set[str] = set()


def remember(secret: str) -> str:
    """Have `scrub` hide this value from now on, wherever it turns up."""
    if len(secret) >= _SHORTEST_MASKED:
        known.update((secret, unquote(secret), repr(secret)[1:-1]))
    return secret


def redact(location: str) -> str:
    """Mask the credentials in a URL or connection string."""
    for pattern in _IN_LOCATION:
        for secret in pattern.findall(location):
            if re.search(r"\s", secret):  # in a message, nothing else would show where it ends
                remember(secret)
    return _masked(location, _IN_LOCATION)


def scrub(text: str) -> str:
    """Mask the credentials and remembered secrets in any text, such as a driver's error."""
    return _masked(text, _IN_TEXT)


def _masked(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    """Mask every match.

    All are sought in the original text, since one mask could hide the marks around another.
    """
    spans = [found.span(1) for pattern in patterns for found in pattern.finditer(text) if found[1]]
    spans += [found.span() for secret in list(known) for found in re.finditer(re.escape(secret), text)]
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
