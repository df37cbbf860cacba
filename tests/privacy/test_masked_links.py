"""A masked column does not show through a foreign key, or a path along one."""

import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage import HaulageError

STAFF = """
CREATE TABLE u (id int PRIMARY KEY, boss_id int REFERENCES u, email text);
INSERT INTO u VALUES (1, NULL, 'hunter2'), (2, 1, 'b');
CREATE TABLE a (email text PRIMARY KEY, referrer text REFERENCES a);
INSERT INTO a VALUES ('hunter2', NULL), ('b', 'hunter2');
CREATE TABLE b (email text, friend text REFERENCES a);
INSERT INTO b VALUES ('c', 'hunter2');
"""
MASK = "md5(email) AS email"


@pytest.fixture
def export(tmp_path):
    with closing(sqlite3.connect(tmp_path / "in.db")) as database:
        database.executescript(STAFF)

    def written(table, columns, **options):
        haulage.export(
            tmp_path / "in.db", tmp_path / "x", table=table, columns=columns, format="csv", **options
        )
        return "".join(path.read_text() for path in (tmp_path / "x").rglob("*.csv"))

    return written


@pytest.mark.parametrize(
    ("table", "columns", "column"),
    [
        ("u", f"id, {MASK}, boss.*", "u.email"),
        ("u", f"id, {MASK}, boss.email AS e", "u.email"),
        ("u", f"* REPLACE ({MASK}), boss.boss.*", "u.email"),
        ("a", f"* REPLACE ({MASK})", "a.referrer"),
        ("a", f"{MASK}, referrer AS r", "a.referrer"),
        ("a", f"{MASK}, referrer.email AS r", "a.referrer"),
    ],
)
def test_it_is_refused_until_allowed(export, table, columns, column):
    with pytest.raises(HaulageError, match=f"--allow-secret {column}"):
        export(table, columns)
    assert export(table, columns, allow_secret=[column])


def test_a_key_from_another_table_is_refused(export):
    with pytest.raises(HaulageError, match=r"b\.friend may show a\.email"):
        export(["a", "b"], f"* REPLACE ({MASK})", allow_secret=["a.referrer"])


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("u", f"id, {MASK}, md5(boss.email) AS boss, boss.boss_id"),
        ("a", f"* REPLACE ({MASK}, md5(referrer) AS referrer)"),
        ("a", MASK),
    ],
)
def test_it_may_be_masked_there_too(export, table, columns):
    written = export(table, columns)
    assert "2ab96390c7dbe3439de74d0c9b0b1767" in written
    assert "hunter2" not in written
