"""Quotes names and strings, and reads SQL that is only a name."""

from collections.abc import Iterable, Sequence

from haulage.errors import UsageError
from haulage.schema import match_name
from haulage.sql.syntax import OWN_DIALECT, database_syntaxes, syntax_of
from haulage.sql.tokens import tokenize


def quote(name: str) -> str:
    """Put a name in double quotes."""
    return '"' + name.replace('"', '""') + '"'


def quote_in(name: str, dialect: str) -> str:
    """Quote a name as that dialect's catalog does."""
    opening, closing = syntax_of(dialect).tokens.name_quotes
    return opening + name.replace(closing, closing * 2) + closing


def unquote(name: str) -> str:
    """Take the double quotes off a name, if it has them."""
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == '"' else name


def quote_all(names: Iterable[str]) -> str:
    """Quote names, and join them with commas."""
    return ", ".join(map(quote, names))


def literal(text: str) -> str:
    """Write a text as a standard SQL string."""
    return "'" + text.replace("'", "''") + "'"


def dotted_names(expression: str, dialect: str = OWN_DIALECT) -> list[str] | None:
    """Return the names in `a` or `a."b c".d`, or None for any other expression."""
    tokens = tokenize(expression, dialect)
    names, dots = tokens[::2], tokens[1::2]
    if len(names) > len(dots) and all(t.is_name for t in names) and all(t.text == "." for t in dots):
        return [name.value for name in names]
    return None


def split_label(label: str) -> tuple[str | None, str]:
    """Split a table's label, `schema.name` or `name` as a user types it, into its two parts."""
    if not label:
        raise UsageError("a table's name cannot be empty")
    # A label is no SQL: in it, -- and spaces are part of a name.
    is_sql = "".join(token.text for token in tokenize(label)) == label
    parts = dotted_names(label) if is_sql else None
    if not parts:
        parts = label.split(".") if label.count(".") == 1 else [label]
    if len(parts) == 2:
        return parts[0], parts[1]
    return None, parts[0] if len(parts) == 1 else label


def match_table(name: str, labels: Iterable[str]) -> str:
    """Find the label that a user means: a default schema may be spelled out, and quotes may be left off."""
    labels = list(labels)
    if name in labels:
        return name
    bare = name.replace('"', "")
    schema, dot, rest = bare.partition(".")
    spellings = {bare}
    if dot and any(schema == syntax.default_schema for syntax in database_syntaxes()):
        spellings.add(rest)
    alike = [label for label in labels if label.replace('"', "") in spellings]
    return alike[0] if len(alike) == 1 else match_name(name, labels, "table")


def plain_column(expression: str, names: Iterable[str]) -> str | None:
    """Return the column that an expression names, if it is only that name. Quotes may be left off."""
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
    """List the names that differ from an earlier one only in letter case, which DuckDB ignores."""
    firsts = {name.lower(): name for name in reversed(names)}
    return [name for name in names if firsts[name.lower()] != name]
