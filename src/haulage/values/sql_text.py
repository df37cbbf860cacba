"""The old home of what is now in `haulage.sql`, and patterns for the code that has yet to read tokens."""

import re

from haulage.sql.lists import all_of, order_terms, split_alias, split_list, top_level
from haulage.sql.names import (
    case_twins,
    dotted_names,
    literal,
    plain_column,
    quote,
    quote_all,
    requoted,
    split_label,
    unquote,
)
from haulage.sql.references import mentioned
from haulage.sql.tokens import scan, spliced

__all__ = [
    "all_of",
    "case_twins",
    "dotted_names",
    "literal",
    "mentioned",
    "order_terms",
    "plain_column",
    "quote",
    "quote_all",
    "requoted",
    "split_alias",
    "split_label",
    "split_list",
    "top_level",
    "unquote",
]

# Patterns for standard SQL's tokens.
STRING = r"'(?:[^']|'')*'"
QUOTED = r'"(?:[^"]|"")*"'
WORD = r"[^\W\d][\w$]*"
NAME = rf"(?:{QUOTED}|{WORD})"
# SQL whose value depends on when it runs, or on chance.
VOLATILE = re.compile(
    r"\b(?:current_(?:date|time|timestamp)|localtime(?:stamp)?|tablesample)\b|'(?:now|today|tomorrow|yesterday)'"
    r"|\b(?:now|today|get(?:utc)?date|cur(?:date|time)|sys(?:utc)?date\w*|utc_(?:date|time|timestamp)|rand|random(?:blob)?"
    r"|newid|uuid(?:v[47])?|gen_random_uuid|(?:clock|statement|transaction|get_current)_timestamp)\s*\("
    r"|\b(?:date|time|datetime|julianday|unixepoch|unix_timestamp)\s*\(\s*\)|\bage\s*\([^,()]*\)",
    re.IGNORECASE,
)


def without_quoted(sql: str, dialect: str = "duckdb") -> str:
    """Without strings, quoted names and comments, for a search for keywords."""
    hidden = [token for token in scan(sql, dialect) if token.kind in ("string", "quoted", "comment")]
    return spliced(sql, [(token.start, token.end, " ") for token in hidden])
