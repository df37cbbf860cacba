"""Restores sequences, and moves them past the values that a load brought."""

import pyarrow as pa

from haulage.databases.target import Target
from haulage.schema import Catalog, Column, Table
from haulage.schema import Sequence as Counter
from haulage.sql import Expr
from haulage.sql.names import literal, quote

_MOST_DRAWN = 20_000_000  # by a role that may use a sequence, but not set it
_STATE = """
SELECT seqincrement, seqstart, seqmin, seqmax, has_sequence_privilege(seqrelid, 'UPDATE'),
       has_sequence_privilege(seqrelid, 'USAGE'),
       CASE WHEN has_sequence_privilege(seqrelid, 'SELECT,USAGE') THEN pg_sequence_last_value(seqrelid) END
FROM pg_sequence WHERE seqrelid = {}::regclass
"""


def _sequence_of(target: Target, table: Table, column: Column) -> str | None:
    if column.identity:
        arguments = f"{literal(target.name(table))}, {literal(column.name)}"
        return str(target.value(f"SELECT pg_get_serial_sequence({arguments})"))
    tokens = Expr(column.default or "", "postgres").tokens
    for function, argument in zip(tokens, tokens[2:], strict=False):
        if function.word == "nextval" and argument.kind == "string":
            return argument.value
    return None


def options_sql(sequence: Counter) -> str:
    bounds = (("MINVALUE", sequence.minimum), ("MAXVALUE", sequence.maximum))
    words = [f"INCREMENT {sequence.increment:d}", *(f"{w} {n:d}" for w, n in bounds if n is not None)]
    return " ".join([*words, f"START {sequence.start:d}", "CYCLE" if sequence.cycle else "NO CYCLE"])


def _owned_by(catalog: Catalog, table: Table, column: Column) -> Counter | None:
    return next((each for each in catalog.sequences if each.owner == (table.label, column.name)), None)


def restore_all(target: Target, table: Table, catalog: Catalog) -> None:
    """Gives a new table's sequences the options and the owners that the catalog records."""
    for column in table.columns:
        if (recorded := _owned_by(catalog, table, column)) and (name := _sequence_of(target, table, column)):
            if column.identity:
                target.execute(f"ALTER SEQUENCE {name} {options_sql(recorded)} RESTART")
            elif not target.any_row(f"pg_depend WHERE objid = {literal(name)}::regclass AND deptype = 'a'"):
                target.execute(f"ALTER SEQUENCE {name} OWNED BY {target.name(table)}.{quote(column.name)}")


def advance_all(target: Target, table: Table, catalog: Catalog) -> list[str]:
    """Returns a warning for each sequence that this role may not move."""
    warnings = []
    for column in table.columns:
        if name := _sequence_of(target, table, column):
            named = next((each for each in catalog.sequences if each.name == name), None)
            recorded = _owned_by(catalog, table, column) or named
            used = [recorded.last_value if recorded else None]
            if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
                ends = f"min({quote(column.name)}), max({quote(column.name)})"
                used += target.fetch(f"SELECT {ends} FROM {target.name(table)}")[0]
            if not advance(target, name, [int(value) for value in used if value is not None]):
                warnings.append(
                    f"The sequence {name} may give ids that {table.label} now holds: "
                    "this role may not move it. Have its owner call setval"
                )
    return warnings


def advance(target: Target, name: str, used: list[int]) -> bool:
    step, start, least, most, may_set, may_use, last = target.fetch(_STATE.format(literal(name)))[0]
    if not used:
        return True
    wanted = min(max(used), most) if step > 0 else max(min(used), least)
    last = start - step if last is None else last
    behind = -((last - wanted) // step)  # in whole steps, so that the sequence keeps its own rhythm
    if behind <= 0:
        return True
    if may_set:
        target.fetch(f"SELECT setval({literal(name)}, {max(least, min(last + behind * step, most))})")
    elif may_use and behind <= _MOST_DRAWN:
        target.fetch(f"SELECT count(nextval({literal(name)})) FROM generate_series(1, {behind})")
    return bool(may_set or (may_use and behind <= _MOST_DRAWN))
