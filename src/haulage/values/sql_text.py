"""SQL as text: quoting, and just enough reading to split a list and spot plain columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from haulage.errors import UsageError

# Patterns for standard SQL's tokens.
STRING = r"'(?:[^']|'')*'"
QUOTED = r'"(?:[^"]|"")*"'
WORD = r"[^\W\d][\w$]*"
NAME = rf"(?:{QUOTED}|{WORD})"
_TOKEN = re.compile(rf"{STRING}|--[^\n]*|/\*.*?(?:\*/|\Z)|{NAME}|.", re.DOTALL)
_ALIAS = re.compile(rf"(.*\S)\s++as\s+({NAME})", re.IGNORECASE | re.DOTALL)
_DIRECTION = re.compile(r"(.*?\S)(?:\s++(asc|desc))?(?:\s++nulls\s+(first|last))?", re.IGNORECASE | re.DOTALL)
# SQL whose value depends on when it runs, or on chance.
VOLATILE = re.compile(
    r"\b(?:current_(?:date|time|timestamp)|localtime(?:stamp)?|tablesample)\b|'(?:now|today|tomorrow|yesterday)'"
    r"|\b(?:now|today|get(?:utc)?date|cur(?:date|time)|sys(?:utc)?date\w*|utc_(?:date|time|timestamp)|rand|random(?:blob)?"
    r"|newid|uuid(?:v[47])?|gen_random_uuid|(?:clock|statement|transaction|get_current)_timestamp)\s*\("
    r"|\b(?:date|time|datetime|julianday|unixepoch|unix_timestamp)\s*\(\s*\)|\bage\s*\([^,()]*\)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class OrderTerm:
    expression: str
    descending: bool = False
    nulls_first: bool = False


def top_level(sql: str, marks: str) -> Iterator[int]:
    """Where any of `marks` stands outside quotes, comments and brackets."""
    depth = 0
    for token in _TOKEN.finditer(sql):
        if depth == 0 and token[0] in marks:
            yield token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")


def split_list(sql: str) -> list[str]:
    cuts = [-1, *top_level(sql, ","), len(sql)]
    items = [sql[start + 1 : end].strip() for start, end in pairwise(cuts)]
    if not all(items):
        raise UsageError(f"the list {sql!r} has an empty item")
    return items


def split_alias(item: str) -> tuple[str, str | None]:
    """`a + 1 AS b` as its expression and its name."""
    match = _ALIAS.fullmatch(item)
    return (match[1].strip(), unquote(match[2])) if match else (item, None)


def order_terms(sql: str | None) -> list[OrderTerm]:
    matches = (_DIRECTION.fullmatch(item) for item in split_list(sql)) if sql else ()
    return [
        OrderTerm(m[1], (m[2] or "").lower() == "desc", (m[3] or "").lower() == "first") for m in matches if m
    ]


def dotted_names(expression: str) -> list[str] | None:
    """The names of `a` or `a."b c".d`; None for any other expression."""
    if not re.fullmatch(rf"{NAME}(?:\.{NAME})*", expression):
        return None
    return [unquote(name) for name in re.findall(NAME, expression)]


def split_label(label: str) -> tuple[str | None, str]:
    """`schema.name` or `name`, as a user types it."""
    if not label:
        raise UsageError("a table's name cannot be empty")
    parts = dotted_names(label) or ([label] if label.count(".") != 1 else label.split("."))
    return (parts[0], parts[1]) if len(parts) == 2 else (None, parts[0] if len(parts) == 1 else label)


def plain_column(expression: str, names: Iterable[str]) -> str | None:
    """The column that the expression is, if it is no more than that. Quotes may be left off."""
    names = list(names)
    if expression in names:
        return expression
    wanted = unquote(expression) if re.fullmatch(QUOTED, expression) else expression
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in names else alike[0] if len(alike) == 1 else None


def mentioned(expression: str, names: Iterable[str]) -> list[str]:
    """The columns that an expression may use: never too few."""
    names = list(names)
    if column := plain_column(expression, names):
        return [column]
    words = {unquote(token).casefold() for token in _TOKEN.findall(expression)}
    if "columns" in words or re.search(r"(?:^|[(,.])\s*\*", expression):
        return names
    return [name for name in names if name.casefold() in words]


def case_twins(names: Sequence[str]) -> list[str]:
    """The names that differ from an earlier one only in letter case, which DuckDB ignores."""
    firsts = {name.lower(): name for name in reversed(names)}
    return [name for name in names if firsts[name.lower()] != name]


def renamed(sql: str, names: Mapping[str, str]) -> str:
    return _TOKEN.sub(lambda token: quote(names[n]) if (n := unquote(token[0])) in names else token[0], sql)


def without_quoted(sql: str) -> str:
    """Without strings, quoted names and comments, for a search for keywords."""
    return _TOKEN.sub(lambda token: " " if len(token[0]) > 1 and token[0][0] in "'\"-/" else token[0], sql)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == '"' else name


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def all_of(*conditions: str | None) -> str | None:
    """The line breaks end any comment that a user's condition ends with."""
    return " AND ".join(f"({condition}\n)" for condition in conditions if condition) or None


def requoted(sql: str, mark: str) -> str:
    """The same SQL with another mark around its quoted names."""
    return _TOKEN.sub(
        lambda token: (
            mark + unquote(token[0]).replace(mark, mark * 2) + mark if token[0][0] == '"' else token[0]
        ),
        sql,
    )
