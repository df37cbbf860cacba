"""No message quotes a value of a column that the job excludes or masks."""

import pytest

from haulage import HaulageError, export, import_

PEOPLE = (
    "CREATE TABLE people (id int PRIMARY KEY, n int, pw text); INSERT INTO people VALUES (1, 1, 'hunter2')"
)


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": "people.pw", "order_by": "CAST(pw AS int)"},
        {"exclude": "people.pw", "where": "CAST(pw AS int) > 0"},
        {"exclude": "people.pw", "filter": "CAST(pw AS int) > 0"},
        {"columns": "id, CAST(pw AS int) % 10 AS pw"},
        {"columns": "* REPLACE (CAST(pw AS int) % 10 AS pw)"},
    ],
)
def test_an_expression_that_fails_on_one_does_not_show_it(pg, tmp_path, options):
    pg.run(PEOPLE)
    with pytest.raises(HaulageError, match="may quote a value of pw") as raised:
        export(pg.url, tmp_path / "out", **options)
    assert "hunter2" not in str(raised.value)


def test_any_other_value_is_shown(pg, tmp_path):
    pg.run(PEOPLE)
    with pytest.raises(HaulageError, match="hunter2"):
        export(pg.url, tmp_path / "out", exclude="people.n", order_by="CAST(pw AS int)")


def test_a_rejected_update_does_not_show_the_stored_rows_other_columns(pg, tmp_path):
    pg.run(f"{PEOPLE}; ALTER TABLE people ADD CHECK (n > 0 OR pw IS NULL)")
    rejects = tmp_path / "rejects.jsonl"
    rows = [{"id": 1, "n": 0, "pw": "hunter2"}]
    assert import_(rows, pg.url, table="people", mode="upsert", exclude="pw", rejects=rejects).rejected == 1
    assert "check" in rejects.read_text()
    assert "hunter2" not in rejects.read_text()
