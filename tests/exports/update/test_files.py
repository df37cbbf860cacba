"""--update writes only the files whose rows differ."""

import random

import pyarrow as pa
import pytest

import haulage
from haulage.errors import HaulageError, UsageError

from support import duck, haul

BY_SITE = {"table": "readings", "partition_by": "site"}


def test_only_new_and_changed_partitions_are_written(readings, any_place):
    haulage.export(readings.path, any_place.url, **BY_SITE)
    before = any_place.identities()
    readings.run("UPDATE readings SET value = -1 WHERE id = 0")
    readings.run("UPDATE readings SET site = 'd' WHERE site = 'c'")
    result = haulage.export(readings.path, any_place.url, update=True, **BY_SITE)
    assert (result.status, result.files, result.kept) == ("updated", 3, 1)
    assert ["site=b" in str(file) for file in before & any_place.identities()] == [True]
    assert any_place.rows() == readings.rows()
    any_place.assert_tidy()
    assert haulage.verify(any_place.url, against=readings.path).exit_code == 0


def test_an_unchanged_table_keeps_its_file(readings, place):
    readings.run("CREATE TABLE empty (n INTEGER)")
    assert haulage.export(readings.path, place.url, update=True).status == "written"
    readings.run("INSERT INTO sites VALUES ('d')")
    assert haulage.export(readings.path, place.url, update=True).kept == 2
    assert haulage.export(readings.path, place.url, update=True).kept == 3
    readings.run("DROP TABLE empty")
    assert haulage.export(readings.path, place.url, update=True).kept == 2
    assert place.rows() == readings.rows("readings", "sites")
    place.assert_tidy()


@pytest.mark.parametrize("order", [None, "id"])
def test_a_split_partition_is_compared_file_by_file(readings, disk, order):
    options = {"table": "readings", "max_rows": 4, "order_by": order, "update": True}
    haulage.export(readings.path, disk.url, **options)
    readings.run("UPDATE readings SET value = -1 WHERE id = 9")
    readings.run("INSERT INTO readings VALUES (30, 'a', 1), (31, 'a', 1), (32, 'a', 1)")
    result = haulage.export(readings.path, disk.url, **options)
    assert (result.files, result.kept) == (9, 6)
    assert disk.rows(ordered=True) == readings.rows()


@pytest.mark.parametrize(
    "layout",
    [{}, {"max_rows": 70}, {"files": 3}, {"max_bytes": 3000}, {"max_bytes": 3000, "max_rows": 100}],
    ids=str,
)
def test_any_series_of_changes_gives_the_source(readings, disk, layout):
    chance = random.Random(str(layout))
    readings.run(
        "WITH RECURSIVE n(i) AS (SELECT 30 UNION ALL SELECT i + 1 FROM n WHERE i < 1500) "
        "INSERT INTO readings SELECT i, substr('ab', 1 + i % 2, 1), i * 2654435761 % 1000003 / 7.0 FROM n"
    )
    changes = [
        "UPDATE readings SET value = NULL WHERE id = {}",
        "DELETE FROM readings WHERE id = {}",
        "DELETE FROM readings WHERE id > 1000 + {} / 3",
        "INSERT INTO readings (site, value) SELECT site, value FROM readings WHERE id < {} / 5",
    ]
    kept = 0
    for _ in range(8):
        kept += haulage.export(readings.path, disk.url, update=True, order_by="id", **BY_SITE, **layout).kept
        assert disk.rows(ordered=True)["readings"] == readings.run("SELECT * FROM readings ORDER BY site, id")
        for file in disk.manifest()["tables"][0]["files"]:
            assert 0 < file["rows"] <= layout.get("max_rows", 9999)
            assert file["bytes"] <= layout.get("max_bytes", 99999)
        disk.assert_tidy()
        readings.run(chance.choice(changes).format(chance.randrange(1500)))
    assert kept >= 7


def test_a_damaged_file_of_the_right_size_is_written_again(readings, place):
    haulage.export(readings.path, place.url, **BY_SITE)
    file = place.manifest()["tables"][0]["files"][0]
    place.put(file["path"], b"x" * file["bytes"])
    assert haulage.export(readings.path, place.url, update=True, **BY_SITE).kept == 2
    assert place.rows() == readings.rows()


def test_a_renamed_column_is_a_change(readings, disk):
    haulage.export(readings.path, disk.url, format="csv", **BY_SITE)
    readings.run("ALTER TABLE readings RENAME value TO level")
    assert haulage.export(readings.path, disk.url, format="csv", update=True, **BY_SITE).kept == 0
    assert duck("SELECT sum(level) FROM read_csv(?)", f"{disk.url}/*/*/*.csv") == [(108.75,)]


def test_a_table_that_workers_share_is_kept_too(tmp_path, disk):
    import pyarrow.parquet as pq

    (tmp_path / "in").mkdir()

    def export(last):
        for name, start in (("1", 0), ("2", last)):
            noise = random.Random(0).randbytes(4_500_000)
            pq.write_table(pa.table({"n": [start], "noise": [noise]}), tmp_path / f"in/{name}.parquet")
        return haulage.export(tmp_path / "in", disk.url, table="t", columns="n", update=True, workers=1).kept

    assert [export(1), export(1), export(2)] == [0, 1, 0]
    assert disk.rows() == {"t": [(0,), (2,)]}


def test_a_late_commit_and_a_commit_at_the_same_time_are_found(pg, disk):
    pg.run("CREATE TABLE events (cursor int, at timestamptz DEFAULT '2030-01-01 08:00Z')")

    def cursors():
        haulage.export(pg.url, disk.url, path="{at:%Y-%m-%d}", update=True)
        return [row[0] for row in disk.rows()["events"]]

    with pg.connect() as late:
        late.execute("INSERT INTO events VALUES (70)")
        pg.run("INSERT INTO events VALUES (71)")
        assert cursors() == [71]
    assert cursors() == [70, 71]
    pg.run("INSERT INTO events VALUES (72)")
    assert cursors() == [70, 71, 72]


def test_another_job_is_not_updated(readings, disk):
    haulage.export(readings.path, disk.url)
    with pytest.raises(HaulageError, match="another job.*--overwrite"):
        haulage.export(readings.path, disk.url, table="sites", update=True)
    assert disk.rows() == readings.rows("readings", "sites")


@pytest.mark.parametrize(
    ("dest", "more"), [("a.csv", {}), ("a", {"loose": True}), ("a", {"overwrite": True})]
)
def test_update_is_for_exports(readings, tmp_path, dest, more):
    with pytest.raises(UsageError, match="--update"):
        haulage.export(readings.path, tmp_path / dest, table="sites", update=True, **more)


def test_the_command_says_what_it_kept(readings, disk):
    haulage.export(readings.path, disk.url)
    readings.run("INSERT INTO sites VALUES ('d')")
    done = haul("export", readings.path, disk.url, "--update")
    assert "Wrote 1 file, and kept 1 from before" in done.stdout + done.stderr


def test_an_export_of_part_of_a_table_stays_part_of_it(readings, disk, tmp_path):
    haulage.export(readings.path, disk.url, table="readings", where="id < 5")
    haulage.export(disk.url, tmp_path / "copy")
    assert haulage.import_(tmp_path / "copy", readings.path, mode="sync").deleted == 0
    assert len(readings.rows()["readings"]) == 30
