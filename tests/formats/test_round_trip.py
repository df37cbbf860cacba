"""An export that succeeds restores: from each database, in each format, as the database itself sees it."""

import json
import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage.errors import DataError, UsageError

from support.mariadb import mariadb_server, new_mariadb  # noqa: F401

FORMATS = {
    "parquet 1": {"parquet_version": 1},
    "parquet 2": {"parquet_version": 2},
    "csv": {"format": "csv"},
    "csv, odd": {"format": "csv", "output_delimiter": ".", "output_escape": "\\", "output_null": "NaN"},
    "csv, gb18030": {"format": "csv", "output_encoding": "gb18030", "no_header": True},
    "csv-excel": {"format": "csv-excel", "output_null": "-"},
    "jsonl": {"format": "jsonl"},
    "json": {"format": "json"},
    "xlsx": {"format": "xlsx"},
    "xml": {"format": "xml"},
}
every_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
TEXTS = [
    "",
    " ",
    "?",
    "NaN",
    "-",
    "'-",
    "\\N",
    "a\r\nb\r",
    "\x07_x0007_",
    "\ufeffé😀\uffff",
    "=1",
    "\x85\u2028",
]
DOCUMENTS = [
    *('{\n\t"a": 1,\r\n "a": 1.0e0}\n', " 1 ", "null", '"\\u0000"', "1e999999", '""', "-0", '{"b":1}'),
    *("[" * 300 + "]" * 300, '"\\ud800"'),
]
POSTGRES = {
    "text": TEXTS,
    "char(3)": ["", "a"],
    "json": DOCUMENTS,
    "jsonb": ["null", '{"a": 1.10}', '"s"', "[" * 300 + "]" * 300],
    "float8": ["NaN", "-0", "-Infinity", "5e-324", "1.7976931348623157e308", "0.30000000000000004"],
    "float4": ["NaN", "1e-45", "3.4028235e38", "0.1", "7.038531e-26"],
    "numeric": ["1.10", "NaN", "1e-30", "Infinity"],
    "numeric(38, 38)": ["0", "-1e-38"],
    "numeric(38, 0)": ["1e37", "-" + "9" * 38],
    "numeric(3, -2)": ["12300", "0"],
    "numeric(2, 5)": ["0.00012"],
    "bigint": ["-9223372036854775808", "1000000000000000"],
    "date": ["0001-01-01", "1900-02-28", "9999-12-31"],
    "timestamp": ["infinity", "0044-03-15 12:00 BC"],
    "timestamptz": ["0001-01-01Z", "2262-04-12 01:02:03.999999Z", "1900-03-01 00:00:00.000001Z"],
    "time": ["00:00", "23:59:59.999999"],
    "interval": ["-1 mon 1 day -00:00:00.000001"],
    "bytea": ["", "\\x00ff"],
    "text[]": ["{}", '{NULL,"NULL","","\\"\\\\"}', '{"\n"}'],
    "float8[]": ["{NaN,-0,Infinity,NULL}"],
    "int[]": ["[0:1]={1,2}", "{{1},{2}}"],
    "bytea[]": ['{"\\\\x00",""}'],
    "numeric(5, 2)[]": ["{1.10,NULL}"],
    "timestamptz[]": ['{"2020-01-01Z"}'],
    "json[]": ['{"null",NULL," 1"}'],
    "xml": ["<a> </a>"],
    '"char"': ["", "\\377"],
}
MARIADB = {
    "text": [*TEXTS, "\0"],
    "json": ['{\n"a": 1}\n', " 1 ", "null"],
    "double": ["1e308", "5e-324", "0.1"],
    "float": ["0.1", "16777216"],
    "decimal(65, 30)": ["1e-30", "9" * 35],
    "bigint unsigned": ["18446744073709551615"],
    "date": ["0000-00-00", "2019-00-00", "0007-05-21"],
    "datetime(6)": ["1000-01-01 00:00:00.000001", "9999-12-31 23:59:59.999999"],
    "time(6)": ["-838:59:59", "00:00:00.000001"],
    "year": ["0000", "2155"],
    "bit(9)": [b"\x01\x01"],
    "set('', 'a', 'b')": ["", "a,b"],
    "blob": [b"", b"\x00\xff"],
}
SQLITE = {
    "TEXT": [*TEXTS, "a\0b"],
    "": [1, 1.0, "1", b"1", "", b"", "'", float("inf"), "NULL", "a\0b"],
    "JSON_TEXT": DOCUMENTS[:-1],
    "JSON": ['{\n"a": 1}\n', '"s"', "null"],
    "REAL": [float("inf"), 5e-324, 0.1],
    "NUMERIC(10, 2)": [1, 1.5],
    "BOOLEAN": [0, 1],
    "DATETIME": ["2020-01-01 00:00:00", "0001-01-01 00:00:00"],
    "TIMESTAMP": ["2020-01-01T00:00:00Z", "2020-01-01 00:00:00.100"],
    "BLOB": [b"", b"\x00"],
}


