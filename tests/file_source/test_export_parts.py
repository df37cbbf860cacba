"""A subfolder or a data file of an export keeps what its manifest says, by whatever path it is named."""

from pathlib import Path

import pytest

import haulage
from haulage import HaulageError, export, import_
from haulage.errors import UsageError

from support.files import put
from support.pipelines import query, script

ROWS = [(1, "007", '{"a":1,"b":2}'), (2, None, None), (3, "", "[1]"), (4, "NA", "{}")]


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = ", ".join(map(str, ROWS)).replace("None", "NULL")
    script(
        "s.db", f"CREATE TABLE o (id INTEGER PRIMARY KEY, v TEXT, meta JSON); INSERT INTO o VALUES {values}"
    )


def stored():
    return query("s.db", "SELECT * FROM o ORDER BY id")


@pytest.mark.parametrize("name", ["e/o", "e/o/*"])
@pytest.mark.parametrize(
    "options",
    [
        {"format": "csv", "no_header": True, "max_rows": 2},
        {"format": "csv", "output_null": "NA", "output_delimiter": "^", "output_encoding": "utf-16"},
        {"format": "tsv", "compression": "gzip"},
        {"format": "csv-excel"},
        {"format": "jsonl"},
        {"format": "json"},
        {"format": "xml"},
        {"format": "xlsx"},
    ],
    ids=str,
)
def test_it_gives_the_rows_and_types_of_the_whole_export(options, name):
    export("s.db", "e", **options)
    assert haulage.read(name).read_all().equals(haulage.read("e").read_all())


def test_reading_options_must_agree_with_the_manifest():
    export("s.db", "e", format="csv", no_header=True)
    assert len(haulage.read("e/o", header_rows=0, delimiter=",").read_all()) == 4
    for options in ({"header_rows": 1}, {"delimiter": ";"}, {"skip_rows": 1}):
        with pytest.raises(UsageError, match="leave (it|the option) out"):
            haulage.read("e/o", **options)


def test_its_table_can_be_named_typed_and_queried():
    script("s.db", "CREATE TABLE other (id)")
    export("s.db", "e", format="csv", no_header=True)
    import_("e/o", "t.db", table="new", types={"id": "text"})
    assert query("t.db", "SELECT id, v FROM new") == [(str(id_), v) for id_, v, _ in ROWS]
    assert haulage.read("e/o", table="x", query="SELECT count(*) AS n FROM x").read_all()["n"][0].as_py() == 4


@pytest.mark.parametrize(("link", "to", "source"), [
    ("latest", "e/o", "latest"),
    ("latest", "e/o", "latest/*.csv"),
    ("latest", "e/o", "latest/part-00000.csv"),
    ("o.csv", "e/o/part-00000.csv", "o.csv"),
    ("links/o.csv", "e/o/part-00000.csv", "links"),
    ("links/o", "e/o", "links/*"),
    ("alias", "e", "alias/o"),
])  # fmt: skip
def test_a_link_into_an_export_keeps_its_coverage_and_checksums(link, to, source):
    export("s.db", "e", where="id < 3", format="csv", no_header=True)
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(Path(to).absolute())
    assert haulage.read(source).read_all()["v"].to_pylist() == ["007", None]
    with pytest.raises(HaulageError, match="part of the export"):
        import_(source, "s.db", table="o", mode="sync")
    assert stored() == ROWS
    Path("e/o/part-00000.csv").write_text("1,x,\n")
    with pytest.raises(HaulageError, match="checksum"):
        haulage.read(source)


def test_a_file_that_is_missing_behind_a_link_is_noticed():
    export("s.db", "e", max_rows=2)
    Path("latest").symlink_to("e/o")
    min(Path("e/o").iterdir()).unlink()
    with pytest.raises(HaulageError, match="missing"):
        haulage.read("latest")


@pytest.mark.parametrize("format_", ["parquet", "jsonl", "csv"])
def test_a_part_of_a_value_does_not_overwrite_the_whole(format_):
    export("s.db", "e", columns="id, meta.a", nest=True, format=format_, where="id = 1")
    with pytest.raises(HaulageError, match="only a part of the column 'meta'"):
        import_("e/o", "s.db", mode="upsert")
    assert stored() == ROWS


@pytest.mark.parametrize(("source", "sql"), [
    ("o.jsonl", 'SELECT id, meta.a AS "meta.a" FROM o'),
    ("s.db", """SELECT id, x.meta ->> 'a' AS "meta.a" FROM o x WHERE id = 1"""),
])  # fmt: skip
def test_nor_do_a_querys_dotted_names_once_nested(source, sql):
    put(Path(), {"o.jsonl": '{"id":1,"meta":{"a":1,"b":2}}\n'})
    with pytest.raises(HaulageError, match="only a part of the column 'meta'"):
        import_(source, "s.db", table="o", query=sql, nest=True, mode="upsert")
    assert stored() == ROWS


def test_a_value_that_a_query_builds_of_other_columns_is_whole():
    import_(
        "s.db",
        "s.db",
        table="o",
        query='SELECT id, meta.v AS "meta.a" FROM o meta WHERE id = 1',
        nest=True,
        mode="upsert",
    )
    assert stored()[0] == (1, "007", '{"a":"007"}')


@pytest.mark.parametrize("source", ["e", "e/o"])
@pytest.mark.parametrize(
    ("target", "options"), [("d.db", {}), ("d.db", {"xml_root_name": "r"}), ("folder", {})]
)
def test_nor_do_documents_that_are_made_of_it(source, target, options):
    options = {"documents": True, "uri_template": "/{id}", **options}
    export("s.db", "e", columns="id, meta.a", nest=True, where="id = 1")
    import_("s.db", target, **options)
    with pytest.raises(HaulageError, match="only a part of the column"):
        import_(source, target, mode="upsert", **options)


@pytest.mark.parametrize(("source", "options"), [
    ("s.db", {"query": "SELECT * FROM o"}),
    ("e", {"query": "SELECT * FROM o"}),
    ("e/o", {}),
    ("one/o", {}),
    ("queried", {}),
    ("queried/*/*", {}),
    ("copied", {}),
])  # fmt: skip
def test_documents_of_one_table_do_not_pass_for_all(source, options):
    script("s.db", "CREATE TABLE b (id); INSERT INTO b VALUES (11)")
    export("s.db", "e")
    export("s.db", "one", table="o")
    export("s.db", "queried", query="SELECT * FROM o")
    export("e/o", "copied")
    import_("s.db", "d.db", documents=True)
    with pytest.raises(HaulageError, match="--delete-within"):
        import_(source, "d.db", documents=True, mode="sync", **options)
    assert query("d.db", "SELECT count(*) FROM documents") == [(5,)]
