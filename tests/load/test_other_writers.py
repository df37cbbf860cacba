"""An application that writes while a load merges. It may wait, but it never fails, and none of its work is half undone."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from haulage import DataError, HaulageError, import_
from haulage.load import strategy
from haulage.load.merging.merge import TableMerge
from haulage.load.merging.transaction import MergeTransaction
from haulage.load.staging import skip_unchanged

from support.postgres import Database
from support.targets import Mariadb, Postgres, Sqlite, killed_at


@pytest.fixture(params=[Postgres, Mariadb])
def server(request):
    return request.param(request)


def before(monkeypatch, holder, name, action):
    """Do something once, just before the load first calls this method."""
    original, pending = getattr(holder, name), [action]

    def call(*arguments):
        while pending:
            pending.pop()()
        return original(*arguments)

    monkeypatch.setattr(holder, name, call)


def test_add_sees_a_row_that_was_committed_while_it_waited(server, csv):
    server.run("CREATE TABLE items (id int PRIMARY KEY, v int); INSERT INTO items VALUES (0, 0)")
    with server.database.connect() as application, ThreadPoolExecutor() as pool:
        application.cursor().execute("INSERT INTO items VALUES (1, 99)")
        load = pool.submit(import_, csv("id,v", "1,1", "2,2"), server.url)
        time.sleep(1)
        application.commit()
        with pytest.raises(DataError, match="already has the key"):
            load.result()
    assert server.rows("items") == [(0, 0), (1, 99)]


@pytest.mark.parametrize(
    "first", ["UPDATE b SET v = 1", "SELECT * FROM a FOR UPDATE", "SELECT * FROM owner FOR UPDATE"]
)
def test_a_transaction_that_the_load_waits_for_can_go_on_to_any_table(server, request, first):
    schema = """CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner VALUES (1), (2);
        CREATE TABLE a (id int PRIMARY KEY, v int, owner int, FOREIGN KEY (owner) REFERENCES owner (id));
        CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO a VALUES (1, {0}, {1}); INSERT INTO b VALUES (1, {0})"""
    source = Sqlite(request)
    source.run(schema.format(5, 2))
    server.run(schema.format(0, 1))
    with server.database.connect() as application, ThreadPoolExecutor() as pool:
        application.cursor().execute(first)
        load = pool.submit(import_, source.url, server.url, mode="upsert", exclude="owner")
        time.sleep(2)  # by when the server has stopped looking for a deadlock on the load's behalf
        application.cursor().execute("UPDATE a SET v = 1")
        application.cursor().execute("UPDATE b SET v = 1")
        application.commit()
        assert load.result().updated == 2
    assert (server.rows("a"), server.rows("b")) == ([(1, 5, 2)], [(1, 5)])


def test_a_load_finishes_beside_busy_writers_and_none_of_them_fails(server, csv):
    server.run("CREATE TABLE items (id int PRIMARY KEY, v int, hits int DEFAULT 0)")
    import_(csv("id,v", *(f"{n},0" for n in range(5000))), server.url)
    stop = threading.Event()

    def write(first):
        transactions = 0
        with server.database.connect() as connection:
            while not stop.is_set():
                for id in (4000 + first, first):
                    connection.cursor().execute(f"UPDATE items SET hits = hits + 1 WHERE id = {id}")
                    time.sleep(0.002)
                connection.commit()
                transactions += 1
        return transactions

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, first) for first in (5, 6, 7)]
        try:
            result = import_(
                csv("id,v", *(f"{n},1" for n in range(5000))), server.url, mode="upsert", timeout=120
            )
        finally:
            stop.set()
        transactions = sum(writer.result() for writer in writers)
    assert result.updated == 5000
    assert server.run("SELECT sum(v), sum(hits) FROM items") == [(5000, 2 * transactions)]


def test_a_child_that_comes_during_the_merge_is_never_deleted_with_its_parent(server, csv, monkeypatch):
    server.run(
        """CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2);
        CREATE TABLE notes (item int, FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)"""
    )
    inserts = []

    def add_a_note():
        with server.database.connect(autocommit=True) as connection:
            connection.cursor().execute("INSERT INTO notes VALUES (2)")

    with ThreadPoolExecutor() as pool:
        before(
            monkeypatch,
            TableMerge,
            "delete_early",
            lambda: inserts.append(pool.submit(add_a_note)) or time.sleep(0.5),
        )
        with suppress(DataError):  # if the load gave way, the note came first
            import_(csv("id", "1"), server.url, mode="sync")
        is_noted = not inserts[0].exception()
    expected = ([(1,), (2,)], [(2,)]) if is_noted else ([(1,)], [])
    assert (server.rows("items"), server.rows("notes")) == expected


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE data SET n = 9 WHERE id = 2",
        "DELETE FROM data WHERE id = 2",
        "INSERT INTO data VALUES (-1, 0)",
    ],
)
@pytest.mark.parametrize("differs", [True, False])
@pytest.mark.needs("other writers")
def test_a_change_after_the_digests_were_compared_is_seen(db, monkeypatch, change, differs):
    monkeypatch.setattr(strategy, "FEWEST_ROWS", 10)
    monkeypatch.setattr(skip_unchanged, "_SIZE_RATIO", 1000)
    rows = [{"id": number, "n": 0} for number in range(200)]
    import_(rows, db.url, key="id")
    rows[100]["n"] = int(differs)
    before(monkeypatch, MergeTransaction, "run", lambda: db.run(change))
    assert import_(rows, db.url, mode="sync").unchanged >= 198
    assert db.rows("data") == sorted((tuple(row.values()) for row in rows), key=repr)


def test_a_table_that_is_altered_while_its_rows_are_staged_fails_the_load(postgres, csv, monkeypatch):
    postgres.run("CREATE TABLE items (id int PRIMARY KEY, price numeric(6, 3))")
    before(
        monkeypatch,
        MergeTransaction,
        "run",
        lambda: postgres.run("ALTER TABLE items ALTER price TYPE numeric(6, 1)"),
    )
    with pytest.raises(HaulageError, match="items was altered"):
        import_(csv("id,price", "1,1.255"), postgres.url)
    assert postgres.rows("items") == []


def test_a_role_that_cannot_lock_does_not_drop_a_row_for_one_that_came_meanwhile(postgres, csv, monkeypatch):
    role = f"inserter_{postgres.database.name}"
    postgres.run(
        f"""CREATE TABLE items (id int PRIMARY KEY, v int); INSERT INTO items VALUES (2, 2);
        CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT SELECT, INSERT ON items TO {role}"""
    )
    swap = "DELETE FROM items; INSERT INTO items VALUES (1, 99)"
    before(monkeypatch, TableMerge, "delete_early", lambda: postgres.run(swap))
    with pytest.raises(DataError, match="line 2"):
        import_(csv("id,v", "1,1", "2,2"), postgres.database.url_as(role, "p"))
    assert postgres.rows("items") == [(1, 99)]


@pytest.mark.parametrize(
    "right", ["ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES", "GRANT pg_read_all_data"]
)
def test_a_stage_is_readable_by_no_more_roles_than_its_table(pg, csv, right):
    role = f"reader_{pg.name}"
    pg.run(
        f"""CREATE TABLE items (id int PRIMARY KEY, pay int); ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE ROLE {role} LOGIN PASSWORD 'p'; {right} TO {role}"""
    )
    assert (
        killed_at(
            "merging.transaction.MergeTransaction._commit", 1, csv("id,pay", "1,99000"), pg.url
        ).returncode
        == -9
    )
    (stage,) = pg.run("SELECT tablename FROM pg_tables WHERE tablename ~ '^_haulage_stage_[0-9a-f_]+$'")[0]
    assert pg.run(f"SELECT pay FROM {stage}") == [(99000,)]
    reader = Database(pg.server.replace("postgres@", f"{role}:p@"), pg.name)
    if "DEFAULT" in right:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.run(f"SELECT pay FROM {stage}")
    else:
        assert reader.run(f"SELECT pay FROM {stage}") == []


def test_adding_a_column_does_not_block_a_transaction_that_it_waits_for(server, csv):
    server.run(
        """CREATE TABLE items (id int PRIMARY KEY, x int); INSERT INTO items VALUES (1, 0);
        CREATE TABLE child (id int PRIMARY KEY, item int, x int, FOREIGN KEY (item) REFERENCES items (id));
        INSERT INTO child VALUES (1, 1, 0)"""
    )
    with server.database.connect() as application, ThreadPoolExecutor() as pool:
        application.cursor().execute("UPDATE child SET x = 1")
        load = pool.submit(import_, csv("id,extra", "1,5"), server.url, mode="upsert", add_columns=True)
        time.sleep(1.5)
        application.cursor().execute("UPDATE items SET x = 1")
        application.commit()
        assert load.result().updated == 1
    assert server.rows("items") == [(1, 1, 5)]
