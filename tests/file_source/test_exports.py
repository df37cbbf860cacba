"""Exports that a folder, glob or list names are read as exports, and their files are checked however named."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage.errors import DataError, HaulageError

from support.files import put, zipped

ROWS = [(1, "007"), (2, "008"), (3, "009")]


def sql(path, script, query="SELECT * FROM ev ORDER BY 1"):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        return connection.execute(query).fetchall()


@pytest.fixture
def archive(tmp_path):
    """Exports of the first two rows, one each, and a copy of the database to load into."""
    values = ", ".join(map(str, ROWS))
    sql(
        tmp_path / "a.db", f"CREATE TABLE ev (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO ev VALUES {values}"
    )
    shutil.copy(tmp_path / "a.db", tmp_path / "copy.db")
    for month in (1, 2):
        haulage.export(
            tmp_path / "a.db", tmp_path / f"arch/2025-0{month}", where=f"id = {month}", format="csv"
        )
    return tmp_path / "arch"


def damage(archive):
    (file,) = archive.glob("2025-02/ev/*.csv")
    file.write_text(file.read_text().replace("008", "666"))


@pytest.mark.parametrize("names", [[""], ["*"], ["2025-0?/*"], ["**"], ["2025-01", "2025-02"]], ids=str)
def test_several_exports_load_as_one_with_their_keys_and_checksums(archive, tmp_path, names):
    source = [str(archive / name) for name in names]
    haulage.import_(source, tmp_path / "b.db")
    assert sql(tmp_path / "b.db", "") == ROWS[:2]
    assert sql(tmp_path / "b.db", "", "SELECT name FROM pragma_table_info('ev') WHERE pk") == [("id",)]
    assert [table.name for table in haulage.inspect(source).tables] == ["ev"]
    assert haulage.read(source, query="SELECT max(v) AS v FROM ev").read_all().to_pylist() == [{"v": "008"}]
    damage(archive)
    with pytest.raises(DataError, match="2025-02 is damaged: .*checksum"):
        haulage.import_(source, tmp_path / "c.db")


def test_sync_from_several_exports_deletes_only_what_they_stand_for(archive, tmp_path):
    haulage.export(tmp_path / "a.db", archive / "2025-03", where="id > 5")
    sql(target := tmp_path / "copy.db", "INSERT INTO ev VALUES (6, 'gone')")
    with pytest.raises(HaulageError, match="2025-02.*--delete-within"):
        haulage.import_(archive, target, mode="sync", exclude="2025-02/")
    put(archive, {"2025-04.tar": b"\0\1"})
    with pytest.raises(DataError, match="2025-04.tar"):
        haulage.import_(archive, target, mode="sync")
    (archive / "2025-04.tar").unlink()
    haulage.import_(archive, target, mode="sync")
    assert sql(target, "") == ROWS


def test_a_column_that_only_later_exports_have_is_null_in_the_others(archive, tmp_path):
    sql(tmp_path / "a.db", "ALTER TABLE ev ADD note TEXT NOT NULL DEFAULT 'x'")
    haulage.export(tmp_path / "a.db", archive / "2025-03", where="id = 3")
    haulage.import_(archive, tmp_path / "b.db")
    assert sql(tmp_path / "b.db", "") == [(1, "007", None), (2, "008", None), (3, "009", "x")]
    assert haulage.read(archive, columns="note").read_all()["note"].to_pylist() == [None, None, "x"]


def test_exports_whose_types_differ_are_refused(archive, tmp_path):
    haulage.export(tmp_path / "a.db", archive / "2025-03", columns="id, 1 AS v")
    with pytest.raises(DataError, match="2025-03 cannot be joined.*ev.v"):
        haulage.read(archive)


def test_plain_files_beside_exports_are_accounted_for(archive):
    put(archive, {"README.md": "Monthly"})
    assert str(archive / "README.md") in [item.name for item in haulage.inspect(archive).left_out]
    put(archive, {"late.csv": "id,v\n3,x\n"})
    with pytest.raises(DataError, match="both exports .* and plain files .*late.csv.*--exclude"):
        haulage.read(archive)
    assert haulage.read(archive, exclude="late.csv").read_all()["id"].to_pylist() == [1, 2]
    assert haulage.read(archive, exclude="2025-*/").read_all()["id"].to_pylist() == [3]
    with pytest.raises(HaulageError, match="part of an export"):
        haulage.read(archive, exclude="*.csv")


def test_what_is_left_of_an_export_does_not_pass_for_plain_files(archive, tmp_path):
    files = {str(path.relative_to(archive)): path.read_bytes() for path in archive.rglob("*.*")}
    with pytest.raises(DataError, match="holds an export; unpack it"):
        haulage.read(put(tmp_path, {"all.zip": zipped(files)}))
    (archive / "2025-02/manifest.json").unlink()
    with pytest.raises(DataError, match="2025-02 is an export whose manifest.json is missing"):
        haulage.read(archive / "*")
    assert haulage.read(archive / "2025-02/ev").read_all()["v"].to_pylist() == ["008"]
    with pytest.raises(HaulageError, match="part of the export"):
        haulage.import_(archive / "2025-02/ev", tmp_path / "copy.db", mode="sync")


@pytest.mark.parametrize("name", ["2025-02/ev", "2025-02/ev/part-00000.csv", "*/ev", "**/*.{csv,json}"])
def test_files_named_out_of_an_export_are_checked_and_stand_for_no_more(archive, tmp_path, name):
    assert [table.name for table in haulage.inspect(archive / name, table="ev").tables] == ["ev"]
    with pytest.raises(HaulageError, match="part of the export"):
        haulage.import_(archive / name, tmp_path / "copy.db", table="ev", mode="sync")
    assert sql(tmp_path / "copy.db", "") == ROWS
    damage(archive)
    with pytest.raises(DataError, match="checksum differs"):
        haulage.read(archive / name, table="ev")


def test_only_the_whole_folder_of_a_whole_table_stands_for_it(archive, tmp_path):
    haulage.export(tmp_path / "a.db", full := tmp_path / "full", max_rows=1)
    first, *_ = sorted((full / "ev").iterdir())
    sql(target := tmp_path / "copy.db", "INSERT INTO ev VALUES (6, 'gone')")
    with pytest.raises(HaulageError, match="part of the export"):
        haulage.import_(first, target, table="ev", mode="sync")
    haulage.import_(full / "ev", target, mode="sync")
    assert sql(target, "") == ROWS
    first.rename(full / "ev/other.parquet")
    with pytest.raises(DataError, match=f"other.parquet is extra.*{first.name} is missing"):
        haulage.read(full / "ev")


def test_exports_are_found_in_an_object_store(archive, s3):
    damage(archive)
    for path in archive.rglob("*"):
        if path.is_file():
            s3.put(f"arch/{path.relative_to(archive)}", path.read_bytes())
    for name in ("arch", "arch/*", "arch/2025-02/ev", "arch/2025-02/ev/part-00000.csv"):
        with pytest.raises(DataError, match="checksum differs"):
            haulage.read(f"{s3.url}/{name}")
    assert haulage.read(f"{s3.url}/arch/*1").read_all().to_pylist() == [{"id": 1, "v": "007"}]
