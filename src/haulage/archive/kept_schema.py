"""Fits the schema of an export that is updated by span to its kept rows, so that it still restores.

The source checked its constraints against the rows that it has now. Kept rows may be older than a
constraint, and a new row may reuse the unique value of one that was purged.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from haulage.archive.manifest import Manifest
from haulage.schema import Index, LeftOut, Table

Columns = tuple[str, ...]
_REASON = "rows that were kept from earlier updates may not meet it"


def unique_columns(table: Table) -> Iterator[Columns]:
    """Of each unique key and index. Of an index with expressions, only its plain columns, if any."""
    yield from (key.columns for key in table.unique_keys)
    yield from (_columns(index) for index in table.indexes if index.unique)


def fit_schema(manifest: Manifest, earlier: Manifest, repeated: Mapping[str, Collection[Columns]]) -> None:
    """`repeated` has each table that holds kept rows, and its `unique_columns` that no longer are."""
    before = {entry.name: entry.definition for entry in earlier.tables}
    for entry in manifest.tables:
        table = entry.definition
        if entry.name in repeated:
            table = _fitted(table, before[entry.name], repeated[entry.name])
        # A foreign key needs a parent's key that is still unique.
        links = (key for key in table.foreign_keys if key.parent_columns not in repeated.get(key.parent, ()))
        table = replace(table, foreign_keys=tuple(links))
        if table != entry.definition:
            lost = [name for name in _constraints(entry.definition) if name not in _constraints(table)]
            manifest.left_out += tuple(
                LeftOut("constraint", f"{entry.name}: {name}", _REASON) for name in lost
            )
            entry.definition = table
    labels = {enum.name: enum.labels for enum in earlier.enums}
    manifest.enums = tuple(
        replace(enum, labels=tuple(dict.fromkeys([*enum.labels, *labels.get(enum.name, ())])))
        for enum in manifest.enums
    )


def _fitted(table: Table, old: Table, repeated: Collection[Columns]) -> Table:
    """With only the constraints that the kept rows were held to as well."""
    unique = {old.key_columns, *unique_columns(old)} - set(repeated)
    links = {(key.columns, key.parent) for key in old.foreign_keys}
    return replace(
        table,
        columns=tuple(replace(c, nullable=c.nullable or old.column(c.name).nullable) for c in table.columns),
        primary_key=table.primary_key if table.key_columns == old.key_columns else None,
        unique_keys=tuple(key for key in table.unique_keys if key.columns in unique),
        foreign_keys=tuple(key for key in table.foreign_keys if (key.columns, key.parent) in links),
        checks=tuple(check for check in table.checks if check.sql in {each.sql for each in old.checks}),
        indexes=tuple(replace(i, unique=i.unique and _columns(i) in unique) for i in table.indexes),
    )


def _constraints(table: Table) -> list[str]:
    return [
        *(f"{column.name} NOT NULL" for column in table.columns if not column.nullable),
        *(f"UNIQUE ({', '.join(key.columns)})" for key in table.keys),
        *(f"UNIQUE INDEX {index.name}" for index in table.indexes if index.unique),
        *(f"FOREIGN KEY ({', '.join(key.columns)})" for key in table.foreign_keys),
        *(f"CHECK {check.name or check.sql}" for check in table.checks),
    ]


def _columns(index: Index) -> Columns:
    return tuple(term.column for term in index.terms if term.column)
