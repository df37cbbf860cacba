"""Cuts SQL into tokens, by each dialect's rules for strings, quoted names and comments.

sqlglot has a tokenizer too, but importing it takes longer than a small job does.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple, cast

Kind = Literal["word", "quoted", "string", "number", "symbol", "comment", "unclosed"]

_STRING = r"'(?:[^']|'')*+'"
_ESCAPED_STRING = r"'(?:[^'\\]|\\.|'')*+'"
_DOLLAR_STRING = r"\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"
_DOUBLE_QUOTED = r'"(?:[^"]|"")*+"'
_BACKTICKED = r"`(?:[^`]|``)*+`"
_STANDARD = {
    "string": rf"[eE]{_ESCAPED_STRING}|[xXbBnN]?{_STRING}|{_DOLLAR_STRING}",
    "quoted": _DOUBLE_QUOTED,
    "comment": r"--[^\n\r]*",
}
_RULES = {
    "mysql": {
        "string": rf'[xXbBnN]?{_ESCAPED_STRING}|"(?:[^"\\]|\\.|"")*+"',
        "quoted": _BACKTICKED,
        "comment": r"(?:--(?=\s|\Z)|#)[^\n]*",
    },
    "sqlite": {
        "string": rf"[xX]?{_STRING}",
        "quoted": rf"{_DOUBLE_QUOTED}|{_BACKTICKED}|\[[^\]]*\]",
        "comment": r"--[^\n]*",
    },
    "tsql": {
        "string": rf"[nN]?{_STRING}",
        "quoted": rf"{_DOUBLE_QUOTED}|\[(?:[^\]]|\]\])*+\]",
        "comment": r"--[^\n\r]*",
    },
}
_FLAT_COMMENTS = ("mysql", "sqlite")  # elsewhere one /* comment */ may hold another
_COMMENT_MARK = re.compile(r"/\*|\*/")
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int
    depth: int  # how many brackets enclose it. A bracket does not enclose itself.

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """An unquoted word in lower case, for comparing with keywords. Empty for other tokens."""
        return self.text.lower() if self.kind == "word" else ""

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")

    @property
    def value(self) -> str:
        """A quoted name or a string without its quotes. Escapes with a backslash stay as they are."""
        if self.kind == "string" and self.text[0] == "$":
            length = self.text.index("$", 1) + 1
            return self.text[length:-length]
        if self.kind in ("quoted", "string"):
            mark, start = self.text[-1], 2 if self.text[0].isalpha() else 1
            return self.text[start:-1].replace(mark * 2, mark)
        return self.text


@lru_cache(maxsize=1024)
def tokenize(sql: str, dialect: str = "duckdb") -> tuple[Token, ...]:
    """The tokens without comments. This never fails: a quote that is not closed is an "unclosed" token."""
    return tuple(token for token in scan(sql, dialect) if token.kind != "comment")


def scan(sql: str, dialect: str) -> Iterator[Token]:
    """Every token, comments included."""
    pattern, position, depth = _pattern(dialect), 0, 0
    while match := pattern.search(sql, position):
        kind, position = cast(Kind, match.lastgroup), match.end()
        if match[0] == "/*":
            kind, position = "comment", _end_of_comment(sql, position, dialect)
        if match[0] in CLOSING:
            depth -= 1
        yield Token(kind, sql[match.start() : position], match.start(), depth)
        if match[0] in OPENING:
            depth += 1


def spliced(sql: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """With other text in place of some tokens. Each change is a start, an end and the text, in order."""
    pieces, done = [], 0
    for start, end, text in changes:
        pieces += [sql[done:start], text]
        done = end
    return "".join([*pieces, sql[done:]])


@cache
def _pattern(dialect: str) -> re.Pattern[str]:
    rules = _RULES.get(dialect, _STANDARD) | {
        "number": r"0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*(?:\.[0-9]*)?|(?<![\w\"`\])])\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
        # As in the engines, any character outside ASCII may be part of a name.
        "word": r"(?:[^\W0-9]|[^\x00-\x7f\s])(?:[\w$]|[^\x00-\x7f\s])*",
        "unclosed": r"['\"]",
        "symbol": r"/\*|->>|->|::|:=|=>|<=>|<=|>=|<>|!=|==|\|\||\S",
    }
    return re.compile("|".join(f"(?P<{kind}>{rule})" for kind, rule in rules.items()), re.DOTALL)


def _end_of_comment(sql: str, position: int, dialect: str) -> int:
    if dialect in _FLAT_COMMENTS:
        end = sql.find("*/", position)
        return len(sql) if end < 0 else end + 2
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)
