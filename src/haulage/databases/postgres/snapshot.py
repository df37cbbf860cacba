"""Checks that the relations a transaction has read are the ones that its snapshot shows.

A snapshot fixes the rows, but each statement finds its tables in the newest catalog. Locks keep out most
changes to that. They do not keep out ATTACH PARTITION, INHERIT or the renaming of a schema, and nothing is
locked in advance that only a function or a condition's subquery reads.

A query of a system table sees the snapshot, while functions such as pg_identify_object see the present.
"""

from collections.abc import Collection

from haulage.databases.postgres.connection import BaseConnection

_LOCKED = """
SELECT DISTINCT relation FROM pg_catalog.pg_locks
WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
"""
# A row's xmax is the low 32 bits of the transaction that replaced it, or tried to.
_REPLACED = """
SELECT FROM (
    SELECT xmax FROM pg_catalog.pg_attribute WHERE attrelid = relation  -- also when it gains a parent
    UNION ALL SELECT xmax FROM pg_catalog.pg_rewrite WHERE ev_class = relation
    UNION ALL SELECT xmax FROM pg_catalog.pg_inherits WHERE inhparent = relation
) definition, txid_snapshot_xmin(txid_current_snapshot()) oldest,
  LATERAL (SELECT (xmax::text::int8 - oldest) & 4294967295 AS later) distance
WHERE CASE WHEN xmax::text <> '0' AND later < 2147483648 THEN txid_status(oldest + later) = 'committed' END
"""
_SUSPECTS = f"""
SELECT identity, c.oid IS NULL AND type = 'table' AND NOT EXISTS (
           SELECT FROM pg_catalog.pg_class WHERE relname = (parse_ident(present.name))[1]::name
       ) AS is_new,
       pg_relation_size(relation) = 0 AS is_empty, has_any_column_privilege(relation, 'SELECT') AS is_readable
FROM ({_LOCKED}) locked
CROSS JOIN pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0) present
LEFT JOIN pg_catalog.pg_class c ON c.oid = relation
LEFT JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE type IN ('table', 'view', 'materialized view', 'foreign table') AND CASE
    WHEN c.oid IS NULL THEN true
    WHEN identity <> format('%I.%I', nspname, relname) THEN true
    WHEN relation = ANY($1::oid[]) THEN false
    ELSE relfilenode <> coalesce(pg_relation_filenode(relation), 0) OR EXISTS ({_REPLACED})
END
ORDER BY 1
"""


def locked_relations(connection: BaseConnection) -> frozenset[int]:
    """Return the oids of the relations that this transaction has locked."""
    return frozenset(row[0] for row in connection.fetch(_LOCKED))


def changed_relations(connection: BaseConnection, held: Collection[int]) -> list[str]:
    """The names of those that it has read, and that are not as they were. `held` were locked all along."""
    changed = []
    for name, is_new, is_empty, is_readable in connection.fetch(_SUSPECTS, list(held)):
        # A new table under a new name is a partition. It shows no rows, unless they were loaded frozen.
        if is_new and (
            is_empty or (is_readable and not connection.fetch(f"SELECT FROM ONLY {name} LIMIT 1"))
        ):
            continue
        changed.append(name)
    return changed
