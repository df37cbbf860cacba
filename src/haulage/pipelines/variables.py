"""A pipeline's variables. A value is data wherever it is put, unless its declared type is `sql`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from haulage.databases import database_file, dialect_at, is_connection_string
from haulage.errors import UsageError, unknown
from haulage.execution.partitioning.segments import segment
from haulage.job.options import Option, option, options
from haulage.secrets import remember
from haulage.sql.lists import top_level
from haulage.sql.syntax import OWN_DIALECT, syntax_of

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
_PATTERNS = {"integer": r"-?\d+", "number": r"-?\d+(\.\d+)?([eE][-+]?\d+)?", "boolean": "true|false"}
_MOST_REFERENCES, _LONGEST_TEXT = 1000, 4_000_000


@options
class VariableDeclaration:
    """A value that --var or the environment can set. `${name}` stands for it."""

    default: str | None = option(None, "The value, if nothing else gives one.", flags=())
    env: str | None = option(None, "The environment variable that gives it, unless --var does.", flags=())
    secret: bool = option(False, "Never show or store it. Only a connection can then use it.", flags=())
    type: Literal["text", "integer", "number", "boolean", "sql"] = option(
        "text", "What it is in SQL: a constant of that type or, for `sql`, code.", flags=()
    )


@dataclass(frozen=True, repr=False)
class Variable:
    """A variable with its value. It has no repr, since the value may be a secret."""

    name: str
    value: str
    type: str = "text"
    secret: bool = False


Pieces = list[str | Variable]  # a setting, as its own text and the variables in it


def resolve(name: str, declared: VariableDeclaration, given: Mapping[str, str]) -> Variable:
    """Find a variable's value, from --var, the environment or its default, and check its type."""
    value = given.get(name, os.environ.get(declared.env or "", declared.default))
    if value is None:
        from_environment = f", or set {declared.env}" if declared.env else ""
        raise UsageError(f"the variable {name!r} has no value; give --var {name}=VALUE{from_environment}")
    if declared.secret:
        remember(value)
    if not re.fullmatch(_PATTERNS.get(declared.type, ".*"), value, re.ASCII | re.DOTALL | re.IGNORECASE):
        shown = "its value" if declared.secret else repr(value)
        raise UsageError(f"the variable {name!r} has the type {declared.type}, and {shown} is not one")
    return Variable(name, value, declared.type, declared.secret)


def pieces_of(text: str, variables: Mapping[str, Variable]) -> Pieces:
    """Split a setting into its own text and the variables that it refers to."""
    pieces: Pieces = []
    for place, piece in enumerate(_REFERENCE.split(text)):
        if place % 2 == 0:  # the text between references
            pieces.append(piece)
        elif piece is None:
            pieces.append("${")
        elif piece in variables:
            pieces.append(variables[piece])
        else:
            raise UsageError(f"{unknown('variable', piece, variables)}. Write $${{ for a plain ${{")
    if len(pieces) > 2 * _MOST_REFERENCES + 1:
        raise UsageError(f"a setting may use variables at most {_MOST_REFERENCES:,} times")
    return [piece for piece in pieces if piece != ""]


def sql_dialect(source: object) -> str:
    """Return the dialect of a source's SQL: its database's, or Haulage's own for files."""
    return dialect_at(source) or OWN_DIALECT


def fill(pieces: Pieces, item: Option, dialect: str = OWN_DIALECT) -> str:
    """Fill in an option's variables, escaped as its kind needs. `dialect` is that of its group's own SQL."""
    if not item.secret and (not item.is_location or item.name == "dest"):
        refuse_secrets(pieces)
    if all(isinstance(piece, str) for piece in pieces):
        return as_text(pieces)
    if item.is_location:
        return as_location(pieces)
    if item.kind == "sql_list":
        return as_sql(pieces)
    if item.kind == "sql":
        return as_sql(pieces, dialect)
    if item.kind == "template":
        return as_template(pieces, is_path=item.name != "target_table")
    return as_text(pieces)


def refuse_secrets(pieces: Pieces) -> None:
    """Refuse a secret variable, in a setting that is shown or stored."""
    for variable in pieces:
        if isinstance(variable, Variable) and variable.secret:
            raise UsageError(
                f"the secret variable {variable.name!r} would be shown or stored here; "
                "only a source, a target or credentials can use it"
            )


def as_text(pieces: Pieces, spell: Callable[[Variable], str] = lambda variable: variable.value) -> str:
    """Join the pieces, with each variable as `spell` writes it."""
    texts = [piece if isinstance(piece, str) else spell(piece) for piece in pieces]
    if sum(map(len, texts)) > _LONGEST_TEXT:  # variables that each repeat the last would fill the memory
        raise UsageError(f"with its variables, this is longer than {_LONGEST_TEXT:,} characters")
    return "".join(texts)


