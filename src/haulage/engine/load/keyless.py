"""Which staged rows are new to a table that has no key."""

from collections.abc import Sequence

from haulage.engine.load.ledger import HASH, Digest, Ledger
from haulage.engine.load.statements import Statements
from haulage.errors import DataError
from haulage.results import count

_CHOICES = (
    "Use --mode skip to add only the rows that it lacks, --mode append to add all, or name a key with --key"
)


def unstage_known_rows(
    sql: Statements, ledger: Ledger, never_null: Sequence[str], by_content: bool
) -> tuple[Digest, list[str]]:
    """Leaves the new rows in the stage of a table that is not empty. Returns the others' digest, and notes.

    Two inputs may well share a row by chance, so a row counts as loaded only if the ledger
    explains it, or if the user asks to go `by_content` alone.
    """
    target, label = sql.target, sql.plan.table.label
    whole = Digest.within(sql.stage, target)
    target.execute(sql.unstage(sql.already_there(never_null)))
    held = whole - Digest.within(sql.stage, target)
    if by_content or not whole.rows:
        return held, []
    if held.rows and whole in ledger.inputs:
        gone = target.execute(f"DELETE FROM {sql.stage}")
        note = f"{label} took this input before, and {count(gone, 'row')} of it have been changed or deleted since"
        return held, [f"{note}; --mode skip adds those again"] if gone else []
    if held.rows:
        is_explained = held in (*ledger.inputs, ledger.added)
        if not is_explained and not (held == whole and target.count(sql.table) == whole.rows):
            raise DataError(
                f"{label} has no key, and already holds {held.rows:,} of the input's {count(whole.rows, 'row')}, "
                f"which may or may not be the same records. {_CHOICES}"
            )
    elif earlier := _earlier_input(sql, ledger, whole):
        if target.count(sql.table) >= earlier.rows:
            raise DataError(
                f"{label} has no key, and took {count(earlier.rows, 'row')} of this input before, "
                f"which have all been changed or replaced since. {_CHOICES}"
            )
        ledger.forget()  # the table was emptied
    return held, []


def _earlier_input(sql: Statements, ledger: Ledger, whole: Digest) -> Digest | None:
    """This input, or the latest one if this begins with it."""
    if whole in ledger.inputs:
        return whole
    if not ledger.inputs or (latest := ledger.inputs[-1]).rows >= whole.rows:
        return None
    placed = f"SELECT {sql.target.quote(HASH)}, ROW_NUMBER() OVER (ORDER BY {sql.number}) AS place FROM {sql.stage}"
    beginning = Digest.within(f"({placed}) AS p WHERE place <= {latest.rows}", sql.target)
    return latest if beginning == latest else None
