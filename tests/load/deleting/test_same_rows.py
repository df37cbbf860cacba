"""Random filters, between every two engines: one that `sync` accepts picks the same rows on both sides.

The judge is the source itself, through a client that is not Haulage's, or DuckDB for an export.
"""

import os
import random

import duckdb
import pytest

import haulage

ROUNDS = int(os.environ.get("HAULAGE_FILTER_ROUNDS", "5"))  # of tables, each tried with several filters
FILTERS = 8
SEED = os.environ.get("HAULAGE_FILTER_SEED", "")
ASCII = ["ab", "AB", "Ab", "ab ", "abcd", "", " ", "b", "7", "07", "today", "it's"]
TIMES = ["2026-01-01 00:00:00", "2026-01-01 08:00:00", "2026-01-01 15:00:00", "2026-01-02 00:00:00"]
FRACTIONS = ["2026-01-01 08:00:00.5", "2026-01-01 23:59:59.9996"]
DAYS = ["2025-12-31", "2026-01-01", "2026-01-02"]
MOMENTS = [*TIMES, *FRACTIONS, *DAYS, "2026-01-01T12:00:00", "2026-01-01 12:00", "2026-01-01 10:00:00+02:00"]
NUMBERS = ["0", "1", "2", "-1", "0.1", "0.5", "2.5", "1e-1", "'1'", "'2.5'", "9007199254740993", "TRUE"]
UUIDS = ["0b2e6c7a-1111-4222-8333-44445555aaaa", "fb2e6c7a-1111-4222-8333-44445555bbbb"]

POSTGRES_TYPES = """
CREATE EXTENSION citext; CREATE DOMAIN code AS char(5);
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
CREATE TYPE label AS ENUM ('b', 'ab', 'AB', 'Ab', 'ab ', 'abcd', '', ' ', '7', '07', 'today', 'it''s', 'äb')
"""
TEXT_TYPES = {
    "postgres": ["text", "varchar(9)", "char(5)", "citext", "code", "label", "text COLLATE caseless"],
    "mariadb": [
        "varchar(9)",
        "char(5)",
        "text COLLATE utf8mb4_bin",
        "varchar(9) COLLATE utf8mb4_nopad_bin",
        "varchar(9) COLLATE utf8mb4_unicode_nopad_ci",
        "varchar(9) CHARACTER SET latin1",
    ],
    "sqlite": ["TEXT", "TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM", "", "STRING"],
}
NUMBER_TYPES = {
    "postgres": ["numeric(6,2)", "numeric", "real", "double precision"],
    "mariadb": ["decimal(6,2)", "float", "double"],
    "sqlite": ["REAL", "NUMERIC(6,2)", "NUMERIC", "TEXT", ""],
}
INTEGER_TYPES = {engine: ["bigint", "decimal(20,0)", "varchar(20)"] for engine in NUMBER_TYPES}
FLAG_TYPES = {engine: ["boolean", "smallint"] for engine in NUMBER_TYPES}
TIME_TYPES = {
    "postgres": ["timestamp", "timestamptz"],
    "mariadb": ["datetime(6)", "timestamp(6) NULL"],
    "sqlite": ["DATETIME", "TIMESTAMPTZ", "TEXT"],
}
DAY_TYPES = {engine: ["date", types[0]] for engine, types in TIME_TYPES.items()}
CLOCK_TYPES = {"postgres": ["time"], "mariadb": ["time(6)"], "sqlite": ["TIME", "TEXT"]}
UUID_TYPES = {engine: ["uuid", "varchar(36)"] for engine in NUMBER_TYPES}
CLOCKS = ["08:00:00", "08:00:00.5", "15:00:00"]


