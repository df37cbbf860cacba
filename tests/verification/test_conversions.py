"""Verify accepts a stored value exactly if an import of the exported one stores the same, on every engine."""

import os
import sqlite3
from contextlib import closing, suppress

import psycopg
import pymysql
import pytest

import haulage

from support import mariadb, postgres
from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401

# ruff: noqa: F811

# All of the matrix takes several minutes. Without this, each engine has only its first type.
KINDS = None if os.environ.get("HAULAGE_FULL_MATRIX") else 1
ROWS = 150  # at least as many as a column can be given different values
SOURCES = {
    "postgres": {
        "text": [
            "1067", "01067", "1.50", " 1", "1e2", "ab", "ab ", "true", "1 day", "2020-01-02", "2020-01-02 03:04:05",
            '{"b": 1.10, "a": 1e2}', "{1,2}", "10.0.0.1/32",
        ],
        "int": ["1", "1067"],
        "bigint": ["9007199254740993"],
        "numeric(6,2)": ["1.50", "1.25", "NaN"],
        "numeric": ["1.5", "1.500"],
        "float8": ["1.5", "0.1", "-0", "1e20"],
        "real": ["0.1"],
        "boolean": ["true"],
        "date": ["2020-01-02", "infinity"],
        "timestamp": ["2020-01-02 03:04:05", "2020-01-02 03:04:05.5"],
        "timestamptz": ["2020-01-02 03:04:05Z"],
        "json": ['{"a":1,"a":2}', '{"a":2}', '{"a":\n2}', '{"a":1.1,"b":100}', '"ab"', "null"],
        "jsonb": ['{"a": 1.10, "b": 100}'],
        "int[]": ["{1,2}", "{{1},{2}}"],
        "bytea": ["ab"],
        "uuid": ["00000000-0000-0000-0000-00000000000a"],
        "interval": ["1 day"],
    },
    "mariadb": {
        "datetime": ["0000-00-00 00:00:00", "2020-01-02 03:04:05"],
        "decimal(50,3)": ["1.5"],
        "tinyint(1)": ["1", "2"],
        "time": ["30:00:00"],
    },
    "sqlite": {"": ["1", "1.5"], "DATE": ["2020-01-02", "2020-1-2"], "NUMERIC": ["1", "ab"]},
}  # fmt: skip
TARGETS = {
    "postgres": [
        "numeric", "int", "jsonb", "text", "numeric(6,1)", "numeric(50,2)", "real", "float8", "boolean", "char(4)",
        "varchar(2)", "date", "timestamp(0)", "timestamptz", "json", "int[]", "bytea", "uuid", "interval", "inet",
    ],
    "mariadb": [
        "int", "datetime", "tinyint(1)", "text", "decimal(6,1)", "decimal(50,3)", "float", "double", "char(4)", "date",
        "timestamp(6) NULL", "time", "json", "binary(16)", "blob", "enum('ab', '1')",
    ],
    "sqlite": [
        "NUMERIC", "INTEGER", "", "TEXT", "REAL", "BLOB", "BOOLEAN", "DATE", "DATETIME", "JSON", "NUMERIC(6,1)",
    ],
}  # fmt: skip
EXACTLY = {"postgres": "v::text", "mariadb": "HEX(CONCAT(v))", "sqlite": "quote(v)"}


class Sqlite:
    def __init__(self, path):
        self.url = str(path)

    def run(self, sql, parameters=()):
        with closing(sqlite3.connect(self.url, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return connection.execute(sql.replace("%s", "?"), parameters).fetchall()


@pytest.fixture(scope="module")
def exports(postgres_server, mariadb_server, tmp_path_factory):
    """For each value: its type, its text, an export of one row, and one of many rows."""
    folder, made = tmp_path_factory.mktemp("exports"), []
    sources = {
        "postgres": postgres.Database(postgres_server),
        "mariadb": mariadb.Database(mariadb_server),
        "sqlite": Sqlite(folder / "source.db"),
    }
    for engine, database in sources.items():
        for kind, value in ((kind, value) for kind, values in SOURCES[engine].items() for value in values):
            one, many = folder / f"one{len(made)}", folder / f"many{len(made)}"
            database.run(f"CREATE TABLE t (id int PRIMARY KEY, v {kind})")
            database.run("INSERT INTO t VALUES (0, %s)", [value if kind else float(value)])
            haulage.export(database.url, one, workers=1)
            numbers = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(1, ROWS))
            database.run(f"INSERT INTO t SELECT n, v FROM t, ({numbers}) numbers")
            haulage.export(database.url, many, workers=1)
            database.run("DROP TABLE t")
            made.append((f"{engine} {kind}", value, one, many))
    sources["postgres"].drop()
    sources["mariadb"].drop()
    return made


@pytest.mark.parametrize(
    ("engine", "kind"), [(engine, kind) for engine, kinds in TARGETS.items() for kind in kinds[:KINDS]]
)
def test_a_value_matches_what_an_import_stores_and_nothing_else(exports, pg, maria, tmp_path, engine, kind):
    target = {"postgres": pg, "mariadb": maria, "sqlite": Sqlite(tmp_path / "target.db")}[engine]
    for name in ("t", "every"):
        target.run(f"CREATE TABLE {name} (id int PRIMARY KEY, v {kind})")
    imported, wrong = {}, []
    for number, (source, value, one, _) in enumerate(exports):
        target.run("DELETE FROM t")
        try:
            haulage.import_(one, target.url, workers=1)
            ((imported[number],),) = target.run(f"SELECT coalesce({EXACTLY[engine]}, 'NULL') FROM t")
        except haulage.HaulageError:
            with suppress(psycopg.Error, pymysql.Error):  # what the database itself would make of the text
                target.run("INSERT INTO t VALUES (0, %s)", [value])
        if value == "01067" and any(str(v).startswith("1067") for (v,) in target.run("SELECT v FROM t")):
            imported.pop(number, None)  # a code that lost its zero is another value
        target.run(f"INSERT INTO every SELECT {number}, v FROM t")
        if haulage.verify(one, loaded=target.url, workers=1).ok != (number in imported):
            wrong.append((source, value, imported.get(number), "loaded"))
        if (
            number not in imported
            and not haulage.verify(one, against=target.url, workers=1).tables[0].differs
        ):
            wrong.append((source, value, "against"))
    held = [text for (text,) in target.run(f"SELECT coalesce({EXACTLY[engine]}, 'NULL') FROM every")]
    for number, (source, value, _, many) in enumerate(exports):
        (table,) = haulage.verify(many, loaded=target.url, rename={"t": "every"}, workers=1).tables
        if (found := ROWS - table.changed - table.missing) != held.count(imported.get(number)):
            wrong.append((source, value, imported.get(number), found, held.count(imported.get(number))))
    assert wrong == []
