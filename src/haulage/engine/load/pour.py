"""Fills an empty table without a stage, which halves the server's work. The table's own key finds repeats."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from haulage.databases.target import Refused, Target
from haulage.engine.load import shortcut
from haulage.engine.load.design import is_enforced
from haulage.engine.load.lanes import Lanes
from haulage.engine.load.merge import Staged
from haulage.engine.load.stager import CHUNK_BYTES
from haulage.engine.load.transaction import commit_surely
from haulage.engine.read.feed import counted
from haulage.engine.sorting.spill import as_batch
from haulage.errors import HaulageError
from haulage.schema import Catalog
from haulage.values.arrays import flags, regrouped

_MOST_ROWS = 10_000_000  # a larger load is worth staging, so that it can resume


def can_pour(staged: Staged, target: Target) -> bool:
    plan = staged.plan
    is_plain = target.pours and not plan.is_new and not plan.added and plan.table.kind == "table"
    return (
        is_plain
        and is_enforced(plan.table, plan.key)
        and shortcut.FEWEST_ROWS <= (staged.scan.rows or 0) <= _MOST_ROWS
        and not target.any_row(target.name(plan.table))
    )


def pour(staged: Staged, catalog: Catalog, target: Target) -> tuple[int, list[str]] | None:
    """Commits, and returns the count of rows and any warnings. None if the table refused some row."""
    table = staged.plan.table
    target.begin_merge([table], held=[])
    try:
        rows = _send_all(staged, target)
        notes = target.finish(table, catalog, is_new=False)
        commit_surely(target, [table], lambda other: other.any_row(other.name(table)))
    except Exception as error:
        with suppress(HaulageError):
            target.rollback()
        if isinstance(error, Refused):
            return None
        raise
    return rows, notes


def _send_all(staged: Staged, target: Target) -> int:
    sink = replace(staged.plan.table, columns=tuple(field.slot.column for field in staged.plan.fields))
    rows = 0
    with Lanes[None](target, most=1, done=lambda _: None) as lanes:
        for chunk in map(as_batch, regrouped(counted(staged.scan.batches()), CHUNK_BYTES)):
            if (shaped := staged.shaper.shape(chunk)).bad.any():
                staged.refuser.refuse(chunk.filter(flags(shaped.bad)), shaped.reasons)
            encoded = target.encode(sink, pa.RecordBatch.from_arrays(shaped.arrays, sink.names))
            lanes.start(type(target).send, sink, encoded)
            rows += len(chunk)
    return rows
