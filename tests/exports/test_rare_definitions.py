"""Rarely used clauses of a table's definition survive an export and a restore, or are named as left out."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

import haulage

from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401

# ruff: noqa: F811

VERSIONED = """
CREATE TABLE t (id int {key}, code int UNIQUE, since timestamp(6) GENERATED ALWAYS AS ROW START,
    until timestamp(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME (since, until)) WITH SYSTEM VERSIONING
"""
LINKED = """
CREATE TABLE p (tenant int, id int, PRIMARY KEY (tenant, id));
CREATE TABLE c (id int PRIMARY KEY, p int, tenant int, FOREIGN KEY (tenant, p) REFERENCES p ON DELETE SET NULL (p));
CREATE TABLE d (tenant int, p int, FOREIGN KEY (tenant, p) REFERENCES p MATCH FULL);
INSERT INTO p VALUES (7, 1); INSERT INTO c VALUES (1, 1, 7)
"""


def run_sqlite(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return [database.execute(statement).fetchall() for statement in sql.split(";")][-1]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_period_columns_are_exported_as_plain_ones(maria, new_mariadb, tmp_path, key):
    maria.run(f"{VERSIONED.format(key=key)}; INSERT INTO t (id, code) VALUES (1, 1); UPDATE t SET code = 2")
    haulage.export(maria.url, tmp_path / "out")
    assert haulage.verify(tmp_path / "out", against=maria.url).ok
    haulage.import_(tmp_path / "out", (copy := new_mariadb()).url)
    assert copy.run("SELECT * FROM t") == maria.run("SELECT * FROM t")
    assert haulage.import_(tmp_path / "out", tmp_path / "copy.db").inserted == 1

    (versioned := new_mariadb()).run(VERSIONED.format(key=key))
    haulage.import_(tmp_path / "out", versioned.url, mode="append")
    assert versioned.run("SELECT id, code FROM t") == [(1, 2)]


def test_a_foreign_key_keeps_its_clauses_or_names_them(pg, new_postgres, tmp_path):
    pg.run(LINKED)
    haulage.export(pg.url, tmp_path / "out")
    haulage.import_(tmp_path / "out", (copy := new_postgres()).url)
    keys = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY conname"
    assert copy.run(keys) == pg.run(keys)

    result = haulage.import_(tmp_path / "out", tmp_path / "copy.db")
    assert {"MATCH FULL", "ON DELETE SET NULL"} <= {item.kind for item in result.left_out}
    actions = run_sqlite(tmp_path / "copy.db", "SELECT DISTINCT on_delete FROM pragma_foreign_key_list('c')")
    assert actions == [("NO ACTION",)]


@pytest.mark.parametrize("values", ["('a'), (NULL)", "(1), (NULL)", "('a'), (2)", "(1), (2)"])
def test_an_integer_key_that_is_not_the_rowid_restores(tmp_path, values):
    source, copy = tmp_path / "a.db", tmp_path / "b.db"
    run_sqlite(source, f"CREATE TABLE t (id integer PRIMARY KEY DESC); INSERT INTO t VALUES {values}")
    haulage.export(source, tmp_path / "out")
    haulage.import_(tmp_path / "out", copy)
    assert run_sqlite(copy, "SELECT * FROM t ORDER BY id") == run_sqlite(
        source, "SELECT * FROM t ORDER BY id"
    )


@pytest.mark.parametrize("columns", ["id, v", "id, v AS w", "* REPLACE (id + 1 AS id)"])
@pytest.mark.parametrize(("old", "new"), [("1", "'1'"), ("'1'", "1")])
def test_verify_tells_a_number_from_text_in_a_column_with_no_type(tmp_path, columns, old, new):
    source = tmp_path / "a.db"
    run_sqlite(source, f"CREATE TABLE t (id integer PRIMARY KEY, v); INSERT INTO t VALUES (1, {old})")
    haulage.export(source, tmp_path / "out", columns=columns)
    assert haulage.verify(tmp_path / "out", against=source).ok
    run_sqlite(source, f"UPDATE t SET v = {new}")
    assert not haulage.verify(tmp_path / "out", against=source).ok


def kinds_left_out(source, target, tmp_path):
    haulage.export(source, tmp_path / "out")
    return {item.kind for item in haulage.import_(tmp_path / "out", target).left_out}


def test_sqlite_clauses_that_are_not_carried_are_named(tmp_path):
    run_sqlite(
        tmp_path / "a.db",
        """CREATE TABLE t (a text UNIQUE ON CONFLICT REPLACE, b NOT NULL ON CONFLICT ABORT,
            c AS (a) STORED, UNIQUE (b COLLATE NOCASE));
        CREATE VIRTUAL TABLE f USING fts5(body)""",
    )
    kinds = kinds_left_out(tmp_path / "a.db", tmp_path / "b.db", tmp_path)
    assert kinds == {"ON CONFLICT REPLACE", "STORED", "COLLATE in a key", "virtual table module", "rowid"}


def test_postgres_clauses_that_are_not_carried_are_named(pg, new_postgres, tmp_path):
    pg.run("""CREATE UNLOGGED TABLE t (id int GENERATED ALWAYS AS IDENTITY (CACHE 5), a text, UNIQUE (id) INCLUDE (a),
            CHECK (id > 0) NO INHERIT) WITH (fillfactor = 50);
        ALTER TABLE t REPLICA IDENTITY FULL, ALTER a SET STORAGE EXTERNAL;
        CREATE UNIQUE INDEX ON t (a) NULLS NOT DISTINCT; CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING""")
    assert kinds_left_out(pg.url, new_postgres().url, tmp_path) == {
        *("UNLOGGED", "sequence CACHE", "INCLUDE in a key", "NO INHERIT", "storage parameters"),
        *("REPLICA IDENTITY", "column STORAGE", "NULLS NOT DISTINCT in an index", "rule"),
    }


def test_mariadb_clauses_that_are_not_carried_are_named(maria, new_mariadb, tmp_path):
    maria.run("""CREATE TABLE t (a text COMPRESSED, b int, KEY (b) IGNORED) ENGINE=MyISAM MAX_ROWS=9;
        CREATE TABLE p (id int, s date, e date, PERIOD FOR stay (s, e), UNIQUE (id, stay WITHOUT OVERLAPS))""")
    assert kinds_left_out(maria.url, new_mariadb().url, tmp_path) == {
        *(
            "ENGINE=MyISAM",
            "table options",
            "COMPRESSED",
            "IGNORED on an index",
            "PERIOD FOR",
            "WITHOUT OVERLAPS",
        )
    }


def test_a_check_with_an_extensions_operator_needs_no_trust(pg, new_postgres, tmp_path):
    pg.run("""CREATE EXTENSION citext; CREATE DOMAIN email AS citext CHECK (VALUE LIKE '%@%' AND VALUE <> '@');
        CREATE TABLE t (a email); INSERT INTO t VALUES ('a@b')""")
    haulage.export(pg.url, tmp_path / "out")
    (copy := new_postgres()).run("CREATE EXTENSION citext")
    assert haulage.import_(tmp_path / "out", copy.url).inserted == 1


def test_duckdb_clauses_that_are_not_carried_are_named(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.execute("CREATE TABLE t (a int USING COMPRESSION rle)")
    assert kinds_left_out(tmp_path / "a.duckdb", tmp_path / "b.duckdb", tmp_path) == {"USING COMPRESSION"}
