"""An option that is meant for some of a table's files must not misread the others."""

import pytest

import haulage
from haulage.errors import DataError

from support.files import put


def column(source, name, **options):
    return [str(value) for value in haulage.read(source, **options).read_all()[name].to_pylist()]


@pytest.mark.parametrize("first", ["id;kg\n1;1,500\n", 'id,kg\n1,"1,5"\n'])
@pytest.mark.parametrize("second", ["id,kg\n3,2.125\n4,1.250\n", 'id,kg\n3,2.125\n4,"1,250"\n'])
def test_a_decimal_comma_is_not_forced_on_a_file_of_commas_and_points(tmp_path, first, second):
    put(tmp_path, {"o-1.csv": first, "o-2.csv": second})
    with pytest.raises(DataError, match="o-2.csv, line 2: --decimal-mark , would read 2.125 as 2125"):
        column(tmp_path, "kg", decimal_mark=",")


def test_a_file_of_commas_may_show_that_it_has_decimal_commas(tmp_path):
    put(tmp_path, {"o-1.csv": "id;kg\n1;1,5\n", "o-2.csv": 'id,kg\n3,2.125\n4,"0,5"\n'})
    assert column(tmp_path, "kg", decimal_mark=",") == ["1.5", "2125.0", "0.5"]


@pytest.mark.parametrize("header", ["id,name,amount", '"id","name, first","amount"', "id,name,2024"])
@pytest.mark.parametrize("name", ["o-0.csv", "o-2.csv"])
def test_a_plain_header_is_not_read_as_data(tmp_path, header, name):
    put(tmp_path, {"o-1.csv": "1,a,5\n2,b,6\n", name: f"{header}\n3,c,7\n4,d,8\n"})
    with pytest.raises(DataError, match=f"{name}, line 1: this looks like a header"):
        column(tmp_path, "column_1", header_rows=0)


def test_a_first_row_with_a_code_among_figures_is_data(tmp_path):
    put(tmp_path, {"o-1.csv": "1,a,5\n", "o-2.csv": "A3,c,7\n4,d,8\n"})
    assert column(tmp_path, "column_1", header_rows=0) == ["1", "A3", "4"]
