"""Selections that read the clock or chance, and those that only seem to."""

import json
import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage.schema import TEXT, TIMESTAMPTZ, Column
from haulage.sql.clock import volatile

from support.exports import forge

TABLE = """CREATE TABLE t (id int PRIMARY KEY, status text, at timestamp, v int);
INSERT INTO t VALUES (1, 'now', '2020-01-01 00:00:00', 0), (2, 'today', '2021-06-01 00:00:00', 0)"""


@pytest.fixture
def sources(pg, tmp_path):
    def run(sql):
        with closing(sqlite3.connect(tmp_path / "in.db")) as connection:
            connection.executescript(sql)

    found = {"postgres": (pg.url, pg.run), "sqlite": (tmp_path / "in.db", run)}
    for _, run in found.values():
        run(TABLE)
    return found


@pytest.mark.parametrize(
    ("dialect", "sql", "found"),
    [
        ("postgres", "status = 'now' OR status IN ('today', 'tomorrow') OR 'now' < status", None),
        ("postgres", """note = 'call now() or random()' AND "current_date" > 1 -- now()""", None),
        ("postgres", "CASE WHEN at > '2020-01-01' THEN 'today' END = status", None),
        ("postgres", "at::text > 'now'::text", None),
        ("postgres", "t.at = 'today'", "'today'"),
        ("postgres", "other > 'now'", "'now'"),
        ("postgres", "at BETWEEN '2020-01-01' AND 'yesterday'", "'yesterday'"),
        ("postgres", "date 'today' - 1 = day", "'today'"),
        ("postgres", "day = CAST('today' AS date)", "'today'"),
        ("sqlite", "date(at) > '2020' AND status > 'now'", None),
        ("sqlite", "at > strftime('%s', 'now')", "'now'"),
        ("mysql", "at > 'now' AND `now()` = 1", None),
    ],
)
def test_what_reads_the_clock(dialect, sql, found):
    assert volatile(sql, dialect, [Column("status", TEXT), Column("at", TIMESTAMPTZ)]) == found


@pytest.mark.parametrize("engine", ["postgres", "sqlite"])
def test_text_that_spells_the_clock_is_compared(sources, engine, tmp_path):
    url, run = sources[engine]
    haulage.export(url, tmp_path / "out", where="status = 'now'")
    assert "repeatable" not in json.loads((tmp_path / "out/manifest.json").read_text())["tables"][0]
    assert haulage.verify(tmp_path / "out", against=url).ok
    run("UPDATE t SET status = 'now'")
    assert haulage.verify(tmp_path / "out", against=url).tables[0].missing == 1


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("postgres", {"where": "at < now() - interval '1 day' AND at < 'today'"}),
        ("postgres", {"query": "SELECT * FROM t WHERE at < current_date"}),
        ("postgres", {"scope": "t: at < localtimestamp"}),
        ("sqlite", {"where": "at < datetime('now', '-1 day') AND at < CURRENT_TIMESTAMP"}),
    ],
)
def test_the_clock_is_set_to_the_time_of_the_export(sources, engine, options, tmp_path):
    (url, run), out = sources[engine], tmp_path / "out"
    run("DELETE FROM t WHERE id = 2")
    haulage.export(url, out, **options)
    forge(out, lambda manifest: manifest["snapshot"].update(at="2021-01-01T00:00:00+00:00"))
    run("INSERT INTO t VALUES (2, 'later', '2021-06-01 00:00:00', 0)")
    assert haulage.verify(out, against=url).ok
    run("INSERT INTO t VALUES (3, 'earlier', '2020-06-01 00:00:00', 0)")
    result = haulage.verify(out, against=url)
    assert (result.exit_code, result.tables[0].missing) == (3, 1)
    assert "reads the clock" in result.summary()[-1]


def test_a_sample_is_unproved_unless_a_row_of_it_has_changed(pg, tmp_path):
    pg.run("CREATE TABLE t AS SELECT n, 0 AS v FROM generate_series(1, 300) n")
    haulage.export(pg.url, tmp_path / "out", where="random() < 0.5")
    result = haulage.verify(tmp_path / "out", against=pg.url)
    assert (result.ok, result.exit_code) == (False, 1)
    assert "The source has each exported row" in result.summary()[-1]
    pg.run("UPDATE t SET v = 1")
    assert haulage.verify(tmp_path / "out", against=pg.url).exit_code == 3
