"""An export is untrusted input: its SQL runs only if it is plainly harmless, or with --trust-sql.

The check reads tokens, and accepts only what every engine splits into the same ones: no comments,
escape strings or dollar quotes. What passes is one expression, with balanced brackets, that calls
only the functions listed here. A subquery must also parse as a plain SELECT over tables.
"""

import re
from collections.abc import Iterator
from typing import Any

from haulage.errors import HaulageError
from haulage.schema import Catalog, Table

_SYNTAX = """
    all and any array as between by case cast collate distinct else escape except exists filter from glob having
    ilike in intersect is join like materialized not on or over regexp row select similar some then to union using
    values when where zone
"""
_TYPES = """
    binary bit char character datetime datetime2 datetimeoffset dec decimal float interval nchar numeric nvarchar
    time timestamp timestamptz varbinary varchar varying
"""
_FUNCTIONS = """
    abs acos age array_agg array_length array_lower array_ndims array_position array_to_string array_upper ascii asin
    atan atan2 avg bit_length bool_and bool_or btrim cardinality cbrt ceil ceiling char_length character_length
    charindex chr clock_timestamp coalesce concat concat_ws contains convert cos count curdate current_date
    current_time current_timestamp curtime datalength date date_add date_bin date_format date_part date_sub date_trunc
    dateadd datediff datepart daterange day decode degrees dense_rank div encode ends_with epoch exp extract floor
    gen_random_uuid getdate getutcdate greatest hex hour if ifnull iif initcap instr int4range int8range isempty
    isfinite isjson isnull json json_array json_array_length json_build_array json_build_object json_extract
    json_extract_path_text json_object json_type json_typeof json_unquote json_valid json_value jsonb_array_length
    jsonb_build_array jsonb_build_object jsonb_extract_path_text jsonb_typeof julianday lag lcase lead least left len
    length ln localtime localtimestamp locate log log10 log2 lower lower_inc lower_inf ltrim make_date make_interval
    make_time make_timestamp max md5 min minute mod month newid newsequentialid now nullif num_nonnulls num_nulls
    numrange octet_length overlay pi position pow power quarter quote radians rand random rank regexp_like
    regexp_matches regexp_replace replace reverse right round row_number rtrim scale second setweight sha256 sign sin
    split_part sqrt starts_with statement_timestamp strftime string_agg string_to_array strpos substr substring sum
    sysdatetime sysdatetimeoffset sysutcdatetime tan timezone to_char to_date to_hex to_json to_jsonb to_number
    to_timestamp to_tsvector total transaction_timestamp translate trim trunc try_cast tsrange tstzrange typeof ucase
    unicode unixepoch upper upper_inc upper_inf utc_timestamp uuid uuid_generate_v4 uuidv4 uuidv7 week year
"""
_CALLABLE = frozenset((_SYNTAX + _TYPES + _FUNCTIONS).split())
_FORBIDDEN = frozenset(
    """alter attach call copy create declare delete drop exec execute grant insert into lateral lock merge next
    openquery openrowset pragma procedure recursive returning revoke set shutdown table truncate update waitfor""".split()  # noqa: SIM905
)
_WORD = r"[^\W\d][\w$]*"
_BARE_CALL = re.compile(
    r"(current|session|system)_(user|role|schema|catalog|date|time\w*)|user|localtime\w*", re.I
)
_QUERY__WORDS = frozenset(("select", "with", "values"))
_ACTIONS = ("NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT")
_LONGEST = 16 << 20
_SHOWN = 400

_QUOTED = r'"(?:[^"\0]|"")*"'
_NAMES = {
    "mysql": r"`(?:[^`\0]|``)*`|\"[^\"\\\0]*\"",
    "tsql": rf"{_QUOTED}|\[(?:[^\]\0]|\]\])*\]",
    "sqlite": rf"{_QUOTED}|`(?:[^`\0]|``)*`|\[[^\]\0]*\]",
}
_LATER__WORDS = (
    "precision|varying|with|without|time|zone|year|month|day|hour|minute|second|to|unsigned|zerofill"
)
_SQLITE_CONSTRAINTS = "as|check|collate|constraint|default|generated|not|null|primary|references|unique"


