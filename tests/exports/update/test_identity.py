"""An update of one span matches the export's rows to the source's, whatever their times and keys are like."""

import random
from collections import Counter

import pyarrow.parquet as pq
import pytest

import haulage
from haulage.errors import HaulageError

from support.exports import place_for


def run(source, *statements):
    for sql in statements:
        source.run(sql)


def update(source, place, **options):
    options = {"since": "2024-02", "until": "2024-03", "time_column": "ts", "allow_removal": True} | options
    return haulage.export(source.url, place.url, update=True, **options)


def texts(rows):
    return Counter(tuple(map(str, row)) for row in rows)


def held(place):
    return pq.read_table(f"{place.url}/t")


def assert_follows(source, place, change, **options):
    """After the change, and after each of two updates, the export has the source's rows."""
    haulage.export(source.url, place.url, **options)
    run(source, change)
    for _ in range(2):
        update(source, place, **options)
        assert texts(row.values() for row in held(place).to_pylist()) == texts(source.run("SELECT * FROM t"))


@pytest.mark.parametrize(
    "columns",
    [
        "date_trunc('month', ts) AS ts, other",
        "ts + INTERVAL 9 HOUR AS ts, other",
        "* REPLACE (ts + INTERVAL 9 HOUR AS ts)",
        "other AS ts, ts AS other",
        "other AS ts",
    ],
)
def test_a_time_that_columns_changes_is_refused(lite, disk, columns):
    run(lite, "CREATE TABLE t (ts datetime, other datetime)")
    run(lite, "INSERT INTO t VALUES ('2024-01-31 22:00:00', '2024-02-10 00:00:00')")
    haulage.export(lite.url, disk.url, columns=columns)
    before = disk.everything()
    with pytest.raises(HaulageError, match=r"does not hold t.ts as the source has it.*another folder"):
        update(lite, disk, columns=columns)
    assert disk.everything() == before


@pytest.mark.parametrize(
    "columns", ["id AS order_id, ts, v", "id AS v, ts, v AS id", "* REPLACE (v || '' AS v)"]
)
def test_a_renamed_key_still_follows_its_row(lite, disk, columns):
    run(lite, "CREATE TABLE t (id integer PRIMARY KEY, ts date, v text)")
    run(lite, "INSERT INTO t VALUES (1, '2024-01-05', 'a'), (2, '2024-02-06', 'a'), (3, '2024-02-07', 'a')")
    change = "REPLACE INTO t VALUES (1, '2024-02-09', 'a'), (3, '2024-01-09', 'new')"
    assert_follows(lite, disk, change, columns=columns)


def test_a_key_that_the_source_no_longer_enforces_is_not_trusted(pg, disk):
    pg.run("CREATE TABLE t (id int PRIMARY KEY, ts date); INSERT INTO t VALUES (1, '2024-01-01')")
    change = "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, '2024-02-01')"
    assert_follows(pg, disk, change, table="t")


def test_a_null_in_a_key_identifies_no_row(pg, disk):
    pg.run(
        "CREATE TABLE t (id int UNIQUE, ts date, v int); CREATE TABLE notes (t int REFERENCES t (id));"
        "INSERT INTO t VALUES (NULL, '2024-01-01', 1), (NULL, '2024-01-02', 2), (NULL, '2024-02-01', 3),"
        "(NULL, '2024-02-01', 4), (5, '2024-01-01', 5)"
    )
    assert_follows(pg, disk, "UPDATE t SET ts = date '2024-01-01' + (v - 4) * 40 WHERE v > 3")


def test_null_keys_of_a_parent_with_no_time_are_not_doubled(pg, disk):
    pg.run(
        "CREATE TABLE t (id int UNIQUE, v int); CREATE TABLE ev (t int REFERENCES t (id), ts date);"
        "INSERT INTO t VALUES (NULL, 1), (NULL, 1), (1, 1); INSERT INTO ev VALUES (1, '2024-02-02')"
    )
    assert_follows(pg, disk, "INSERT INTO t VALUES (NULL, 1), (NULL, 2)")


