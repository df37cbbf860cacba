"""CSV and TSV as people save them."""

import codecs
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haulage.errors import DataError

from support.files import put, read_table, source_of

CLEAN = {
    "id": ("int64", "1", "2"),
    "name": ("text", "Zoë", "Smith, Bob"),
    "day": ("date", "2024-03-15", None),
}
PLAIN = 'id,name,day\n1,Zoë,2024-03-15\n2,"Smith, Bob",\n'


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\n", 1),
        PLAIN.rstrip(),
        codecs.BOM_UTF8 + PLAIN.encode(),
        "\n" + PLAIN.replace("\n2", "\n\n  \n2") + "\n\n",
        "id;name;day\n1;Zoë;2024-03-15\n2;Smith, Bob;\n",
        "sep=;\nid;name;day\n1;Zoë;2024-03-15\n2;Smith, Bob;\n",
        "id\tname\tday\n1\tZoë\t2024-03-15\n2\tSmith, Bob\t\n",
        "id|name|day\n1|Zoë|2024-03-15\n2|Smith, Bob|\n",
        '"id","name","day"\n"1","Zoë","2024-03-15"\n"2","Smith, Bob",""\n',
        'id, name, day\n1, Zoë, 2024-03-15\n2, "Smith, Bob", \n',
        'id ,name ,day \n1,Zoë,2024-03-15\n2,"Smith, Bob",\n',
        'id,name,day,\n1,Zoë,2024-03-15,\n2,"Smith, Bob",\n',
        'id,name,day\n1,Zoë,2024-03-15,\n2,"Smith, Bob",,\n',
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, content):
    assert read("t.CSV", content) == CLEAN


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("Report,,\n,,\n" + PLAIN, "line 1: .*title.*--skip-rows 2", {"skip_rows": 2}),
        ("# a\n# b\n" + PLAIN, "line 1: .*title.*--skip-rows 2", {"skip_rows": 2}),
        (
            PLAIN + ",,\n\n,,\n",
            "line 4: the last 2 rows are empty.*--empty-rows skip",
            {"empty_rows": "skip"},
        ),
        (PLAIN + "Total,3,\n", "line 4: .*totals.*--total-rows skip", {"total_rows": "skip"}),
        (PLAIN + "Total,3,\n", "line 4: .*totals", {"skip_footer": 1}),
        (f"```csv\n{PLAIN}", "line 1: .*Markdown fence; give --skip-rows 1$", {"skip_rows": 1}),
        (PLAIN + "\n(2 rows)\n\n", "line 5: the row has 1 field.*--skip-footer", {"skip_footer": 1}),
        (f"```csv\n{PLAIN}```\n", "line 1: .*Markdown", {"skip_rows": 1, "skip_footer": 1}),
        (PLAIN.encode("cp1252"), "line 2: .*not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (PLAIN.encode("utf-16"), "line 1: .*not UTF-8.*--encoding", {"encoding": "utf-16"}),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_option_that_settles_it(read, content, message, options):
    with pytest.raises(DataError, match=message):
        read("t.csv", content)
    assert read("t.csv", content, **options) == CLEAN


def test_a_missing_header_or_a_row_of_units_is_noticed(read):
    with pytest.raises(DataError, match="line 1: .*--header-rows 0"):
        read("t.csv", "1,a\n2,b\n")
    assert read("t.csv", "1,a\n2,b\n", header_rows=0) == {
        "column_1": ("int64", "1", "2"),
        "column_2": ("text", "a", "b"),
    }
    units = "site,mass\n,kg\na,1\nb,2\n"
    with pytest.raises(DataError, match="line 2: .*--header-rows 2"):
        read("t.csv", units)
    assert read("t.csv", units, header_rows=2)["mass kg"] == ("int64", "1", "2")
    assert list(read("t.csv", "country,2019,2020\nPeru,1,2\n")) == ["country", "2019", "2020"]


def test_odd_names_lose_no_column(read):
    assert list(read("t.csv", ',a,a,a_2,"b ""c"""\n0,1,2,3,4\n')) == ["column_1", "a", "a_3", "a_2", 'b "c"']


def test_null_and_its_lookalikes_stay_apart(read):
    content = 'k,v\n1,""\n2,\n3,NULL\n4,NA\n5,\\N\n'
    assert read("t.csv", content)["v"] == ("text", "", None, "NULL", "NA", "\\N")
    assert read("t.csv", 'k,v\n1,NA\n2,"NA"\n', input_null="NA")["v"] == ("text", None, "NA")


def test_rows_of_nulls_survive(read):
    assert read("t.csv", "a\n\nx\n\n\n") == {"a": ("text", None, "x", None, None)}
    assert read("t.csv", "a,b\n,\n1,2\n,\n")["a"] == ("int64", None, "1", None)
    assert read("t.csv", "a,b\n1,2\n,\n,\n", skip_footer=0)["a"] == ("int64", "1", None, None)
    assert read("t.csv", "a,b\n1,2\n,\n,\n", empty_rows="keep")["a"] == ("int64", "1", None, None)
    assert read("t.csv", "a,b\n1,2\nNA,NA\nNA,NA\n", input_null="NA")["a"] == ("int64", "1", None, None)
    assert read("t.csv", 'a,b\nx,y\n"",""\n"",""\n')["a"] == ("text", "x", "", "")
    assert read("t.csv", ",\n1,2\n", header_rows=0)["column_1"] == ("int64", None, "1")
    assert read("t.csv", "\n1\n", header_rows=0)["column_1"] == ("int64", None, "1")
    assert read("t.csv", "a\n\nx\n\n", empty_rows="skip") == {"a": ("text", "x")}
    assert read("t.csv", "a,b\n", empty_rows="skip") == {"a": ("text",), "b": ("text",)}


def test_a_quote_inside_a_bare_value_is_a_character(read):
    assert read("t.tsv", 'a\tb\n5" disk\t"x\ny"\n3"\tz\n') == {
        "a": ("text", '5" disk', '3"'),
        "b": ("text", "x\ny", "z"),
    }
    assert read("t.tsv", 'a\tb\n"Hi" there\t"\n', input_quote="none")["a"] == ("text", '"Hi" there')


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("1,2,3\n", "line 204: the row has 3 fields, and the header has 2"),
        ("1\n", "line 204: the row has 1 field"),
        ('1,"open\n2,x\n', "line 204: a quoted value is never closed"),
        ('1,"a"b\n', "line 204: text follows the closing quote"),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(read, tiny_blocks, tail, message):
    tiny_blocks()
    with pytest.raises(DataError, match=f"t.csv, {message}"):
        read("t.csv", 'a,b\n0,"two\nlines"\n' + "1,x\n" * 200 + tail)


def test_a_record_past_the_limit_is_refused(read):
    with pytest.raises(DataError, match="line 3: .*longer than 100 bytes.*--max-record-bytes"):
        read("t.csv", "a,b\n1,2\n3," + "x" * 200 + "\n", max_record_bytes=100)


cell = st.text('a,"\r\n é\ufeff', min_size=1, max_size=6)


@given(
    st.lists(st.tuples(cell, cell), min_size=1, max_size=40),
    st.integers(8, 60),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_cut_into_blocks_and_parts_gives_what_python_wrote(tmp_path, tiny_blocks, rows, chunk, end):
    tiny_blocks(chunk, part=100)
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=end, quoting=csv.QUOTE_ALL).writerows([("a", "b"), *rows])
    path = put(tmp_path, {"t.csv": "\ufeff" + text.getvalue()})
    reader = csv.reader(io.StringIO(text.getvalue(), newline=""))
    lines = [reader.line_num + 1 for _ in reader][:-1]
    found = read_table(path, hidden=True, header_rows=1)
    assert list(zip(found["a"].to_pylist(), found["b"].to_pylist(), strict=True)) == rows
    assert found["#line"].to_pylist() == lines


def test_a_large_file_is_shared_out_and_its_footer_is_still_found(tmp_path, tiny_blocks):
    tiny_blocks()
    path = put(tmp_path, {"t.csv": "a,b\n" + "".join(f'{n},"x\n{n}"\n' for n in range(300)) + "end\n" * 20})
    source = source_of(path, skip_footer=20)
    assert len(source.scan(source.catalog().tables[0]).parts) > 3
    assert read_table(path, skip_footer=20)["a"].to_pylist() == list(range(300))
