"""Finds and renames what the SQL in a table's definition refers to: columns, types and sequences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from haulage.schema import Column, Index, Table
from haulage.sql.names import plain_column, quote, quote_in
from haulage.sql.syntax import Grammar, syntax_of, words
from haulage.sql.tokens import CLOSING, Token, spliced, token_at, tokenize

# After an operand, these words lead to another. Any other word there is a keyword, type, unit or collation.
_INFIX = words("""
    and or xor not is in between like ilike glob regexp rlike match escape div mod when then else from for
    placing of overlaps by where
""")
_INFIX_PAIRS = (("time", "zone"), ("similar", "to"))
# Where an operand is expected, these words only begin one.
_PREFIX = words("not case when distinct from in between select")
_VALUE_WORDS = words("null current_date current_time current_timestamp")


def default_formula(table: Table, column: Column) -> str | None:
    """Return a column's default, if its dialect lets that use other columns."""
    if column.default and syntax_of(table.dialect).grammar.defaults_use_columns:
        return column.default
    return None


def with_expressions(table: Table, change: Callable[[str], str]) -> Table:
    """Apply `change` to all the SQL of a table's definition that may name its columns."""

    def changed(sql: str | None) -> str | None:
        return change(sql) if sql else sql

    def changed_column(column: Column) -> Column:
        default = changed(default_formula(table, column)) or column.default
        return replace(column, generated=changed(column.generated), default=default)

    def changed_index(index: Index) -> Index:
        terms = tuple(replace(term, sql=changed(term.sql)) for term in index.terms)
        return replace(index, terms=terms, where=changed(index.where))

    return replace(
        table,
        columns=tuple(map(changed_column, table.columns)),
        checks=tuple(replace(check, sql=change(check.sql)) for check in table.checks),
        indexes=tuple(map(changed_index, table.indexes)),
    )


def column_references(sql: str, dialect: str) -> list[Token]:
    """List the tokens that name a column in an expression of a table's definition, such as a check.

    A name is a column where the grammar expects an operand, unless it begins a call or a typed constant.
    """
    tokens, grammar = tokenize(sql, dialect), syntax_of(dialect).grammar
    found: list[Token] = []
    calls: list[tuple[str, int]] = []  # for each open bracket: its function, and the argument now being read
    expects_operand, is_type, place = True, False, 0
    while place < len(tokens):
        token, before, after = (token_at(tokens, place + step) for step in (0, -1, 1))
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
            if token.text != ".":
                expects_operand = True
        elif not token.is_name:
            expects_operand = False
        elif not expects_operand:
            expects_operand = before.text not in ("::", ".") and _is_infix(tokens, place - 1, grammar)
        elif after.text == "." and not grammar.has_dotted_fields:
            continue  # it names a table or a schema
        elif not _is_prefix(token, before, grammar):
            expects_operand = False
            is_unit = before.text in ("(", ",") and calls and calls[-1] in grammar.keyword_arguments.items()
            if not is_unit and _is_column(tokens, place - 1, grammar):
                found.append(token)
        is_type = is_type and not expects_operand
    return found


def _is_infix(tokens: Sequence[Token], place: int, grammar: Grammar) -> bool:
    word, before = tokens[place].word, token_at(tokens, place - 1).word
    if word == "not":  # NOT LIKE, NOT NULL: the next word decides
        return False
    if word == "is":
        return grammar.is_takes_operand
    if word == "zone":  # AT TIME ZONE, but not the type WITH TIME ZONE
        return token_at(tokens, place - 2).word == "at"
    return before != "collate" and (word in _INFIX or (before, word) in _INFIX_PAIRS)


def _is_prefix(token: Token, before: Token, grammar: Grammar) -> bool:
    if before.text == ".":
        return False
    return token.word in _PREFIX or token.word in grammar.prefix_words


def _is_column(tokens: Sequence[Token], place: int, grammar: Grammar) -> bool:
    """Whether a name that stands where an operand does is a column."""
    token, after = tokens[place], token_at(tokens, place + 1)
    if after.text in ("(", "=>", ":=") or after.kind == "string":
        return False
    if after.word in grammar.type_words:  # a long type name
        return False
    return token.word not in _VALUE_WORDS and token.word not in grammar.value_words


def referenced_columns(sql: str, dialect: str, columns: Sequence[str]) -> list[str]:
    """List the columns that an expression of a table's definition uses."""
    found = (plain_column(quote(token.value), columns) for token in column_references(sql, dialect))
    return list(dict.fromkeys(filter(None, found)))


def formula_inputs(table: Table, names: Sequence[str], with_defaults: bool = False) -> list[str]:
    """List these columns, and all from which a formula computes any of them, directly or not."""
    found = list(dict.fromkeys(names))
    for name in found:  # which grows
        column = table.column(name)
        if formula := column.generated or (default_formula(table, column) if with_defaults else None):
            found += [
                used for used in referenced_columns(formula, table.dialect, table.names) if used not in found
            ]
    return found


def with_columns_renamed(sql: str, dialect: str, columns: Sequence[str], names: Mapping[str, str]) -> str:
    """Give some of the table's `columns` new `names` in an expression of its definition."""
    changes = []
    for token in column_references(sql, dialect):
        column = plain_column(quote(token.value), columns)
        if column and column in names:
            changes.append((token.start, token.end, quote_in(names[column], dialect)))
    return spliced(sql, changes)


def without_qualifiers(sql: str, dialect: str) -> str:
    """Write `column` for `table.column`, so that an expression fits a table of any name."""
    tokens = tokenize(sql, dialect)
    changes = []
    for column in column_references(sql, dialect):
        first = tokens.index(column)
        while token_at(tokens, first - 1).text == ".":
            first -= 2
        if tokens[first] != column:
            changes.append((tokens[first].start, column.end, quote_in(column.value, dialect)))
    return spliced(sql, changes)


def qualified_names(sql: str, dialect: str) -> Iterator[tuple[str, ...]]:
    """Yield each name with its schema, if it has one, and also the names that stand in strings."""
    tokens = tokenize(sql, dialect)
    parts: list[str] = []
    for place, token in enumerate(tokens):
        if token.is_name:
            parts.append(token.word or token.value)
            if token_at(tokens, place + 1).text != ".":
                yield tuple(parts)
                parts = []
        elif token.kind == "string" and _names_an_object(tokens, place, syntax_of(dialect).grammar):
            yield from qualified_names(token.value, dialect)


def _names_an_object(tokens: Sequence[Token], place: int, grammar: Grammar) -> bool:
    callers = {token_at(tokens, place - step).word for step in (2, 3)}  # older servers add a bracket
    is_argument = not callers.isdisjoint(grammar.naming_functions)
    return is_argument or token_at(tokens, place + 2).word in grammar.naming_types


def object_names(sql: str, dialect: str) -> set[tuple[str, ...]]:
    """Return the names in an expression that are not columns: types, sequences and so on."""
    columns = [(token.start, token.end, " NULL ") for token in column_references(sql, dialect)]
    return set(qualified_names(spliced(sql, columns), dialect))
