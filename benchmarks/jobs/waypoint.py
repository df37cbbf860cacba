"""A waypoint of a million records with 50 attributes each, beside a merge into DuckDB's own storage."""

import json

from harness import Comparison, job

from support import duck

ATTRIBUTES = [f"attribute_{number:02}" for number in range(50)]
_VALUES = [
    "'value ' || hash(id, {n}) % 100000",
    "(hash(id, {n}) % 1000000)::INTEGER",
    "hash(id, {n}) % 99991 / 8",
    "CASE WHEN hash(id, {n}) % 4 > 0 THEN left(md5(id || '-{n}'), 12) END",
    "['open', 'closed', 'on hold'][1 + (hash(id, {n}) % 3)::INTEGER]",
]


def tags(bench):
    """The input's path, and its count of rows."""
    path, count = bench.inputs / "tags.parquet", round(1_000_000 * bench.scale)
    if not path.exists():
        columns = ", ".join(f"{_VALUES[n % 5].format(n=n)} AS {name}" for n, name in enumerate(ATTRIBUTES))
        duck(f"COPY (SELECT 'TAG-' || hash(id) AS tag, {columns} FROM range({count}) t(id)) TO '{path}'")
    return path, count


def load_both(bench, outcome):
    """The peer refuses a repeated key by counting, which is far quicker than declaring a primary key.

    Unlike a waypoint, it takes no new column and has no bound on memory.
    """
    path, count = tags(bench)
    ours = bench.haul("import", path, "waypoint:ours", "--key", "tag", "--json")
    old, new = (", ".join(f"{side}.{name}" for name in ATTRIBUTES) for side in "ts")
    peer = bench.duckdb(f"""
        ATTACH 'peer.duckdb' AS peer;
        CREATE TABLE IF NOT EXISTS peer.records AS SELECT *, now() AS updated FROM '{path}' LIMIT 0;
        SET VARIABLE checked = (SELECT error('a key is repeated') FROM '{path}' HAVING count(DISTINCT tag) < count(*));
        MERGE INTO peer.records t USING (SELECT *, now() AS updated FROM '{path}') s ON t.tag = s.tag
        WHEN MATCHED AND ({old}) IS DISTINCT FROM ({new}) THEN UPDATE WHEN NOT MATCHED THEN INSERT""")
    if json.loads(ours.output)[outcome] != count or int(peer.output) != (
        count if outcome == "inserted" else 0
    ):
        raise RuntimeError(f"expected {count} records {outcome}: {ours.output}, and {peer.output} changes")
    return Comparison(ours, peer, notes=["the aim is under a minute, within the memory target"])


@job("P1", "a million records of 50 attributes into a new waypoint")
def first_load(bench):
    return load_both(bench, "inserted")


@job("P2", "the same records into that waypoint again, changing nothing")
def second_load(bench):
    load_both(bench, "inserted")
    return load_both(bench, "unchanged")
