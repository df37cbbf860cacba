"""DDL that commits after an export's snapshot was taken gives that snapshot's rows, or a failure."""

import threading
from contextlib import closing, suppress

import psycopg
import pytest

import haulage
from haulage.databases.postgres import source, split
from haulage.job.read import Read

SCHEMA = """
CREATE TABLE p (id int, m int) PARTITION BY LIST (m);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3);
INSERT INTO p SELECT n, 1 + n % 2 * 2 FROM generate_series(1, 4000) n;
CREATE TABLE plain AS TABLE p;
CREATE TABLE parent (LIKE p); CREATE TABLE child () INHERITS (parent); INSERT INTO child TABLE p;
CREATE TABLE incoming AS SELECT -n AS id, 2 AS m FROM generate_series(1, 4000) n;
CREATE SCHEMA live; CREATE TABLE live.t AS TABLE p; CREATE SCHEMA next; CREATE TABLE next.t AS TABLE incoming;
CREATE VIEW of_p AS TABLE p; CREATE VIEW of_plain AS TABLE plain; CREATE VIEW of_view AS TABLE of_plain;
CREATE MATERIALIZED VIEW stored AS TABLE plain; CREATE VIEW of_stored AS TABLE stored;
CREATE FUNCTION rows_of(name text) RETURNS TABLE (id int, m int) LANGUAGE plpgsql
    AS $$ BEGIN RETURN QUERY EXECUTE 'TABLE ' || name; END $$;
"""
ATTACH = "ALTER TABLE p ATTACH PARTITION incoming FOR VALUES IN (2)"
NEW_PARTITION = """CREATE TABLE p2 (LIKE p); ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2);
INSERT INTO p VALUES (-1, 2)"""
FROZEN_PARTITION = """CREATE TABLE p2 (LIKE p); COPY p2 FROM PROGRAM 'echo -1,2' (FORMAT csv, FREEZE);
ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)"""
DETACH = "ALTER TABLE p DETACH PARTITION p3"
SWAP_SCHEMAS = (
    "ALTER SCHEMA live RENAME TO x; ALTER SCHEMA next RENAME TO live; ALTER SCHEMA x RENAME TO next"
)
NEW_SCHEMA = "ALTER SCHEMA live RENAME TO x; CREATE SCHEMA live; CREATE TABLE live.t (LIKE p)"
SWAP_TABLES = "ALTER TABLE plain RENAME TO x; ALTER TABLE incoming RENAME TO plain"
REDEFINE = "CREATE OR REPLACE VIEW of_plain AS TABLE incoming"
GRANTS = "GRANT SELECT ON ALL TABLES IN SCHEMA public, live TO public; GRANT USAGE ON SCHEMA live TO public; ANALYZE"
RIGHT, FAILS = "right", "fails"


def hidden(name):
    return {"query": f"SELECT * FROM rows_of('{name}')"}


def table(name, **more):
    return {"tables": (name,), **more}


