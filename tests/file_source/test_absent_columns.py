"""A source tells which of a table's columns each file lacks, so that a merge can leave them alone."""

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from support.files import put, scanned, source_of


def absent_by_row(location, **options):
    source = source_of(location, one_table=True, **options)
    (table,) = source.catalog().tables
    absent = source.absent_columns(table)
    rows = scanned(source, table)[0].to_pylist()
    return {row["id"]: absent.get((row["#file"], row.get("#sheet"))) for row in rows}


def test_each_format_says_which_columns_a_file_lacks(tmp_path):
    files = {
        "a.csv": "id,name,note\n1,,\n",
        "b.csv": "id,name\n2,Bob\n",
        "c.jsonl": '{"id":3}\n' * 5000 + '{"id":3,"note":null}\n',
        "d.xml": "<rows><row><id>4</id><note>x</note></row><row><id>4</id></row></rows>",
        "name=Eve/e.csv": "id,note\n5,x\n",
    }
    put(tmp_path, files)
    pq.write_table(pa.table({"id": [6]}), tmp_path / "f.parquet")
    lacking = {1: None, 2: {"note"}, 3: {"name"}, 4: {"name"}, 5: None, 6: {"name", "note"}}
    assert absent_by_row(tmp_path, types={"id": "int"}) == lacking


def test_sheets_are_told_apart(tmp_path):
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, [["id", "name"], [1, "Ann"]]),
        (book.create_sheet("More"), [["id"], [2]]),
    ):
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert absent_by_row(tmp_path / "t.xlsx") == {1: None, 2: {"name"}}


def test_a_single_file_lacks_nothing(tmp_path):
    assert absent_by_row(put(tmp_path, {"t.jsonl": '{"id":1}\n{"id":2,"x":1}\n'})) == {1: None, 2: None}
