"""Fills an empty table without a stage, which halves the server's work. The table's own key finds repeats."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from haulage.arrow.arrays import boolean_array, regrouped
from haulage.databases.target import Access, Refused, Target
from haulage.execution.spill import as_batch
from haulage.load import skip_unchanged as shortcut
from haulage.load.commit import Mark, under_locks
from haulage.load.copy_pool import Lanes
from haulage.load.design import is_enforced
from haulage.load.ledger import content_hashes
from haulage.load.plan import require_same_definitions
from haulage.load.staged import Staged
from haulage.load.stager import CHUNK_BYTES, Tally, require_written
from haulage.plan.parts import counted
from haulage.schema import Catalog

_MOST_ROWS = 10_000_000  # a larger load is worth staging, so that it can resume


def can_pour(staged: Staged, target: Target) -> bool:
    plan = staged.plan
    is_plain = (
        target.direct_copy is not None and not plan.is_new and not plan.added and plan.table.kind == "table"
    )
    return (
        is_plain
        and not (plan.request.absent or plan.request.has_triggers)
        and is_enforced(plan.table, plan.key)
        and shortcut.FEWEST_ROWS <= (staged.scan.rows or 0) <= _MOST_ROWS
        and not target.session.any_row(target.sql.name(plan.table))
    )


def pour(
    staged: Staged, catalog: Catalog, target: Target, mark_for: Callable[[Staged], Mark]
) -> tuple[Staged, list[str]] | None:
    """Commits, and returns the table with its tally, and any warnings. None if the rows must be staged after all."""
    table = staged.plan.table

    def fill() -> tuple[Staged, list[str]] | None:
        require_same_definitions([staged.plan], target)
        if target.session.any_row(target.sql.name(table)) or target.effects.with_triggers([table])[0]:
            target.session.rollback()
            return None
        sent = replace(staged, tally=_send_all(staged, target))
        target.constraints.check_deferred()
        notes = target.sequences.advance(table, catalog, is_new=False) if target.sequences else []
        mark_for(sent).commit([sent.first_counts()], target)
        return sent, notes

    try:
        return under_locks(target, lambda retries: [(table, Access.INSERT)], fill)
    except Refused:
        return None


def _send_all(staged: Staged, target: Target) -> Tally:
    sink = replace(staged.plan.table, columns=tuple(field.slot.column for field in staged.plan.fields))
    tally, written = Tally(), list[int]()
    with Lanes(target, most=1, done=written.append) as lanes:
        for chunk in map(as_batch, regrouped(counted(staged.scan.batches()), CHUNK_BYTES)):
            if (shaped := staged.shaper.shape(chunk)).bad.any():
                staged.refuser.refuse(chunk.filter(boolean_array(shaped.bad)), shaped.reasons)
            if staged.is_append:  # its mark knows the input by its rows
                hashes = content_hashes(dict(zip(sink.names, shaped.arrays, strict=True)))
                tally.add_hashes(hashes, ~shaped.bad, staged.origins.runs(chunk))
            encoded = target.loader.encode(sink, pa.RecordBatch.from_arrays(shaped.arrays, sink.names))
            lanes.start(lambda _, *given: target.loader.send(*given), sink, encoded)
            tally.rows += len(chunk)
    require_written(sum(written), tally.rows)
    return tally
