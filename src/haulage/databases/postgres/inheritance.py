"""Fits the constraints of an inheritance parent to its rows, when those include its descendants' rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from haulage.databases.postgres.connection import BaseConnection
from haulage.schema import Catalog, LeftOut, Table

_REASON = "the rows of tables that inherit from it need not meet it"
_NULLABLE = "SELECT attname::text FROM pg_attribute WHERE attrelid = ANY($1::oid[]) AND NOT attnotnull"
_INHERITED_CHECKS = """
SELECT conname::text FROM pg_constraint WHERE conrelid = ANY($1::oid[]) AND contype = 'c' AND coninhcount > 0
"""


def fit_to_descendants(
    connection: BaseConnection, catalog: Catalog, descendants: Mapping[str, Sequence[int]]
) -> Catalog:
    """Drops the constraints that PostgreSQL enforces only on a parent's own rows.

    `descendants` has, by table, the oids of those whose rows are read with it.
    """
    tables, left_out = [], list(catalog.left_out)
    for table in catalog.tables:
        if oids := descendants.get(table.label):
            nullable = {row[0] for row in connection.fetch(_NULLABLE, oids)}
            inherited = {row[0] for row in connection.fetch(_INHERITED_CHECKS, oids)}
            lost = [
                *(f"UNIQUE ({', '.join(key.columns)})" for key in table.keys),
                *(f"UNIQUE INDEX {index.name}" for index in table.indexes if index.unique),
                *(f"CHECK {check.name}" for check in table.checks if check.name not in inherited),
                *(f"{c.name} NOT NULL" for c in table.columns if c.name in nullable and not c.nullable),
            ]
            left_out += [LeftOut("constraint", f"{table.label}: {name}", _REASON) for name in lost]
            table = _relaxed(table, nullable, inherited)
        tables.append(table)
    return replace(catalog, tables=tuple(tables), left_out=tuple(left_out))


def _relaxed(table: Table, nullable: set[str], inherited_checks: set[str]) -> Table:
    columns = (replace(c, nullable=True, identity=None) for c in table.columns if c.name in nullable)
    return replace(
        table.widened(columns),
        primary_key=None,
        unique_keys=(),
        foreign_keys=tuple(replace(key, validated=False) for key in table.foreign_keys),
        checks=tuple(check for check in table.checks if check.name in inherited_checks),
        indexes=tuple(replace(index, unique=False) for index in table.indexes),
    )
