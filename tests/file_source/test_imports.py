"""Plain files through the whole product: what is written comes back, and what is doubtful is said."""

import json
import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage.errors import DataError, HaulageError

from support.files import put, read_table

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price DECIMAL(9,2), day DATE, data BLOB)"
ROWS = [
    (1, "=1+1", 1.5, "1850-02-28", b"\0\1"),
    (2, "", -2, None, None),
    (3, '-x\n"é" <&>', None, "2024-02-29", b""),
    (4, None, 0, None, None),
    (5, "'=a", 0, None, None),
]


def database(path, rows=()):
    """Makes the table if it is missing, and gives its rows."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(TABLE.replace("TABLE", "TABLE IF NOT EXISTS"))
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
        return connection.execute("SELECT * FROM t").fetchall()


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize(
    ("name", "extension"), [("xlsx", "xlsx"), ("xml", "xml"), ("eiwm", "xml"), ("csv-excel", "csv")]
)
def test_each_written_format_loads_into_a_typed_table(tmp_path, name, extension, is_plain):
    database(tmp_path / "a.db", ROWS)
    database(tmp_path / "b.db")
    dest = tmp_path / (f"out.{extension}" if is_plain else "out")
    haulage.export(tmp_path / "a.db", dest, format=name)
    options = {"input_format": name} if is_plain and name == "csv-excel" else {}
    haulage.import_(dest, tmp_path / "b.db", table="t", **options)
    assert database(tmp_path / "b.db") == ROWS


@pytest.mark.parametrize(
    ("column", "value", "flag"), [("day", "15/03/2024", "--date-format"), ("price", "1,5", "--decimal-mark")]
)
def test_a_refused_spelling_names_the_option_that_reads_it(tmp_path, column, value, flag):
    database(tmp_path / "b.db")
    with pytest.raises(DataError, match=f"line 2.*{flag}"):
        haulage.import_(put(tmp_path, {"t.csv": f'id,{column}\n1,"{value}"\n'}), tmp_path / "b.db")


def test_a_point_between_semicolons_may_separate_thousands(read):
    content = "town;people\nA;950\nB;1.234\n"
    with pytest.raises(DataError, match="line 3: 1.234 could have .* --decimal-mark"):
        read("t.csv", content)
    assert read("t.csv", content, decimal_mark=",")["people"] == ("int64", "950", "1234")
    assert read("t.csv", content + "C;0.5\n")["people"] == ("float64", "950.0", "1.234", "0.5")


def test_codes_with_an_e_are_not_floats(read):
    assert read("t.csv", "seat,size\n12E5,12E5\n7,1e-3\n") == {
        "seat": ("text", "12E5", "7"),
        "size": ("float64", "1200000.0", "0.001"),
    }


def test_a_query_does_not_confuse_names_that_differ_in_case(tmp_path):
    with pytest.raises(HaulageError, match="cannot tell the column 'A'"):
        read_table(put(tmp_path, {"t.csv": "a,A\n1,2\n"}), query='SELECT "A" FROM t')


def test_long_json_records_may_be_cut_anywhere(tmp_path, tiny_blocks):
    values = ['\\"],{' * 9, "\\" * 30, '"' * 30]
    path = put(tmp_path, {"t.json": json.dumps([{"s": value, "n": [[1], {}]} for value in values])})
    for chunk in range(5, 14):
        tiny_blocks(chunk)
        assert read_table(path)["s"].to_pylist() == values
