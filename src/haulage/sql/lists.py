"""Splits and joins lists of SQL: select items with their aliases, order terms and conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from haulage.errors import UsageError
from haulage.sql.names import plain_column, quote
from haulage.sql.syntax import OWN_DIALECT
from haulage.sql.tokens import CLOSING, scan, tokenize


@dataclass(frozen=True)
class OrderTerm:
    """One item of an ORDER BY list."""

    expression: str
    descending: bool = False
    nulls_first: bool = False


def top_level(sql: str, marks: str) -> Iterator[int]:
    """Yield each position of one of the characters `marks` outside quotes, comments and brackets."""
    for token in scan(sql, OWN_DIALECT):
        depth = token.depth + 1 if token.text in CLOSING else token.depth
        if depth == 0 and token.kind == "symbol" and token.text in marks:
            yield token.start


def split_list(sql: str) -> list[str]:
    """Split a list at its commas. Each item keeps its comments, since `a--b` may be a column's name."""
    cuts = [-1, *top_level(sql, ","), len(sql)]
    items = [sql[start + 1 : end].strip() for start, end in pairwise(cuts)]
    if not all(items):
        raise UsageError(f"the list {sql!r} has an empty item")
    return items


def without_comments(sql: str) -> str:
    """Strip the comments before the first token and after the last."""
    tokens = tokenize(sql)
    return sql[tokens[0].start : tokens[-1].end] if tokens else ""


def split_alias(item: str) -> tuple[str, str | None]:
    """Split `a + 1 AS b` into its expression and its name."""
    tokens = tokenize(item)
    if len(tokens) > 2 and tokens[-2].word == "as" and tokens[-1].is_name:
        return item[tokens[0].start : tokens[-3].end], tokens[-1].value
    return item, None


def order_terms(sql: str | None) -> list[OrderTerm]:
    """Split an ORDER BY list into its terms."""
    return [_order_term(item) for item in split_list(sql)] if sql else []


def _order_term(item: str) -> OrderTerm:
    tokens = tokenize(item)
    count, nulls, direction = len(tokens), "", ""
    if count > 2 and tokens[-2].word == "nulls" and tokens[-1].word in ("first", "last"):
        count, nulls = count - 2, tokens[-1].word
    is_joined = count > 1 and item[tokens[count - 1].start - 1] in ".-"  # `m.desc` is a path
    if count > 1 and tokens[count - 1].word in ("asc", "desc") and not is_joined:
        count, direction = count - 1, tokens[count - 1].word
    if count == len(tokens):
        return OrderTerm(item)
    return OrderTerm(item[tokens[0].start : tokens[count - 1].end], direction == "desc", nulls == "first")


def all_of(*conditions: str | None) -> str | None:
    """Join users' conditions with AND. A line break after each ends any comment that it ends with."""
    return " AND ".join(f"({condition}\n)" for condition in conditions if condition) or None


def spelled_out(items: Sequence[str], names: Sequence[str]) -> list[str]:
    """Put an item for each column in place of `* EXCLUDE (...) REPLACE (...)`, so that copies show as such."""
    return [each for item in items for each in _star_items(item, names) or [item]]


def _star_items(item: str, names: Sequence[str]) -> list[str] | None:
    """The items that such a star stands for. None for all else, and for a mistake, on which DuckDB reports."""
    tokens = tokenize(item) if "*" in item and item not in names else ()
    if len(tokens) < 3 or tokens[0].text != "*":
        return None
    depth, starts = 0, []
    for token in tokens[1:]:
        if not depth and token.text.lower() in ("exclude", "replace", "rename"):
            starts.append(token)
        depth += (token.text == "(") - (token.text == ")")
    if starts[:1] != [tokens[1]]:
        return None
    changed: dict[str, str | None] = {}
    for word, end in zip(starts, [*(start.start for start in starts[1:]), len(item)], strict=True):
        body = without_comments(item[word.end : end]).strip()
        for entry in split_list(body[1:-1] if body.startswith("(") and body.endswith(")") else body):
            expression, alias = split_alias(entry)
            clause = word.text.lower()
            name = plain_column(quote(alias) if alias and clause == "replace" else expression, names)
            if not name or name in changed or bool(alias) == (clause == "exclude"):
                return None
            changed[name] = (
                f"{expression}\n AS {quote(name if clause == 'replace' else alias)}" if alias else None
            )
    return list(filter(None, (changed.get(name, quote(name)) for name in names)))
