"""Moves sequences past the values that a load brought."""

import re

import pyarrow as pa

from haulage.databases.postgres.create import owned_by
from haulage.databases.target import Target
from haulage.schema import Catalog, Column, Table
from haulage.values.sql_text import STRING, literal, quote

_NEXT_VALUE = re.compile(rf"nextval\(({STRING})::regclass\)")
_MOST_DRAWN = 20_000_000  # by a role that may use a sequence, but not set it
_STATE = """
SELECT seqincrement, seqstart, seqmin, seqmax, has_sequence_privilege(seqrelid, 'UPDATE'),
       has_sequence_privilege(seqrelid, 'USAGE'),
       CASE WHEN has_sequence_privilege(seqrelid, 'SELECT,USAGE') THEN pg_sequence_last_value(seqrelid) END
FROM pg_sequence WHERE seqrelid = {}::regclass
"""


def sequence_of(target: Target, table: Table, column: Column) -> str | None:
    if column.identity:
        arguments = f"{literal(target.name(table))}, {literal(column.name)}"
        return str(target.value(f"SELECT pg_get_serial_sequence({arguments})"))
    found = _NEXT_VALUE.search(column.default or "")
    return found[1][1:-1].replace("''", "'") if found else None


def advance_all(target: Target, table: Table, catalog: Catalog) -> list[str]:
    """Returns a warning for each sequence that this role may not move."""
    warnings = []
    for column in table.columns:
        if name := sequence_of(target, table, column):
            named = next((each for each in catalog.sequences if each.name == name), None)
            recorded = owned_by(catalog.sequences, table, column) or named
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
