"""Options that pass over clutter lose no row of a file that lacks it, and guards see a row wherever it stands."""

import csv
import io

import pytest

import haulage
from haulage.errors import DataError

from support.files import put, read_table, workbook

HEADER = "id,name,qty\n"
TITLE = "Sales report\nMade on Monday\n"


def rows(*numbers):
    return "".join(f"{n},item {n},{n + 4}\n" for n in numbers)


def as_sheet(text):
    return [
        [int(cell) if cell.isdigit() else cell or None for cell in row]
        for row in csv.reader(io.StringIO(text))
    ]


@pytest.fixture(params=["files", "workbooks", "sheets"])
def job(request, tmp_path):
    """Saves some texts in one of three ways, and reads them as one table."""

    def read(*texts, **options):
        sheets = {f"s{number}": as_sheet(text) for number, text in enumerate(texts)}
        files = {
            "files": {f"t-{number}.csv": text for number, text in enumerate(texts)},
            "workbooks": {f"t-{name}.xlsx": workbook(s=sheet) for name, sheet in sheets.items()},
            "sheets": {"t.xlsx": workbook(**sheets)},
        }[request.param]
        first = put(tmp_path, files)
        return read_table(first if len(files) == 1 else tmp_path, one_table=True, **options).to_pydict()

    return read


@pytest.mark.parametrize(
    "footer",
    ["Total,,17\n", "Summe,,17\n", ",,17\n", "(2 rows)\n", "Made by,the system,\n", "Total,,17\nEnd\n"],
)
@pytest.mark.parametrize("last", [rows(3), "3,,7\n", "3,x,n/a\n"])
def test_a_footer_is_dropped_only_where_there_is_one(job, footer, last):
    texts = HEADER + rows(1, 2) + last, HEADER + rows(4, 5) + footer, HEADER + rows(6), HEADER
    assert job(*texts, skip_footer=footer.count("\n"))["id"] == [1, 2, 3, 4, 5, 6]


def test_a_shorter_footer_takes_no_data_with_it(job):
    texts = HEADER + rows(1, 2) + "Total,,11\n", HEADER + rows(3) + "Total,,7\nEnd\n"
    assert job(*texts, skip_footer=2)["id"] == [1, 2, 3]


@pytest.mark.parametrize(
    "last", ["All regions,12\n", "Total Energies,3\n", "Oslo,\n", "New York,\n", "Oslo,soon\n"]
)
def test_a_last_row_that_could_be_either_is_refused(job, last):
    with pytest.raises(DataError, match="4: --skip-footer 1 would pass over this row"):
        job("town,qty\nA,5\nB,7\nTotal,12\n", "town,qty\nC,5\nD,7\n" + last, skip_footer=1)


def test_last_rows_that_all_look_like_data_are_dropped_only_from_a_file_that_is_named(job, read):
    with pytest.raises(DataError, match="looks like data, as in every file"):
        job(HEADER + rows(1, 2), HEADER + rows(3, 4), skip_footer=1)
    assert read("u.csv", HEADER + rows(1, 2), skip_footer=1)["id"] == ("int64", "1")


@pytest.mark.parametrize("title", ["", "Sales\n", "\n", TITLE, "Account,1,EUR\nBranch,2,Oslo\n"])
@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_rows_are_skipped_only_above_the_header(job, title, count):
    numbers = list(range(3, 3 + count))
    found = job(TITLE + HEADER + rows(1, 2), title + HEADER + rows(*numbers), skip_rows=2)
    assert (list(found), found["id"]) == (["id", "name", "qty"], [1, 2, *numbers])


def test_a_header_is_known_by_the_other_files_or_by_the_figures_under_it(job):
    words = "name,town\nAnn,Oslo\nBob,Rome\nCy,Bonn\n"
    assert job(TITLE + words, words, words, skip_rows=2)["name"] == ["Ann", "Bob", "Cy"] * 3


def test_a_job_in_which_no_file_has_the_title_loses_nothing(job):
    assert job(HEADER + rows(1, 2, 3), HEADER + rows(1, 2, 4), skip_rows=2)["id"] == [1, 2, 3, 1, 2, 4]


def test_skipped_rows_that_could_be_another_header_are_refused(job):
    with pytest.raises(DataError, match="1: --skip-rows 2 would pass over this"):
        job(TITLE + HEADER + rows(1), "code,town\nA,Oslo\nB,Rome\nC,Bonn\n", skip_rows=2)


def test_data_is_not_taken_for_a_row_of_names_or_units(job):
    with pytest.raises(DataError, match="1: this looks like data"):
        job(HEADER + rows(1, 2), rows(3, 4), skip_rows=1, header_rows=0)
    with pytest.raises(DataError, match="2: this looks like data, and --header-rows 2"):
        job(HEADER + ",,kg\n" + rows(1, 2), HEADER + rows(3, 4), header_rows=2)
    assert job(*[HEADER + ",,kg\n" + rows(1, 2)] * 2, header_rows=2)["qty kg"] == [5, 6, 5, 6]


def test_an_option_that_one_file_needs_garbles_no_other(tmp_path):
    put(tmp_path / "a", {"1.csv": "id,name\n1,Zoë\n".encode("cp1252"), "2.csv": "id,name\n2,Zoë\n"})
    with pytest.raises(DataError, match="2.csv: the text is UTF-8"):
        read_table(tmp_path / "a", encoding="cp1252")
    put(tmp_path / "b", {"1.csv": "id;n\n1;1.234\n", "2.csv": "id;n\n2;1.5\n3;2.250\n"})
    with pytest.raises(DataError, match="2.csv, line 3: .* would read 2.250 as 2250"):
        read_table(tmp_path / "b", decimal_mark=",")


