"""Finds what the names in SQL refer to: columns, or the catalog's types and sequences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from haulage.sql.names import plain_column, quote, quote_in
from haulage.sql.tokens import CLOSING, Token, spliced, tokenize

# After an operand, these words lead to another. Any other word there is a keyword, type, unit or collation.
_INFIX = frozenset(
    """and or xor not is in between like ilike glob regexp rlike match escape div mod when then else from for
    placing of overlaps by where""".split()  # noqa: SIM905
)
_INFIX_PAIRS = (("time", "zone"), ("similar", "to"))
# Where an operand is expected, these words only begin one.
_PREFIX = frozenset(("not", "case", "when", "distinct", "from", "in", "between", "select"))
_PREFIX_OUTSIDE_SQLITE = frozenset(("both", "leading", "trailing", "symmetric", "binary", "variadic"))
_CONSTANTS = frozenset(("null", "current_date", "current_time", "current_timestamp"))
_CONSTANTS_OUTSIDE_SQLITE = frozenset(
    ("true", "false", "array", "user", "current_user", "session_user", "localtime", "localtimestamp")
)
# The arguments that are a unit or a type: each one's function, and its position.
_KEYWORD_ARGUMENTS = {
    "postgres": {"extract": 0, "normalize": 1},
    "duckdb": {"extract": 0},
    "mysql": {"extract": 0, "timestampadd": 0, "timestampdiff": 0, "get_format": 0, "convert": 1},
    "tsql": dict.fromkeys(
        (
            "convert",
            "try_convert",
            "dateadd",
            "datediff",
            "datediff_big",
            "datename",
            "datepart",
            "datetrunc",
        ),
        0,
    ),
}
_NO_TOKEN = Token("symbol", "", 0, 0)


class NameChain(NamedTuple):
    """`a`, `a."b c".d` or `a.*`, and where it stands."""

    names: tuple[str, ...]
    start: int
    end: int
    is_quoted: bool  # its first name


def name_chains(sql: str) -> Iterator[NameChain]:
    """The dotted names in DuckDB's SQL, but for those of functions, types and aliases."""
    tokens = tokenize(sql)
    for place, first in enumerate(tokens):
        if not first.is_name or _at(tokens, place - 1).text.lower() in (".", "::", "as"):
            continue
        last = place
        while _at(tokens, last + 1).text == "." and (
            _at(tokens, last + 2).is_name or _at(tokens, last + 2).text == "*"
        ):
            last += 2
        if _at(tokens, last + 1).text == "(":  # a function, or a method as in maker.name.lower()
            last -= 2
        if last >= place:
            names = tuple(token.value for token in tokens[place : last + 1 : 2])
            yield NameChain(names, first.start, tokens[last].end, first.kind == "quoted")


def mentioned(expression: str, names: Iterable[str], dialect: str | None = None) -> list[str]:
    """The columns that an expression or query may use: never too few.

    With no `dialect` it is read as DuckDB's, and also as any other whose quotes it may have.
    """
    names = list(names)
    if column := plain_column(expression, names):
        return [column]
    dialects = [dialect or "duckdb"]
    if not dialect and ("`" in expression or "[" in expression):
        dialects.append("sqlite")
    if not dialect and "\\'" in expression:
        dialects.append("mysql")
    words, folded = set(), {name.casefold() for name in names}
    for each in dialects:
        tokens = tokenize(expression, each)
        if _has_wildcard(tokens):
            return names
        for token in tokens:
            # MySQL's ANSI_QUOTES makes a name of what is otherwise a string.
            if token.is_name or token.text.startswith('"'):
                words.add(token.value.casefold())
                if token.value.casefold() not in folded:  # it may be a path, quoted whole
                    words.add(token.value.partition(".")[0].casefold())
    return [name for name in names if name.casefold() in words]


def _has_wildcard(tokens: Sequence[Token]) -> bool:
    """Whether it takes columns without naming them: `*`, `COLUMNS(...)` or `#1`."""
    for before, token in zip([_NO_TOKEN, *tokens], tokens, strict=False):
        if token.text == "*" and before.text.lower() in ("", "(", ",", ".", "select", "distinct"):
            return True
        if (before.word, token.text) == ("columns", "(") or (before.text, token.kind) == ("#", "number"):
            return True
    return False


