"""A wildcard passes columns on as their file spells them, and finds no metadata."""

import json

import pytest

import haulage


@pytest.fixture
def rows(db, csv):
    db.run("CREATE TABLE t (id integer PRIMARY KEY, p varchar(20), x varchar(200))")
    return csv("id,p,x", "1,10,a", "2,1.50,b", name="t.csv")


def load_after(step, rows, db):
    stream = {"read": str(rows), "steps": [step, {"load": {"target": db.url, "target_table": "t"}}]}
    rows.with_name("pipeline.yaml").write_text(json.dumps({"streams": {"one": stream}}))
    haulage.run(rows.with_name("pipeline.yaml"))


@pytest.mark.parametrize("columns", ["* EXCLUDE (x)", "* REPLACE (upper(x) AS x)"])
@pytest.mark.parametrize("is_step", [False, True])
def test_the_spelling_passes_through_a_star_with_changes(db, rows, columns, is_step):
    if is_step:
        load_after({"select": columns}, rows, db)
    else:
        haulage.import_(rows, db.url, columns=columns)
    assert [row[1] for row in db.rows("t")] == ["10", "1.50"]


@pytest.mark.parametrize(
    "step",
    [
        {"derive": {"x": "concat_ws('|', *COLUMNS(*))"}},
        {"select": "id, concat_ws('|', *COLUMNS(*)) AS x"},
    ],
)
def test_a_wildcard_in_a_step_finds_no_metadata(db, rows, step):
    load_after(step, rows, db)
    assert [row[2].count("|") for row in db.rows("t")] == [2, 2]


def test_a_wildcard_in_a_filter_finds_no_metadata(db, rows):
    load_after({"filter": "concat(*COLUMNS(*)) NOT LIKE '%csv%'"}, rows, db)
    assert len(db.rows("t")) == 2
