import csv
import hashlib
import json

import openpyxl
import pyarrow.parquet as pq
import pytest

import haulage
from haulage import DataError, HaulageError, UsageError
from haulage.exports.manifest import checksum_lines, parse_manifest

from support.stores import s3  # noqa: F401

HISTORY = """
CREATE TABLE history (point text, ts timestamp, note text);
INSERT INTO history VALUES
    ('urn:point:a/b', '2026-01-31 10:00:00.500000', '=1+1'), ('urn:point:a/b', '2026-01-31 10:00:00', NULL),
    ('urn:point:a/b', '2026-02-01 00:00:00', NULL), ('urn:point:../x', '2026-01-01 00:00:00', NULL),
    ('urn:point:_other/z', '2026-01-01 00:00:00', NULL), ('z', '2026-01-01 00:00:00', NULL);
"""
NESTED = {"path": "history/{point:urn:point:*}/{ts:%Y-%m}.parquet", "order_by": "ts", "indexes": True}


def records(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def resigned(export):
    """Makes the checksums agree with whatever the files now hold."""
    for file in [*export.manifest["other_files"], *export.manifest["tables"][0]["files"]]:
        data = (export.path / file["path"]).read_bytes()
        file.update(bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
    text = json.dumps(export.manifest).encode()
    (export.path / "manifest.json").write_bytes(text)
    (export.path / "SHA256SUMS").write_bytes(checksum_lines(parse_manifest(text), text))
    return haulage.verify(export.path)


def test_uris_as_folders_with_their_indexes(sqlite):
    sqlite.run(HISTORY)
    export = sqlite.export(**NESTED)
    partitions = {row["point"]: row for row in records(export.path / "indexes/history.partitions.csv")}
    assert {point: row["folder"] for point, row in partitions.items()} == {
        "urn:point:a/b": "history/a/b",
        "urn:point:../x": "history/%2E%2E/x",
        "urn:point:_other/z": "history/_other/urn%3Apoint%3A_other%2Fz",
        "z": "history/_other/z",
    }
    assert list(partitions["urn:point:a/b"].values())[2:] == [
        "2",
        "3",
        "2026-01-31T10:00:00.000000",
        "2026-02-01T00:00:00.000000",
    ]
    files = records(export.path / "indexes/history.files.csv")
    assert len(files) == 5
    for row in files:
        path = export.path / row["path"]
        assert hashlib.sha256(path.read_bytes()).hexdigest() == row["sha256"]
        assert pq.read_metadata(path).num_rows == int(row["rows"])
        assert pq.read_metadata(path).metadata[b"partition.point"].decode() == row["point"]
    assert haulage.verify(export.path).ok


@pytest.mark.parametrize(
    "layout",
    [{"partition_by": "point", "format": "csv"}, {"path": "{ts:%Y}", "order_by": "ts DESC", "max_rows": 2}],
)
def test_indexes_of_other_layouts(sqlite, layout):
    sqlite.run(HISTORY)
    export = sqlite.export(indexes=True, **layout)
    assert sum(int(row["rows"]) for row in records(export.path / "indexes/history.partitions.csv")) == 6
    assert haulage.verify(export.path).ok


def test_verify_checks_an_index_against_the_files(sqlite):
    sqlite.run(HISTORY)
    export = sqlite.export(**NESTED)
    index = export.path / "indexes/history.partitions.csv"
    original = index.read_bytes()
    index.write_bytes(original.replace(b",2,3,", b",2,4,"))
    assert [damage.path for damage in resigned(export).damage] == ["indexes/history.partitions.csv"]
    index.write_bytes(original)
    assert resigned(export).ok
    february, other = (
        export.path / "history/a/b/2026-02.parquet",
        export.path / "history/_other/z/2026-01.parquet",
    )
    february.write_bytes(other.read_bytes())
    assert [damage.problem.partition(":")[0] for damage in resigned(export).damage] == ["wrong partition"]


def test_spreadsheets_hold_the_exported_rows_and_no_formula(sqlite):
    sqlite.run(HISTORY)
    sheets = {"log.csv": {"table": "history", "columns": "note"}, "more/log.xlsx": {"table": "history"}}
    export = sqlite.export(where="note IS NOT NULL", exclude="history.ts", spreadsheets=sheets)
    assert records(export.path / "log.csv") == [{"note": "'=1+1"}]
    assert list(openpyxl.load_workbook(export.path / "more/log.xlsx").active.values) == [
        ("point", "note"),
        ("urn:point:a/b", "=1+1"),
    ]
    assert haulage.verify(export.path).ok


@pytest.mark.parametrize(
    "columns",
    ["point, md5(note) AS note", "* EXCLUDE (note, ts)", "* REPLACE (md5(note) AS note, NULL AS ts)"],
)
def test_a_spreadsheet_does_not_show_what_the_export_masks(sqlite, columns):
    sqlite.run(HISTORY)
    export = sqlite.export(columns=columns, spreadsheets={"a.csv": {"table": "history", "columns": "*"}})
    assert list(records(export.path / "a.csv")[0]) == ["point"]
    with pytest.raises(UsageError, match="would show history.note"):
        sqlite.export(columns=columns, spreadsheets={"a.csv": {"table": "history", "columns": "note"}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"spreadsheets": {"a.csv": {"table": "history", "columns": "ts"}}, "exclude": "ts"},
            "which is excluded",
        ),
        ({"spreadsheets": {"../a.csv": {"table": "history"}}}, "must be relative"),
        ({"spreadsheets": {"a.txt": {"table": "history"}}}, "ends in .csv or .xlsx"),
        ({"indexes": True}, "add --path"),
        ({"schema_file": True, "loose": True}, "only an export folder"),
        ({"document_files": {"history": {"file": "note"}}}, "file with folder"),
    ],
)
def test_refusals(sqlite, options, message):
    sqlite.run(HISTORY)
    with pytest.raises(UsageError, match=message):
        sqlite.export(**options)


