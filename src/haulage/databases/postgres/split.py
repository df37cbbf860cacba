"""Cuts one table's read into conditions that together take each row once."""

import math
from collections.abc import Sequence

import msgspec

from haulage.databases.postgres.connection import BaseConnection
from haulage.databases.statement import ranges
from haulage.schema import Table
from haulage.source import PART_BYTES
from haulage.sql.clock import volatile
from haulage.sql.names import quote_all

_SAMPLED_PAGES_PER_PART = 20
# A middling table gets parts up to this many times smaller, so that the workers finish together.
_SMALLER, _ENOUGH_PARTS = 4, 32
_SELECTIVE = 0.05  # a filter that keeps less than this, through an index, is quickest in one statement
_SIZES = """
WITH RECURSIVE tree AS (
    SELECT $1::oid AS oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid WHERE $2
)
SELECT sum(pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0))::int8 AS bytes,
       max(pg_relation_size(oid)) / current_setting('block_size')::int AS pages,
       sum(greatest(reltuples, 0)) FILTER (WHERE relkind <> 'p') AS rows,
       bool_and(relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap')) AS heap
FROM tree JOIN pg_class USING (oid)
"""
_SMALL = """
SELECT oid, greatest(reltuples, 0)::int8 FROM pg_class WHERE oid = ANY($1::oid[]) AND NOT relhassubclass
  AND pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) <= $2
"""
_CHUNKS = """
SELECT quote_ident(primary_dimension), array_agg(DISTINCT edge::text ORDER BY edge::text)
FROM timescaledb_information.chunks, coalesce(quote_literal(range_start), range_start_integer::text) edge
WHERE hypertable_schema = $1 AND hypertable_name = $2 GROUP BY 1
"""


def small_tables(connection: BaseConnection, oids: Sequence[int]) -> dict[int, int]:
    """Those that are one part, with their estimated rows: one question for them all."""
    return dict(connection.fetch(_SMALL, oids, PART_BYTES // _SMALLER))


class Splitter:
    """Cuts one table into conditions for parts of about one size."""

    def __init__(self, connection: BaseConnection, oid: int, with_descendants: bool) -> None:
        self.connection = connection
        self.bytes, self.pages, rows, self.is_heap = connection.fetch(_SIZES, oid, with_descendants)[0]
        self.rows = int(rows or 0) or None
        small_parts = math.ceil(self.bytes * _SMALLER / PART_BYTES)
        self.parts = max(math.ceil(self.bytes / PART_BYTES), min(small_parts, _ENOUGH_PARTS))
        if self.is_heap and not self.pages:  # vacuum has emptied it, but not yet its TOAST table
            self.parts = 1

    def worthwhile(self, table: Table, select: str, where: str | None) -> bool:
        """Tell whether the read should be cut into parts."""
        # Each connection has its own idea of now.
        if self.parts < 2 or volatile(where, "postgres", table.columns):
            return False
        if where:
            plan = self.connection.value(f"EXPLAIN (FORMAT JSON) {select}")
            expected = msgspec.json.decode(plan)[0]["Plan"]["Plan Rows"]
            selective, self.rows = expected < _SELECTIVE * (self.rows or 0), expected
            return not (selective and '"Seq Scan"' not in plan)
        return True

    def by_page(self) -> Sequence[str | None]:
        """Cut the table into ranges of pages, each over every partition.

        It needs a shared snapshot: an update moves a row.
        """
        if not self.is_heap or self.connection.version < 14:  # before 14, each range scans the whole table
            return [None]
        step = math.ceil(self.pages / self.parts)
        return ranges("ctid", [f"'({page},0)'" for page in range(step, self.pages, step)])

    def by_key(self, table: Table, relation: str) -> Sequence[str | None]:
        """Cut the table into ranges of its primary key, from a sample."""
        if not table.primary_key or not self.is_heap:
            return [None]
        key = quote_all(table.primary_key.columns)
        literals = ", ".join(f"quote_literal({quote_all([name])})" for name in table.primary_key.columns)
        percent = min(100, 100 * self.parts * _SAMPLED_PAGES_PER_PART / self.pages)
        edges = self.connection.fetch(
            f"""SELECT DISTINCT ON (_haulage_tile) concat_ws(', ', {literals})
            FROM (SELECT {key}, ntile({self.parts}) OVER (ORDER BY {key}) AS _haulage_tile
                  FROM {relation} TABLESAMPLE SYSTEM ({percent})) sample
            WHERE _haulage_tile > 1 ORDER BY _haulage_tile, {key}"""
        )
        return ranges(f"({key})", [f"({edge[0]})" for edge in edges])


def by_chunk(connection: BaseConnection, namespace: str, name: str) -> Sequence[str | None] | None:
    """Cut a TimescaleDB hypertable by its chunks' times, since compressed chunks have no pages to name."""
    if not connection.value("SELECT to_regclass('timescaledb_information.chunks') IS NOT NULL"):
        return None
    if found := connection.fetch(_CHUNKS, namespace, name):
        column, edges = found[0]
        in_order = sorted(edges, key=int) if edges[0].lstrip("-").isdigit() else edges
        return ranges(column, in_order[1:])
    return None
