"""Finds the part of a filter that a database can apply first, with its indexes. It drops no matching row."""

import re

import pyarrow as pa

from haulage.databases.dialect import dialect_of
from haulage.schema import TIMESTAMPTZ, Table
from haulage.sql import Expr
from haulage.sql.names import plain_column, quote

_PLAIN_TEXT = re.compile(r"(?i)text|n?varchar|character varying")
_ANY_DIALECT_STRING = re.compile(r"[ -\[\]-~]*")  # ASCII without a backslash
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?(Z|[+-]\d\d:\d\d)?)?")


def pushed_down(condition: str, table: Table) -> str | None:
    """Restate the terms that compare one column with constants, where no collation or rounding could differ."""
    from sqlglot import exp  # slow to import, and only a filter needs it

    dialect = dialect_of(table.dialect)
    if not dialect.conditions or not (parsed := Expr(condition).tree):
        return None
    tree = parsed.copy().unnest()
    terms = []
    for term in tree.flatten() if isinstance(tree, exp.And) else [tree]:
        is_equality = isinstance(term, exp.EQ | exp.NullSafeEQ | exp.In)
        if not (is_equality or isinstance(term, exp.GT | exp.GTE | exp.LT | exp.LTE)):
            continue
        values = term.expressions if isinstance(term, exp.In) else [term.expression]
        is_column = isinstance(term.this, exp.Column) and not term.this.table
        name = plain_column(quote(term.this.name), table.names) if is_column else None
        if not (name and values and all(isinstance(value, exp.Literal) for value in values)):
            continue
        column = table.column(name)
        if pa.types.is_integer(column.type):
            is_safe = all(value.is_int for value in values)
        elif column.type == TIMESTAMPTZ and dialect.conditions.reads_iso_instants:
            is_safe = all(_MOMENT.fullmatch(value.name) for value in values)
        else:
            is_safe = bool(is_equality and column.form == "native" and _PLAIN_TEXT.match(column.source_type))
            is_safe &= all(value.is_string and _ANY_DIALECT_STRING.fullmatch(value.name) for value in values)
        if is_safe and not column.source_type.endswith("]"):
            term.set("this", exp.column(name, quoted=True))
            plain = exp.EQ(**term.args) if isinstance(term, exp.NullSafeEQ) else term
            terms.append(plain.sql(dialect.syntax.parser))
    return " AND ".join(terms) or None
