"""A second row of a header is not read as data."""

import openpyxl
import pytest

import haulage


@pytest.mark.parametrize("first", [["Region", "Sales", None], ["Sales", None, "Cost"]])
def test_two_rows_of_names_on_a_narrow_sheet_are_refused(tmp_path, first):
    book = openpyxl.Workbook()
    for row in (first, ["name", "q1", "q2"], ["a", 1, 2], ["b", 3, 4]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(haulage.DataError, match="--header-rows 2"):
        haulage.export(tmp_path / "t.xlsx", tmp_path / "out.csv")
