"""Restores sequences, and moves them past the values that a load brought."""

import pyarrow as pa

from haulage import schema
from haulage.databases.postgres.connection import qualified
from haulage.databases.target import Sequences, Session
from haulage.schema import Catalog, Column, Table
from haulage.sql import Expr
from haulage.sql.names import literal, quote

_MOST_DRAWN = 20_000_000  # by a role that may use a sequence, but not set it
_STATE = """
SELECT seqincrement, seqstart, seqmin, seqmax, has_sequence_privilege(seqrelid, 'UPDATE'),
       has_sequence_privilege(seqrelid, 'USAGE'),
       CASE WHEN has_sequence_privilege(seqrelid, 'SELECT,USAGE') THEN pg_sequence_last_value(seqrelid) END
FROM pg_sequence WHERE seqrelid = {}::regclass
"""


class PostgresSequences(Sequences):
    """The sequences behind identity and serial columns."""

    def advance(self, table: Table, catalog: Catalog, is_new: bool) -> list[str]:
        if is_new:
            _restore_all(self.session, table, catalog)
        return _advance_all(self.session, table, catalog)


def _sequence_of(session: Session, table: Table, column: Column) -> str | None:
    if column.identity:
        arguments = f"{literal(qualified(table))}, {literal(column.name)}"
        return str(session.value(f"SELECT pg_get_serial_sequence({arguments})"))
    tokens = Expr(column.default or "", "postgres").tokens
    for function, argument in zip(tokens, tokens[2:], strict=False):
        if function.word == "nextval" and argument.kind == "string":
            return argument.value
    return None


def options_sql(sequence: schema.Sequence) -> str:
    """Return a sequence's options, as CREATE and ALTER take them."""
    bounds = (("MINVALUE", sequence.minimum), ("MAXVALUE", sequence.maximum))
    words = [f"INCREMENT {sequence.increment:d}", *(f"{w} {n:d}" for w, n in bounds if n is not None)]
    return " ".join([*words, f"START {sequence.start:d}", "CYCLE" if sequence.cycle else "NO CYCLE"])


def _owned_by(catalog: Catalog, table: Table, column: Column) -> schema.Sequence | None:
    return next((each for each in catalog.sequences if each.owner == (table.label, column.name)), None)


def _restore_all(session: Session, table: Table, catalog: Catalog) -> None:
    """Gives a new table's sequences the options and the owners that the catalog records."""
    for column in table.columns:
        if (recorded := _owned_by(catalog, table, column)) and (name := _sequence_of(session, table, column)):
            if column.identity:
                session.execute(f"ALTER SEQUENCE {name} {options_sql(recorded)} RESTART")
            elif not session.any_row(f"pg_depend WHERE objid = {literal(name)}::regclass AND deptype = 'a'"):
                session.execute(f"ALTER SEQUENCE {name} OWNED BY {qualified(table)}.{quote(column.name)}")


def _advance_all(session: Session, table: Table, catalog: Catalog) -> list[str]:
    """Returns a warning for each sequence that this role may not move."""
    warnings = []
    for column in table.columns:
        if name := _sequence_of(session, table, column):
            named = next((each for each in catalog.sequences if each.name == name), None)
            recorded = _owned_by(catalog, table, column) or named
            used = [recorded.last_value if recorded else None]
            # One that cycles may have come round, so the rows do not say where it is.
            is_placed = recorded and recorded.cycle and recorded.last_value is not None
            if not is_placed and (pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)):
                ends = f"min({quote(column.name)}), max({quote(column.name)})"
                used += session.fetch(f"SELECT {ends} FROM {qualified(table)}")[0]
            if not advance_sequence(session, name, [int(value) for value in used if value is not None]):
                warnings.append(
                    f"The sequence {name} may give ids that {table.label} now holds: "
                    "this role may not move it. Have its owner call setval"
                )
    return warnings


def advance_sequence(session: Session, name: str, used: list[int]) -> bool:
    """Move a sequence past these values. Returns False if this role may not."""
    step, start, least, most, may_set, may_use, last = session.fetch(_STATE.format(literal(name)))[0]
    if not used:
        return True
    wanted = min(max(used), most) if step > 0 else max(min(used), least)
    last = start - step if last is None else last
    behind = -((last - wanted) // step)  # in whole steps, so that the sequence keeps its own rhythm
    if behind <= 0:
        return True
    if may_set:
        session.fetch(f"SELECT setval({literal(name)}, {max(least, min(last + behind * step, most))})")
    elif may_use and behind <= _MOST_DRAWN:
        session.fetch(f"SELECT count(nextval({literal(name)})) FROM generate_series(1, {behind})")
    return bool(may_set or (may_use and behind <= _MOST_DRAWN))