def fill(run, columns, mark="%s"):
    """A table `t` with these types and values, in which the shorter columns end in NULLs."""
    run(f"CREATE TABLE t (id integer, {', '.join(f'c{n} {kind}' for n, kind in enumerate(columns))})")
    for row in range(max(map(len, columns.values())) + 1):
        values = [row, *(column[row] if row < len(column) else None for column in columns.values())]
        run(f"INSERT INTO t VALUES ({', '.join([mark] * len(values))})", values)


def by_type(run, columns, spelling):
    return {
        kind: [row[0] for row in run(f"SELECT {spelling.format(f'c{n}')} FROM t ORDER BY id")]
        for n, kind in enumerate(columns)
    }


def assert_restores(source, target, folder, options, columns, spelling):
    haulage.export(source.url, folder / "out", **options)
    assert haulage.verify(folder / "out", against=source.url).ok
    haulage.import_(folder / "out", target.url)
    assert by_type(target.run, columns, spelling) == by_type(source.run, columns, spelling)


@every_format
def test_postgres(new_postgres, tmp_path, options):
    source = new_postgres()
    fill(source.run, POSTGRES)
    assert_restores(source, new_postgres(), tmp_path, options, POSTGRES, "CAST({} AS text)")


@every_format
def test_mariadb(new_mariadb, tmp_path, options):  # noqa: F811
    source = new_mariadb()
    fill(source.run, MARIADB)
    assert_restores(source, new_mariadb(), tmp_path, options, MARIADB, "HEX(CAST({} AS BINARY))")


class Sqlite:
    def __init__(self, path):
        self.url = str(path)

    def run(self, sql, parameters=()):
        with closing(sqlite3.connect(self.url, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return connection.execute(sql, parameters).fetchall()


@every_format
def test_sqlite(tmp_path, options):
    source = Sqlite(tmp_path / "a.sqlite")
    fill(source.run, SQLITE, "?")
    spelling = "quote({0}) || hex({0})"
    assert_restores(source, Sqlite(tmp_path / "b.sqlite"), tmp_path, options, SQLITE, spelling)


def test_json_stays_nested_for_other_readers_and_plain_files_gain_no_key(tmp_path):
    source = Sqlite(tmp_path / "a.sqlite")
    source.run('CREATE TABLE t (j JSON, "j#text" TEXT)')
    source.run("INSERT INTO t VALUES (?, 'own'), ('[2]', NULL)", ["[\n1]"])
    for name in ("out", "plain.jsonl"):
        haulage.export(source.url, tmp_path / name, format="jsonl")
    plain = [{"j": [1], "j#text": "own"}, {"j": [2], "j#text": None}]
    assert list(map(json.loads, (tmp_path / "plain.jsonl").read_text().splitlines())) == plain
    lines = (tmp_path / "out/t/part-00000.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [plain[0] | {"#j#text": "[\n1]"}, plain[1]]
    assert haulage.read(tmp_path / "out", columns='"j#text"').read_all()[0].to_pylist() == ["own", None]


@pytest.mark.parametrize(
    ("encoding", "value"),
    [("ascii", "é"), ("cp1252", "😀"), ("shift_jis", "¥"), ("cp932", "−"), ("latin-1", "€")],
)
def test_a_character_that_the_encoding_lacks_or_would_change_is_refused(export, encoding, value):
    with pytest.raises(DataError, match="column 'a' .* lacks one of its characters"):
        export({"a": ["?", value]}, format="csv", output_encoding=encoding)


@pytest.mark.parametrize("encoding", ["idna", "punycode"])
def test_a_codec_that_is_no_character_set_is_refused(export, encoding):
    with pytest.raises(UsageError, match="not a character set"):
        export({"a": ["x"]}, format="csv", output_encoding=encoding)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ({"id": ["a"], "sizes": [[1, 2]]}, {"format": "eiwm"}),
        ({"id": ["a"], "head": [1], "head:units": ["m"]}, {"format": "eiwm"}),
        ({"id": ["a"], "b": [1]}, {"format": "csv", "output_delimiter": "\0"}),
    ],
)
def test_an_export_that_would_not_restore_is_refused_and_plain_files_are_not(export, rows, options):
    with pytest.raises(DataError, match="would not restore.*--loose"):
        export(rows, **options)
    assert len(list(export(rows, loose=True, **options).iterdir())) == 1


def test_a_loss_that_was_asked_for_is_named(tmp_path):
    result = haulage.export([{"a": ""}], tmp_path / "out", table="t", format="csv", empty_as_null=True)
    assert "Cannot be imported, since the format's options drop values: t" in result.summary()
    assert "cannot be imported" in (tmp_path / "out/README.md").read_text()
