"""A new table's defaults, checks and formulas follow its new names."""

import sqlite3
from contextlib import closing

import pytest

import haulage

from support.mariadb import mariadb_server, new_mariadb  # noqa: F401


@pytest.mark.parametrize(("rename", "column"), [({"a": "x"}, "x"), ({"a": "b", "b": "a"}, "b")])
def test_a_default_that_uses_a_column(new_mariadb, tmp_path, rename, column):  # noqa: F811
    source, target = new_mariadb(), new_mariadb()
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int DEFAULT (a + 1), d char(1) DEFAULT 'a')"
    )
    haulage.export(source.url, tmp_path / "out")
    haulage.import_(tmp_path / "out", target.url, rename=rename)
    assert target.run(f"INSERT INTO t (id, {column}) VALUES (1, 10); SELECT c, d FROM t") == [(11, "a")]


@pytest.mark.parametrize(
    "options", [{"rename": {"t": "u"}}, {"target_table": "u"}, {"rename": {"t": "u", "v": "w"}}], ids=str
)
def test_sql_that_names_its_own_table(tmp_path, options):
    with closing(sqlite3.connect(tmp_path / "a.db")) as source:
        source.executescript("""
            CREATE TABLE t (id integer PRIMARY KEY, v int CHECK (t.v > 0), s text DEFAULT v,
                CHECK (main."T".[v] < 10 AND s <> 't.v'));
            CREATE UNIQUE INDEX big ON t (s) WHERE t.v > 5; INSERT INTO t VALUES (1, 6, 'x')""")
    haulage.export(tmp_path / "a.db", tmp_path / "out")
    haulage.import_(tmp_path / "out", tmp_path / "b.db", **options)
    with closing(sqlite3.connect(tmp_path / "b.db")) as target:
        for row in ((2, 0, "y"), (2, 10, "y"), (2, 1, "t.v"), (2, 7, "x")):
            with pytest.raises(sqlite3.IntegrityError):
                target.execute("INSERT INTO u VALUES (?, ?, ?)", row)
        assert target.execute("INSERT INTO u (id) VALUES (2) RETURNING s").fetchall() == [("v",)]
