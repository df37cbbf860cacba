"""Finds a text value that the database's encoding and UTF-8 do not both hold exactly."""

from haulage.databases.postgres.connection import BaseConnection, PostgresError
from haulage.errors import DataError
from haulage.schema import Table
from haulage.sql.names import literal, quote

# The server's errors for a byte sequence that is invalid, and for one that Unicode lacks.
NOT_CONVERTIBLE = ("22021", "22P05")
_FOUND = "HL001"
_SEARCH = """
DECLARE r record; place int; value text; key text; encoding name := getdatabaseencoding();
BEGIN
    FOR r IN EXECUTE {rows} LOOP
        key := r.key; place := 0;
        FOREACH value IN ARRAY r.texts LOOP
            place := place + 1;
            IF convert(convert_to(value, 'UTF8'), 'UTF8', encoding) <> convert_to(value, encoding) THEN
                RAISE untranslatable_character;
            END IF;
        END LOOP;
        place := NULL;
    END LOOP;
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    IF place IS NULL THEN RAISE; END IF;  -- the query's own error
    RAISE USING ERRCODE = '{found}', MESSAGE = place, DETAIL = encode(convert_to(coalesce(key, value), encoding), 'escape');
END
"""


def merges_characters(encoding: str) -> bool:
    """Whether two byte sequences may become one character, which the server does without an error."""
    return encoding.startswith("EUC_")


def refuse_inexact_text(connection: BaseConnection, table: Table, sql: str) -> None:
    """Runs the statement that reads `table` on the server, and names the first such value's row and column."""
    texts = ", ".join(f"{quote(name)}::text" for name in table.names)
    key_names = table.key_columns if set(table.key_columns) <= set(table.names) else ()
    key = " || ', ' || ".join(f"{literal(f'{name}=')} || {quote(name)}::text" for name in key_names)
    rows = f"SELECT {key or 'NULL::text'} AS key, ARRAY[{texts}] AS texts FROM ({sql}\n) AS rows"
    try:
        connection.execute(f"DO {literal(_SEARCH.format(rows=literal(rows), found=_FOUND))}")
    except PostgresError as error:
        if error.sqlstate != _FOUND:
            raise
        name, shown = table.names[int(error.fields["message"]) - 1], error.fields["detail"][:80]
        row = f"the row with {shown}" if key else f"the row where it is '{shown}'"
        raise DataError(
            f"reading {table.label}: column {name!r}, in {row}, has {connection.encoding} text that UTF-8 cannot "
            f"give back exactly. Mend it, or read that column as bytes, with --query and "
            f"convert_to({quote(name)}, '{connection.encoding}')"
        ) from None
