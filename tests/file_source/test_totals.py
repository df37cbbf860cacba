"""Rows of totals are told from data by their sums."""

import csv
import io

import pytest

from haulage.errors import DataError

from support.files import put, read_table, workbook


@pytest.fixture(params=["csv", "xlsx", "folder"])
def amounts(request, tmp_path):
    """Reads a text in one of three ways, and gives its column `rev` as text."""

    def read(text, **options):
        rows = [[int(c) if c.isdigit() else c or None for c in row] for row in csv.reader(io.StringIO(text))]
        files = {
            "csv": {"t.csv": text},
            "xlsx": {"t.xlsx": workbook(s=rows)},
            "folder": {"t-1.csv": text.partition("\n")[0] + "\n", "t-2.csv": text},
        }[request.param]
        put(tmp_path, files)
        return [str(value) for value in read_table(tmp_path, **options)["rev"].to_pylist()]

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "region,firm,rev\nNorth,Shell,100\nNorth,BP,300\nNorth Total,,400\n"
            "South,Eni,50\nSouth Total,,50\nGrand Total,,450\n",
            ["100", "300", "50"],
        ),
        ("region,rev,unit\nNorth,100,EUR\nSouth,300,EUR\nTotal,400,EUR\n", ["100", "300"]),
        ("region,year,rev,unit\nN,2024,100,EUR\nS,2024,300,EUR\nTOTAL:,2024,400,EUR\n", ["100", "300"]),
        (
            "region,firm,rev\nN,a,100\nN,b,300\nN,Subtotal,400\nS,c,5\nS,d,6\nS,Subtotal,11\n",
            ["100", "300", "5", "6"],
        ),
        ("region,rev\nNorth,100\nNorth,300\nTotal for North,400\nSouth,7\n", ["100", "300", "7"]),
        ("region,rev\nNorth,100\nSouth,300\nTotal sales,400\n", ["100", "300"]),
        ('region,rev\nNorth,"$1,000.50"\nSouth,$3.25\nTotal,"$1,003.75"\n', ["$1,000.50", "$3.25"]),
        ("firm,rev\nShell,100\nTotal,50\nBP,300\nGrand Total,450\n", ["100", "50", "300"]),
    ],
)
def test_a_row_that_adds_up_is_a_total(amounts, text, expected):
    with pytest.raises(DataError, match="row of totals"):
        amounts(text)
    assert amounts(text, total_rows="skip") == expected
    assert len(amounts(text, total_rows="keep")) == text.count("\n") - 1


@pytest.mark.parametrize("options", [{}, {"total_rows": "skip"}])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("firm,rev,unit\nShell,100,EUR\nBP,300,EUR\nTotal,250,EUR\n", ["100", "300", "250"]),
        ("id,firm,rev\n1,Shell,100\n2,BP,300\n3,Total,250\n", ["100", "300", "250"]),
        ("product,rev\nSoap,1\nComb,2\nTotal Care,3\nColgate Total,9\n", ["1", "2", "3", "9"]),
        ("product,rev\nSoap,5\nTotal Care,5\n", ["5", "5"]),
    ],
)
def test_a_row_that_is_only_named_like_a_total_is_data(amounts, text, expected, options):
    assert amounts(text, **options) == expected


def test_sums_run_across_blocks(read, tiny_blocks):
    tiny_blocks()
    groups = "".join(f"{name},7,EUR\n" * 150 + f"{name} Total,1050,EUR\n" for name in ("North", "South"))
    found = read("t.csv", f"region,rev,unit\n{groups}Total,2100,EUR\n", total_rows="skip")
    assert found["rev"] == ("int64", *["7"] * 300)
