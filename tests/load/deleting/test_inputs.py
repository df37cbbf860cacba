"""Queries over files, pipelines and documents that hold only some of a table must not pass for all of it."""

from pathlib import Path

import pytest

import haulage
from haulage import HaulageError, export, import_

from support.marklogic import ROLE, MarkLogic
from support.pipelines import query, script

ROWS = [(1, 1, "a"), (2, 2, "b"), (3, 2, "c")]


@pytest.fixture(autouse=True)
def copy(working_folder):
    """The file `t.csv`, and a copy in `db.sqlite` with one more row."""
    Path("t.csv").write_text("id,site,sample\n1,1,a\n2,2,b\n")
    script("db.sqlite", "CREATE TABLE t (id INTEGER PRIMARY KEY, site INTEGER, sample TEXT)")
    script("db.sqlite", f"INSERT INTO t VALUES {str(ROWS)[1:-1]}")


def stored():
    return query("db.sqlite", "SELECT * FROM t ORDER BY id")


def run(text):
    Path("job.yaml").write_text(text)
    return haulage.run("job.yaml")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t",
        "FROM t",
        "SELECT x.id, x.sample FROM t x ORDER BY site DESC -- where",
        "SELECT id, coalesce(sample, 'limit 1') AS sample FROM t",
        "SELECT DISTINCT * EXCLUDE (site) FROM (SELECT * FROM t) AS inner_rows",
    ],
)
def test_a_plain_query_stands_for_its_table(sql):
    import_("t.csv", "db.sqlite", table="t", query=sql, mode="sync")
    assert stored() == ROWS[:2]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT ON (site) * FROM t",
        "SELECT min(id) AS id, site FROM t GROUP BY site",
        "SELECT max(id) AS id FROM t",
        "SELECT a.* FROM t a, t b",
        "SELECT * FROM t SEMI JOIN (VALUES (1)) v (id) USING (id)",
        "SELECT * FROM t UNION SELECT * FROM t",
        "WITH part AS (SELECT * FROM t) SELECT * FROM part",
        "SELECT * FROM (SELECT * FROM t WHERE site = 1) x",
        "SELECT * FROM t QUALIFY row_number() OVER () = 1",
        "SELECT id, unnest(range(site - 1)) AS site FROM t",
        "SELECT * FROM range(1, 2) r (id)",
        "SELECT 1 AS id",
        "SELECT id + 10 AS id, site FROM t",
        "SELECT * FROM (SELECT id + 10 AS id FROM t) x",
        "SELECT * REPLACE (id + 10 AS id) FROM t",
    ],
)
def test_any_other_query_does_not(sql):
    with pytest.raises(HaulageError, match="a query.*--delete-within"):
        import_("t.csv", "db.sqlite", table="t", query=sql, mode="sync")
    assert stored() == ROWS


@pytest.mark.parametrize("sql", ["FROM t LIMIT 1", "FROM t USING SAMPLE 1", "FROM (FROM t OFFSET 1)"])
def test_no_stated_condition_helps_a_query_that_is_cut_short(sql):
    with pytest.raises(HaulageError, match="limited"):
        import_("t.csv", "db.sqlite", table="t", query=sql, mode="sync", delete_within="true")
    assert stored() == ROWS


@pytest.mark.parametrize("options", [{}, {"query": "SELECT * FROM t", "table": "t"}])
def test_a_copy_of_a_part_of_a_table_stands_for_that_part(options):
    export("t.csv", "part", where="site = 2")
    export("part", "again", **options)
    import_("again", "db.sqlite", mode="sync")
    assert stored() == ROWS[:2]


def test_a_query_that_changes_what_chose_an_exports_rows_is_refused():
    export("t.csv", "part", where="site = 2")
    with pytest.raises(HaulageError, match="chosen by site"):
        import_("part", "db.sqlite", table="t", query="SELECT id, 1 AS site FROM t", mode="sync")
    assert stored() == ROWS


SYNC = "load: {target: db.sqlite, mode: sync}"
UPSERT = "load: {target: db.sqlite, mode: upsert}"


def joined(first, second, steps):
    return f"streams: {{a: {{read: {first}}}, b: {{read: {second}}}, t: {{from: [a, b], steps: [{steps}]}}}}"


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (joined("t.csv", "t.csv", SYNC), "several streams"),
        (joined("t.csv", "{source: t.csv, limit: 1}", SYNC[:-1] + ", delete_within: id > 0}"), "limited"),
        (f"{{read: t.csv, steps: [load: {{target: 'waypoint:w', key: id, only_changed: true}}, {SYNC}]}}", "that changed"),
    ],
)  # fmt: skip
def test_joined_streams_and_changed_rows_are_not_the_table(pipeline, message):
    with pytest.raises(HaulageError, match=message):
        run(pipeline)
    assert stored() == ROWS


def test_an_export_of_joined_streams_is_not_the_table():
    run(joined("t.csv", "t.csv", "write: {dest: out, loose: false}"))
    with pytest.raises(HaulageError, match="several streams"):
        import_("out", "db.sqlite", mode="sync")
    assert stored() == ROWS


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": "u"},
        {"table": ["t", "v"]},
        {"table": "t", "rename": "t=documents"},
        {"where": "id = 1"},
    ],
)
def test_documents_of_some_records_do_not_stand_for_all(options):
    script(
        "db.sqlite",
        "CREATE TABLE u (id); CREATE TABLE v (id); INSERT INTO u VALUES (8); INSERT INTO v VALUES (9)",
    )
    import_("db.sqlite", "docs.sqlite", documents=True)
    with pytest.raises(HaulageError, match="--delete-within"):
        import_("db.sqlite", "docs.sqlite", documents=True, mode="sync", **options)
    assert query("docs.sqlite", "SELECT count(*) FROM documents") == [(5,)]
    script("db.sqlite", "DELETE FROM t WHERE id = 3")
    assert import_("db.sqlite", "docs.sqlite", documents=True, mode="sync").deleted == 1


def test_a_collection_is_not_all_of_a_database():
    server = MarkLogic()
    try:
        for site in (1, 2):
            options = {"where": f"site = {site}", "collections": f"site{site}"}
            import_("t.csv", server.url, permissions=f"{ROLE},read,{ROLE},update", **options)
        import_(server.url, "docs.sqlite")
        with pytest.raises(HaulageError, match="a collection"):
            import_(server.url, "docs.sqlite", table="site1", rename="site1=documents", mode="sync")
    finally:
        server.stop()
    assert query("docs.sqlite", "SELECT count(*) FROM documents") == [(2,)]
