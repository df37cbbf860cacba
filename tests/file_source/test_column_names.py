"""The files of one table may spell a column's name differently."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import haulage
from haulage.errors import DataError

from support.files import put
from support.pipelines import query, script


def rows(source, **options):
    return haulage.read(source, **options).read_all().to_pylist()


@pytest.mark.parametrize(
    "files",
    [
        {"o-1.csv": "id,Email\n1,a\n", "o-2.csv": "ID, email \n2,b\n"},
        {"o-1.jsonl": '{"id":1,"Email":"a"}\n', "o-2.jsonl": '{"ID":2," email":"b"}\n'},
        {"o-1.xml": "<l><r><id>1</id><Email>a</Email></r></l>", "o-2.xml": '<l><r ID="2" email="b"/></l>'},
        {"north.csv": "id,Email\n1,a\n", "south.csv": "ID,EMAIL\n2,b\n"},
    ],
)
def test_names_that_differ_in_case_or_spaces_are_one_column(tmp_path, files):
    put(tmp_path, files)
    expected = [{"id": 1, "Email": "a"}, {"id": 2, "Email": "b"}]
    assert rows(tmp_path) == expected
    assert rows(tmp_path, where="email IS NOT NULL") == expected
    assert rows(tmp_path, columns="email") == [{"Email": "a"}, {"Email": "b"}]
    table = tmp_path.name if "north.csv" in files else "o"
    assert rows(tmp_path, query=f"SELECT count(email) AS n FROM {table}") == [{"n": 2}]


def test_the_one_column_has_a_type_for_all_of_its_files(tmp_path):
    pq.write_table(pa.table({"N": [1]}), tmp_path / "o-1.parquet")
    pq.write_table(pa.table({"n ": [2.5]}), tmp_path / "o-2.parquet")
    assert rows(tmp_path) == [{"N": 1.0}, {"N": 2.5}]


def test_a_spelling_that_comes_after_the_sample_joins_its_column(tmp_path):
    files = {f"o-{n:03}.csv": f"id,Code\n{n},{n}\n" for n in range(110)}
    put(tmp_path, files | {"o-200.csv": "id,code,Late\n200,x,1\n", "o-201.csv": "id,CODE,late\n201,y,2\n"})
    found = rows(tmp_path)
    assert found[0] == {"id": 0, "Code": "0", "Late": None}
    assert found[-2:] == [{"id": 200, "Code": "x", "Late": 1}, {"id": 201, "Code": "y", "Late": 2}]


def test_an_upsert_takes_either_spelling_for_the_column(tmp_path):
    put(tmp_path / "in", {"o-1.csv": "id,Size\n1,10\n", "o-2.csv": "ID,size\n2,10.5\n"})
    script(
        tmp_path / "t.db",
        "CREATE TABLE o (id INT PRIMARY KEY, size TEXT); INSERT INTO o VALUES (1,''),(2,'')",
    )
    haulage.import_(tmp_path / "in", tmp_path / "t.db", mode="upsert")
    assert query(tmp_path / "t.db", "SELECT * FROM o") == [(1, "10"), (2, "10.5")]


def test_two_spellings_in_one_file_stay_apart(tmp_path):
    put(tmp_path / "in", {"o-1.csv": "id,a,A\n1,2,3\n", "o-2.csv": "id,a\n4,5\n"})
    assert rows(tmp_path / "in") == [{"id": 1, "a": 2, "A": 3}, {"id": 4, "a": 5, "A": None}]
    with pytest.raises(DataError, match="cannot have both 'a' and 'A'"):
        haulage.import_(tmp_path / "in", tmp_path / "t.db")
    haulage.import_(tmp_path / "in", tmp_path / "t.db", rename={"A": "b"})
    assert query(tmp_path / "t.db", "SELECT a, b FROM o") == [(2, 3), (5, None)]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("options", [{}, {"where": "code <> ''"}, {"columns": "id, zip, code"}])
def test_a_rename_unites_two_columns_that_no_file_has_both_of(tmp_path, exists, options):
    put(tmp_path / "in", {"o-1.csv": "id,n,zip\n1,0,10\n", "o-2.csv": "id,n,code\n2,0,A1\n"})
    if exists:
        script(
            tmp_path / "t.db",
            "CREATE TABLE o (id INT PRIMARY KEY, n INT, code TEXT); INSERT INTO o VALUES (2,0,'')",
        )
    haulage.import_(
        tmp_path / "in", tmp_path / "t.db", rename={"zip": "code"}, key="id", mode="upsert", **options
    )
    assert query(tmp_path / "t.db", "SELECT id, code FROM o ORDER BY id") == [(1, "10"), (2, "A1")]


def test_a_rename_onto_a_column_of_the_same_file_is_refused(tmp_path):
    put(tmp_path / "in", {"o-1.csv": "id,zip\n1,10\n", "o-2.csv": "id,zip,code\n2,3,A1\n"})
    with pytest.raises(DataError, match="two columns of the input"):
        haulage.import_(tmp_path / "in", tmp_path / "t.db", rename={"zip": "code"})


def test_exports_that_spell_a_column_differently_have_one_column(tmp_path):
    haulage.export([{"id": 1, "Email": "a"}], tmp_path / "1", table="t")
    haulage.export([{"id": 2, "email": "b"}], tmp_path / "2", table="t")
    assert rows(tmp_path, where="email IS NOT NULL") == [{"id": 1, "Email": "a"}, {"id": 2, "Email": "b"}]
