"""A value that a character set cannot give back exactly is carried as bytes, or refused by its place."""

import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

import haulage

from support import postgres
from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401

# ruff: noqa: F811


def read(source, **options):
    return haulage.read(source, **options).read_all()


def test_every_mariadb_character_set_comes_back_byte_for_byte(maria, new_mariadb, tmp_path):
    charsets = maria.run("SELECT character_set_name, maxlen FROM information_schema.character_sets")
    for name, width in charsets:
        # Every sequence of one or two bytes that the set takes, and the longer ones that begin with 8F.
        spellings = ["LPAD(HEX(seq), 2, '0')"]
        if width > 1:
            spellings = ["LPAD(HEX(seq), 4, '0')", "CONCAT('8F', HEX(seq))", "CONCAT('ED', HEX(seq))"]
        if name == "utf32":
            spellings = ["LPAD(HEX(seq), 8, '0')"]
        maria.run(f"CREATE TABLE `{name}` (id int, v text CHARACTER SET {name})")
        for spelling in spellings:
            maria.run(
                f"""INSERT IGNORE INTO `{name}` SELECT seq % 64, GROUP_CONCAT(UNHEX({spelling}) SEPARATOR '')
                FROM seq_0_to_{255 if width == 1 else 65535}
                WHERE CAST(CONVERT(UNHEX({spelling}) USING {name}) AS BINARY) = UNHEX({spelling}) GROUP BY 1"""
            )
    haulage.export(maria.url, tmp_path / "out")
    copy = new_mariadb()
    haulage.import_(tmp_path / "out", copy.url)
    for name, _ in charsets:
        stored = f"SELECT id, HEX(v) FROM `{name}` ORDER BY 1, 2"
        assert maria.run(stored) and copy.run(stored) == maria.run(stored), name
    assert haulage.verify(tmp_path / "out", against=maria.url).ok
    assert haulage.verify(tmp_path / "out", loaded=copy.url).ok


@pytest.mark.parametrize(
    ("charset", "inexact", "lookalike"),
    [
        ("cp1250", "C581", "C53F"),
        ("ascii", "C3A9", "3F3F"),
        ("cp932", "ED40", "FA5C"),
        ("sjis", "8740", "3F"),
        ("ucs2", "D800", "003F"),
    ],
)
@pytest.mark.parametrize(
    "options",
    [{"tables": ["t"]}, {"tables": ["shown"]}, {"query": "SELECT * FROM t UNION SELECT * FROM shown"}],
)
def test_an_inexact_value_makes_its_column_bytes(
    maria, new_mariadb, tmp_path, charset, inexact, lookalike, options
):
    maria.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v varchar(9) CHARSET {charset}); CREATE VIEW shown AS SELECT * FROM t"
    )
    maria.run(f"INSERT INTO t VALUES (1, X'{lookalike}'), (2, NULL), (3, '')")
    text = [row[0] for row in maria.run("SELECT v FROM t")]
    assert read(maria.url, **options)["v"].to_pylist() == text
    haulage.export(maria.url, tmp_path / "before", **options)
    maria.run(f"UPDATE t SET v = X'{inexact}' WHERE id = 1")
    assert not haulage.verify(tmp_path / "before", against=maria.url).ok
    (exported,) = haulage.export(maria.url, tmp_path / "out", format="csv", **options).tables
    haulage.import_(tmp_path / "out", (copy := new_mariadb()).url)
    stored = copy.run(f"SELECT HEX(v), CHARSET(v) FROM {exported.name} ORDER BY id")
    assert stored == [(inexact, charset), (None, charset), ("", charset)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT CONVERT(v USING utf8mb4) AS v FROM t",
        "SELECT CONCAT(v, u) AS v FROM t",
        "SELECT COALESCE(v, u) AS v FROM t",
        "SELECT IF(seq = 99, CONVERT(v USING utf8mb4), u + 0) AS v FROM t, seq_1_to_99 ORDER BY seq",
    ],
)
def test_a_query_that_converts_such_a_value_is_refused(maria, query):
    maria.run(
        "CREATE TABLE t (v varchar(9) CHARSET cp1250, u varchar(9)); INSERT INTO t VALUES (X'C581', 'x')"
    )
    with pytest.raises(haulage.DataError, match="reading query: MariaDB changed a value"):
        read(maria.url, query=query)


