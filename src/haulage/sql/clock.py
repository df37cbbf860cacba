"""Finds where SQL reads the clock or chance, and sets its clock to a given moment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal

import pyarrow as pa

from haulage.schema import Column
from haulage.sql.syntax import OWN_DIALECT, OWN_SYNTAX, ClockRules, Volatility, database_syntaxes, syntax_of
from haulage.sql.tokens import NO_TOKEN, Token, spliced, tokenize

_KEYWORDS: dict[str, Volatility] = {
    "current_date": "date",
    "current_timestamp": "timestamp",
    "localtimestamp": "local",
    "current_time": "clock",
    "localtime": "clock",
    "tablesample": "chance",
}
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_ORDERINGS = ("<", "<=", ">", ">=", "between")
_COMPARISONS = (*_ORDERINGS, "=", "<>", "!=", "in")

_PADDING = [NO_TOKEN] * 3


@dataclass(frozen=True)
class _Reading:
    """A place where SQL reads the clock or chance."""

    token: Token
    kind: Volatility | Literal["string"]  # a string such as 'now'
    end: int


def volatile(sql: str | None, dialect: str, columns: Iterable[Column] = ()) -> str | None:
    """Return the first word that reads the clock or chance. A string that merely spells one does not."""
    return next((reading.token.text for reading in _readings(sql or "", dialect, columns)), None)


def chance(sql: str, dialect: str = OWN_DIALECT) -> str | None:
    """Return the first word that depends on chance."""
    return next((r.token.text for r in _readings(sql, dialect, ()) if r.kind == "chance"), None)


def as_at(moment: datetime, sql: str, dialect: str, columns: Iterable[Column]) -> str:
    """Put a given moment in place of each reading of the clock. Haulage's sessions are all in UTC."""
    formats = syntax_of(dialect).clock.moments
    moment = moment.astimezone(UTC)
    changes = []
    for reading in _readings(sql, dialect, columns):
        word = reading.token.value.lower()
        if reading.kind == "string" and word in _DAYS:
            fixed = f"'{moment + timedelta(_DAYS[word]):%Y-%m-%d}'"
        elif reading.kind == "string":
            fixed = f"'{moment:%Y-%m-%d %H:%M:%S.%f}'"
        elif reading.kind in formats:
            fixed = formats[reading.kind].format(moment)
        else:
            continue
        changes.append((reading.token.start, reading.end, fixed))
    return spliced(sql, changes)


def _readings(sql: str, dialect: str, columns: Iterable[Column]) -> Iterator[_Reading]:
    tokens = [*_PADDING, *tokenize(sql, dialect), *_PADDING]
    is_time = {column.name.casefold(): pa.types.is_temporal(column.near or column.type) for column in columns}
    rules = syntax_of(dialect).clock
    keywords = {**_KEYWORDS, **rules.keywords}
    for place, token in enumerate(tokens):
        if token.is_name and tokens[place + 1].text == "(":
            if reading := _call(tokens, place):
                yield reading
        elif token.word in keywords and tokens[place - 1].text != ".":
            yield _Reading(token, keywords[token.word], token.end)
        elif token.word == "sample" and tokens[place - 1].word == "using":
            yield _Reading(token, "chance", token.end)
        elif token.kind == "string" and _stands_for_a_time(tokens, place, rules, is_time):
            yield _Reading(token, "string", token.end)


@cache
def _volatile_functions() -> tuple[dict[str, Volatility], dict[str, int]]:
    """Gather every dialect's `functions` and `default_to_now`.

    A name that is volatile in one database counts in all, since extensions and users copy such functions.
    """
    kinds = dict(_KEYWORDS)
    default_to_now: dict[str, int] = {}
    for syntax in (OWN_SYNTAX, *database_syntaxes()):
        for kind, names in syntax.clock.functions.items():
            kinds.update(dict.fromkeys(names, kind))
        default_to_now.update(syntax.clock.default_to_now)
    return kinds, default_to_now


def _call(tokens: Sequence[Token], place: int) -> _Reading | None:
    token, name = tokens[place], tokens[place].value.lower()
    kinds, default_to_now = _volatile_functions()
    kind = kinds.get(name)
    if not kind and name not in default_to_now:
        return None
    count = _argument_count(tokens, place + 1)
    if not kind:
        return _Reading(token, "clock", token.end) if count <= default_to_now[name] else None
    if kind != "chance" and (count or tokens[place - 1].text == "."):  # a precision, or a schema's own
        kind = "clock"
    return _Reading(token, kind, tokens[place + 2].end)


def _argument_count(tokens: Sequence[Token], bracket: int) -> int:
    depth, count = tokens[bracket].depth + 1, 0
    for token in tokens[bracket + 1 :]:
        if token.depth < depth:
            break
        if not count or (token.text == "," and token.depth == depth):
            count += 1
    return count


def _callers(tokens: Sequence[Token], place: int) -> Iterator[int]:
    """The place of the token before each bracket that encloses this one, from the inside out."""
    depth = tokens[place].depth
    for earlier in range(place - 1, 0, -1):
        if tokens[earlier].depth < depth:
            depth = tokens[earlier].depth
            yield earlier - 1


def _stands_for_a_time(
    tokens: Sequence[Token], place: int, rules: ClockRules, is_time: Mapping[str, bool]
) -> bool:
    word = tokens[place].value.lower()
    if rules.now_functions and word == "now":
        return any(tokens[caller].word in rules.now_functions for caller in _callers(tokens, place))
    if not rules.has_clock_strings or word not in ("now", *_DAYS):
        return False
    # A string has the type that it is cast to, or that of what it is compared with.
    before, after = tokens[place - 1], tokens[place + 1]
    if after.text == "::" or after.word == "as":
        return _is_time_type(tokens[place + 2])
    if _is_time_type(before) or before.word == "zone":
        return True
    operator, other = _comparison(tokens, place)
    if operator:
        return is_time.get(other.value.casefold(), operator in _ORDERINGS)
    caller = next(_callers(tokens, place), 0)
    return _is_time_type(tokens[caller]) or tokens[caller].word == "age"


def _is_time_type(token: Token) -> bool:
    return token.word in ("date", "time", "timetz", "timestamp", "timestamptz")


def _comparison(tokens: Sequence[Token], place: int) -> tuple[str, Token]:
    """The operator that compares the constant at this place, if any, and the name on its other side."""
    start = place - 1
    caller = next(_callers(tokens, place), 0)
    if tokens[start].text in ("(", ",") and tokens[caller].word == "in":
        start = caller
    elif tokens[start].word == "and" and tokens[start - 2].word == "between":
        start -= 2
    if (operator := tokens[start].text.lower()) in _COMPARISONS:
        return operator, tokens[start - 2 if tokens[start - 1].word == "not" else start - 1]
    if (operator := tokens[place + 1].text.lower()) in _COMPARISONS:
        end = place + 2
        while tokens[end + 1].text == ".":
            end += 2
        return operator, tokens[end]
    return "", tokens[place]
