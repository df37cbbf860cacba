"""Finds which rows of the target belong to a scope, or to the owner that --set names.

A scope names a child table's rows by the keys that their parents have in the source. The target may hold
parents that the source has since deleted, and their children are the scope's too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import pyarrow as pa

from haulage.databases.target import Target
from haulage.job.load import Load
from haulage.load.conditions.deletable import set_conditions
from haulage.load.needs import Link
from haulage.load.staged import Staged
from haulage.schema import ForeignKey, Table
from haulage.sql.conditions import ALWAYS, any_of, each_of
from haulage.sql.lists import all_of
from haulage.sql.references import mentioned

_LEVELS = 4  # of parents that are followed. Some parsers take few more; deeper rows stop the delete


def owned_in_target(
    tables: Sequence[Table], owned: Mapping[str, str], links: Mapping[str, Sequence[Link]], target: Target
) -> dict[str, str]:
    """Widen each table's condition in `owned` to the rows whose parents in the target are the scope's."""
    by_label = {table.label: table for table in tables}
    keys = {label: _owning_keys(by_label[label], owned, links[label], target) for label in owned}

    @cache
    def condition(label: str, levels: int) -> str:
        if not (levels and keys[label]):
            return owned[label]
        parents = {parent.label: condition(parent.label, levels - 1) for _, parent in keys[label]}
        return f"{owned[label]} OR {_belongs(keys[label], parents, target)}"

    return {label: f"({condition(label, _LEVELS)})" if keys[label] else owned[label] for label in owned}


def within_set_parents(
    staged: Sequence[Staged], links: Mapping[str, Sequence[Link]], target: Target
) -> list[Staged]:
    """Narrow each table that lacks the column of `--set site=1` to the rows whose parents are that site's."""
    limited = {each.label: each.within for each in staged if each.within and each.plan.request.constants}
    waiting = {each.label: each for each in staged if each.within and each.label not in limited}
    narrowed = {}
    while ready := [label for label in waiting if any(parent.label in limited for _, parent in links[label])]:
        # A table whose other parents are still to be limited waits for them, unless they wait for it.
        first = [
            label
            for label in ready
            if not any(p.label in ready and p.label != label for _, p in links[label])
        ]
        for label in first or ready:
            each = waiting.pop(label)
            keys = [(key, parent) for key, parent in links[label] if parent.label in limited]
            limited[label] = each_of(each.within, _belongs(keys, limited, target))
            # A row with no parent is nobody's: it is not deleted, but may be updated.
            is_nobodys = each_of(*(_is_null(key, target) for key, _ in keys))
            owned = f"({limited[label]} OR {each_of(each.within, is_nobodys)})"
            narrowed[label] = replace(each, within=limited[label], owned=owned, claimed=None)
    for label, each in waiting.items():  # owners may share such a table
        narrowed[label] = replace(each, within=None, owned=None, claimed=None, is_shared=True)
    return [narrowed.get(each.label, each) for each in staged]


def with_delete_limits(
    staged: Sequence[Staged], links: Mapping[str, Sequence[Link]], load: Load, target: Target
) -> list[Staged]:
    """Limit --delete-when to the rows that --delete-within names, or else to those that --set stands for."""
    if load.delete_within:
        return [replace(each, delete_limit=all_of(load.delete_within)) for each in staged]
    owners = [
        replace(each, within=each_of(*set_conditions(each.plan, target)), owned=None) for each in staged
    ]
    owners = within_set_parents(owners, links, target)
    return [replace(each, delete_limit=o.owned or o.within) for each, o in zip(staged, owners, strict=True)]


def owner_columns(table: Table, condition: str, target: Target) -> list[str]:
    """List the columns that say whose a row is, among those by which a scope, span or filter picked it."""
    named = mentioned(condition, table.names, target.dialect)
    referring = {name for key in table.foreign_keys for name in key.columns}
    timeless = [name for name in named if not pa.types.is_temporal(table.column(name).type)]
    return [name for name in named if name in referring] or timeless


def _owning_keys(table: Table, owned: Mapping[str, str], links: Sequence[Link], target: Target) -> list[Link]:
    """List the foreign keys by which the scope picked the table's rows: none if it also went by anything else."""
    if owned[table.label] == ALWAYS:
        return []
    named = set(mentioned(owned[table.label], table.names, target.dialect))
    keys = [(key, parent) for key, parent in links if parent.label in owned]
    if not named:  # the source has no parent for any row
        return keys
    keys = [(key, parent) for key, parent in keys if set(key.columns) <= named]
    return keys if named == {name for key, _ in keys for name in key.columns} else []


def _belongs(keys: Sequence[Link], parents: Mapping[str, str], target: Target) -> str:
    """Write a condition that a row has a parent in the scope, and none outside it."""
    inside = [_has_parent(key, parent, parents[parent.label], target) for key, parent in keys]
    if len(keys) == 1:
        return inside[0]
    nulls = [_is_null(key, target) for key, _ in keys]
    each = [f"({null} OR {sql})" for null, sql in zip(nulls, inside, strict=True)]
    return f"({each_of(*each)} AND NOT ({each_of(*nulls)}))"


def _has_parent(key: ForeignKey, parent: Table, condition: str, target: Target) -> str:
    return target.sql.dialect.within(key.columns, parent, key.parent_columns, condition, upward=False)


def _is_null(key: ForeignKey, target: Target) -> str:
    return any_of(f"{target.sql.quote(name)} IS NULL" for name in key.columns)
