"""Cuts SQL into tokens, by each dialect's rules for strings, quoted names and comments.

sqlglot has a tokenizer too, but importing it takes longer than a small job does.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple, cast

from haulage.sql.syntax import OWN_DIALECT, syntax_of

TokenKind = Literal["word", "quoted", "string", "number", "symbol", "comment", "unclosed"]

_COMMENT_MARK = re.compile(r"/\*|\*/")
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    """One word, name, constant or symbol, and where it stands."""

    kind: TokenKind
    text: str
    start: int
    depth: int  # how many brackets enclose it. A bracket does not enclose itself.

    @property
    def end(self) -> int:
        """The position just after it."""
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """An unquoted word in lower case, for comparing with keywords. Empty for other tokens."""
        return self.text.lower() if self.kind == "word" else ""

    @property
    def is_name(self) -> bool:
        """Whether it is a word or a quoted name."""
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


NO_TOKEN = Token("symbol", "", 0, 0)


def token_at(tokens: Sequence[Token], place: int) -> Token:
    """Return the token at a place, or an empty one beyond either end."""
    return tokens[place] if 0 <= place < len(tokens) else NO_TOKEN


@lru_cache(maxsize=1024)
def tokenize(sql: str, dialect: str = OWN_DIALECT) -> tuple[Token, ...]:
    """Return the tokens without comments. This never fails: an open quote is an "unclosed" token."""
    return tuple(token for token in scan(sql, dialect) if token.kind != "comment")


def scan(sql: str, dialect: str) -> Iterator[Token]:
    """Yield every token, comments included."""
    pattern, position, depth = _pattern(dialect), 0, 0
    while match := pattern.search(sql, position):
        kind, position = cast(TokenKind, match.lastgroup), match.end()
        if match[0] == "/*":
            kind, position = "comment", _end_of_comment(sql, position, dialect)
        if match[0] in CLOSING:
            depth -= 1
        yield Token(kind, sql[match.start() : position], match.start(), depth)
        if match[0] in OPENING:
            depth += 1


def spliced(sql: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Replace parts of the SQL. Each change is a start, an end and the new text, in order."""
    pieces, done = [], 0
    for start, end, text in changes:
        pieces += [sql[done:start], text]
        done = end
    return "".join([*pieces, sql[done:]])


@cache
def _pattern(dialect: str) -> re.Pattern[str]:
    own = syntax_of(dialect).tokens
    rules = {
        "string": own.string,
        "quoted": own.quoted,
        "comment": own.comment,
        "number": r"0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*(?:\.[0-9]*)?|(?<![\w\"`\])])\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
        # As in the engines, any character outside ASCII may be part of a name.
        "word": r"(?:[^\W0-9]|[^\x00-\x7f\s])(?:[\w$]|[^\x00-\x7f\s])*",
        "unclosed": r"['\"]",
        "symbol": r"/\*|->>|->|::|:=|=>|<=>|<=|>=|<>|!=|==|\|\||\S",
    }
    return re.compile("|".join(f"(?P<{kind}>{rule})" for kind, rule in rules.items()), re.DOTALL)


def _end_of_comment(sql: str, position: int, dialect: str) -> int:
    if not syntax_of(dialect).tokens.nests_comments:
        end = sql.find("*/", position)
        return len(sql) if end < 0 else end + 2
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)
