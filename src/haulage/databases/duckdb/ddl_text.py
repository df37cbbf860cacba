"""Reads what DuckDB's catalog says only in the text of a CREATE statement."""

from haulage.databases.duckdb.syntax import SYNTAX
from haulage.sql.tokens import Token, tokenize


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


def sequence_drawn(default: str | None) -> list[str]:
    """Return the parts of the sequence's name, if a column's default is just the next value of one."""
    tokens = tokenize(default or "", SYNTAX.name)
    if len(tokens) == 4 and tokens[0].word == "nextval" and tokens[2].kind == "string":
        return _dotted(tokenize(tokens[2].value, SYNTAX.name))
    return []


def _dotted(tokens: list[Token] | tuple[Token, ...]) -> list[str]:
    """Return the parts of the dotted name with which the tokens begin."""
    parts = [token.value for token in tokens[:1]]
    for dot, name in zip(tokens[1::2], tokens[2::2], strict=False):
        if dot.text != ".":
            break
        parts.append(name.value)
    return parts
