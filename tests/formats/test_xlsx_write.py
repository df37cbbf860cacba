"""Judged by openpyxl and calamine, which share no code with the writer."""

import datetime as dt
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

import haulage
from haulage.errors import DataError, HaulageError
from haulage.formats.xlsx import package, workbook
from haulage.formats.xlsx.write import XlsxWriter

from support import haul


def sheets(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


def first_column(path):
    return [
        row[0]
        for row in CalamineWorkbook.from_path(path)
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()[1:]
    ]


def test_dates_and_numbers_are_real(export):
    moment = dt.datetime(2031, 7, 1, 9, 0, 0, 250000, dt.timezone(dt.timedelta(hours=5, minutes=30)))
    values = {"i": 123456789012, "d": Decimal("1.50"), "f": 1 / 3, "b": True, "day": dt.date(2024, 2, 29)}
    values |= {"at": moment, "t": dt.time(8, 30), "s": "007"}
    sheet = openpyxl.load_workbook(export({n: [None, v] for n, v in values.items()}, "a.xlsx")).active
    assert list(sheet.values) == [
        tuple(values),
        (None,) * 8,
        (
            123456789012,
            1.5,
            1 / 3,
            True,
            dt.datetime(2024, 2, 29),
            dt.datetime(2031, 7, 1, 3, 30, 0, 250000),
            dt.time(8, 30),
            "007",
        ),
    ]
    assert [cell.number_format for cell in sheet[3][:3]] == ["0", "0.00", "General"]
    assert (sheet.title, sheet.freeze_panes, sheet["A1"].font.b) == ("t", "A2", True)
    assert sheet.column_dimensions["F"].width > len("2031-07-01 03:30:00 UTC")


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        (
            [999999999999999, -999999999999999, 4611686018427387905],
            [999999999999999, -999999999999999, "4611686018427387905"],
        ),
        ([Decimal("0.1000000000000000000"), Decimal("1.000000000000001")], [0.1, "1.0000000000000010000"]),
        ([1.5, float("nan"), float("-inf"), -0.0, 5e-324], [1.5, "NaN", "-Infinity", "-0.0", "5e-324"]),
        ([dt.date(1900, 3, 1), dt.date(1900, 2, 28)], [dt.date(1900, 3, 1), "1900-02-28"]),
        ([dt.datetime(9000, 1, 1, 0, 0, 0, 1)], ["9000-01-01T00:00:00.000001"]),
    ],
)
def test_what_excel_would_change_goes_as_text(export, values, cells):
    assert first_column(export({"v": values}, "a.xlsx")) == cells


@pytest.mark.parametrize("name", ["export", "t.xlsx"])
def test_long_ids_and_each_microsecond_come_back(export, name):
    ticks = np.random.default_rng(1).integers(-(2**51), 2**57, 2000) // np.tile([1, 100], 1000)
    rows = pa.table({"id": [4611686018427387905, 1] * 1000, "at": pa.array(ticks, pa.timestamp("us", "UTC"))})
    assert haulage.read(export(rows, name, format="xlsx")).read_all() == rows


def test_sheets_are_read_one_by_one_or_together(export):
    path = export({"n": [1, 2, 3]}, "a.xlsx", sheet_rows=2)
    assert haulage.read(path, sheet="t (2)").read_all().to_pydict() == {"n": [3]}
    assert haulage.read(path, one_table=True).read_all().to_pydict() == {"n": [1, 2, 3]}


def test_reading_keeps_to_the_limit_on_unpacking(export):
    with pytest.raises(DataError, match="--max-unpacked-bytes"):
        haulage.read(export({"n": range(1000)}, "a.xlsx"), max_unpacked_bytes=1000)