def test_on_an_object_store(sqlite, s3):  # noqa: F811
    sqlite.run(HISTORY)
    options = NESTED | {"spreadsheets": {"log.csv": {"table": "history"}}}
    for again in ({}, {"overwrite": True}):
        haulage.export(sqlite.url, f"{s3.url}/out", **options, **again)
        assert haulage.verify(f"{s3.url}/out").ok
    assert s3.get("out/indexes/history.files.csv").count(b".parquet") == 5 and b"'=1+1" in s3.get(
        "out/log.csv"
    )


def test_no_file_replaces_another(sqlite):
    sqlite.run(HISTORY)
    with pytest.raises(HaulageError, match="two files would have the path"):
        sqlite.export(path="all.csv", spreadsheets={"ALL.csv": {"table": "history"}})


@pytest.fixture
def library(sqlite, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/plan.txt").write_bytes(b"plan")
    (tmp_path / "private.txt").write_bytes(b"private")
    digest = hashlib.sha256(b"plan").hexdigest()
    sqlite.run(f"""CREATE TABLE papers (name text, sum text, path text); INSERT INTO papers VALUES
        ('=plan', '{digest.upper()}', 'plan.txt'), ('copy', NULL, 'plan.txt'), ('lost', '{"0" * 64}', NULL)""")
    files = {"sha256": "sum", "file": "path", "folder": str(tmp_path / "files"), "columns": ["name"]}
    return digest, {"papers": files}


def test_documents_are_included_once_or_only_listed(sqlite, library):
    digest, files = library
    export = sqlite.export(document_files=files)
    assert [list(row.values()) for row in records(export.path / "documents/papers.csv")] == [
        [digest, "true", "'=plan"],
        [digest, "true", "copy"],
        ["0" * 64, "false", "lost"],
    ]
    assert (export.path / "documents" / digest).read_bytes() == b"plan"
    assert haulage.verify(export.path).ok
    (export.path / "documents" / digest).write_bytes(b"other")
    assert "its name is not its checksum" in resigned(export).damage[0].problem
    listed = sqlite.export(document_files={"papers": {"sha256": "sum"}})
    assert [path.name for path in (listed.path / "documents").iterdir()] == ["papers.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("path = '../private.txt'", "leads outside"),
        ("path = 'link.txt'", "leads outside"),
        ("path = 'gone.txt'", "there is no file 'gone.txt'"),
        (f"sum = '{'1' * 64}'", "and its row says"),
        ("sum = 'abc'", "is not a SHA-256"),
    ],
)
def test_a_wrong_document_is_refused(sqlite, library, tmp_path, change, message):
    (tmp_path / "files/link.txt").symlink_to(tmp_path / "private.txt")
    sqlite.run(f"UPDATE papers SET {change} WHERE name = 'copy'")
    with pytest.raises(DataError, match=message):
        sqlite.export(document_files=library[1])