@pytest.fixture(params=["one block", "many parts", "small files"])
def placed(request, tmp_path, tiny_blocks):
    """Saves 200 rows, with one more at some place among them, and gives the source."""
    if request.param == "many parts":
        tiny_blocks()

    def save(header, row, odd, place):
        lines = [row.format(number) for number in range(200)]
        lines.insert(place, odd)
        size = 7 if request.param == "small files" else len(lines)
        put(
            tmp_path,
            {f"{at}.csv": header + "".join(lines[at : at + size]) for at in range(0, len(lines), size)},
        )
        return tmp_path

    return save


@pytest.mark.parametrize("place", [0, 40, 115, 200])
@pytest.mark.parametrize("odd", ["0;1.234\n", '0;"-1.234"\n', "1.234;0\r\n"])
def test_a_doubtful_point_is_refused_wherever_it_stands(placed, place, odd):
    source = placed("id;n\n", "{};7\n", odd, place)
    with pytest.raises(DataError, match="1.234 could have a decimal point or a thousands mark"):
        haulage.read(source, where="id = 3", workers=1).read_all()


@pytest.mark.parametrize(
    "lines", [["1.234", *"7" * 300, "0.5"], ["0.5", *"7" * 300, "1.234"]], ids=["late", "early"]
)
def test_a_plain_decimal_settles_the_point_wherever_it_stands(read, tiny_blocks, lines):
    tiny_blocks()
    found = read("t.csv", "id;n\n" + "".join(f"1;{line}\n" for line in lines))["n"]
    assert list(map(float, found[1:])) == list(map(float, lines))


@pytest.mark.parametrize("place", [1, 40, 115, 200])
@pytest.mark.parametrize(
    ("header", "odd", "option"),
    [
        ("id,n\n", "Total,1400\n", "total_rows"),
        ("id,n\n", '"SUBTOTAL:","70"\n', "total_rows"),
        ("id,n\n", "id,n\n", "repeated_headers"),
        ("id,n\n", '\ufeff"ID","N"\r\n', "repeated_headers"),
        ("Номер,n\n", "Номер,n\n", "repeated_headers"),
    ],
)
def test_totals_and_repeated_headers_are_refused_wherever_they_stand(placed, place, header, odd, option):
    source = placed(header, "{},7\n", odd, place)
    with pytest.raises(DataError, match=f"--{option.replace('_', '-')} skip"):
        read_table(source, header_rows=1)
    assert read_table(source, header_rows=1, **{option: "skip"})[0].to_pylist() == list(range(200))
    assert len(read_table(source, header_rows=1, **{option: "keep"})) == 201


def test_totals_and_repeated_headers_are_found_in_any_sheet(job):
    texts = HEADER + rows(1), HEADER + rows(2) + ",Total,6\n" + HEADER + rows(3)
    with pytest.raises(DataError, match="3: this looks like a row of totals"):
        job(*texts)
    with pytest.raises(DataError, match="4: this looks like the header again"):
        job(*texts, total_rows="skip")
    assert job(*texts, total_rows="skip", repeated_headers="skip")["id"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", "n\tprice\n1.200\t3\n5\t2,50\n"),
        ("t.psv", "n|price\n1.200|3\n5|1.002,50\n"),
        ("t.xlsx", workbook(s=[["n", "price"], ["1.200", 3], [5, 2.5]])),
    ],
    ids=["tabs", "bars", "sheet"],
)
def test_a_point_is_in_doubt_wherever_the_locale_may_group_with_it(read, name, content):
    with pytest.raises(DataError, match="2.*: 1.200 could have a decimal point or a thousands mark"):
        read(name, content)
    assert read(name, content, decimal_mark=",")["n"] == ("int64", "1200", "5")


@pytest.mark.parametrize(
    "end", ["\nPrinted by Bob\n", "Printed by Bob\n\n", "\nNet,all,11\n\nPrinted by Bob\n"]
)
def test_blank_lines_that_were_counted_into_a_footer_cost_no_data(read, end):
    assert read("t.csv", HEADER + rows(1, 2) + end, skip_footer=2)["id"] == ("int64", "1", "2")


def test_blank_rows_of_a_sheet_that_were_counted_into_a_footer_cost_no_data(read):
    content = workbook(s=as_sheet(HEADER + rows(1, 2) + "\nPrinted by Bob\n"))
    assert read("t.xlsx", content, skip_footer=2)["id"] == ("int64", "1", "2")


@pytest.mark.parametrize("last", ["Total Energies,,77\n", "Total,Paris,77\n"])
def test_a_firm_named_like_a_total_is_no_footer(job, last):
    header = "name,city,qty\n"
    with pytest.raises(DataError, match="4: --skip-footer 1 would pass over this row"):
        job(header + "a,x,10\nb,y,20\nTotal,,30\n", header + "c,x,10\nd,y,10\n" + last, skip_footer=1)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("last", ["Oslo", "5"])
def test_a_part_without_its_header_is_refused(job, order, last):
    texts = [f"name,mail,place\nAnn,a@x,{last}\n", f"Bob,b@x,{last}\nCy,c@x,{last}\n"][::order]
    with pytest.raises(DataError, match="1: this may be data, not a header"):
        job(*texts)
    assert len(job(*texts, header_rows=1)) == 6


def test_a_part_without_its_header_is_no_table_of_its_own(tmp_path):
    put(tmp_path, {"c-1.csv": "name,city\nAnn,Rome\n", "c-2.csv": "Bob,Oslo\nCy,Bonn\n"})
    with pytest.raises(DataError, match="c-2.csv, line 1: this may be data"):
        read_table(tmp_path)
