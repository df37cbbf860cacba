"""Finds the links that say who owns a row, although its table declares no such foreign key."""

from collections.abc import Collection, Iterator

import msgspec

from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.schema import TEXT, Column, ForeignKey, Table, table_label
from haulage.scope.row_queries import Link, RowQueries


def add_implied_links(rows: RowQueries) -> set[tuple[str, str]]:
    """Adds the links that inheritance and composite keys imply. Returns each inheriting table with its ancestor."""
    inheriting = set()
    for child_table, ancestor, key in _families(rows):
        if child_table:
            inheriting.add((child_table, ancestor))
        if key:
            rows.add_link(Link(child_table or ancestor, key))
    for link in list(rows.links):
        for shorter in _shorter_keys(link.key, rows, {link.key}):
            unchecked = set(link.key.columns) - set(shorter.columns)
            if any(rows.tables[link.child].column(name).nullable for name in unchecked):
                rows.add_link(Link(link.child, shorter))
    return inheriting


def lookalikes(rows: RowQueries, root: str, labels: Collection[str]) -> dict[str, str]:
    """The tables with a column that is named like a reference to the root, each with a rule that would follow it."""
    table = rows.tables[root]
    names = {f"{table.name.removesuffix('s')}_id".lower(): name for name in table.key_columns[:1]}
    keys = [link.key for link in rows.links if link.parent == root and len(link.key.columns) == 1]
    names |= {key.columns[0].lower(): key.parent_columns[0] for key in keys if key.columns[0].lower() != "id"}
    linked = {(link.child, name) for link in rows.links for name in link.key.columns}
    return {
        label: f"{label}.match={name}={{{root}.{names[name.lower()]}}}"
        for label in labels
        for name in rows.tables[label].names
        if name.lower() in names and (label, name) not in linked
    }


def _families(rows: RowQueries) -> Iterator[tuple[str | None, str, ForeignKey | None]]:
    """Yields each inheriting table with its ancestor, and any foreign key that one has through the other."""
    if not (sql := rows.sql.definitions.inheritance_query):
        return
    query = Table("families", (Column("tie", TEXT, "text"),), dialect=rows.sql.name, query=sql)
    for batch in list(TablePlan(rows.source, query, ScanSpec(), rows.context).scan().batches()):
        for child_table, ancestor, parent, ours, theirs in map(
            msgspec.json.decode, sorted(batch["tie"].to_pylist())
        ):
            key = ForeignKey(tuple(ours), table_label(*parent), tuple(theirs)) if parent else None
            yield table_label(*child_table) if child_table else None, table_label(*ancestor), key


def _shorter_keys(key: ForeignKey, rows: RowQueries, seen: set[ForeignKey]) -> Iterator[ForeignKey]:
    """Yields the keys that a part of a composite key implies.

    With a NULL device, (site, device) refers to nothing. But its site is still one that devices refer to.
    """
    ours = dict(zip(key.parent_columns, key.columns, strict=True))
    for above in [link.key for link in rows.links if link.child == key.parent]:
        if set(above.columns) <= ours.keys():
            onward = ForeignKey(
                tuple(ours[name] for name in above.columns), above.parent, above.parent_columns
            )
            if onward not in seen:
                seen.add(onward)
                yield onward
                yield from _shorter_keys(onward, rows, seen)
