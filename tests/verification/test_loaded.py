"""verify --loaded: whether a database holds every row of an export."""

import pytest

import haulage

from support import haul

TABLE = """CREATE TABLE t (
    id int PRIMARY KEY, owner int, twice int GENERATED ALWAYS AS (id * 2) STORED, small real, at timestamptz,
    ref uuid, amount numeric(30, 2), exact numeric, doc jsonb, tags text[], span interval, flag boolean, raw bytea);
INSERT INTO t (id, owner, small, at, ref, amount, exact, doc, tags, span, flag, raw)
SELECT n, 7, n / 10.0, '2020-01-01 10:00:00.5Z', md5(n::text)::uuid, n * 1.5, 1.50, '{"b": 1.10, "a": null}', '{a,NULL}',
       '1 day', n > 1, '\\x00' FROM generate_series(1, 3) n"""


@pytest.fixture
def out(pg, tmp_path):
    pg.run(TABLE)
    haulage.export(pg.url, tmp_path / "out", partition_by="flag")
    return tmp_path / "out"


def test_missing_and_changed_rows_fail_and_more_rows_do_not(out, new_postgres):
    target = new_postgres()
    assert haulage.verify(out, loaded=target.url).tables[0].problems == [
        "the target does not have this table"
    ]
    haulage.import_(out, target.url)
    target.run("INSERT INTO t (id) VALUES (9); ALTER TABLE t ADD more int")
    assert haul("verify", out, "--loaded", target.url).returncode == 0
    target.run("DELETE FROM t WHERE id = 1; UPDATE t SET owner = 8 WHERE id = 2")
    (table,) = haulage.verify(out, loaded=target.url).tables
    assert (table.missing, table.extra, table.changed) == (1, 0, 1)
    assert [(p.values["flag"], p.missing, p.changed) for p in table.partitions] == [
        ("false", 1, 0),
        ("true", 0, 1),
    ]
    assert {(e.kind, e.key["id"], *e.columns) for e in table.examples} == {
        ("missing", "1"),
        ("changed", "2", "owner"),
    }


def test_it_allows_for_set_and_rename(out, new_postgres):
    target = new_postgres()
    changes = {"set": {"owner": "41"}, "rename": {"t": "moved", "small": "tiny"}}
    haulage.import_(out, target.url, **changes)
    assert haulage.verify(out, loaded=target.url, **changes).ok
    assert haulage.verify(out, loaded=target.url, rename=changes["rename"]).tables[0].changed == 3


def test_values_are_compared_by_meaning_across_engines(out, tmp_path):
    haulage.import_(out, tmp_path / "copy.db")
    result = haulage.verify(out, loaded=tmp_path / "copy.db")
    assert result.ok, result.summary()


@pytest.mark.parametrize(
    ("kind", "value", "new_kind", "new_value", "matches"),
    [
        ("text", "01067", "int", "1067", False),
        ("text", "1067", "int", "1067", True),
        ("json", '{"a":1,"a":2}', "jsonb", '{"a":2}', False),
        ("json", '{"b":1.10,"a":1e2}', "jsonb", '{"a":100,"b":1.10}', True),
        ("json", "[1.10]", "jsonb", "[1.1]", False),
        ("json", "[1,\n2]", "json", "[1, 2]", False),
        ("timestamp", "2020-01-02 03:04", "timestamptz", "2020-01-02 03:04Z", False),
        ("numeric(4,2)", "1.50", "numeric", "1.5", False),
        ("numeric", "1.5", "numeric(50,2)", "1.50", True),
    ],
)
def test_a_retyped_value_matches_only_what_an_import_would_store(
    pg, tmp_path, kind, value, new_kind, new_value, matches
):
    pg.run(f"CREATE TABLE t AS SELECT '{value}'::{kind} AS v")
    haulage.export(pg.url, tmp_path / "out")
    pg.run(f"ALTER TABLE t ALTER v TYPE {new_kind} USING '{new_value}'")
    assert haulage.verify(tmp_path / "out", loaded=pg.url).exit_code == (0 if matches else 3)
    assert haulage.verify(tmp_path / "out", against=pg.url).exit_code == (0 if matches else 3)


def test_the_server_says_what_it_makes_of_text(pg, tmp_path):
    pg.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1 day'), (2, 'soon'), (3, NULL)"
    )
    haulage.export(pg.url, tmp_path / "out")
    pg.run("ALTER TABLE t ALTER v TYPE interval USING nullif(v, 'soon')::interval")
    (table,) = haulage.verify(tmp_path / "out", loaded=pg.url).tables
    assert [(each.key, each.columns) for each in table.examples] == [({"id": "2"}, {"v": ("soon", None)})]
