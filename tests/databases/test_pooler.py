"""Behind PgBouncer, a read works and leaves nothing in the pool. A load needs a session, or refuses."""

import subprocess
import threading
import time
from contextlib import ExitStack

import psycopg
import pytest

import haulage
from haulage.databases.postgres import split
from haulage.databases.postgres.connection import Connection

from support import HAUL, duck
from support.pgbouncer import pooled
from support.relay import relayed

ROWS = 300_000
# The pooler itself sets the named ones for each client.
TRACES = """
SELECT name || '=' || setting FROM pg_settings WHERE source = 'session' AND name NOT IN
    ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
UNION ALL SELECT 'time zone' WHERE current_setting('TimeZone') <> 'Asia/Tokyo'
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT locktype FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE backend_type = 'client backend' AND (locktype = 'advisory' OR relation = 't'::regclass)
UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't' OR relname LIKE '\\_haulage%'
"""


@pytest.fixture
def db(pg, monkeypatch):
    monkeypatch.setattr(split, "PART_BYTES", 256 << 10)
    pg.run(f"ALTER DATABASE {pg.name} SET TimeZone = 'Asia/Tokyo'")
    pg.run("CREATE TABLE t (id int PRIMARY KEY, span interval)")
    pg.run(f"INSERT INTO t SELECT generate_series(1, {ROWS}), '1 day'")
    return pg


def traces(url, size):
    """In every session of the pool."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url)) for _ in range(size)]
        return [row for client in clients for row in client.execute(TRACES)]


@pytest.mark.parametrize("no_snapshot", [False, True])
@pytest.mark.parametrize(("mode", "size"), [("transaction", 1), ("transaction", 4), ("session", 1)])
def test_reads_work_and_leave_nothing(db, tmp_path, mode, size, no_snapshot):
    with pooled(db, mode, size, server_round_robin=1) as url:
        assert traces(url, size) == []
        haulage.export(url, tmp_path / "out", no_snapshot=no_snapshot, workers=3)
        found = duck(
            f"SELECT count(*), count(DISTINCT id), list(DISTINCT span) FROM '{tmp_path}/out/t/*.parquet'"
        )
        assert found == [(ROWS, ROWS, ["P1D"])]
        assert haulage.verify(tmp_path / "out", against=url, workers=1).ok
        assert haulage.verify(tmp_path / "out", loaded=url, workers=1).ok
        assert [table.name for table in haulage.inspect(url).tables] == ["t"]
        query = "SELECT id, set_config('work_mem', '1MB', false) FROM t WHERE id < 4"
        haulage.import_(url, tmp_path / "copy.db", query=query, no_snapshot=no_snapshot)
        assert haulage.read(tmp_path / "copy.db").read_all()["id"].to_pylist() == [1, 2, 3]
        with pytest.raises(haulage.HaulageError, match="division by zero"):
            haulage.export(url, tmp_path / "failed", where="1 / (id - 9) > 0", no_snapshot=no_snapshot)
        while db.run("SELECT 1 FROM pg_locks WHERE relation = 't'::regclass"):
            time.sleep(0.02)
        assert traces(url, size) == []


@pytest.mark.parametrize("options", [[], ["--no-snapshot"]])
def test_a_killed_read_leaves_nothing(db, tmp_path, options):
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with pooled(db, size=1) as url:
        query = "SELECT pg_sleep(1)::text FROM t WHERE id = 1"
        with subprocess.Popen([HAUL, "export", url, tmp_path / "out", "--query", query, *options]) as job:
            while not db.run(sleeping):
                assert job.poll() is None
            job.kill()
        while db.run("SELECT 1 FROM pg_locks WHERE relation = 't'::regclass"):
            time.sleep(0.02)
        assert traces(url, 1) == []


def test_a_statement_pooler_cannot_be_read(db, tmp_path):
    with pooled(db, "statement", 1) as url:
        with pytest.raises(haulage.HaulageError, match="Reading needs a transaction"):
            haulage.export(url, tmp_path / "out")
        with psycopg.connect(url, autocommit=True) as client:
            assert client.execute(TRACES).fetchall() == []


@pytest.mark.parametrize(
    "pool",
    [
        {"size": 1},
        {"size": 5},
        {"size": 2, "server_round_robin": 1},
        {"size": 5, "processes": 4},
        {"mode": "statement", "size": 1},
    ],
)
def test_a_load_refuses_shared_sessions_before_it_sets_anything(db, tmp_path, pool):
    (tmp_path / "t.csv").write_text("id\n0\n")
    with pooled(db, **pool) as url:
        if "mode" not in pool:
            traces(url, pool["size"])  # fills the pool
        for _ in range(5):
            with pytest.raises(haulage.HaulageError, match="pooler.*own port, or to a pool in session mode"):
                haulage.import_(tmp_path / "t.csv", url)
        with psycopg.connect(url, autocommit=True) as client:
            assert client.execute(TRACES).fetchall() == []
    assert db.run("SELECT count(*) FROM t") == [(ROWS,)]


def test_a_busy_pool_is_recognised(pg):
    done = threading.Event()

    def work(url):
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as client:
            while not done.is_set():
                client.execute("SELECT pg_sleep(0.002)")

    with pooled(pg, size=3) as url:
        clients = [threading.Thread(target=work, args=[url]) for _ in range(4)]
        for client in clients:
            client.start()
        try:
            for _ in range(30):
                with pytest.raises(haulage.HaulageError, match="pooler"):
                    Connection(url)
        finally:
            done.set()
            for client in clients:
                client.join()


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_load_works_through_a_pool_of_sessions(db, tmp_path, size):
    (tmp_path / "t.csv").write_text("id\n0\n")
    with pooled(db, "session", size) as url:
        haulage.import_(tmp_path / "t.csv", url)
        while db.run("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"):
            time.sleep(0.02)
        assert traces(url, min(size, 3)) == []
    assert db.run("SELECT min(id) FROM t") == [(0,)]


def test_a_load_works_through_a_relay(db, tmp_path):
    (tmp_path / "t.csv").write_text("id\n0\n")
    with relayed(db.url) as relay:
        haulage.import_(tmp_path / "t.csv", relay.url)
    assert db.run("SELECT min(id) FROM t") == [(0,)]
