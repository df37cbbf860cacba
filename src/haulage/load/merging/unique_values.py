"""Lets rows pass unique values on to each other, where the database checks them row by row.

Each row that gives up a value is first moved out of the way, in the merge's transaction.
"""

from contextlib import suppress

import pyarrow as pa

from haulage.databases.target import Refused
from haulage.load.merging.statements import MergeSql
from haulage.schema import TEXT, Column, Table
from haulage.sql.references import mentioned


def unique_groups(table: Table, dialect: str) -> list[list[str]]:
    """List the columns on which each unique key or index depends, unless it can be deferred."""
    groups = [list(key.columns) for key in table.keys if not key.deferrable]
    for index in table.indexes:
        if index.unique:
            names = [term.column for term in index.terms if term.column]
            for sql in filter(None, [*(term.sql for term in index.terms), index.where]):
                names += mentioned(sql, table.names, dialect)
            groups.append(list(dict.fromkeys(names)))
    return groups


def leaving(sql: MergeSql, names: list[str]) -> str:
    """Return a condition on `s` and `t`, for the rows that give up their values in these columns."""
    changing = [name for name in names if name in sql.values]
    return f"(s.{sql.deletes} > 0 OR {sql.differs(changing)})"


def park(sql: MergeSql, names: list[str], rows: str) -> bool:
    """Give the rows that are `leaving`, in one of the columns, NULL or a value that no row has.

    Returns whether that worked.
    """
    plan, target = sql.plan, sql.target
    columns = [plan.table.column(name) for name in names if name in sql.values and name not in plan.key]
    values = [(column, "NULL") for column in columns if column.nullable]
    values += [(column, spare) for column in columns for spare in _spare_values(sql, column)]
    moving = (
        f"SELECT {', '.join(sql.of('s', plan.key))}, ROW_NUMBER() OVER (ORDER BY s.{sql.number}) AS place"
    )
    moving += f" FROM {sql.joined} WHERE {rows}"
    for column, value in values:
        with suppress(Refused), target.session.savepoint():
            assigned = {column.name: value} | plan.on_update
            target.session.execute(target.sql.update(plan.table, f"({moving})", sql.on, "1 = 1", assigned))
            return True
    return False


def _spare_values(sql: MergeSql, column: Column) -> list[str]:
    """List SQL for values that differ for each `s.place`, and that neither the table nor the input should have."""
    target, name = sql.target, sql.target.sql.quote(column.name)
    if (
        pa.types.is_integer(column.type)
        or pa.types.is_decimal(column.type)
        or pa.types.is_floating(column.type)
    ):
        both = f"SELECT {name} FROM {sql.table} UNION ALL SELECT {name} FROM {sql.stage}"
        ends = target.session.fetch(f"SELECT min({name}), max({name}) FROM ({both}) AS b")[0]
        with suppress(TypeError, ValueError, OverflowError):  # NaN, an infinity, or text in SQLite
            return [f"{int(ends[1]):d} + s.place", f"{int(ends[0]):d} - s.place"]
    if column.type == TEXT and column.form == "native":
        return [target.values.joined_text(target.sql.literal("~"), "s.place")]
    return []
