"""Reads what DuckDB's catalog says only in the text of a CREATE statement."""

import re
from collections.abc import Callable

from haulage.databases.duckdb.syntax import SYNTAX
from haulage.sql.syntax import UNESCAPED_STRING
from haulage.sql.tokens import Token, spliced, token_at, tokenize


def split_list(sql: str) -> tuple[str, list[str]]:
    """Return what comes before a statement's first bracket, and the clauses inside that."""
    tokens = tokenize(sql, SYNTAX.name)
    opening = next(token for token in tokens if token.text == "(")
    clauses, start = [], opening.end
    for token in tokens[tokens.index(opening) + 1 :]:
        is_last = token.text == ")" and token.depth == opening.depth
        if is_last or (token.text == "," and token.depth == opening.depth + 1):
            clauses.append(sql[start : token.start].strip())
            start = token.end
        if is_last:
            break
    return sql[: opening.start], clauses


def is_foreign_key(clause: str) -> bool:
    """Tell whether a clause of CREATE TABLE is a foreign key. DuckDB writes each as a clause of its own."""
    return clause.startswith("FOREIGN KEY")


def collations(create_table: str) -> dict[str, str]:
    """Return the collation of each column that has one."""
    if "COLLATE" not in create_table:
        return {}
    found = {}
    for clause in split_list(create_table)[1]:
        tokens = [token for token in tokenize(clause, SYNTAX.name) if token.depth == 0]
        for place, token in enumerate(tokens):
            if token.word == "collate":
                found[tokens[0].value] = ".".join(_dotted(tokens[place + 1 :]))
    return found


def uncast(formula: str | None, source_type: str) -> str | None:
    """Return a generated column's formula without the cast to its type, which DuckDB adds each time."""
    ending = f" AS {source_type})"
    if not (formula and formula.endswith(ending)):
        return formula
    outermost = [token.text for token in tokenize(formula, SYNTAX.name) if token.depth == 0]
    return formula[len("CAST(") : -len(ending)] if outermost == ["CAST", "(", ")"] else formula


def sequences_drawn(default: str | None) -> list[list[str]]:
    """Return the parts of the name of each sequence from which a column's default draws."""
    tokens = tokenize(default or "", SYNTAX.name)
    return [
        _dotted(tokenize(argument.value, SYNTAX.name))
        for function, argument in zip(tokens, tokens[2:], strict=False)
        if function.word == "nextval" and argument.kind == "string"
    ]


def is_next_value(default: str) -> bool:
    """Tell whether a default is just a sequence's next value, perhaps cast."""
    casts = r"(?:(?:TRY_)?CAST\(|\()*"
    types = r"(?: AS \w+(?:\([\d, ]+\))?\)|\))*"
    return bool(
        re.fullmatch(rf"{casts}(?:main\.)?nextval\({UNESCAPED_STRING}\){types}", default, re.IGNORECASE)
    )


def with_types_spelled(sql: str, spelling: Callable[[list[str]], str | None]) -> str:
    """Replace the named types in an expression's casts. `spelling` is given the parts of each dotted name."""
    tokens, changes = tokenize(sql, SYNTAX.name), []
    type_depth = None  # of the cast whose type is being read
    for place, token in enumerate(tokens):
        if type_depth is None:
            type_depth = token.depth if token.word == "as" else None
        elif token.depth < type_depth:
            type_depth = None
        elif token.is_name and tokens[place - 1].text != ".":
            parts = _dotted(tokens[place:])
            end = place + 2 * len(parts) - 1
            is_field = token_at(tokens, end).is_name  # its type follows
            if not is_field and (spelled := spelling(parts)):
                changes.append((token.start, tokens[end - 1].end, spelled))
    return spliced(sql, changes)


def _dotted(tokens: list[Token] | tuple[Token, ...]) -> list[str]:
    """Return the parts of the dotted name with which the tokens begin."""
    parts = [token.value for token in tokens[:1]]
    for dot, name in zip(tokens[1::2], tokens[2::2], strict=False):
        if dot.text != ".":
            break
        parts.append(name.value)
    return parts
