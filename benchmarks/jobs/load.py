"""Imports."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

from harness import PEER_FOLDER, Comparison, attach, job

from support.postgres import find_binaries

BY_POINT_AND_MONTH = ["--path", "history/{point}/{ts:%Y-%m}.parquet", "--order-by", "ts"]
HISTORY = """CREATE TABLE history (
    point text NOT NULL, ts timestamptz NOT NULL, value float8, value_text text,
    value_bool boolean, unit text, label text, quality smallint, PRIMARY KEY (point, ts)
)"""
ORDERS = """CREATE TABLE orders (
    id bigint PRIMARY KEY, ref uuid NOT NULL, customer_id integer NOT NULL, country text NOT NULL,
    status text NOT NULL, amount numeric(12, 2), weight float8, paid boolean, due date,
    created_at timestamptz NOT NULL, note text, attrs jsonb
)"""


def history_files(bench):
    export = bench.input("history-by-month", "history", *BY_POINT_AND_MONTH)
    return export, f"read_parquet('{export}/**/*.parquet', hive_partitioning = false)"


def same_table(bench, table, *databases):
    digest = f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {table} t"
    bench.source(table)
    if len(digests := {database.run(digest)[0] for database in (bench.database, *databases)}) > 1:
        raise RuntimeError(f"the loaded tables differ from the source: {digests}")


def timed_alone(database, run):
    """Nobody pays for another's dirty pages, or for the vacuum that follows a load."""
    database.run("CHECKPOINT")
    measured = run()
    database.run("VACUUM")
    return measured


@job("F", "import A into a fresh database, with its primary key", 2)
def fresh(bench):
    export, files = history_files(bench)
    mine, theirs = bench.new_database(), bench.new_database()
    ours = timed_alone(mine, lambda: bench.haul("import", export, mine.url))
    theirs.run(HISTORY)
    sql = f"{attach(theirs.url, '')} INSERT INTO pg.history FROM {files}"
    peer = timed_alone(theirs, lambda: bench.duckdb(sql, "postgres_scanner"))
    same_table(bench, "history", mine, theirs)
    return Comparison(ours, peer)


@job("G", "import A again, adding nothing, against staging and ON CONFLICT DO NOTHING", 5)
def again(bench):
    export, files = history_files(bench)
    database = bench.new_database()
    timed_alone(database, lambda: bench.haul("import", export, database.url))
    ours = timed_alone(database, lambda: bench.haul("import", export, database.url, "--json"))
    database.run("CREATE UNLOGGED TABLE stage (LIKE history)")
    sql = f"""{attach(database.url, "")} INSERT INTO pg.stage FROM {files};
        CALL postgres_execute('pg', 'INSERT INTO history SELECT * FROM stage ON CONFLICT DO NOTHING')"""
    peer = bench.duckdb(sql, "postgres_scanner")
    counts = json.loads(ours.output)
    if counts["unchanged"] != counts["rows"]:
        raise RuntimeError(f"the second import changed something: {ours.output}")
    same_table(bench, "history", database)
    return Comparison(ours, peer)


@job("I", "orders as CSV to a keyed PostgreSQL table", 1.2)
def csv(bench):
    file = bench.input("orders.csv", "orders")
    mine, theirs = bench.new_database(), bench.new_database()
    for database in (mine, theirs):
        database.run(ORDERS)
    ours = timed_alone(mine, lambda: bench.haul("import", file, mine.url))
    command = [find_binaries() / "psql", "-X", theirs.url, "-c", f"\\copy orders FROM '{file}' CSV HEADER"]
    peer = timed_alone(theirs, lambda: bench.run(command))
    same_table(bench, "orders", mine, theirs)
    return Comparison(ours, peer, "psql")


@job("J", "a million JSON lines to SQLite", 6)
def json_lines(bench):
    rows = round(1_000_000 * bench.scale)
    file = bench.input("lines.jsonl", "orders", "--where", f"id <= {rows}")
    ours = bench.haul("import", file, "ours.sqlite")
    peer = bench.run([sqlite_utils(), "insert", "peer.sqlite", "lines", file, "--nl", "--silent"])
    summary = "SELECT count(*), sum(id), sum(round(amount * 100)), count(note), max(ref), sum(attrs ->> 'items') FROM lines"
    same_in_sqlite(bench, summary)
    return Comparison(ours, peer, "sqlite-utils")


def same_in_sqlite(bench, summary):
    found = set()
    for name in ("ours.sqlite", "peer.sqlite"):
        with closing(sqlite3.connect(bench.folder / name)) as connection:
            found.add(connection.execute(summary).fetchone())
    if len(found) > 1:
        raise RuntimeError(f"the two sides hold different rows: {found}")


