"""Kills, lost connections and imports that race."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from haulage import Cancelled, HaulageError, import_
from haulage.databases.postgres.target.session import PostgresSession
from haulage.databases.sqlite.target.session import SqliteSession
from haulage.databases.target import Disconnected
from haulage.load.merging.transaction import MergeTransaction
from haulage.load.staging import send as sending

from support import haul
from support.targets import Sqlite, killed_at

LINES = ("n,what", *(f"{number // 2},x" for number in range(10)))
ROWS = [(number // 2, "x") for number in range(10)]


@pytest.fixture
def sent(monkeypatch):
    """The number of each chunk that is sent."""
    chunks, commit = [], sending._commit_chunk
    monkeypatch.setattr(
        sending, "_commit_chunk", lambda *given: chunks.append(given[2].number) or commit(*given)
    )
    return chunks


def stopped_before_the_merge(monkeypatch, *arguments, **options):
    def stop(*_):
        raise Cancelled("stopped")

    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(MergeTransaction, "run", stop)
        import_(*arguments, **options)


@pytest.mark.parametrize(
    ("place", "nth", "after", "resent"),
    [
        ("staging.send._commit_chunk", 3, True, [3, 4]),
        ("merging.transaction.MergeTransaction._commit", 1, False, []),
        ("merging.transaction.MergeTransaction._commit", 1, True, [0, 1, 2, 3, 4]),
    ],
    ids=["after a chunk", "before the commit", "after the commit"],
)
def test_after_a_kill_the_same_command_loads_each_row_once(db, csv, sent, place, nth, after, resent):
    db.run("CREATE TABLE items (n integer, what varchar(9))")
    file = csv(*LINES)
    assert killed_at(place, nth, file, db.url, after, buffer_rows=2).returncode == -9
    assert db.rows("items") in ([], ROWS)
    import_(file, db.url, buffer_rows=2, workers=1)
    assert (db.rows("items"), sent, db.stages()) == (ROWS, resent, [])


def test_a_new_table_is_absent_until_it_is_whole(db, csv, sent, monkeypatch):
    stopped_before_the_merge(monkeypatch, csv(*LINES), db.url, buffer_rows=2)
    assert db.user_tables() == []
    sent.clear()
    assert "Resumed: 5 chunks" in import_(csv(*LINES), db.url, buffer_rows=2).notes[0]
    assert (db.rows("items"), sent, db.stages()) == (ROWS, [], [])


@pytest.mark.parametrize(
    ("lines", "options", "rows"),
    [
        ((*LINES[:3], "7,y", *LINES[4:]), {}, sorted([*ROWS[:2], (7, "y"), *ROWS[3:]])),
        (LINES[:5], {}, ROWS[:4]),
        (LINES, {"set": "what=z"}, [(n, "z") for n, _ in ROWS]),
        (LINES, {"columns": "n"}, [(n,) for n, _ in ROWS]),
    ],
    ids=["a changed row", "a shorter input", "another value", "other columns"],
)
def test_nothing_stale_is_reused(db, csv, monkeypatch, lines, options, rows):
    stopped_before_the_merge(monkeypatch, csv(*LINES), db.url, buffer_rows=2)
    import_(csv(*lines), db.url, buffer_rows=2, **options)
    assert (db.rows("items"), db.stages()) == (rows, [])


@pytest.mark.parametrize("key", [None, "n"])
def test_two_imports_at_once_do_not_duplicate_rows(db, csv, key):
    file, together = csv("n", *map(str, range(200))), threading.Barrier(3)

    def load(_):
        together.wait()
        return import_(file, db.url, key=key, buffer_rows=50).inserted

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(load, range(3))) == [0, 0, 200]
    assert (len(db.rows("items")), db.stages()) == (200, [])


def test_a_task_that_runs_twice_stages_its_rows_once(db, csv, monkeypatch):
    send = sending.Sender._send_part
    monkeypatch.setattr(sending.Sender, "_send_part", lambda *given: send(*given) and send(*given))
    import_(csv(*LINES), db.url, buffer_rows=3)
    assert db.rows("items") == ROWS


def test_several_workers_fill_one_stage(db, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (tmp_path / "items").mkdir()
    for part in range(6):
        pq.write_table(
            pa.table({"n": range(part * 5000, part * 5000 + 5000)}), tmp_path / f"items/{part}.parquet"
        )
    done = haul("import", tmp_path / "items", db.url, "--key", "n", "--workers", 2, "--buffer-rows", 500)
    assert done.returncode == 0, done.stderr
    assert db.run("SELECT count(*), sum(n) FROM items") == [(30000, sum(range(30000)))]


def test_a_sqlite_stage_from_before_a_restart_is_not_trusted(sqlite, csv, monkeypatch):
    stopped_before_the_merge(monkeypatch, csv(*LINES), sqlite.url)
    staged = Path(f"{sqlite.path}-haulage")
    staged.write_bytes(staged.read_bytes().replace(b"x", b"y"))
    os.utime(staged, (0, 0))
    import_(csv(*LINES), sqlite.url)
    assert sqlite.rows("items") == ROWS


def drop_connections(postgres):
    postgres.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'haulage'"
    )


def test_a_dropped_connection_fails_the_load_and_the_rerun_resumes(postgres, csv, sent, monkeypatch):
    commit = sending._commit_chunk
    with monkeypatch.context() as patch, pytest.raises(Disconnected):
        patch.setattr(
            sending,
            "_commit_chunk",
            lambda *a: (a[2].number == 2 and drop_connections(postgres)) or commit(*a),
        )
        import_(csv(*LINES), postgres.url, buffer_rows=2, workers=1)
    assert postgres.user_tables() == []
    sent.clear()
    import_(csv(*LINES), postgres.url, buffer_rows=2, workers=1)
    assert (postgres.rows("items"), sent) == (ROWS, [2, 3, 4])


@pytest.mark.parametrize("lands", [True, False])
def test_when_a_commits_reply_is_lost_the_load_finds_out_what_happened(postgres, csv, monkeypatch, lands):
    postgres.run("CREATE TABLE items (n integer, what text)")
    commit = MergeTransaction._commit

    def without_a_reply(target):
        if lands:
            target.execute("COMMIT")
        drop_connections(postgres)
        target.execute("SELECT 1")

    def lose_the_reply(transaction):
        with monkeypatch.context() as patch:
            patch.setattr(PostgresSession, "commit", without_a_reply)
            commit(transaction)

    monkeypatch.setattr(MergeTransaction, "_commit", lose_the_reply)
    if lands:
        assert import_(csv(*LINES), postgres.url, mode="append").inserted == 10
        assert (postgres.rows("items"), postgres.stages()) == (ROWS, [])
    else:
        with pytest.raises(HaulageError, match="PostgreSQL"):
            import_(csv(*LINES), postgres.url, mode="append")
        assert postgres.rows("items") == []


class Killed(BaseException):
    """Nothing cleans up after it."""


def stopped_at_statement(monkeypatch, nth, *arguments, **options):
    """Whether the import got as far as its nth statement, after which its connection only closes."""
    calls = itertools.count(1)

    def fatal(original):
        def execute(*given):
            if next(calls) >= nth and given[1] != "ROLLBACK":
                raise Killed
            return original(*given)

        return execute

    with monkeypatch.context() as patch:
        for kind in (PostgresSession, SqliteSession):
            patch.setattr(kind, "execute", fatal(kind.execute))
        try:
            import_(*arguments, **options)
        except Killed:
            return True
    return False


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_several_tables_change_together_wherever_the_load_stops(request, monkeypatch, kind):
    source, target = Sqlite(request), request.getfixturevalue(kind)
    source.run(
        """CREATE TABLE a (id INTEGER PRIMARY KEY, n INT); CREATE TABLE b (a INT REFERENCES a);
        INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1), (1), (2)"""
    )
    import_(source.url, target.url)
    source.run(
        """UPDATE a SET n = 9; DELETE FROM b WHERE a = 2; INSERT INTO a VALUES (3, 3);
        CREATE TABLE c (n INT); INSERT INTO c VALUES (7), (7)"""
    )

    def state(db):
        return {name: db.rows(name) for name in db.user_tables()}

    before, nth = state(target), 1
    while stopped_at_statement(monkeypatch, nth, source.url, target.url, mode="sync"):
        assert state(target) in (before, state(source))
        nth += 2
    assert (state(target), target.stages(), nth > 20) == (state(source), [], True)
