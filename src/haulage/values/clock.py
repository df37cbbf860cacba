"""Finds where SQL reads the clock or chance, and sets its clock to a given moment."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from haulage.schema import Column
from haulage.values.sql_text import QUOTED, STRING, VOLATILE, WORD, unquote

_NOT_CODE = re.compile(rf"{STRING}|{QUOTED}|`[^`]*`|--[^\n]*|/\*.*?\*/", re.DOTALL)
_CHANCE = re.compile(r"rand|uuid|newid|sample", re.IGNORECASE)
_DAYS = {"'yesterday'": -1, "'today'": 0, "'tomorrow'": 1}
_NEARBY = 200  # characters on each side of a string that show what it is for

_IN_SQLITE_CALL = re.compile(
    r"\b(date|time|datetime|julianday|unixepoch|strftime|timediff)\s*\([^()]*$", re.I
)
_TIME_TYPE = r"(?:date|time\w*)"
_OPERATOR = rf"([<>]=?|=|<>|!=|\bIN\s*\((?:\s*{STRING}\s*,)*|\bBETWEEN\b(?:\s*\S+\s+AND\b)?)"
_TYPED = re.compile(rf"\b({_TIME_TYPE}|zone)\s*$", re.IGNORECASE)
_CAST = re.compile(rf"\s*(?:::|AS\b)\s*(?:({_TIME_TYPE})|\w)", re.IGNORECASE)
_COMPARED_BEFORE = re.compile(rf"({QUOTED}|{WORD})?\s*{_OPERATOR}\s*$", re.IGNORECASE)
_COMPARED_AFTER = re.compile(rf"\s*{_OPERATOR}\s*(?:\w+\.)?({QUOTED}|{WORD})?", re.IGNORECASE)

_READING = re.compile(
    r"(?<![\w.])(?:"
    r"(?P<date>current_date\b(?:\s*\(\s*\))?|(?:today|curdate|utc_date)\s*\(\s*\))"
    r"|(?P<local>localtimestamp\b(?!\s*\())"
    r"|(?P<timestamp>(?:now|getutcdate|sysutcdatetime|(?:utc|statement|transaction|(?:get_)?current)_timestamp)"
    r"\s*\(\s*\)|current_timestamp\b(?!\s*\())"
    r")|(?P<word>'\w+')",
    re.IGNORECASE,
)
_AS_ZONED = {
    "date": "CAST('{0:%Y-%m-%d}' AS date)",
    "local": "CAST('{0:%Y-%m-%d %H:%M:%S.%f}' AS timestamp)",
    "timestamp": "CAST('{0:%Y-%m-%d %H:%M:%S.%f}+00' AS timestamptz)",
}
_SPELLINGS = {
    "postgres": _AS_ZONED,
    "duckdb": _AS_ZONED,
    "mysql": {"date": _AS_ZONED["date"], "timestamp": "CAST('{0:%Y-%m-%d %H:%M:%S}' AS datetime)"},
    "sqlite": {"date": "'{0:%Y-%m-%d}'", "timestamp": "'{0:%Y-%m-%d %H:%M:%S}'"},
}


def volatile(sql: str | None, dialect: str, columns: Iterable[Column] = ()) -> str | None:
    """The first thing in the SQL that reads the clock or chance. Text that merely spells one does not."""
    found = VOLATILE.search(_code(sql or "", dialect, columns))
    return found[0].rstrip("( ") if found else None


def chance(sql: str) -> str | None:
    found = (each[0].rstrip("( ") for each in VOLATILE.finditer(_code(sql, "")))
    return next(filter(_CHANCE.search, found), None)


def as_at(moment: datetime, sql: str, dialect: str, columns: Iterable[Column]) -> str:
    """With that moment in place of the clock's usual spellings. Haulage's sessions are all in UTC."""
    moment, spellings = moment.astimezone(UTC), _SPELLINGS.get(dialect, {})
    for found in reversed(list(_READING.finditer(_code(sql, dialect, columns)))):
        if found.lastgroup != "word":
            fixed = spellings.get(str(found.lastgroup), found[0]).format(moment)
        elif (days := _DAYS.get(found[0].lower())) is None:
            fixed = f"'{moment:%Y-%m-%d %H:%M:%S.%f}'"
        else:
            fixed = f"'{moment + timedelta(days):%Y-%m-%d}'"
        sql = sql[: found.start()] + fixed + sql[found.end() :]
    return sql


def _code(sql: str, dialect: str, columns: Iterable[Column] = ()) -> str:
    """With filler for quoted names, comments, and all strings but those that stand for the time."""
    is_time = {column.name.casefold(): pa.types.is_temporal(column.near or column.type) for column in columns}

    def shown(token: re.Match[str]) -> str:
        text, (start, end) = token[0], token.span()
        if text.lower() in ("'now'", *_DAYS):
            before, after = sql[max(0, start - _NEARBY) : start], sql[end : end + _NEARBY]
            if dialect == "sqlite" and text.lower() == "'now'" and _IN_SQLITE_CALL.search(before):
                return text
            if dialect == "postgres" and _is_time_to_postgres(before, after, is_time):
                return text
        return "?" * len(text)

    return _NOT_CODE.sub(shown, sql)


def _is_time_to_postgres(before: str, after: str, is_time: Mapping[str, bool]) -> bool:
    """A string has the type that it is cast to, or that of what it is compared with."""
    if cast := _CAST.match(after):
        return bool(cast[1])
    if compared := _COMPARED_BEFORE.search(before):
        name, operator = compared.groups()
    elif compared := _COMPARED_AFTER.match(after):
        operator, name = compared.groups()
    else:
        return bool(_TYPED.search(before))
    is_ordering = operator in ("<", "<=", ">", ">=") or operator.lower().startswith("between")
    return bool(_TYPED.search(before)) or is_time.get(unquote(name or "").casefold(), is_ordering)
