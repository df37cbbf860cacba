import pytest

import haulage
from haulage.errors import DataError, UsageError
from haulage.formats.binary.write import BinaryWriter

DRAWINGS = {"name": ["plan", "../up", "Plan"], "data": [b"\x00\xff", b"", b"x"], "note": ["é", "b", "c"]}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_each_row_is_a_file_inside_the_folder(export):
    found = contents(export(DRAWINGS, format="binary", path="{name}.dwg", loose=True))
    assert found == {"plan.dwg": b"\x00\xff", "%2E.%2Fup.dwg": b"", "%50lan.dwg": b"x"}


def test_chosen_columns_follow_one_another_and_the_export_verifies(export):
    path = export(DRAWINGS, format="binary", path="{note}.csv.gz", content="note, data")
    assert (path / "é.csv.gz").read_bytes() == "é".encode() + b"\x00\xff"
    assert haulage.verify(path).ok


def test_columns_by_rule(export):
    path = export(DRAWINGS, format="binary", path="{note}.txt", content_rule="name like 'na%'")
    assert (path / "b.txt").read_text() == "../up"


def test_a_name_may_come_whole_from_a_column(export):
    path = export({"file": ["a.png"], "data": [b"1"]}, format="binary", path="{file}", loose=True)
    assert contents(path) == {"a.png": b"1"}


@pytest.mark.parametrize("piece_bytes", [1, 1000])
def test_two_rows_with_one_name_are_an_error(export, tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(BinaryWriter, "piece_bytes", piece_bytes)
    with pytest.raises(DataError, match="plan.dwg: two rows have this one file"):
        export(DRAWINGS, format="binary", path="{lower(name)}.dwg", loose=True)
    assert not list(tmp_path.rglob("*.dwg"))


def test_null_is_not_an_empty_file(export):
    with pytest.raises(DataError, match="column 'data' of the row with name = 'b'.*--where"):
        export({"name": ["a", "b"], "data": [b"1", None]}, format="binary", path="{name}")


def test_the_content_must_be_clear(export):
    with pytest.raises(UsageError, match="--content"):
        export({"a": [b"1"], "b": [b"2"]}, format="binary", path="{a}")
