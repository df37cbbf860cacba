"""An update of one span leaves the rows outside it as they are, and skips none after the export's end."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import haulage
from haulage.errors import HaulageError

from support.span_updates import assert_refused, run, update

SHOP = """
CREATE TABLE customers (id int PRIMARY KEY, name text);
CREATE TABLE orders (id integer PRIMARY KEY AUTOINCREMENT, c int REFERENCES customers, ts date, v text UNIQUE);
CREATE TABLE lines (id int {key}, order_id int REFERENCES orders, v text);
CREATE TABLE refunds (id int PRIMARY KEY, order_id int REFERENCES orders, ts date);
INSERT INTO customers VALUES (1, 'ann');
INSERT INTO orders VALUES (1, 1, '2024-01-01', 'a'), (2, 1, '2024-01-02', 'b'), (3, 1, '2024-02-02', 'c');
INSERT INTO lines VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c');
INSERT INTO refunds VALUES (1, 2, '2024-02-03')"""
RETURNS = """CREATE TABLE returns (line int REFERENCES lines, ts date); INSERT INTO returns VALUES (1, '2024-02-04')"""


def values(place, table):
    return [row[-1] for row in place.rows()[table]]


@pytest.mark.parametrize("cut", [[], ["lines.order_id"]])
@pytest.mark.parametrize(("key", "more"), [("PRIMARY KEY", ""), ("", ""), ("PRIMARY KEY", RETURNS)])
def test_a_scrub_does_not_reach_the_archive(lite, disk, tmp_path, key, more, cut):
    run(lite, f"{SHOP.format(key=key)};{more}")
    haulage.export(lite.url, disk.url)
    run(lite, "UPDATE orders SET v = NULL; UPDATE lines SET v = NULL; UPDATE customers SET name = 'Ann'")
    run(lite, "UPDATE orders SET v = 'b' WHERE id = 3")  # which a kept row has too
    for counts in [(0, 3, 0) if key else (1, 2, 1), (0, 0, 0)]:
        result = haulage.export(lite.url, disk.url, update=True, since="2024-02", time_column=["ts", *cut])
        assert (values(disk, "orders"), values(disk, "lines")) == (["a", "b", "b"], ["a", "b", None])
        assert values(disk, "customers") == ["Ann"]
        assert (result.added, result.changed, result.removed) == counts
        assert not [note for note in result.notes if note.startswith("Kept")]
    assert haulage.import_(disk.url, tmp_path / "copy.db").inserted == result.rows


def test_a_child_that_moves_in_is_replaced_and_one_that_is_new_is_added(lite, disk):
    run(lite, SHOP.format(key="PRIMARY KEY"))
    haulage.export(lite.url, disk.url)
    run(lite, "UPDATE lines SET order_id = 3 WHERE id = 1; UPDATE lines SET order_id = 1 WHERE id = 2")
    run(lite, "INSERT INTO lines VALUES (4, 1, 'd')")
    assert "Ignored the source's changes to 1 row of lines outside the span" in update(lite, disk).notes
    assert disk.rows()["lines"] == [(1, 3, "a"), (2, 2, "b"), (3, 3, "c"), (4, 1, "d")]


@pytest.mark.parametrize(
    "change", ["ALTER TABLE lines DROP v", "ALTER TABLE lines ADD n int; UPDATE lines SET v = NULL"]
)
def test_children_with_changed_columns_are_not_overwritten(lite, disk, change):
    run(lite, SHOP.format(key="PRIMARY KEY"))
    haulage.export(lite.url, disk.url)
    run(lite, change)
    assert_refused(lite, disk, "replace 2 rows of lines from outside the span")


def test_a_new_row_cannot_refer_to_a_value_that_a_kept_row_lacks(lite, disk):
    run(lite, f"{SHOP.format(key='')}; CREATE TABLE calls (v text REFERENCES orders (v), ts date)")
    haulage.export(lite.url, disk.url)
    run(lite, "UPDATE orders SET v = 'x' WHERE id = 1; INSERT INTO calls VALUES ('x', '2024-02-05')")
    assert_refused(lite, disk, "rows of calls refer to a value of orders")


def test_a_respelled_parent_stays_and_is_not_doubled(lite, disk):
    run(
        lite,
        "CREATE TABLE o (id text COLLATE NOCASE PRIMARY KEY, ts date); CREATE TABLE r (o text REFERENCES o, ts date)",
    )
    run(
        lite,
        "INSERT INTO o VALUES ('a', '2024-01-02'), ('b', '2024-01-01'); INSERT INTO r VALUES ('a', '2024-02-01')",
    )
    haulage.export(lite.url, disk.url)
    run(lite, "UPDATE o SET id = 'A' WHERE id = 'a'")
    update(lite, disk)
    assert [row[0] for row in disk.rows()["o"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("engine", "kind", "time", "rules"),
    [
        ("lite", "date", "'2024-{}'", []),
        ("lite", "text", "'2024-{} 10:00:00'", []),
        ("lite", "int", "strftime('%s', '2024-{}')", ["t.time_unit=s"]),
        ("pg", "timestamptz", "'2024-{} 10:00:00.5'", []),
    ],
)
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_gap_after_the_latest_row_is_refused(request, disk, engine, kind, time, rules, key):
    source = request.getfixturevalue(engine)
    run(source, f"CREATE TABLE t (id int {key}, ts {kind}); INSERT INTO t VALUES (1, {time.format('01-05')})")
    haulage.export(source.url, disk.url)
    run(
        source,
        f"DELETE FROM t; INSERT INTO t VALUES (2, {time.format('01-20')}), (3, {time.format('02-01')})",
    )
    with pytest.raises(HaulageError, match="gap.*skip 1 row of t; give --since 2024-01-20") as refusal:
        update(source, disk, rules=rules, allow_removal=True)
    since = re.search(r"--since (\S+)", str(refusal.value))[1]
    haulage.export(source.url, disk.url, update=True, since=since, time_column="ts", rules=rules)
    assert [row[0] for row in disk.rows()["t"]] == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"until": "2990", "time_column": "ts"}])
def test_an_export_has_no_time_after_its_snapshot(lite, disk, options):
    def insert(key, time):
        run(lite, f"INSERT INTO t VALUES ({key}, '{time:%Y-%m-%d %H:%M:%S}')")

    now = datetime.now(UTC)
    run(lite, "CREATE TABLE t (id int PRIMARY KEY, ts datetime)")
    insert(1, now + timedelta(days=2))
    haulage.export(lite.url, disk.url, **options)
    insert(2, now + timedelta(days=1))
    span = {"since": now + timedelta(days=3), "until": now + timedelta(days=4), "time_column": "ts"}
    with pytest.raises(HaulageError, match="gap.*skip 1 row of t.*also replaces archived rows"):
        haulage.export(lite.url, disk.url, update=True, **span)
    run(lite, "DELETE FROM t WHERE id = 2")
    assert haulage.export(lite.url, disk.url, update=True, **span).rows == 1
