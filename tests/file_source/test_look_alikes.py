"""Which files a table gets, and what follows when one that resembles it is left out."""

import json
from pathlib import Path

import pytest

import haulage
from haulage import HaulageError, export, import_
from haulage.errors import UsageError

from support.files import put, workbook
from support.pipelines import query, script

FIRST = [("id", "v"), (1, "a")]


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script("t.db", "CREATE TABLE orders (id PRIMARY KEY, v); INSERT INTO orders VALUES (1, 'a'), (2, 'b')")


def ids(source, **options):
    return sorted(haulage.read(source, **options).read_all()["id"].to_pylist())


@pytest.mark.parametrize(
    "files",
    [
        {"late.txt": "id,v,note\n2,b,x\n"},
        {"late.txt": "id,v,a,b,c,d,e\n2,b,,,,,\n"},
        {"late.txt": "2,b\n"},
        {".late.csv": "id,v,note\n2,b,x\n"},
        {"late.csv": "id,v,note\n2,b,x\n"},
        {"orders-1.csv": None, "b.xlsx": {"orders": FIRST, "orders (2)": [(2, "b")]}},
        {"orders-1.csv": None, "b.xlsx": {"orders": FIRST, "orders 2": [("two", "b")]}},
        {"orders-1.csv": None, "b.xlsx": {"orders": FIRST, "Sheet2": [(2, "b")]}},
        {"orders-1.csv": None, "b.xlsx": {"orders": FIRST, "hidden": [("id", "v", "note"), (2, "b", "x")]}},
    ],
    ids=str,
)
def test_sync_keeps_the_rows_of_what_may_be_a_part_of_the_table(files):
    files = {"orders-1.csv": "id,v\n1,a\n", **files}
    put(Path("d"), {name: workbook(**it) if isinstance(it, dict) else it for name, it in files.items() if it})
    with pytest.raises(HaulageError, match="looks like data of|may hold rows"):
        import_("d", "t.db", table="orders", mode="sync")
    assert query("t.db", "SELECT id FROM orders") == [(1,), (2,)]


def test_another_table_does_not_stop_a_sync():
    put(
        Path("d"),
        {"orders.csv": "id,v\n1,a\n", "people.csv": "id,name\n2,b\n", "notes.txt": "Call Ann, soon\n"},
    )
    assert import_("d", "t.db", table="orders", mode="sync").deleted == 1


@pytest.mark.parametrize(
    "files",
    [
        {"y=2/o.csv": "id\n2\n", "y=3/o.csv": "id,y\n3,2\n", "y=4/o.csv": "id\n4\n"},
        {"y=2/o.jsonl": '{"id":2}\n', "y=3/o.jsonl": '{"id":3,"y":2}\n', "y=4/o.jsonl": '{"id":4}\n'},
        {"y=2/o.jsonl": '{"id":2}\n{"id":5,"y":null}\n{"id":6,"y":6}\n', "y=3/o.jsonl": '{"id":3,"y":2}\n'},
        {"y=2/o.jsonl": '{"id":2}\n', "y=3/o.jsonl": '{"id":3,"\\u0079":2}\n'},
        {
            "y=2/o.xml": "<r><o><id>2</id></o><o><id>2</id></o></r>",
            "y=3/o.xml": "<r><o><id>3</id><y>2</y></o><o><id>3</id><y>2</y></o></r>",
        },
    ],
)
def test_a_files_own_column_counts_whichever_file_has_it(files):
    put(Path("h"), files)
    assert set(ids("h", where="y = 2")) == set(ids("h", query="SELECT * FROM o WHERE y = 2")) == {2, 3}


@pytest.mark.parametrize("source", ["d", ["d/orders1.csv", "d/orders2.csv", "d/orders[1].csv"]])
def test_an_exact_name_in_exclude_is_no_pattern(source):
    put(Path("d"), {"orders[1].csv": "id\n1\n", "orders1.csv": "id\n2\n", "orders2.csv": "id\n3\n"})
    assert ids(source, table="every", exclude="orders[1].csv") == [2, 3]
    assert ids(source, table="every", exclude="orders[12].csv") == [1]