def sqlite_utils():
    folder = PEER_FOLDER.with_name("sqlite-utils")
    if not (folder / "bin/sqlite-utils").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-qq", "sqlite-utils"], check=True)
    return folder / "bin/sqlite-utils"


def merge(mode, name, every):
    @job(f"Z-{mode}-{name}", f"{mode} orders, one row in {every} changed, against staging and ON CONFLICT", 1)
    def run(bench):
        export = bench.input("orders", "orders")
        mine, theirs = bench.new_database(), bench.new_database()
        strays = f"UPDATE orders SET id = -id WHERE id % {every * 10} = 1;" * (mode == "sync")
        for database in (mine, theirs):
            bench.haul("import", export, database.url)
            database.run(
                f"{strays} UPDATE orders SET status = 'lost' WHERE id % {every} = 0; "
                f"DELETE FROM orders WHERE id % {every * 10} = 3"
            )
            database.run("VACUUM ANALYZE")
        ours = timed_alone(mine, lambda: bench.haul("import", export, mine.url, "--mode", mode))
        names = [line.split()[0] for line in ORDERS.replace("12, 2", "").partition("(")[2].split(",")]
        old, new = (", ".join(f"{side}.{name}" for name in names) for side in ("orders", "excluded"))
        statements = [
            f"INSERT INTO orders TABLE stage ON CONFLICT (id) DO UPDATE SET ({', '.join(names)}) = ({new}) "
            f"WHERE ({old}) IS DISTINCT FROM ({new})",
            *["DELETE FROM orders o WHERE NOT EXISTS (SELECT FROM stage WHERE id = o.id)"] * (mode == "sync"),
        ]
        theirs.run("CREATE UNLOGGED TABLE stage (LIKE orders)")
        sql = f"""{attach(theirs.url, "")} INSERT INTO pg.stage FROM '{export}/orders/*.parquet';
            CALL postgres_execute('pg', 'ANALYZE stage (id); {"; ".join(statements)}')"""
        peer = timed_alone(theirs, lambda: bench.duckdb(sql, "postgres_scanner"))
        same_table(bench, "orders", mine, theirs)
        return Comparison(ours, peer)


for mode in ("upsert", "sync"):
    merge(mode, "few", 1000)
    merge(mode, "many", 2)


def small_tables(bench):
    database = bench.new_database()
    rows = "SELECT n, md5(n::text) AS body, now() AS at FROM generate_series(1, 200) n"
    names = [f"t{number}" for number in range(round(500 * bench.scale))]
    database.run("; ".join(f"CREATE TABLE {name} AS {rows}" for name in names))
    bench.haul("export", database.url, "out")
    return names, "SELECT count(*), max(body) FROM ({}) t".format(
        " UNION ALL ".join(f"SELECT * FROM {n}" for n in names)
    )


@job("Y-tables", "500 small tables, from Parquet to PostgreSQL", 1)
def tables_to_postgres(bench):
    names, summary = small_tables(bench)
    mine, theirs = bench.new_database(), bench.new_database()
    ours = bench.haul("import", "out", mine.url)
    copies = "; ".join(f"CREATE TABLE pg.{name} AS FROM 'out/{name}/*.parquet'" for name in names)
    peer = bench.duckdb(attach(theirs.url, "") + copies, "postgres_scanner")
    if mine.run(summary) != theirs.run(summary):
        raise RuntimeError("the two sides hold different rows")
    return Comparison(ours, peer)


_SQLITE_BY_HAND = """
import os, sqlite3, pyarrow.parquet as pq
with sqlite3.connect("peer.sqlite") as database:
    database.execute("BEGIN")
    for name in next(os.walk("out"))[1]:
        table = pq.ParquetFile(f"out/{name}/part-00000.parquet").read()
        columns = [(c.cast("string") if "time" in str(c.type) else c).to_pylist() for c in table.columns]
        database.execute(f"CREATE TABLE {name} ({', '.join(table.column_names)})")
        database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", zip(*columns))
"""


@job("Y-tables-sqlite", "500 small tables, from Parquet to SQLite", 1)
def tables_to_sqlite(bench):
    _, summary = small_tables(bench)
    ours, peer = (
        bench.haul("import", "out", "ours.sqlite"),
        bench.run([sys.executable, "-c", _SQLITE_BY_HAND]),
    )
    same_in_sqlite(bench, summary)
    return Comparison(ours, peer, "sqlite3 and pyarrow")