class _Harmful(Exception):
    """Its argument says what the SQL does."""


def require_harmless(sql: str, dialect: str, what: str, trusted: bool, query: bool = False) -> None:
    """For a recorded filter or, with `query`, a SELECT. `what` begins a sentence."""
    _require(None if trusted else objection(sql, dialect, "query" if query else "filter"), what, sql)


def vet_definitions(catalog: Catalog, dialect: str) -> None:
    """All that creating these tables would run. Other dialects' SQL is never run, only read for constants."""
    for table in catalog.tables:
        for key in table.foreign_keys:
            for action in (key.on_delete, key.on_update):
                _require(
                    None if action in _ACTIONS else "is no action", f"a foreign key of {table.label}", action
                )
    pieces = [piece for table in catalog.tables if table.dialect == dialect for piece in _table_sql(table)]
    pieces += [("name", "the name of a type", enum.name) for enum in catalog.enums]
    for domain in catalog.domains:
        pieces += [
            ("name", "the name of a domain", domain.name),
            ("type", f"the type of {domain.name}", domain.base_type),
        ]
        pieces += [("default", f"the default of {domain.name}", domain.default)]
        pieces += [("expression", f"a check of {domain.name}", check.sql) for check in domain.checks]
    for sequence in catalog.sequences if dialect != "sqlite" else ():  # there its name is only a table's
        pieces += [
            ("name", "the name of a sequence", sequence.name),
            ("type", "the type of a sequence", sequence.type),
        ]
    for kind, what, sql in pieces:
        if sql:
            _require(objection(sql, dialect, kind), what, sql)


def objection(sql: str, dialect: str, kind: str) -> str | None:
    """Why a name, type, expression, default, filter or query is not plainly harmless."""
    if len(sql) > _LONGEST:
        return "is too long to check"
    if kind in ("name", "type"):
        return None if re.fullmatch(_pattern(kind, dialect), sql, re.IGNORECASE) else f"is more than a {kind}"
    try:
        if _check_tokens(list(_tokens(sql, dialect)), kind) or kind == "query":
            _check_query(sql if kind == "query" else f"SELECT 1 WHERE ({sql}\n)", dialect)
    except _Harmful as harm:
        return str(harm)
    return None


def _require(objected: str | None, what: str, sql: str) -> None:
    if objected:
        shown = repr(sql[:_SHOWN] + "..." * (len(sql) > _SHOWN))
        raise HaulageError(
            f"{what} in the export {objected}: {shown}. If you trust the export's maker, add --trust-sql"
        )


def _table_sql(table: Table) -> Iterator[tuple[str, str, str | None]]:
    for column in table.columns:
        place = f"{table.label}.{column.name}"
        yield "type", f"the type of {place}", column.source_type
        yield "default", f"the default of {place}", column.default
        yield "expression", f"the formula of {place}", column.generated
    for check in table.checks:
        yield "expression", f"a check of {table.label}", check.sql
    for index in table.indexes:
        for sql in (index.where, *(term.sql for term in index.terms)):
            yield "expression", f"the index {index.name!r}", sql


def _string(dialect: str) -> str:
    """In MySQL a backslash escapes, or not, by a setting. Only a pair of them ends alike in both."""
    return r"'(?:[^'\\\0]|''|\\[^'\0])*'" if dialect == "mysql" else r"'(?:[^'\0]|'')*'"


def _pattern(kind: str, dialect: str) -> str:
    name = rf"(?:{_NAMES.get(dialect, _QUOTED)}|{_WORD})"
    if kind == "name":
        return rf"{name}(?:\.{name})?"
    item = rf"\s*(?:[+-]?\d+|{_string(dialect) if dialect == 'mysql' else _WORD})\s*"
    modifiers = rf"(?:\s*\({item}(?:,{item})*\))?"
    if dialect == "sqlite":
        word = rf"(?!(?:{_SQLITE_CONSTRAINTS})\b){_WORD}"
        return rf"{word}(?:\s+{word})*{modifiers}(?:\s?\[\d*\])?"
    later = rf"(?: (?:{_LATER__WORDS}))*"
    return rf"{name}(?:\.{name})?{later}{modifiers}{later}(?:\[\])*"


