"""Dotted paths through foreign keys, and the other shaping that a table's plan does."""

import sqlite3
from dataclasses import replace

import pyarrow as pa
import pytest

import haulage
from haulage.execution.context import Context
from haulage.job import Read, Runtime
from haulage.plan.pushdown import pushed_down
from haulage.sources import open_read

from support.fronts import examples  # noqa: F401
from support.pipelines import query, rows_in, script

pytestmark = pytest.mark.usefixtures("examples")

SHOP = """
CREATE TABLE country (code text PRIMARY KEY, name text);
CREATE TABLE maker (id int PRIMARY KEY, name text, country text REFERENCES country, boss_id int REFERENCES maker);
CREATE TABLE part (id int PRIMARY KEY, maker_id int REFERENCES maker, label text);
INSERT INTO country VALUES ('DK', 'Denmark');
INSERT INTO maker VALUES (1, 'Gale', 'DK', NULL), (2, 'Breeze', NULL, 1);
INSERT INTO part VALUES (10, 2, 'blade'), (11, NULL, 'bolt'), (12, 1, 'hub');
"""


def rows(source, **options):
    return [tuple(row.values()) for row in haulage.read(source, **options).read_all().to_pylist()]


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request):
    if request.param == "sqlite":
        script("shop.sqlite", SHOP)
        return "shop.sqlite"
    pg = request.getfixturevalue("pg")
    pg.run(SHOP)
    return pg.url


def test_columns_follow_foreign_keys(shop):
    columns = "id, maker.id, maker.name, maker.country.name, upper(maker.boss.name) AS boss"
    assert rows(shop, table="part", columns=columns, order_by="maker.name") == [
        (10, 2, "Breeze", None, "GALE"),
        (12, 1, "Gale", "Denmark", None),
        (11, None, None, None, None),
    ]
    assert rows(shop, table="part", columns="maker.*", filter="maker.country.code = 'DK'") == [
        (1, "Gale", "DK", None)
    ]


def test_such_an_export_has_one_table_and_verifies(shop):
    result = haulage.export(shop, "out", table="part", columns="id, maker.name", nest=True)
    assert [table.name for table in result.tables] == ["part"]
    assert haulage.verify("out", against=shop).ok
    assert rows("out")[:2] == [(10, {"id": 2, "name": "Breeze"}), (11, None)]


def test_the_parent_is_read_at_the_same_moment(pg):
    pg.run(SHOP)
    read = Read(source=pg.url, tables=("part",), columns="maker.name")
    with Context(Runtime()) as context, open_read(read, context) as selected:
        pg.run("UPDATE maker SET name = 'changed'")
        names = selected.tables[0].consume(lambda scan: [b[0].to_pylist() for b in scan.batches()])
    assert names == [["Breeze", None, "Gale"]]