@pytest.mark.parametrize("union", ["UNION", "UNION ALL"])
def test_a_union_that_converts_such_a_value_is_refused(maria, union):
    query = f"SELECT v FROM t {union} SELECT u FROM t"
    maria.run("CREATE TABLE t (v varchar(9) CHARSET cp1250, u varchar(9)); INSERT INTO t VALUES ('Ĺ?', 'x')")
    maria.run(f"CREATE VIEW joined AS {query}; CREATE VIEW above AS SELECT * FROM joined")
    assert read(maria.url, query=query)["v"].to_pylist() == ["Ĺ?", "x"]
    maria.run("UPDATE t SET v = X'C581'")
    for options in ({"query": query}, {"table": "above"}, {"query": "SELECT upper(v) AS v FROM above"}):
        with pytest.raises(haulage.DataError, match="a UNION converts t.v from cp1250"):
            read(maria.url, **options)
    advised = f"SELECT CAST(v AS BINARY) AS v FROM t {union} SELECT CAST(u AS BINARY) FROM t"
    assert read(maria.url, query=advised)["v"].to_pylist() == [b"\xc5\x81", b"x"]


def test_labels_and_defaults_keep_characters_that_the_catalog_cannot_show(maria, new_mariadb, tmp_path):
    maria.run(
        """CREATE TABLE t (id int, e enum('😀', 'why?', '😁''s'), s set('a', '😀'), d varchar(9) DEFAULT '😀',
        n varchar(9) NOT NULL DEFAULT '😁?'); INSERT INTO t (id, e, s) VALUES (1, 3, 3)"""
    )
    haulage.export(maria.url, tmp_path / "out")
    haulage.import_(tmp_path / "out", (copy := new_mariadb()).url)
    copy.run("INSERT INTO t (id, e, s) VALUES (2, 1, 2)")
    assert copy.run("SELECT * FROM t ORDER BY id") == [
        (1, "😁's", "a,😀", "😀", "😁?"),
        (2, "😀", "😀", "😀", "😁?"),
    ]


@pytest.mark.parametrize(
    ("encoding", "exact", "text", "inexact"),
    [
        ("WIN1250", r"\xc5", "Ĺ", r"\xc5\x81"),
        ("EUC_JP", r"\xa2\xe2", "≒", r"\xad\xf0"),
        ("SQL_ASCII", r"\xc3\xa9", "é", r"\xe9"),
    ],
)
def test_postgres_names_the_row_and_column(pg, encoding, exact, text, inexact):
    other = postgres.Database(pg.server, existing=f"{pg.name}_other")
    pg.run(f"CREATE DATABASE {other.name} ENCODING '{encoding}' TEMPLATE template0")
    try:
        other.run(
            f"CREATE TABLE t (id int PRIMARY KEY, u text, v text); INSERT INTO t VALUES (1, NULL, E'{exact}')"
        )
        assert read(other.url)["v"].to_pylist() == [text]
        other.run(f"INSERT INTO t VALUES (7, 'x', E'{inexact}')")
        with pytest.raises(haulage.DataError, match="reading t: column 'v', in the row with id=7"):
            read(other.url)
        with pytest.raises(haulage.DataError, match="reading query: column 'a', in the row where it is"):
            read(other.url, query="SELECT ARRAY[v] AS a FROM t")
        advised = read(other.url, query=f"SELECT convert_to(v, '{encoding}') AS v FROM t WHERE id = 7")
        assert advised["v"][0].as_py() == bytes.fromhex(inexact.replace("\\x", ""))
    finally:
        other.drop()


def test_sqlite_refuses_half_a_surrogate_pair_in_utf16(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "wide.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('a😀')"
        )
        assert read(path)["v"].to_pylist() == ["a😀"]
        database.execute("INSERT INTO t VALUES (CAST(X'3DD84100' AS TEXT))")
    with pytest.raises(haulage.DataError, match="reading t: column 'v', in row 2, is not valid UTF-16"):
        read(path)
    assert read(path, query="SELECT CAST(v AS BLOB) AS v FROM t")["v"].type == pa.binary()


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_sqlite_carries_invalid_utf8(tmp_path, format):
    with closing(sqlite3.connect(path := tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript(
            "CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('é'), (CAST(X'E9EDA080' AS TEXT))"
        )
    haulage.export(path, tmp_path / "out", format=format)
    haulage.import_(tmp_path / "out", tmp_path / "b.db")
    with closing(sqlite3.connect(tmp_path / "b.db")) as copy:
        assert copy.execute("SELECT hex(v), typeof(v) FROM t").fetchall() == [
            ("C3A9", "text"),
            ("E9EDA080", "text"),
        ]