def test_a_parent_whose_referred_column_is_not_unique(maria, disk):
    run(
        maria,
        "CREATE TABLE t (grp int, ts date, KEY (grp))",
        "CREATE TABLE notes (grp int, ts date, FOREIGN KEY (grp) REFERENCES t (grp))",
        "INSERT INTO t VALUES (1, '2024-01-01'), (1, '2024-02-01'), (2, '2024-01-01'), (2, '2024-01-01')",
        "INSERT INTO notes VALUES (1, '2024-01-01'), (2, '2024-02-01')",
    )
    assert_follows(maria, disk, "INSERT INTO t VALUES (1, '2024-02-02')")


@pytest.mark.parametrize(("old", "new"), [("a", "A"), ("é", "E"), ("a", "a "), ("ß", "s")])
@pytest.mark.parametrize(("was", "now"), [("2024-01-01", "2024-02-03"), ("2024-02-03", "2024-01-01")])
def test_a_key_that_is_equal_under_its_collation(maria, disk, old, new, was, now):
    maria.run("CREATE TABLE t (id varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY, ts date)")
    maria.run(f"INSERT INTO t VALUES ('{old}', '{was}'), ('b', '2024-02-01'), ('b.', '2024-01-01')")
    assert_follows(maria, disk, f"UPDATE t SET id = '{new}', ts = '{now}' WHERE id = '{old}'")


def test_keys_that_are_equal_in_sqlite_and_postgres(lite, pg, tmp_path):
    for source, kind, old, new in [(lite, "text COLLATE NOCASE", "a", "A"), (pg, "numeric", "1.0", "1.00")]:
        run(source, f"CREATE TABLE t (id {kind} PRIMARY KEY, ts date)")
        run(source, f"INSERT INTO t VALUES ('{old}', '2024-01-01')")
        (tmp_path / new).mkdir()
        place = place_for("disk", tmp_path / new, None)
        assert_follows(source, place, f"UPDATE t SET id = '{new}', ts = '2024-02-02'")


def test_a_purged_key_that_only_looks_alike_is_kept(maria, disk):
    maria.run("CREATE TABLE t (id varchar(5) COLLATE utf8mb4_bin PRIMARY KEY, ts date)")
    maria.run("INSERT INTO t VALUES ('a', '2024-01-01')")
    haulage.export(maria.url, disk.url)
    maria.run("UPDATE t SET id = 'A', ts = '2024-02-02'")
    update(maria, disk)
    assert sorted(row[0] for row in disk.rows()["t"]) == ["A", "a"]


def test_a_unique_value_taken_over_in_another_case_still_restores(maria, new_mariadb, disk):
    maria.run(
        "CREATE TABLE t (id int PRIMARY KEY, code varchar(5) COLLATE utf8mb4_general_ci UNIQUE, ts date)"
    )
    maria.run("INSERT INTO t VALUES (1, 'a', '2024-01-01')")
    haulage.export(maria.url, disk.url)
    maria.run("UPDATE t SET id = 2, code = 'A', ts = '2024-02-02'")
    update(maria, disk)
    assert haulage.import_(disk.url, new_mariadb().url).inserted == 2


@pytest.mark.parametrize("columns", ["ts, v", "ts"])
def test_keyless_twins_that_leave_the_span_are_counted(lite, disk, columns):
    chance = random.Random(7)
    run(lite, f"CREATE TABLE t ({columns.replace('ts', 'ts date').replace('v', 'v int DEFAULT 1')})")
    days = [f"('2024-0{chance.randint(1, 3)}-0{chance.randint(1, 2)}')" for _ in range(40)]
    run(lite, f"INSERT INTO t (ts) VALUES {', '.join(days)}")
    change = "UPDATE t SET ts = '2024-01-01' WHERE ts LIKE '2024-02-%' AND rowid % 2"
    assert_follows(lite, disk, change)


ODD_TIMES = {
    "maria": (
        ["date", "datetime(6)"],
        ["0000-00-00", "2024-00-00", "2024-02-00", "2024-02-31", "2024-03-00", "2024-02-29", "2024-02-01"],
    ),
    "pg": (
        ["date", "timestamp", "timestamptz"],
        ["infinity", "-infinity", "2024-02-10 BC", "294276-02-01", "2024-02-01", "2024-03-01"],
    ),
    "lite": (
        ["text", "datetime"],
        [
            *("2024-02-30", "2024-01-32", "2024-2-5", "2024-02-05 10:00:00+01", "2024-02-05 10:00"),
            *("2024-01-31 24:00:00", "2024-02-01 00:30+01:00", "2024-02-05  10:00:00", "2024/02/05", "soon"),
            *("2024-02-29T23:59:59.9999999Z", "2024-03-01 00:30:00+01:00", "2024-02-05 10:00:00 UTC"),
        ],
    ),
}