def as_sql(pieces: Pieces, dialect: str = OWN_DIALECT) -> str:
    """Join the pieces as SQL. Each variable becomes a constant, or part of the string or quoted name that it
    is in.
    """
    marked, marks = _marked(pieces)
    return _fill_sql(marked, marks, dialect) if marks else marked


def _marked(pieces: Pieces) -> tuple[str, dict[str, Variable]]:
    """Put a placeholder word in each variable's place, so that the text can be tokenized without the values."""
    variables = {piece.name: piece for piece in pieces if isinstance(piece, Variable)}
    words = {name: f"haulage_variable_{number}_" for number, name in enumerate(variables)}
    marked = as_text(pieces, lambda v: v.value if v.type == "sql" else words[v.name])
    return marked, {words[name]: variable for name, variable in variables.items()}


def _unmarked(text: str, marks: Mapping[str, Variable], spell: Callable[[str], str] = str) -> str:
    return re.sub("|".join(marks), lambda mark: spell(marks[mark[0]].value), text)


def _fill_sql(sql: str, marks: Mapping[str, Variable], dialect: str) -> str:
    # Imported here, since it is slow to load and few pipelines put a variable into SQL.
    import sqlglot
    from sqlglot import TokenType, exp

    syntax = syntax_of(dialect)
    if not syntax.parser:
        raise UsageError(f"a variable cannot be put safely into the SQL of {dialect}")

    def string(text: str) -> str:
        return syntax.tokens.unicode_prefix + exp.Literal.string(text).sql(syntax.parser)

    try:
        tokens = sqlglot.tokenize(sql, syntax.parser)
    except sqlglot.TokenError:
        raise UsageError("this SQL has a quote or a comment that is never closed") from None
    for token in reversed(tokens):
        if not (found := [variable for mark, variable in marks.items() if mark in token.text]):
            continue
        if token.token_type in (TokenType.STRING, TokenType.NATIONAL_STRING):
            filled = string(_unmarked(token.text, marks))
        elif token.token_type == TokenType.IDENTIFIER:
            filled = exp.to_identifier(_unmarked(token.text, marks), quoted=True).sql(syntax.parser)
        elif token.token_type == TokenType.VAR and token.text in marks:
            filled = found[0].value
            if found[0].type == "text":
                filled = string(filled)
            elif "-" in filled:  # after a minus, it would start a comment
                filled = f"({filled})"
        elif token.token_type == TokenType.VAR and _unmarked(token.text, marks).isidentifier():
            filled = _unmarked(token.text, marks)  # part of a name, as in sales_${year}
        else:
            raise UsageError(f"in SQL, put the variable {found[0].name!r} alone or inside plain quotes")
        sql = sql[: token.start] + filled + sql[token.end + 1 :]
    return sql


def as_template(pieces: Pieces, is_path: bool) -> str:
    """Join the pieces as a template.

    In a path's own text a value is part of one name; between braces it is in SQL.
    """

    def escaped(value: str) -> str:
        return doubled_braces(segment(value) if is_path and value else value)

    rest, marks = _marked(pieces)
    filled = ""
    while brace := re.search(r"\{\{?", rest):
        filled += _unmarked(rest[: brace.end()], marks, escaped)
        rest = rest[brace.end() :]
        if brace[0] == "{":
            end = next(top_level(rest, "}"), len(rest))
            filled, rest = filled + _fill_sql(rest[:end], marks, OWN_DIALECT), rest[end:]
    return filled + _unmarked(rest, marks, escaped)


def doubled_braces(text: str) -> str:
    """Escape text for a template."""
    return text.replace("{", "{{").replace("}", "}}")


def as_location(pieces: Pieces) -> str:
    """Join the pieces as a URL or connection string, escaped so that a password with @ or ; stays a password."""
    filled = ""
    for place, piece in enumerate(pieces):
        if isinstance(piece, str):
            filled += piece
            continue
        value, after = piece.value, as_text(pieces[place + 1 :], lambda _: "x")
        is_url = "://" in filled and not database_file(filled)
        if is_url and re.match(r"[^/]*@", after):
            value = quote(value, safe="")
        elif is_url and dialect_at(filled):
            value = quote(value, safe="" if "?" in filled else ":[]")
        elif "=" in filled and is_connection_string(f"{filled}x{after};") and re.search(r"[;{}]", value):
            if not filled.rstrip().endswith("=") or after.lstrip()[:1] not in ("", ";"):
                raise UsageError(
                    f"the variable {piece.name!r} holds ; or a brace, so must be a whole setting"
                )
            value = "{" + value.replace("}", "}}") + "}"
        filled += remember(value) if piece.secret else value
    return filled
