"""A piece of SQL with its dialect, read once and only when something asks."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from haulage.sql.syntax import OWN_DIALECT, syntax_of
from haulage.sql.tokens import Token, tokenize

if TYPE_CHECKING:
    from sqlglot import exp


@dataclass(frozen=True)
class Expr:
    """An expression or a query."""

    text: str
    dialect: str = OWN_DIALECT

    @property
    def tokens(self) -> tuple[Token, ...]:
        """Its tokens, without comments. These need no parser, and any text has them."""
        return tokenize(self.text, self.dialect)

    @property
    def tree(self) -> "exp.Expr | None":
        """sqlglot's tree, or None if sqlglot cannot read the text, which may be valid all the same.

        The tree is cached and shared: `copy()` it before changing it.
        """
        return _parse(self.text, self.dialect)

    @property
    def has_unordered_limit(self) -> bool:
        """Whether the query, or one inside it, limits its rows without ordering them."""
        selects: dict[int, set[str]] = {}  # the clauses so far of the query at each depth
        for token, after in pairwise(self.tokens):
            clauses = selects.setdefault(token.depth, set())
            if (token.word, after.word) == ("order", "by"):
                clauses.add("order")
            elif _begins_limit(token, after, self.dialect):
                clauses.add("limit")
            if after.depth < token.depth and selects.pop(token.depth) == {"limit"}:
                return True
        return {"limit"} in selects.values()

    def has_name(self, name: str) -> bool:
        """Whether that name stands in it, in any letter case, outside strings and comments."""
        return any(token.is_name and token.value.casefold() == name.casefold() for token in self.tokens)

    def calls(self, *functions: str) -> bool:
        """Whether it calls any of these functions, which are given in lower case."""
        pairs = pairwise(self.tokens)
        return any(
            name.value.lower() in functions and after.text == "(" for name, after in pairs if name.is_name
        )

    @property
    def has_window(self) -> bool:
        """Whether it calls a window function."""
        return any(before.text == ")" and token.word == "over" for before, token in pairwise(self.tokens))


def _begins_limit(token: Token, after: Token, dialect: str) -> bool:
    if token.word == "fetch":
        return after.word in ("first", "next")
    keywords = syntax_of(dialect).grammar.limit_keywords
    return token.word in keywords and (after.kind == "number" or after.text == "(")


@lru_cache(maxsize=256)
def _parse(text: str, dialect: str) -> "exp.Expr | None":
    if not (parser := syntax_of(dialect).parser):
        return None
    # These are slow to import, and plain names never need them.
    import logging

    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each statement that it cannot read
    try:
        trees = [tree for tree in sqlglot.parse(text, dialect=parser) if tree]
    except Exception:  # besides its own errors, odd arguments of a function raise IndexError and the like
        return None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or isinstance(trees[0], exp.Command):
        return None
    return trees[0]
