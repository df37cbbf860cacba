import csv
import io

import pyarrow as pa
import pytest

import haulage
from haulage.errors import DataError, UsageError
from haulage.formats.csv.write import CsvWriter

from support import duck, haul

ROWS = {"n": [1, None, 3], "s": ['a,"b"\\', "", None]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 'n,s\n1,"a,""b""\\"\n,""\n3,\n'),
        ({"output_delimiter": "tab", "line_end": "crlf"}, 'n\ts\r\n1\t"a,""b""\\"\r\n\t""\r\n3\t\r\n'),
        ({"output_escape": "\\", "no_header": True}, '1,"a,\\"b\\"\\\\"\n,""\n3,\n'),
        ({"output_quote": "'", "force_quote": True}, "'n','s'\n'1','a,\"b\"\\'\n,''\n'3',\n"),
        ({"output_null": "3"}, 'n,s\n1,"a,""b""\\"\n3,\n"3",3\n'),
        ({"output_null": "NA", "empty_as_null": True}, 'n,s\n1,"a,""b""\\"\nNA,NA\n3,NA\n'),
        ({"output_quote": "none", "output_delimiter": "|", "output_null": "-"}, 'n|s\n1|a,"b"\\\n-|\n3|-\n'),
    ],
)
def test_options(export, options, expected):
    assert export(ROWS, "a.csv", **options).read_bytes().decode() == expected


def test_another_reader_agrees_on_escapes_and_nulls(export):
    values = ["", None, "NULL", "\\N", 'a"b', "c\\", "d\ne;"]
    path = export(
        {"i": range(7), "s": values}, "a.csv", output_escape="\\", output_null="NULL", output_delimiter=";"
    )
    settings = "delim = ';', quote = '\"', escape = '\\', nullstr = 'NULL', allow_quoted_nulls = false"
    assert duck(f"SELECT s FROM read_csv(?, {settings})", str(path)) == [(value,) for value in values]


def test_no_value_ends_postgresqls_copy_early(export, pg):
    pg.run("CREATE TABLE t (s text)")
    with pg.connect() as connection, connection.cursor().copy("COPY t FROM STDIN CSV HEADER") as copy:
        copy.write(export({"s": ["a", "\\.", "b"]}, "a.csv").read_bytes())
    assert pg.run("TABLE t") == [("a",), ("\\.",), ("b",)]


def test_csv_for_excel_keeps_formulas_as_text(export):
    texts = ["=6*7", "+1", "-a", "@x", " =1", "\t=1", "＝1", "'=1", "-5", "a=b", "'a", "a;=1"]
    data = export({"=h": texts, "f": [float("-inf"), -1.5] * 6}, "a.csv", format="csv-excel").read_bytes()
    assert data.startswith("\ufeff'=h,f\r\n'=6*7,'-Infinity\r\n'+1,-1.5\r\n".encode())
    assert b'"a;=1"' in data
    cells = [row[0] for row in csv.reader(io.StringIO(data.decode("utf-8-sig")))][1:]
    assert cells == ["'" + text for text in texts[:8]] + texts[8:]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig", "utf-16-be"])
def test_a_character_set_has_one_mark_however_many_pieces(export, encoding, monkeypatch):
    monkeypatch.setattr(CsvWriter, "piece_bytes", 10)
    path = export({"é": ["Zoë €"] * 5}, "a.csv", output_encoding=encoding)
    assert path.read_bytes() == ("é\n" + "Zoë €\n" * 5).encode(encoding)


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        ("a,b", {"output_quote": "none"}, "without quotes"),
        ("a\nb", {"output_quote": "none"}, "without quotes"),
        ("", {"output_quote": "none"}, "--empty-as-null"),
        ("NA", {"output_quote": "none", "output_null": "NA"}, "spelled like NULL"),
        ("😀", {"output_encoding": "cp1252"}, "cp1252 lacks"),
        ("¥", {"output_encoding": "shift_jis"}, "shift_jis lacks"),  # which would come back as a backslash
    ],
)
def test_what_the_options_cannot_hold_is_refused_by_row_and_column(export, tmp_path, value, options, cause):
    with pytest.raises(DataError, match=f"column 's' of the row with id = '8'.*{cause}"):
        export({"id": [7, 8], "s": ["ok", value]}, "a.csv", **options)
    assert not list(tmp_path.rglob("*.csv"))


@pytest.mark.parametrize(
    "options",
    [
        {"output_delimiter": '"'},
        {"output_delimiter": "ab"},
        {"output_null": "a,b"},
        {"line_end": ","},
        {"output_quote": "none", "force_quote": True},
        {"output_quote": "none", "output_escape": "\\"},
        {"output_quote": "none", "output_delimiter": "n"},
        {"format": "csv-excel", "output_quote": "'"},
        {"used_columns": True, "no_header": True},
        {"output_encoding": "ascii", "output_null": "∅"},
    ],
)
def test_options_that_contradict_are_refused(export, options):
    with pytest.raises(UsageError):
        export(ROWS, "a.csv", **options)


def test_each_file_gets_the_columns_that_its_rows_use(export, monkeypatch):
    monkeypatch.setattr(CsvWriter, "piece_bytes", 10)
    rows = pa.table({"kind": ["pump", "pump", "valve"], "flow": [None, 5, None], "bore": [None, None, 25]})
    path = export(rows, path="{kind}.csv", used_columns=True)
    assert (path / "pump.csv").read_text() == "kind,flow\npump,\npump,5\n"
    assert (path / "valve.csv").read_text() == "kind,bore\nvalve,25\n"
    assert haulage.read(path).read_all() == rows


def test_the_console_lines_columns_up_and_shows_controls(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"n":5,"s":"漢字","t":"x"}\n{"n":100,"s":"a\\u001b[2J\\n"}\n')
    assert haul("export", tmp_path / "in.jsonl", "-", "--format", "table").stdout.splitlines() == [
        "  n  s           t",
        "---  ----------  ----",
        "  5  漢字        x",
        "100  a\\x1b[2J\\n  NULL",
    ]
