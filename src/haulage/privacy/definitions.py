"""Keeps the types and sequences of withheld columns out of a manifest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import not_shown
from haulage.schema import Catalog, Column, Table
from haulage.sql.names import literal


def without_withheld_types(catalog: Catalog, plans: Iterable[TablePlan], tables: Sequence[Table]) -> Catalog:
    """The catalog without the enums, domains and sequences that only columns which `tables` lack would use."""
    lost = {(plan.label, name): plan.stored.column(name) for plan in plans for name in not_shown(plan)}
    kept = {(table.label, column.name): column for table in tables for column in table.columns}
    unused = types_of(lost.values(), catalog) - types_of(kept.values(), catalog)
    sequences = []
    for sequence in catalog.sequences:
        if sequence.owner:
            is_kept = sequence.owner in kept and sequence.owner not in lost
        else:
            is_kept = _draws_on(kept.values(), sequence.name) or not _draws_on(lost.values(), sequence.name)
        if is_kept:
            sequences.append(sequence)
    return replace(
        catalog,
        enums=tuple(enum for enum in catalog.enums if enum.name not in unused),
        domains=tuple(domain for domain in catalog.domains if domain.name not in unused),
        sequences=tuple(sequences),
    )


def types_of(columns: Iterable[Column], catalog: Catalog) -> set[str]:
    """The names of the columns' types, and of those that these are built on."""
    used = {column.source_type.rstrip("[]") for column in columns}
    for domain in reversed(catalog.domains):
        if domain.name in used:
            used.add(domain.base_type.rstrip("[]"))
    return used


def _draws_on(columns: Iterable[Column], sequence: str) -> bool:
    return any(literal(sequence) in (column.default or "") for column in columns)
