"""Fills an empty table without a stage, which halves the server's work. The table's own key finds repeats."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from haulage.databases.target import Access, Refused, Target
from haulage.load.merging.commit import CommitMark, under_locks
from haulage.load.planning.load_plan import require_same_definitions
from haulage.load.staging.stage import Stage
from haulage.load.staging.table_load import TableLoad
from haulage.load.strategy import Fallback
from haulage.schema import Catalog


def copy_directly(
    planned: TableLoad,
    catalog: Catalog,
    target: Target,
    mark_for: Callable[[Sequence[TableLoad]], CommitMark],
) -> tuple[TableLoad, list[str]]:
    """Send the rows and commit. Returns the table with its tally, and any warnings.

    Raises `Fallback` if the table refuses a row, or has gained rows or a trigger by the time that it is locked.
    """
    table = planned.plan.table

    def fill() -> tuple[TableLoad, list[str]]:
        require_same_definitions([planned.plan], target)
        if target.session.any_row(target.sql.name(table)) or target.effects.with_triggers([table])[0]:
            raise Fallback
        sender = planned.sender(Stage.direct(planned.plan), target)
        sent = replace(planned, tally=sender.send(target, 0, planned.scan.batches()))
        target.constraints.check_deferred()
        notes = target.sequences.advance(table, catalog, is_new=False) if target.sequences else []
        mark_for([sent]).commit([sent.first_counts()], target)
        return sent, notes

    try:
        return under_locks(target, lambda retries: [(table, Access.INSERT)], fill)
    except Refused:
        raise Fallback from None