def quoted(texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


TYPED_MOMENTS = [*quoted(MOMENTS), "DATE '2026-01-01'", "TIMESTAMP '2026-01-01 08:00:00'"]
# Each kind of column: its types by engine, its values, and the constants that it is compared with.
FAMILIES = {
    "ascii": (TEXT_TYPES, quoted(ASCII), [*quoted(ASCII), "7"]),
    "unpadded": (TEXT_TYPES, quoted(["ab", "AB", "abcd", "b", "today"]), quoted(ASCII)),
    "accents": (TEXT_TYPES, quoted(["ab", "AB", "äb", "b"]), quoted(["ab", "äb", "b"])),
    "numbers": (NUMBER_TYPES, ["0", "1", "-1", "0.1", "0.5", "2.5"], NUMBERS),
    "integers": (INTEGER_TYPES, ["0", "1", "2", "9007199254740992", "9007199254740993"], NUMBERS),
    "flags": (FLAG_TYPES, ["'0'", "'1'"], ["TRUE", "FALSE", "1", "0", "'t'"]),
    "times": (TIME_TYPES, quoted([*TIMES, *FRACTIONS, "2026-01-01T12:00:00"]), TYPED_MOMENTS),
    "days": (DAY_TYPES, quoted(DAYS), TYPED_MOMENTS),
    "clocks": (CLOCK_TYPES, quoted(CLOCKS), quoted([*CLOCKS, "08:00"])),
    "uuids": (UUID_TYPES, quoted(UUIDS), quoted([*UUIDS, UUIDS[0].upper()])),
}


def random_filter(chance, constants, depth=0):
    def constant():
        return chance.choice(constants)

    if depth < 2 and chance.random() < 0.3:
        left, right = (random_filter(chance, constants, depth + 1) for _ in range(2))
        return chance.choice(
            [f"NOT ({left})", f"({left}) IS NOT TRUE", f"({left} OR {right})", f"{left} AND {right}"]
        )
    forms = [
        *(f"v {operator} {constant()}" for operator in ("=", "=", "<>", "<>", "<", "<=", ">", ">=")),
        f"{constant()} < v",
        f"v IN ({constant()}, {constant()})",
        f"v NOT IN ({constant()}, {constant()})",
        f"v BETWEEN {constant()} AND {constant()}",
        chance.choice(["v IS NULL", "v IS NOT NULL", "v", f"lower(v) = {constant()}", "v LIKE 'a%'"]),
    ]
    return chance.choice(forms)


def ids(client, sql):
    return {row[0] for row in client.run(sql)}


class Trial:
    """A table in a source and its copy in a target, whose column `v` may have another type."""

    def __init__(self, source, target, name, is_exported):
        self.source, self.target, self.name, self.is_exported = source, target, name, is_exported

    def fill(self, source_type, target_type, values):
        """False if the target cannot hold the values. The source then drops its odd rows."""
        self.source.run(f"CREATE TABLE {self.name} (id integer PRIMARY KEY, v {source_type})")
        self.target.run(f"CREATE TABLE {self.name} (id integer PRIMARY KEY, v {target_type})")
        pool = [*values, "NULL"]
        rows = ", ".join(f"({number}, {pool[number // 2 % len(pool)]})" for number in range(2 * len(pool)))
        self.source.run(f"INSERT INTO {self.name} VALUES {rows}")
        try:
            haulage.import_(self.source.url, self.target.url, table=self.name, workers=1)
        except haulage.HaulageError:
            return False
        self.target.run(f"CREATE TABLE {self.name}_all AS SELECT * FROM {self.name}")
        self.source.run(f"DELETE FROM {self.name} WHERE id % 2 = 1")
        if self.is_exported:
            haulage.export(self.source.url, self.name, table=self.name, workers=1)
        return True

    def picked(self, where):
        """The rows that the source still has, and picks. Each dropped row was the twin of the one before it."""
        if not self.is_exported:
            return ids(self.source, f"SELECT id FROM {self.name} WHERE {where}")
        with duckdb.connect() as judge:
            judge.execute("SET TimeZone = 'UTC'")
            rows = judge.sql(f"SELECT id FROM '{self.name}/**/*.parquet' WHERE {where}").fetchall()
        return {row[0] for row in rows}

    def deleted(self, where):
        """What a sync deletes, or None if it refuses. The target is then put back as it was."""
        before = ids(self.target, f"SELECT id FROM {self.name}")
        origin = self.name if self.is_exported else self.source.url
        try:
            haulage.import_(origin, self.target.url, table=self.name, where=where, mode="sync", workers=1)
        except haulage.HaulageError:
            assert ids(self.target, f"SELECT id FROM {self.name}") == before
            return None
        gone = before - ids(self.target, f"SELECT id FROM {self.name}")
        self.target.run(f"DELETE FROM {self.name}")
        self.target.run(f"INSERT INTO {self.name} SELECT * FROM {self.name}_all")
        return gone


@pytest.mark.parametrize("origin", ["postgres", "mariadb", "sqlite", "export"])
def test_sync_deletes_just_the_rows_that_the_source_dropped_inside_the_filter(database, origin, engine):
    source_engine = "postgres" if origin == "export" else origin
    source, target = (
        database(name, POSTGRES_TYPES if name == "postgres" else None) for name in (source_engine, engine)
    )
    if source_engine == "postgres":
        source.run(f"ALTER DATABASE {source.database.name} SET TimeZone = 'UTC'")
    chance, accepted = random.Random(f"{SEED}{origin} to {engine}"), 0
    for number in range(ROUNDS):
        types, values, constants = FAMILIES[chance.choice(list(FAMILIES))]
        source_type, target_type = chance.choice(types[source_engine]), chance.choice(types[engine])
        trial = Trial(source, target, f"t{number}", origin == "export")
        if not trial.fill(source_type, target_type, values):
            continue
        for _ in range(FILTERS):
            where = random_filter(chance, constants)
            if (gone := trial.deleted(where)) is not None:
                accepted += 1
                expected = {live + 1 for live in trial.picked(where)}
                assert gone == expected, f"{source_type} to {target_type}: {where}"
    assert accepted > 0
