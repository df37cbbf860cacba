"""What PostgreSQL's views, partitions and inheritance, and its named types, mean for a table's coverage."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from haulage.coverage import ALL, Coverage
from haulage.databases.coverage import Relations
from haulage.databases.dialect import Fetch
from haulage.databases.postgres.connection import DEFAULT_SCHEMA
from haulage.schema import Catalog, Column, Table, table_label
from haulage.source import EXCLUDED
from haulage.sql.names import literal, quote

_RELATION = """
SELECT nspname, relname, relkind::text, CASE WHEN relkind = 'v' THEN pg_get_viewdef(c.oid) END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass({})
"""
_CHILDREN = """
SELECT pn.nspname, p.relname, cn.nspname, c.relname, c.relispartition
FROM pg_inherits JOIN pg_class p ON p.oid = inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace
JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'f')
"""
# Through JSON, since the columns that hold a locale differ between versions.
_COLLATION = """CASE WHEN collname = 'default' THEN (
    SELECT concat_ws(' ', 'deterministic', d ->> 'datlocprovider', d ->> 'datcollate', d ->> 'datctype',
                     d ->> 'daticulocale', d ->> 'datlocale', d ->> 'daticurules')
    FROM pg_database, to_jsonb(pg_database) d WHERE datname = current_database()
) ELSE (
    SELECT concat_ws(' ', CASE WHEN k ->> 'collisdeterministic' = 'false' THEN 'nondeterministic' ELSE 'deterministic' END,
                     k ->> 'collprovider', k ->> 'collcollate', k ->> 'collctype',
                     k ->> 'colliculocale', k ->> 'colllocale', k ->> 'collicurules')
    FROM to_jsonb(pg_collation) k
) END"""
_COLLATIONS = f"SELECT DISTINCT {_COLLATION} FROM pg_collation WHERE collname = {{}}"
_NAMED_TYPES = """
SELECT format('%I.%I', nspname, typname), format_type(t.oid, NULL), format_type(nullif(typbasetype, 0), typtypmod),
       (SELECT collname::text FROM pg_collation WHERE oid = typcollation),
       (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
        FROM pg_enum WHERE enumtypid = t.oid)
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE typtype IN ('d', 'e')
"""


class ColumnTypes:
    """Spells out domains, enums and collations, so that two databases' columns can be compared."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._collations: dict[str, str] = {}

    def resolved(self, column: Column) -> Column:
        source_type, collation = column.source_type, column.collation
        while source_type in self._named:
            base_type, own_collation, labels = self._named[source_type]
            source_type, collation = base_type or _enum(labels or ""), collation or own_collation
        described = self._described(collation or "default")
        return Column(
            column.name, column.type, source_type, form=column.form, near=column.near, collation=described
        )

    @cached_property
    def _named(self) -> dict[str, Any]:
        """By each spelling of a domain's or an enum's name."""
        rows = [tuple(row) for row in self._fetch(_NAMED_TYPES)]
        return {name: row[2:] for row in rows for name in row[:2]}

    def _described(self, collation: str) -> str:
        """Several schemas may each have a collation of the name."""
        if collation not in self._collations:
            found = sorted(row[0] for row in self._fetch(_COLLATIONS.format(literal(collation))))
            self._collations[collation] = found[-1] if found else collation  # any nondeterministic one
        return self._collations[collation]


class PostgresRelations(Relations):
    """Row security needs no check here: a read that a policy would filter fails."""

    def __init__(self, fetch: Fetch) -> None:
        super().__init__("postgres")
        self._fetch, self._types = fetch, ColumnTypes(fetch)

    def named(self, name: tuple[str, ...]) -> Coverage:
        found = self._fetch(_RELATION.format(literal(".".join(map(quote, name[-2:])))))
        if not found:  # a name that the query itself defines
            return super().named(name)
        namespace, relation, kind, definition = found[0]
        if kind in "rp":
            return self._whole(_label(namespace, relation))
        if kind == "v":
            return self.selected(definition)
        return Coverage("it is a materialized view or a foreign table, which may lack rows")

    def stored(self, table: Table, catalog: Catalog) -> Coverage:
        if table.kind != "table":
            return self.named((table.namespace or DEFAULT_SCHEMA, table.name))
        for child, is_partition in self._descendants(table.label):
            is_excluded = any((item.name, item.reason) == (child, EXCLUDED) for item in catalog.left_out)
            if is_excluded or (is_partition and any(other.label == child for other in catalog.tables)):
                return Coverage(f"the rows of {child} were left out of it")
        return self._whole(table.label)

    def resolved(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(map(self._types.resolved, columns))

    def _whole(self, label: str) -> Coverage:
        is_child = any(label in children for children in self._children.values())
        return replace(ALL, only_as=label) if is_child else ALL

    def _descendants(self, label: str) -> list[tuple[str, bool]]:
        children = self._children.get(label, {})
        return [*children.items(), *(each for child in children for each in self._descendants(child))]

    @cached_property
    def _children(self) -> dict[str, dict[str, bool]]:
        """Each parent's children, and whether they are partitions."""
        children: dict[str, dict[str, bool]] = defaultdict(dict)
        for parent_namespace, parent, namespace, child, is_partition in self._fetch(_CHILDREN):
            children[_label(parent_namespace, parent)][_label(namespace, child)] = is_partition
        return children


def _enum(labels: str) -> str:
    """As a digest, since a manifest records it, and an enum may have many labels."""
    return f"enum({hashlib.sha256(labels.encode()).hexdigest()[:16]})"


def _label(namespace: str, name: str) -> str:
    return table_label(None if namespace == DEFAULT_SCHEMA else namespace, name)
