"""A DuckDB view or formula shows no withheld value, however it is written."""

import duckdb
import pytest

import haulage
from haulage import HaulageError

PEOPLE = """
CREATE TABLE t (id int, ssn text, p struct(pin text)); INSERT INTO t VALUES (1, 'hunter2', {pin: 'hunter2'});
CREATE MACRO secret() AS (SELECT max(ssn) FROM t); CREATE MACRO everyone() AS TABLE FROM t;
"""


def export(folder, sql, **options):
    with duckdb.connect(folder / "s.duckdb") as connection:
        connection.execute(sql)
    haulage.export(str(folder / "s.duckdb"), str(folder / "out"), format="csv", **options)
    return "".join(path.read_text() for path in (folder / "out").rglob("*.csv"))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, p.pin FROM t", "SELECT p.* FROM t", "SELECT ssn.upper() x FROM t", "SELECT to_json(t) x FROM t",
        "SELECT t x FROM t", "SELECT q.to_json() x FROM t q", "SELECT t['ssn'] x FROM t", "SELECT #2 x FROM t",
        "UNPIVOT t ON ssn INTO NAME k VALUE x", "SELECT columns('ssn') AS x FROM t", "SELECT unnest(p) FROM t",
        "SELECT struct_pack(*columns(*)) x FROM t", "SELECT * EXCLUDE (ssn, p) REPLACE (ssn AS id) FROM t",
        "SELECT * EXCLUDE (p) RENAME (ssn AS x) FROM t", "FROM t", "SELECT secret() x", "FROM everyone()",
        "FROM query_table('t')", "SELECT list_transform([1], lambda i: t) x FROM t", "FROM (SUMMARIZE t)",
        "SELECT stats FROM pragma_storage_info('t')", "SELECT DISTINCT ON (id) * FROM t",
        "WITH c AS (FROM t) SELECT c x FROM c", "SELECT main.t x FROM t",
        "FROM t PIVOT (count(id) FOR id IN (1))",
    ],
)  # fmt: skip
def test_a_view_that_may_show_an_excluded_column_is_refused(tmp_path, query):
    with pytest.raises(HaulageError, match=r"v\.\w+ may show t\."):
        export(tmp_path, f"{PEOPLE} CREATE VIEW v AS {query}", table=["t", "v"], exclude=["t.ssn", "t.p"])


def test_an_alias_passes_on_what_it_shows(tmp_path):
    sql = f"{PEOPLE} CREATE VIEW v AS SELECT id, ssn AS a, a AS b FROM t"
    with pytest.raises(HaulageError, match="v.b may show"):
        export(tmp_path, sql, table=["t", "v"], exclude=["t.ssn", "v.a"])


@pytest.mark.parametrize(
    "query", ["SELECT t.id + 1 AS x FROM t WHERE id IN (1, 2) ORDER BY 1", "SELECT * EXCLUDE (ssn, p) FROM t"]
)
def test_a_plain_view_passes(tmp_path, query):
    text = export(tmp_path, f"{PEOPLE} CREATE VIEW v AS {query}", table=["t", "v"], exclude=["t.ssn", "t.p"])
    assert text
    assert "hunter2" not in text


@pytest.mark.parametrize("formula", ["ssn.upper()", "(p).pin", "p['pin']", "{a: ssn}", "[ssn][1]"])
def test_a_formula_that_shows_an_excluded_column_is_refused(tmp_path, formula):
    sql = f"CREATE TABLE t (id int, ssn text, p struct(pin text), g AS ({formula}))"
    with pytest.raises(HaulageError, match="t.g is computed from"):
        export(tmp_path, sql, exclude=["t.ssn", "t.p"])