def column_references(sql: str, dialect: str) -> list[Token]:
    """The tokens that name a column in an expression of a table's definition, such as a check.

    A name is a column where the grammar expects an operand, unless it begins a call or a typed constant.
    """
    tokens = tokenize(sql, dialect)
    found: list[Token] = []
    calls: list[tuple[str, int]] = []  # for each open bracket: its function, and the argument now being read
    expects_operand, is_type, place = True, False, 0
    while place < len(tokens):
        token, before, after = (_at(tokens, place + step) for step in (0, -1, 1))
        place += 1
        if token.text == "(" and is_type and not expects_operand:  # as in geometry(point, 4326)
            while place < len(tokens) and tokens[place].depth > token.depth:
                place += 1
            place += 1
        elif token.text in ("(", "["):
            calls.append((before.word, 0))
            expects_operand = True
        elif token.text in CLOSING:
            calls, expects_operand = calls[:-1], False
        elif token.text == "::" or (token.word == "as" and not expects_operand):
            expects_operand, is_type = False, True
        elif token.kind == "symbol":
            if token.text == "," and calls:
                calls[-1] = (calls[-1][0], calls[-1][1] + 1)
            expects_operand = expects_operand if token.text == "." else True
        elif not token.is_name:
            expects_operand = False
        elif not expects_operand:
            expects_operand = before.text not in ("::", ".") and _is_infix(tokens, place - 1, dialect)
        elif after.text == "." and dialect != "duckdb":
            continue  # it names a table or a schema. In DuckDB, it is a column with fields.
        elif not _is_prefix(token, before, dialect):
            expects_operand = False
            is_unit = before.text in ("(", ",") and calls and _takes_keyword(*calls[-1], dialect)
            if not is_unit and _is_column(tokens, place - 1, dialect):
                found.append(token)
        is_type = is_type and not expects_operand
    return found


def _at(tokens: Sequence[Token], place: int) -> Token:
    return tokens[place] if 0 <= place < len(tokens) else _NO_TOKEN


def _is_infix(tokens: Sequence[Token], place: int, dialect: str) -> bool:
    word, before = tokens[place].word, _at(tokens, place - 1).word
    if word == "not":  # NOT LIKE, NOT NULL: the next word decides
        return False
    if word == "is":  # only in SQLite can any operand follow
        return dialect == "sqlite"
    if word == "zone":  # AT TIME ZONE, but not the type WITH TIME ZONE
        return _at(tokens, place - 2).word == "at"
    return before != "collate" and (word in _INFIX or (before, word) in _INFIX_PAIRS)


def _is_prefix(token: Token, before: Token, dialect: str) -> bool:
    if before.text == ".":
        return False
    if dialect == "mysql" and token.word == "interval":
        return True
    return token.word in _PREFIX or (dialect != "sqlite" and token.word in _PREFIX_OUTSIDE_SQLITE)


def _takes_keyword(function: str, position: int, dialect: str) -> bool:
    return _KEYWORD_ARGUMENTS.get(dialect, {}).get(function) == position


def _is_column(tokens: Sequence[Token], place: int, dialect: str) -> bool:
    """For a name that stands where an operand does."""
    token, after = tokens[place], _at(tokens, place + 1)
    if after.text in ("(", "=>", ":=") or after.kind == "string":
        return False
    if after.word in ("with", "without", "precision", "varying") and dialect != "sqlite":  # a long type name
        return False
    return token.word not in _CONSTANTS and (
        dialect == "sqlite" or token.word not in _CONSTANTS_OUTSIDE_SQLITE
    )


def referenced_columns(sql: str, dialect: str, columns: Sequence[str]) -> list[str]:
    """The columns that an expression of a table's definition uses."""
    found = (plain_column(quote(token.value), columns) for token in column_references(sql, dialect))
    return list(dict.fromkeys(filter(None, found)))


def with_columns_renamed(sql: str, dialect: str, columns: Sequence[str], names: Mapping[str, str]) -> str:
    """An expression of a table's definition, with new `names` for some of the table's `columns`."""
    changes = []
    for token in column_references(sql, dialect):
        column = plain_column(quote(token.value), columns)
        if column and column in names:
            changes.append((token.start, token.end, quote_in(names[column], dialect)))
    return spliced(sql, changes)


def without_qualifiers(sql: str, dialect: str) -> str:
    """An expression of a table's definition, with `column` for `table.column`. It then fits any table's name."""
    tokens = tokenize(sql, dialect)
    changes = []
    for column in column_references(sql, dialect):
        first = tokens.index(column)
        while _at(tokens, first - 1).text == ".":
            first -= 2
        if tokens[first] != column:
            changes.append((tokens[first].start, column.end, quote_in(column.value, dialect)))
    return spliced(sql, changes)


def qualified_names(sql: str, dialect: str) -> Iterator[tuple[str, ...]]:
    """Each name with its schema, if it has one. In PostgreSQL a sequence's name stands in a string."""
    tokens = tokenize(sql, dialect)
    parts: list[str] = []
    for place, token in enumerate(tokens):
        if token.is_name:
            parts.append(token.word or token.value)
            if _at(tokens, place + 1).text != ".":
                yield tuple(parts)
                parts = []
        elif token.kind == "string" and _names_an_object(tokens, place):
            yield from qualified_names(token.value, dialect)


def _names_an_object(tokens: Sequence[Token], place: int) -> bool:
    callers = {_at(tokens, place - step).word for step in (2, 3)}  # older servers add a bracket
    is_argument = not callers.isdisjoint(("nextval", "currval", "setval"))
    return is_argument or _at(tokens, place + 2).word in ("regclass", "regtype")


def object_names(sql: str, dialect: str) -> set[tuple[str, ...]]:
    """The names in an expression of a table's definition that are not columns: types, sequences and so on."""
    columns = [(token.start, token.end, " NULL ") for token in column_references(sql, dialect)]
    return set(qualified_names(spliced(sql, columns), dialect))
