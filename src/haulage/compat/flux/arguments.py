"""Rewrites a Flux command line as plain `--flag=value` words."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from haulage.errors import UsageError, unknown

_SHORT = {"-P": "--spark-prop", "-M": "--doc-metadata", "-R": "--doc-prop", "-h": "--help"}
_TAKE_SEVERAL = ("--path", "--preview-drop")
_UNSUPPORTED = {
    "spark-|master-url|C$": "there is no Spark here; reader options go in --spark-prop",
    "tde-": "Haulage makes no TDE templates",
    "splitter-|embedder|classifier-": "Haulage does not split, embed or classify text",
    "s3-|azure-": "an object store's settings come from the environment",
    "kerberos-": "Kerberos is not supported",
    "(key|trust)store-": "certificates are read from PEM files, not from Java stores",
}
_WORD = re.compile(r"""\#.*|"((?:[^"\\]|\\[\s\S])*)"|'((?:[^'\\]|\\[\s\S])*)'|(\S+)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def plain_arguments(arguments: Sequence[str], takes_value: Mapping[str, bool]) -> list[str]:
    """Read options files, expand abbreviations, and repeat a flag for each of its values."""
    words = deque(_with_options_files(arguments, ()))
    plain: list[str] = []
    while words:
        word = words.popleft()
        if word.startswith("@"):
            raise UsageError(f"cannot read the options file {word[1:]}: there is no such file")
        if not word.startswith("-"):
            after = f" after {plain[-1].partition('=')[0]}" if plain else ""  # the word may be a secret
            raise UsageError(f"an argument{after} belongs to no option; quote a value that has spaces")
        name, equals, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        flag = _full_flag(name, takes_value)
        if not takes_value[flag]:
            if equals and value.lower() not in ("true", "false"):
                raise UsageError(f"{flag} takes no value")
            if value.lower() != "false":
                plain.append(flag)
            continue
        if not equals and (not words or words[0] in takes_value):
            raise UsageError(f"{flag} needs a value")
        plain.append(f"{flag}={value if equals else words.popleft()}")
        while flag in _TAKE_SEVERAL and words and not words[0].startswith("-"):
            plain.append(f"{flag}={words.popleft()}")
    return plain


def _full_flag(name: str, flags: Mapping[str, bool]) -> str:
    name = _SHORT.get(name, name)
    matching = (
        [name] if name in flags else [flag for flag in flags if flag.startswith(name) and len(name) > 2]
    )
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise UsageError(f"{name} could be {' or '.join(matching)}")
    for family, reason in _UNSUPPORTED.items():
        if re.match(family, name.lstrip("-")):
            raise UsageError(f"{name} is not supported: {reason}")
    raise UsageError(unknown("option", name, flags))


def _with_options_files(words: Sequence[str], within: tuple[Path, ...]) -> Iterator[str]:
    """Replace each `@FILE` by its words.

    A value may start with `@` if it names no file, or else with `@@`.
    """
    for word in words:
        if word.startswith("@@"):
            yield word[1:]
        elif not (word.startswith("@") and os.path.exists(word[1:])):
            yield word
        elif (path := Path(word[1:]).resolve()) in within:
            raise UsageError(f"the options file {word[1:]} includes itself")
        else:
            yield from _with_options_files(_words_in(path), (*within, path))


def _words_in(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"cannot read the options file {path}: {getattr(error, 'strerror', error)}"
        ) from None
    words = []
    for match in _WORD.finditer(text):
        if match[3] and match[3][0] in "'\"":
            raise UsageError(
                f"{path}, line {text.count(chr(10), 0, match.start()) + 1}: a quote is not closed"
            )
        if match.lastindex:
            word = match[match.lastindex]
            words.append(word if match[3] else re.sub(r"\\(?:\n|(.))", _unescaped, word))
    return words


def _unescaped(match: re.Match[str]) -> str:
    """Decode an escape. A backslash at the end of a line continues the value."""
    return _ESCAPES.get(match[1], match[1]) or ""
