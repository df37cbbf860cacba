"""What a load's summary says beside its counts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from haulage.databases import OWN_PREFIX
from haulage.databases.target import Target
from haulage.job.load import Load
from haulage.load.merging.ownership import TableOwnership
from haulage.load.planning.load_plan import LoadPlan
from haulage.load.route import name_ends
from haulage.load.staging.table_load import TableLoad
from haulage.results import count, some
from haulage.schema import Table
from haulage.sql.conditions import ALWAYS


def load_notes(
    tables: Sequence[TableLoad], ownership: Mapping[str, TableOwnership], load: Load, target: Target
) -> list[str]:
    """List what limited the deletes, and what else the user might not expect."""
    notes = []
    for each in tables:
        rows = ownership.get(each.label) or TableOwnership(each.within)
        if rows.deletable and rows.deletable != ALWAYS:
            notes.append(f"Deleted from {each.label} only where {' '.join(rows.deletable.split())[:200]}")
        if rows.is_untied:
            notes.append(
                f"Deleted nothing from {each.label}, which no foreign key ties to the values of --set. "
                "To delete there too, load it by itself, and state its rows with --delete-within"
            )
        if names := _generated_columns(each.plan):
            notes.append(f"{each.label} computes {some(names)} itself, so the input's values were not loaded")
    if (
        load.deletes
        and tables
        and (names := _unreached_tables([each.plan.table for each in tables], load, target))
    ):
        notes.append(f"No row went to {some(names)}, so nothing was deleted there")
    if kept := sum(each.tally.kept for each in tables):
        notes.append(f"Resumed: {count(kept, 'chunk')} had been staged by an earlier run")
    return notes


def _generated_columns(plan: LoadPlan) -> list[str]:
    """List the columns that the table computes, though the input has plain values for them."""
    pairs = zip(plan.request.given.columns, plan.request.named.names, strict=True)
    return [name for given, name in pairs if plan.table.column(name).generated and not given.generated]


def _unreached_tables(loaded: Sequence[Table], load: Load, target: Target) -> list[str]:
    """List the tables that --target-table could name, and to which no row went. They may hold rows that have moved."""
    if not load.target_table:
        return []
    start, end = name_ends(load.target_table)
    history = str(load.history_table or "").rpartition(".")[2]
    names = set(target.catalog.names_like(replace(loaded[0], name=start)))
    passed = {table.name for table in loaded} | {history.replace("{table}", name) for name in names}
    return sorted(name for name in names - passed if name.endswith(end) and not name.startswith(OWN_PREFIX))
