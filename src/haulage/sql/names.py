"""Quotes names and strings, and reads SQL that is only a name."""

from collections.abc import Iterable, Sequence

from haulage.errors import UsageError
from haulage.sql.tokens import spliced, tokenize


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_in(name: str, dialect: str) -> str:
    """A quoted name, as that dialect's catalog spells it."""
    if dialect == "mysql":
        return "`" + name.replace("`", "``") + "`"
    if dialect == "tsql":
        return "[" + name.replace("]", "]]") + "]"
    return quote(name)


def unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == '"' else name


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def requoted(sql: str, mark: str) -> str:
    """SQLite's SQL with another mark around the names that are in double quotes."""
    names = [token for token in tokenize(sql, "sqlite") if token.kind == "quoted" and token.text[0] == '"']
    return spliced(sql, [(n.start, n.end, mark + n.value.replace(mark, mark * 2) + mark) for n in names])


def dotted_names(expression: str, dialect: str = "duckdb") -> list[str] | None:
    """The names of `a` or `a."b c".d`; None for any other expression."""
    tokens = tokenize(expression, dialect)
    names, dots = tokens[::2], tokens[1::2]
    if len(names) > len(dots) and all(t.is_name for t in names) and all(t.text == "." for t in dots):
        return [name.value for name in names]
    return None


def split_label(label: str) -> tuple[str | None, str]:
    """`schema.name` or `name`, as a user types it."""
    if not label:
        raise UsageError("a table's name cannot be empty")
    # A label is no SQL: in it, -- and spaces are part of a name.
    is_sql = "".join(token.text for token in tokenize(label)) == label
    parts = (is_sql and dotted_names(label)) or ([label] if label.count(".") != 1 else label.split("."))
    return (parts[0], parts[1]) if len(parts) == 2 else (None, parts[0] if len(parts) == 1 else label)


def plain_column(expression: str, names: Iterable[str]) -> str | None:
    """The column that the expression is, if it is no more than that. Quotes may be left off."""
    names = list(names)
    if expression in names:
        return expression
    tokens = tokenize(expression)
    spellings = [expression]
    if len(tokens) == 1 and tokens[0].kind == "quoted":
        spellings = [tokens[0].value]
    elif len(tokens) == 1 and tokens[0].kind == "word" and any(map(str.isspace, expression)):
        spellings.append(tokens[0].value)  # it has a comment beside it
    for wanted in spellings:
        if wanted in names:
            return wanted
        alike = [name for name in names if name.casefold() == wanted.casefold()]
        if len(alike) == 1:
            return alike[0]
    return None


def case_twins(names: Sequence[str]) -> list[str]:
    """The names that differ from an earlier one only in letter case, which DuckDB ignores."""
    firsts = {name.lower(): name for name in reversed(names)}
    return [name for name in names if firsts[name.lower()] != name]
