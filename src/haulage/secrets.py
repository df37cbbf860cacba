"""Keeps credentials out of everything that Haulage prints or stores."""

import functools
import re
from urllib.parse import unquote

MASK = "***"

_NAME = r"[\w-]*(?:password|passwd|pwd|secret|token|sig|signature|(?:access|account|api)[_-]?key)\s*=\s*"
_QUOTED = r"""(?:\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^'\\]|''|\\.)*')?"""


@functools.cache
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


def _credentials(text: str, character: str) -> list[re.Match[str]]:
    """Find what looks like a credential. Each match has it as its first group."""
    if "@" not in text and "=" not in text:  # every pattern needs one, so most jobs never compile them
        return []
    return [found for pattern in _patterns(character) for found in pattern.finditer(text)]


_IN_LOCATION, _IN_TEXT = ".", r"\S"  # what a credential is made of: in other text, a space ends it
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
    for found in _credentials(location, _IN_LOCATION):
        if re.search(r"\s", found[1]):  # in a message, nothing else would show where it ends
            remember(found[1])
    return _masked(location, _IN_LOCATION)


def scrub(text: str) -> str:
    """Mask the credentials and remembered secrets in any text, such as a driver's error."""
    return _masked(text, _IN_TEXT)


def _masked(text: str, character: str) -> str:
    """Mask every match.

    All are sought in the original text, since one mask could hide the marks around another.
    """
    spans = [found.span(1) for found in _credentials(text, character) if found[1]]
    spans += [found.span() for secret in list(known) for found in re.finditer(re.escape(secret), text)]
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
