"""What a load's summary says beside its counts."""

from collections.abc import Sequence
from dataclasses import replace

from haulage.databases import OWN_PREFIX
from haulage.databases.target import Target
from haulage.job.load import Load
from haulage.load.plan import Plan
from haulage.load.route import name_ends
from haulage.load.staged import Staged
from haulage.results import count, some
from haulage.schema import Table
from haulage.sql.conditions import ALWAYS


def load_notes(staged: Sequence[Staged], load: Load, target: Target) -> list[str]:
    notes = []
    for each in staged:
        if each.within and each.within != ALWAYS:
            notes.append(f"Deleted from {each.label} only where {' '.join(each.within.split())[:200]}")
        if each.is_shared:
            notes.append(
                f"Deleted nothing from {each.label}, which no loaded table ties to the values of --set. "
                "To delete there too, load it by itself"
            )
        if names := _generated_columns(each.plan):
            notes.append(f"{each.label} computes {some(names)} itself, so the input's values were not loaded")
    if (
        load.deletes
        and staged
        and (names := _unreached_tables([each.plan.table for each in staged], load, target))
    ):
        notes.append(f"No row went to {some(names)}, so nothing was deleted there")
    if kept := sum(each.tally.kept for each in staged):
        notes.append(f"Resumed: {count(kept, 'chunk')} had been staged by an earlier run")
    return notes


def _generated_columns(plan: Plan) -> list[str]:
    """Those that the table computes, though the input has plain values for them."""
    pairs = zip(plan.request.given.columns, plan.request.named.names, strict=True)
    return [name for given, name in pairs if plan.table.column(name).generated and not given.generated]


def _unreached_tables(loaded: Sequence[Table], load: Load, target: Target) -> list[str]:
    """Those that --target-table could name, and to which no row went. They may hold rows that have since moved."""
    if not load.target_table:
        return []
    start, end = name_ends(load.target_table)
    history = str(load.history_table or "").rpartition(".")[2]
    names = set(target.catalog.names_like(replace(loaded[0], name=start)))
    passed = {table.name for table in loaded} | {history.replace("{table}", name) for name in names}
    return sorted(name for name in names - passed if name.endswith(end) and not name.startswith(OWN_PREFIX))