CASES = [
    (table("p"), ATTACH, RIGHT),
    (table("p"), NEW_PARTITION, RIGHT),
    (table("p"), FROZEN_PARTITION, RIGHT),
    (table("p"), DETACH, RIGHT),
    (table("p"), f"{DETACH} CONCURRENTLY", RIGHT),
    (table("plain"), "ALTER TABLE incoming INHERIT plain", RIGHT),
    (table("plain"), SWAP_TABLES, RIGHT),
    (table("parent"), "ALTER TABLE incoming INHERIT parent", FAILS),
    (table("parent"), "ALTER TABLE child NO INHERIT parent", RIGHT),
    (table("parent"), "CREATE TABLE more () INHERITS (parent); INSERT INTO more VALUES (-1, 2)", RIGHT),
    (table("live.t"), SWAP_SCHEMAS, FAILS),
    (table("live.t"), NEW_SCHEMA, FAILS),
    ({"tables": ("live.t", "next.t")}, SWAP_SCHEMAS, FAILS),
    (table("of_p"), ATTACH, FAILS),
    (table("of_p"), NEW_PARTITION, RIGHT),
    (table("of_p"), FROZEN_PARTITION, FAILS),
    (table("of_p"), f"{DETACH} CONCURRENTLY", RIGHT),
    (table("of_p"), GRANTS, RIGHT),
    (table("of_view"), REDEFINE, RIGHT),
    (table("of_view"), "ALTER TABLE incoming INHERIT plain", FAILS),
    (table("of_stored"), "REFRESH MATERIALIZED VIEW stored", RIGHT),
    ({"query": "TABLE p"}, ATTACH, FAILS),
    ({"query": "TABLE p"}, DETACH, RIGHT),
    ({"query": "TABLE of_view"}, REDEFINE, RIGHT),
    ({"query": "TABLE live.t"}, SWAP_SCHEMAS, FAILS),
    ({"query": "TABLE live.t"}, NEW_SCHEMA, FAILS),
    ({"query": "TABLE live.t"}, GRANTS, RIGHT),
    (table("live.t", where="id IN (SELECT id FROM plain)"), SWAP_TABLES, FAILS),
    (table("live.t", where="id IN (SELECT id FROM plain)"), GRANTS, RIGHT),
    (hidden("plain"), "TRUNCATE plain", FAILS),
    (hidden("plain"), "BEGIN; ALTER TABLE plain RENAME m TO n; ROLLBACK", RIGHT),
    (hidden("plain"), "ALTER TABLE plain RENAME TO x; CREATE TABLE plain (LIKE x)", FAILS),
    (hidden("of_plain"), REDEFINE, FAILS),
    (hidden("p"), DETACH, FAILS),
    (hidden("p"), GRANTS, RIGHT),
]


def start(pg, ddl):
    """Returns once the statement has committed, or waits for a lock."""

    def run():
        with suppress(psycopg.OperationalError):
            pg.run(ddl)

    (thread := threading.Thread(target=run)).start()
    while thread.is_alive() and not pg.run("SELECT 1 FROM pg_locks WHERE NOT granted"):
        pass
    return thread


def ids(part, as_worker):
    """As the engine does, this falls back to the first connection."""
    if as_worker:
        own = source._open.pop(part.token)
        try:
            return ids(part, False)
        except source.RunLocally:
            pass
        finally:
            source._open[part.token] = own
    return [value for batch in part.batches() for value in batch["id"].to_pylist()]


@pytest.mark.parametrize(("options", "ddl", "outcome"), CASES)
@pytest.mark.parametrize("as_worker", [False, True])
def test_one_moment_or_a_failure(pg, monkeypatch, options, ddl, outcome, as_worker):
    monkeypatch.setattr(split, "PART_BYTES", 256 << 10)
    monkeypatch.setattr(source, "_WORKER_LOCK_WAIT", "20ms")
    pg.run(SCHEMA)
    with closing(source.open_source(Read(source=pg.url, **options))) as opened:
        change = start(pg, ddl)
        scan = opened.scan(opened.catalog().tables[0], options.get("where"))
        if outcome == RIGHT:
            found = [value for part in scan.parts for value in ids(part, as_worker)]
            assert sorted(found) == list(range(1, 4001))
        else:
            with pytest.raises(haulage.HaulageError, match="would not be of one moment"):
                ids(scan.parts[0], as_worker)
    change.join()


def test_a_partition_attached_between_the_locks_and_the_snapshot_is_locked_too(pg, monkeypatch):
    pg.run(SCHEMA)
    value = source.ReadConnection.value

    def attach_first(connection, sql):
        monkeypatch.undo()
        pg.run(ATTACH)
        return value(connection, sql)

    monkeypatch.setattr(source.ReadConnection, "value", attach_first)
    with closing(source.open_source(Read(source=pg.url, tables=("p",)))) as opened:
        change = start(pg, "TRUNCATE incoming")
        assert sum(map(len, opened.scan(opened.catalog().tables[0]).batches())) == 8000
    change.join()