def test_a_changed_sheet_is_read_as_it_is_now(export, tmp_path):
    with (
        zipfile.ZipFile(export({"n": [1]}, "a.xlsx")) as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>1</v>", b"<v>1.5</v>"))
    assert haulage.read(tmp_path / "b.xlsx").read_all().to_pydict() == {"n": [1.5]}


def test_text_is_never_a_formula_or_a_link(export):
    texts = [
        "=6*7",
        "== notes ==",
        "@x",
        "https://example.com",
        "#N/A",
        " a ",
        "a\r\nb",
        "<f>1</f>",
        "a\x07b",
        "_x0041_",
    ]
    path = export({"=h": texts}, "a.xlsx")
    assert first_column(path) == texts
    assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
    xml = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in xml and b"hyperlink" not in xml


@pytest.mark.parametrize("text", ["a" * 32768, "\r\n" * 16384, "😀" * 16384], ids=["plain", "CRLF", "emoji"])
def test_over_long_text_is_cut_only_on_request(export, text):
    with pytest.raises(DataError, match="column 's' of the row with id = '2'.*--cut-long-text"):
        export({"id": [1, 2], "s": [text[:-1], text]}, "a.xlsx")
    assert first_column(export({"s": [text]}, "a.xlsx", cut_long_text=True)) == [text[:-1]]


def test_rows_past_the_sheet_limit_roll_over(export):
    book = CalamineWorkbook.from_path(export({"n": np.arange(1_048_576)}, "a.xlsx"))
    assert book.sheet_names == ["t", "t (2)"]
    assert book.get_sheet_by_index(0, load_merged_cells=False).height == 1_048_576
    assert book.get_sheet_by_index(1, load_merged_cells=False).to_python() == [["n"], [1_048_575]]


def test_folder_file_and_sheet_by_expression(export, monkeypatch):
    monkeypatch.setattr(XlsxWriter, "piece_bytes", 100)
    rows = {"n": range(12), "site": ["a"] * 11 + ["b"], "kind": ["x", "y", "x"] * 4}
    path = export(rows, path="{site}/all.xlsx", columns="n", sheet_by="upper(kind)", sheet_rows=4)
    assert {name: [n for (n,) in values] for name, values in sheets(path / "a/all.xlsx").items()} == {
        "X": ["n", 0, 2, 3, 5],
        "X (2)": ["n", 6, 8, 9],
        "Y": ["n", 1, 4, 7, 10],
    }
    assert sheets(path / "b/all.xlsx") == {"X": [("n",), (11,)]}


def test_an_ordered_export_on_several_sheets_matches_its_source(tmp_path):
    (source := tmp_path / "in.csv").write_text("n\n5\n4\n3\n2\n1\n0\n")
    haulage.export(source, tmp_path / "out", format="xlsx", sheet_by="n % 3 = 0", order_by="n")
    assert haulage.verify(tmp_path / "out", against=source).ok


def test_sheet_names_are_legal_and_distinct(export):
    values = [
        "a/b",
        "a:b",
        "a_b",
        "Red",
        "RED",
        "red (2)",
        None,
        "",
        "History",
        "'q'",
        '<&"',
        "x" * 40,
        "x" * 41,
        "😀" * 20,
    ]
    found = sheets(export({"n": range(len(values)), "k": values}, "a.xlsx", sheet_by="k"))
    assert list(found) == [
        *(
            "a_b (2)",
            "a_b (3)",
            "a_b",
            "Red",
            "RED (3)",
            "red (2)",
            "(null)",
            "(empty)",
            "History (2)",
            "_q_",
            '<&"',
        ),
        *("x" * 31, "x" * 27 + " (2)", "😀" * 15),
    ]
    assert [rows[1][0] for rows in found.values()] == list(range(len(values)))


def test_too_many_sheets_are_refused(export, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_SHEETS", 2)
    with pytest.raises(DataError, match="more than 2 sheets"):
        export({"n": [1, 2, 3]}, "a.xlsx", sheet_by="n")


def test_styles_widths_and_panes_from_the_command_line(tmp_path):
    (tmp_path / "in.csv").write_text("name,amount,late\na,5,false\n,-2,true\nc,-1,\n")
    done = haul(
        *(
            "export",
            tmp_path / "in.csv",
            tmp_path / "a.xlsx",
            "--columns",
            "name, amount",
            "--sheet-name",
            "Due",
        ),
        *("--style", "fill=yellow; when=late", "--width", "name=40", "--freeze", "B2"),
        *("--style", "color=#C00000; bold; number_format=0.0;(0.0); columns=amount; when=amount < 0"),
    )
    assert done.returncode == 0, done.stderr
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx")["Due"]
    looks = [[(c.fill.fgColor.rgb[2:], c.font.color.rgb[2:], c.font.b) for c in row] for row in sheet[2:4]]
    plain = ("000000", "000000", False)
    assert looks == [
        [plain, plain],
        [("FFFF00", "000000", False), ("FFFF00", "C00000", True)],
        [plain, ("000000", "C00000", True)],
    ]
    assert [cell.number_format for cell in sheet["B"][1:]] == ["0", "0.0;(0.0)", "0.0;(0.0)"]
    assert (sheet.freeze_panes, sheet.column_dimensions["A"].width) == ("B2", 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"styles": "fill=reddish"}, "expected a colour"),
        ({"styles": "fil=red"}, "did you mean 'fill'"),
        ({"styles": [{"when": "n > 1"}]}, "a style needs"),
        ({"styles": "bold; when=nope"}, "unknown column 'nope'"),
        ({"styles": "bold; columns=nope"}, "unknown column 'nope'"),
        ({"widths": {"nope": 4}}, "unknown column 'nope'"),
        ({"widths": {"n": 400}}, "from 0 to 255"),
        ({"freeze": "2B"}, "such as B2"),
        ({"sheet_by": "n", "sheet_name": "a"}, "not both"),
        ({"compression": "gzip"}, "does not apply"),
    ],
)
def test_bad_options_are_named(export, options, message):
    with pytest.raises(HaulageError, match=message):
        export({"n": [1]}, "a.xlsx", **options)


def test_a_workbook_past_four_gigabytes_is_zip64(export, monkeypatch):
    monkeypatch.setattr(package, "ZIP64_FROM", 1000)
    path = export({"n": [1, 2]}, "a.xlsx")
    assert b"PK\6\6" in path.read_bytes()
    assert zipfile.ZipFile(path).testzip() is None
    assert first_column(path) == [1, 2]