@pytest.mark.parametrize(
    ("stem", "name"),
    [("orders-1", "orders"), ("covid19", "covid19"), ("orders (1)", "orders"), ("s3_logs", "s3_logs")],
)
def test_a_lone_numbered_file_has_the_name_of_its_series(stem, name):
    put(Path("d"), {f"{stem}.csv": "id,v\n1,a\n", "cust.csv": "k,n,z\n1,2,3\n"})
    assert [table.name for table in haulage.inspect("d").tables] == sorted(["cust", name])
    assert ids("d", table=stem) == ids("d", query=f'SELECT * FROM "{stem}"') == [1]


def test_an_export_that_named_a_table_after_its_lone_file_still_verifies(monkeypatch):
    put(Path("d"), {"orders-1.csv": "id,v\n1,a\n", "cust.csv": "k,n,z\n1,2,3\n"})
    with monkeypatch.context() as patch:  # as 0.2.0 did
        patch.setattr("haulage.file_source.finding.grouping._keeps_name", lambda *_: True)
        export("d", "e")
    result = haulage.verify("e", against="d")
    assert result.ok and [table.name for table in result.tables] == ["cust", "orders-1"]


@pytest.mark.parametrize("unread", [{".o-2.csv": "id,v\n2,b\n"}, {"o-3.csv": ""}])
@pytest.mark.parametrize("options", [{}, {"query": "SELECT * FROM o ORDER BY id LIMIT 5"}])
def test_verify_proves_nothing_of_a_table_with_an_unread_file(unread, options):
    put(Path("d"), {"o-1.csv": "id,v\n1,a\n", "README.md": "Orders"})
    export("d", "e", **options)
    result = haulage.verify("e", against="d")
    assert result.ok and [Path(item.name).name for item in result.left_out] == ["README.md"]
    name = put(Path("d"), unread).name
    result = haulage.verify("e", against="d")
    summary = "\n".join(result.summary())
    assert result.exit_code == 1 and name in summary and "matches" not in summary


@pytest.mark.parametrize(("source", "options"), [
    ("o.jsonl", {"delimiter": ";"}),
    ("o.jsonl", {"skip_rows": 1}),
    ("o.jsonl", {"input_null": "NA"}),
    ("o.csv", {"json_allow": "comments"}),
    ("o.xlsx", {"encoding": "cp1252"}),
    ("o.parquet", {"header_rows": 0}),
    ("t.db", {"delimiter": ";"}),
    ("t.db", {"types": {"id": "text"}}),
    ("t.db", {"time_zone": "Europe/Paris"}),
    ("e", {"types": {"id": "text"}}),
], ids=str)  # fmt: skip
def test_an_option_that_the_source_cannot_use_is_refused(source, options):
    if source != "t.db":
        export("t.db", source)
    with pytest.raises(UsageError, match="(?i)leave it out"):
        import_(source, "new.db", **options)
    assert not Path("new.db").exists()


def test_an_option_need_suit_only_some_of_the_files():
    put(Path("d"), {"o-1.csv": "id;v\n1;a\n", "o-2.jsonl": '{"id":2,"v":"b"}\n'})
    assert ids("d", delimiter=";") == [1, 2]


def test_an_export_that_records_an_unused_option_still_verifies(monkeypatch):
    put(Path(), {"o.jsonl": '{"id":1}\n'})
    with monkeypatch.context() as patch:  # as 0.2.0 did
        patch.setattr("haulage.file_source.source.FileSource._refuse_unused", lambda *_: None)
        export("o.jsonl", "e", delimiter=";")
    assert json.loads(Path("e/manifest.json").read_text())["job"]["read"]["delimiter"] == ";"
    assert haulage.verify("e", against="o.jsonl").ok
    assert export("o.jsonl", "e", update=True).rows == 1
