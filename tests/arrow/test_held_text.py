"""A column that is held as text compares and sorts by its values, as in its database, or is refused."""

import duckdb
import pytest

import haulage
from haulage import HaulageError

ROWS = """
CREATE TYPE stage AS ENUM ('placed', 'shipped', 'delivered');
CREATE TABLE t (id int PRIMARY KEY, age interval, n {}, d date, s stage, z timetz);
INSERT INTO t VALUES (1, '4 days', 9, 'infinity', 'placed', '10:00:00+02'),
    (2, '100 days', 100000000000000000000000000000000000001, '2020-01-01', 'shipped', '09:00:00+00'),
    (3, '1 month', -5, '10000-01-01', 'delivered', NULL), (4, '-1 year -02:00:00.5', 10, '-infinity', NULL, NULL),
    (5, NULL, NULL, NULL, NULL, NULL), (6, '100:00:00', -40, '1999-01-01', NULL, NULL);
"""
CONDITIONS = [
    "age > '30 days'", "age >= interval '5' day", "age = '30 days'", "age IN ('96 hours', '1 day')",
    "age BETWEEN '4 days 1 hour' AND '40 days'", "coalesce(age, '1 year') > '31 days'", "n > '9'", "n < -6",
    "nullif(age, '720 hours') IS NULL", "CASE age WHEN '96 hours' THEN true END",
    "n > 100000000000000000000000000000000000000", "d > '2021-01-01'", "d NOT IN ('infinity', '2020-01-01')",
]  # fmt: skip


@pytest.fixture
def source(tmp_path):
    with duckdb.connect(tmp_path / "s.duckdb") as connection:
        connection.execute(ROWS.format("hugeint"))
    haulage.export(str(tmp_path / "s.duckdb"), str(tmp_path / "out"))
    return str(tmp_path / "s.duckdb")


def ids(source, **options):
    return haulage.read(str(source), **options).read_all()["id"].to_pylist()


def check(source, out, orders):
    for condition in CONDITIONS:
        expected = ids(source, query=f"SELECT id FROM t WHERE {condition} ORDER BY id")
        assert ids(out, where=condition) == expected, condition
        assert ids(out, query=f"SELECT id FROM t WHERE {condition}") == expected, condition
        rows = haulage.read(source, columns=f"id, {condition} AS met").read_all().to_pylist()
        assert [row["id"] for row in rows if row["met"]] == expected, condition
    for order in ["age", "age DESC", "n", "d", "coalesce(age, '5 days')", *orders]:
        query = f"SELECT id FROM t ORDER BY {order} NULLS LAST, id"
        assert ids(source, order_by=f"{order}, id") == ids(out, query=query) == ids(source, query=query), (
            order
        )
    assert ids(out, query="SELECT id FROM t WHERE age = (SELECT max(age) FROM t)") == [2]


def test_duckdb(source, tmp_path):
    check(source, tmp_path / "out", ["s"])
    assert ids(tmp_path / "out", where="s > 'placed'") == [2, 3]


def test_postgres(pg, tmp_path):
    pg.run(ROWS.format("numeric"))
    haulage.export(pg.url, str(tmp_path / "out"))
    check(pg.url, tmp_path / "out", [])


@pytest.mark.parametrize(
    "condition", ["z > '09:00:00+00'", "greatest(age, '1 day') = age", "(age, 1) > ('3 days', 1)", "age > 5"]
)
def test_the_rest_is_refused(source, tmp_path, condition):
    with pytest.raises(HaulageError, match="(z|age) is (held as text|compared with a number)"):
        ids(tmp_path / "out", where=condition)


def test_an_item_of_a_list_of_intervals_is_refused(source):
    options = {"query": "SELECT id, [age] AS ages FROM t"}
    assert len(ids(source, columns="id, array_length(ages) > 0 AS x", **options)) == 6
    with pytest.raises(HaulageError, match="ages is held as text"):
        ids(source, columns="id, ages[1] > '30 days' AS x", **options)


def test_delete_when(source, tmp_path):
    target = str(tmp_path / "t.duckdb")
    haulage.import_(source, target)
    haulage.import_(source, target, mode="upsert", delete_when="age > '30 days'")
    assert sorted(ids(target)) == [1, 3, 4, 5, 6]
