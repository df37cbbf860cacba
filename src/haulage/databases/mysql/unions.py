"""Refuses a view or query in which a UNION has replaced a character.

A UNION converts its branches to one character set. Unlike CONVERT or CONCAT, it raises no warning when a byte
has no character there and becomes "?".
"""

from haulage.databases.mysql.catalog import view_definitions
from haulage.databases.mysql.charsets import charset_of, is_exact
from haulage.databases.mysql.connection import Connection, literal, quote
from haulage.databases.mysql.types import TEXTS, Spelled
from haulage.errors import DataError
from haulage.schema import Table
from haulage.sql.tokens import tokenize

_SET_OPERATIONS = {"union", "except", "intersect"}
_TEXT_COLUMNS = """
SELECT table_schema, table_name, column_name, collation_name FROM information_schema.columns
WHERE collation_name IS NOT NULL AND table_name IN ({0}) AND (table_schema = DATABASE() OR table_schema IN ({0}))
"""


def refuse_lossy_union(connection: Connection, table: Table, origin: str) -> None:
    """Raises if the result has a "?" that may stand for a byte of a column in another character set.

    `origin` is the view or query as it stands after FROM.
    """
    words = _words_used(connection, table)
    folded = {word.casefold() for word in words}
    if folded.isdisjoint(_SET_OPERATIONS):
        return
    texts = [column for column in table.columns if Spelled.of(column.source_type).family in TEXTS]
    for database, name, column, collation in connection.fetch(
        _TEXT_COLUMNS.format(", ".join(map(literal, sorted(words))))
    ):
        charset = charset_of(collation)
        converted = [each for each in texts if charset_of(each.collation) != charset]
        if is_exact(collation) or not converted or folded.isdisjoint({"*", column.casefold()}):
            continue
        gains_a_mark = f"{_marks(f'CONVERT({quote(column)} USING utf8mb4)')} > {_marks(quote(column))}"
        if not connection.fetch(
            f"SELECT 1 FROM {quote(database)}.{quote(name)} WHERE {gains_a_mark} LIMIT 1"
        ):
            continue
        has_mark = " OR ".join(f"{_marks(quote(each.name))} > 0" for each in converted)
        # Not in a WHERE, which the server would push into the branches, before the conversion.
        if connection.fetch(f"SELECT MAX({has_mark}) FROM {origin}")[0][0]:
            raise DataError(
                f"reading {table.label}: a UNION converts {name}.{column} from {charset}, in which one of its "
                'values has a byte that becomes "?". Read that column as bytes, with CAST(... AS BINARY) in '
                "every branch of a --query"
            )


def _words_used(connection: Connection, table: Table) -> set[str]:
    """The keywords, names and stars of a view or query, and of the views that it reads."""
    views = view_definitions(connection)
    words = _words(table.query) if table.query else _words(views.pop(table.name, ""))
    while unopened := words & views.keys():
        for name in unopened:
            words |= _words(views.pop(name))
    return words


def _words(sql: str) -> set[str]:
    return {token.value for token in tokenize(sql, "mysql") if token.kind not in ("string", "number")}


def _marks(text: str) -> str:
    """SQL for the number of question marks in a text."""
    return f"(CHAR_LENGTH({text}) - CHAR_LENGTH(REPLACE({text}, '?', '')))"