def test_a_parent_too_large_to_hold_gives_the_same_rows_in_the_same_order():
    with sqlite3.connect("big.sqlite") as db:
        db.execute("CREATE TABLE p (a INT, b TEXT, name TEXT, PRIMARY KEY (a, b))")
        db.execute("CREATE TABLE c (id INTEGER PRIMARY KEY, a INT, b TEXT, FOREIGN KEY (a, b) REFERENCES p)")
        db.executemany(
            "INSERT INTO p VALUES (?, ?, ?)", [(n // 3, "xyz"[n % 3], f"{n:0400}") for n in range(12_000)]
        )
        keys = [(n, None if n % 50 == 0 else n * 7919 % 4100, "xyz"[n % 3]) for n in range(9000)]
        db.executemany("INSERT INTO c VALUES (?, ?, ?)", keys)
    expected = query("big.sqlite", "SELECT id, name FROM c LEFT JOIN p USING (a, b) ORDER BY id")
    assert rows("big.sqlite", table="c", columns="id, p.name", memory="150MB") == expected


def test_a_key_that_matches_only_by_collation_is_refused():
    script(
        "case.sqlite",
        """CREATE TABLE p (id TEXT COLLATE NOCASE PRIMARY KEY, name TEXT); CREATE TABLE c (p TEXT REFERENCES p);
           INSERT INTO p VALUES ('A', 'one'); INSERT INTO c VALUES ('a')""",
    )
    with pytest.raises(haulage.DataError, match="no key of p is spelled exactly as p = 'a'"):
        rows("case.sqlite", table="c", columns="p.name")


def test_mistakes_are_named():
    with pytest.raises(haulage.HaulageError, match="unknown column 'nmae' in Maker; did you mean 'name'"):
        rows("farm.sqlite", table="Turbine", columns="maker.nmae")
    script(
        "two.sqlite",
        "CREATE TABLE p (id INT PRIMARY KEY, x); CREATE TABLE c (a REFERENCES p, b REFERENCES p)",
    )
    with pytest.raises(haulage.HaulageError, match="several foreign keys to p"):
        rows("two.sqlite", table="c", columns="p.x")


def test_a_star_cannot_bring_in_an_excluded_column():
    with pytest.raises(haulage.UsageError, match="list the parent's columns"):
        rows("farm.sqlite", table="Turbine", columns="maker.*", exclude="Maker.name")


def test_nesting_loses_no_column():
    with pytest.raises(haulage.DataError, match="'a' is a column already"):
        rows([{"a": 1, "a.b": 2}], nest=True)


def test_a_path_into_json_has_the_type_of_its_values():
    records = [
        {"id": 0, "m": {}},
        {"id": 1, "m": {"n": 9}},
        {"id": 2, "m": {"n": 10.5}},
        {"id": 3, "m": {"n": 2}},
    ]
    assert rows(records, columns="id", filter='"m.n" > 3', order_by='"m.n" DESC') == [(2,), (1,)]
    assert rows(records, columns="id", filter='"m.never" > 3') == []


def test_filtered_rows_do_not_pass_for_the_whole_table():
    haulage.export("farm.sqlite", "out", table="Maker", filter="id = 'gale'")
    for source, options in (("out", {}), ("farm.sqlite", {"table": "Maker", "filter": "id = 'gale'"})):
        with pytest.raises(haulage.HaulageError, match="--delete-within"):
            haulage.import_(source, "farm.sqlite", mode="sync", **options)
    assert len(query("farm.sqlite", "SELECT * FROM Maker")) == 2


def test_only_terms_that_mean_the_same_reach_the_database():
    with Context(Runtime()) as context:
        script("shop.sqlite", SHOP)
        with open_read(Read(source="shop.sqlite", tables=("part",)), context) as selected:
            table = replace(selected.tables[0].stored, dialect="mysql")
    terms = (
        "id > 3 AND (label IS NOT DISTINCT FROM 'a') AND label < 'b' AND label = 'c\\' AND (id = 1 OR id = 2)"
    )
    assert pushed_down(terms, table) == "`id` > 3 AND `label` = 'a'"


SCORES = [3.4, 10.000000000000002, "n/a", 3, 2**62 + 1, None]


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("m.s > 3", [0, 1, 4]),
        ("3 < M.s AND m.s < 11", [0, 1]),
        ("m.s = 3", [3]),
        ("m.s BETWEEN 3 AND 4", [0, 3]),
        (f"m.s IN ({2**62}, 3)", [3]),
        ("m.s = 'n/a' AND 'm.s > 3' LIKE 'm.s%'", [2]),
        ("""m.s = '"n/a"' """, [2]),
        ("m.s LIKE 'n%'", [2]),
        ('"m.s" > 3', [0, 1, 4]),
    ],
)
def test_a_json_value_compares_as_the_scalar_that_it_holds(condition, ids):
    records = [{"id": id, "m": {"s": score}} for id, score in enumerate(SCORES)]
    assert rows(records, columns="id", filter=condition) == [(id,) for id in ids]


def test_json_numbers_sort_by_value_and_stay_json_inside_a_new_object():
    records = [{"id": id, "m": {"s": score}} for id, score in enumerate(SCORES)]
    assert rows(records, columns="id", order_by='"m.s"') == [(3,), (0,), (1,), (4,), (2,), (5,)]
    haulage.export(records[:1], "out.jsonl", columns="{'all': [m]} AS o")
    assert rows_in("out.jsonl") == [{"o": {"all": [{"s": 3.4}]}}]


def test_a_number_in_a_path_picks_from_a_list():
    columns = '"l.0", "l.-1.v" AS v, "l.9" AS beyond'
    assert rows([{"l": [7, {"v": 8}]}, {"l": {"0": 9}}], columns=columns) == [(7, 8, None), (9, None, None)]
    assert rows(pa.table({"l": [["a", "b"], [], None]}), columns='"l.1"') == [("b",), (None,), (None,)]