def _tokens(sql: str, dialect: str) -> Iterator[tuple[str, str]]:
    marks = r"(?!--|/\*)[-+*/<>=~!%^&|?:,.()\[\]]" + ("" if dialect in ("mysql", "tsql") else "|[@#]")
    token = re.compile(
        rf"[ \t\r\n]+|(?P<string>(?:[xXnNbB]|_utf8\w*)?{_string(dialect)})|(?P<name>{_NAMES.get(dialect, _QUOTED)})"
        rf"|(?P<number>(?:0x[0-9a-fA-F]+|[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?)(?![\w$]))"
        rf"|(?P<word>{_WORD})(?![\w$']|&['\"])|(?P<mark>{marks})"
    )
    position = 0
    while position < len(sql):
        if not (found := token.match(sql, position)):
            raise _Harmful(f"is not plain SQL at {sql[position : position + 12]!r}")
        if found.lastgroup:
            yield found.lastgroup, found[0].lower() if found.lastgroup == "word" else found[0]
        position = found.end()


def _check_tokens(tokens: list[tuple[str, str]], kind: str) -> bool:
    """Whether there is a subquery."""
    opened: list[str] = []
    has_query = False
    padded = [("", "")] * 2 + [*tokens, ("", "")]
    for (_, earlier), (before_sort, before), (sort, text), (_, after) in zip(
        padded, padded[1:], padded[2:], padded[3:], strict=False
    ):
        if sort in ("word", "name") and after == "(":
            is_own = before != "." or earlier == "pg_catalog" or text == "uuid_generate_v4"  # an extension's
            is_known = text.strip('"') in _CALLABLE or (kind == "default" and text == "nextval")
            if not (is_own and is_known):
                raise _Harmful(f"calls {text}, which is not known to be harmless")
        elif (
            sort == "word"
            and text in _FORBIDDEN
            and before != "."
            and (kind == "query" or text not in ("next", "call"))
        ):
            raise _Harmful(f"has the word {text.upper()}")
        # To PostgreSQL, (5).pg_sleep is a call.
        elif text == "." and before_sort not in ("word", "name") and not after[:1].isdigit():
            raise _Harmful("selects a field, which may be a function")
        elif sort == "mark" and text in "([":
            opened.append(")" if text == "(" else "]")
        elif sort == "mark" and (text in ")]" and (not opened or opened.pop() != text)):
            raise _Harmful("closes a bracket that it did not open")
        elif text == "," and not opened and kind != "query":
            raise _Harmful("is more than one expression")
        has_query |= sort == "word" and text in _QUERY__WORDS and before in ("(", "") and after != "time"
        has_query |= sort == "word" and text == "select"
    if opened:
        raise _Harmful("leaves a bracket open")
    if has_query and kind not in ("filter", "query"):
        raise _Harmful("has a query")
    return has_query


def _check_query(sql: str, dialect: str) -> None:
    import sqlglot
    from sqlglot import exp

    try:
        tree: Any = sqlglot.parse_one(sql, dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError, RecursionError):
        raise _Harmful("cannot be read as a plain query") from None
    if not isinstance(tree, exp.Query) or tree.find(exp.Lock, exp.Into, exp.Command):
        raise _Harmful("does more than select")
    for origin in tree.find_all(exp.From, exp.Join):
        source = origin.this  # in FROM, a function's result can have any other function applied by name
        is_table = isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)
        if is_table and dialect == "postgres" and not (source.db or source.this.quoted):
            is_table = not _BARE_CALL.fullmatch(source.name)  # FROM current_user is a call
        is_query = isinstance(source, exp.Subquery) and isinstance(source.unnest(), exp.Query)
        if not (is_table or is_query or isinstance(source, exp.Values)):
            raise _Harmful("reads from something other than a table")
