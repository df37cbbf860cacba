"""The old home of what is now in `haulage.sql`, and patterns for the code that has yet to read tokens."""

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