@pytest.mark.parametrize(
    ("engine", "kind"), [(engine, kind) for engine, (kinds, _) in ODD_TIMES.items() for kind in kinds]
)
def test_times_held_as_text_are_cut_where_the_source_cuts_them(request, disk, tmp_path, engine, kind):
    source = request.getfixturevalue(engine)
    rows = ", ".join(f"({n}, '{time}')" for n, time in enumerate(ODD_TIMES[engine][1], 1))
    lenient = "SET STATEMENT sql_mode = 'ALLOW_INVALID_DATES' FOR " if engine == "maria" else ""
    run(source, f"CREATE TABLE t (n int, ts {kind})", f"{lenient}INSERT INTO t VALUES {rows}")
    if kind == "datetime":
        run(source, "INSERT INTO t VALUES (99, 20240205)")  # which makes the column one of mixed values
    haulage.export(source.url, disk.url)
    everything = texts(disk.rows()["t"])
    spans = [("2024-02", "2024-03", "drop"), ("2024-02-29 10:00", "2025", "drop"), (None, "2024-02", "keep")]
    purged = []
    for number, (since, until, placing) in enumerate(spans):
        options = {"since": since, "until": until, "rules": [f"t.null_time={placing}"]}
        update(source, disk, **options)
        assert texts(disk.rows()["t"]) == everything
        inside = place_for("disk", tmp_path / f"inside{number}", None)
        haulage.export(source.url, inside.url, time_column="ts", **options)
        copy = place_for("disk", tmp_path / f"copy{number}", None)
        haulage.export(source.url, copy.url)
        purged.append((copy, options, {row[0] for row in inside.rows()["t"]}))
    numbers = {row[0] for row in disk.rows()["t"]}
    run(source, "DELETE FROM t")
    for copy, options, inside in purged:
        update(source, copy, **options)
        assert {row[0] for row in copy.rows()["t"]} == numbers - inside


def test_one_of_two_twins_leaves_the_span_and_joins_a_third(lite, disk):
    run(lite, "CREATE TABLE t (ts date, v int)")
    run(lite, "INSERT INTO t VALUES ('2024-01-01', 1), ('2024-02-02', 1), ('2024-02-02', 1)")
    haulage.export(lite.url, disk.url, format="csv")
    run(lite, "UPDATE t SET ts = '2024-01-01' WHERE rowid = 2")
    update(lite, disk, format="csv")
    assert sorted(disk.files()["t/part-00000.csv"].split()) == [
        *[b"2024-01-01,1"] * 2,
        b"2024-02-02,1",
        b"ts,v",
    ]


def test_children_that_spell_their_parents_key_otherwise_are_refused(lite, disk):
    run(
        lite,
        "CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, ts date)",
        "CREATE TABLE lines (t text COLLATE NOCASE REFERENCES t (id))",
        "INSERT INTO t VALUES ('a', '2024-01-01')",
        "INSERT INTO lines VALUES ('A')",
    )
    haulage.export(lite.url, disk.url)
    run(lite, "DELETE FROM lines")
    with pytest.raises(HaulageError, match="rows of lines do not spell their parent's key"):
        update(lite, disk, time_column=["ts", "lines.t"], rules=["lines.null_time=keep"])
    assert disk.rows()["lines"] == [("A",)]


def test_nulls_in_a_sqlite_primary_key_identify_no_row(lite, disk):
    run(lite, "CREATE TABLE t (id text PRIMARY KEY, ts date)")
    run(lite, "INSERT INTO t VALUES (NULL, '2024-01-01'), (NULL, '2024-02-01'), (NULL, '2024-02-02')")
    assert_follows(lite, disk, "UPDATE t SET ts = '2024-01-01' WHERE ts = '2024-02-02'")
