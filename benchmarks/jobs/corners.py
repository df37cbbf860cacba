"""Shapes of data unlike history and orders. The aim is to be no slower than the peer."""

import sqlite3
import sys
from contextlib import closing
from itertools import product

from harness import Comparison, attach, job, same_rows

from support import duck

PARQUET = "read_parquet('{}/**/*.parquet', hive_partitioning = false, union_by_name = true)"
KINDS = [
    "n * {0}",
    "n / {0}.5::float8",
    "'v' || n % {0}",
    "date '2020-01-01' + n % {0}",
    "nullif(n % {0}, 1)",
]
TABLES = {
    "wide": ("300 columns", 100_000, ", ".join(f"{KINDS[c % 5].format(c + 2)} AS c{c}" for c in range(300))),
    "text": (
        "4 kB of text in each row",
        200_000,
        "(SELECT string_agg(md5((n + k)::text), ' ') FROM generate_series(1, 120) k) AS body",
    ),
    "blobs": (
        "1 MB blobs",
        500,
        "(SELECT string_agg(sha512((n * 99999 + k)::text::bytea), '') FROM generate_series(1, 16000) k) AS body",
    ),
    "deep": (
        "JSON 40 levels deep",
        500_000,
        """(repeat('{"a": [', 20) || n || repeat(']}', 20))::jsonb AS body""",
    ),
}


def filled(bench, name):
    _, rows, columns = TABLES[name]
    database = bench.new_database()
    database.run(
        f"CREATE TABLE t AS SELECT n, {columns} FROM generate_series(1, {max(1, round(rows * bench.scale))}) n"
    )
    database.run("VACUUM (ANALYZE, FREEZE) t")
    return database


def same_parquet(bench, ours, peer, columns):
    same_rows(columns, *(PARQUET.format(bench.folder / side) for side in ("ours", "peer")))
    return Comparison(ours, peer)


def out_and_back(name):
    @job(f"X-{name}", f"{TABLES[name][0]}, from PostgreSQL to Parquet", 1)
    def export(bench):
        url = filled(bench, name).url
        ours = bench.haul("export", url, "ours")
        (bench.folder / "peer").mkdir()
        peer = bench.duckdb(
            f"{attach(url)} COPY pg.t TO 'peer/t.parquet' (COMPRESSION zstd)", "postgres_scanner"
        )
        return same_parquet(
            bench, ours, peer, "n, c0, c1, c297, c298, c299" if name == "wide" else "n, body::VARCHAR"
        )

    @job(f"Y-{name}", f"{TABLES[name][0]}, from Parquet to PostgreSQL", 1)
    def restore(bench):
        source = filled(bench, name)
        bench.haul("export", source.url, "out")
        targets = bench.new_database(), bench.new_database()
        ours = bench.haul("import", "out", targets[0].url)
        body = {"deep": "jsonb"}.get(name)
        targets[1].run("CREATE TABLE t (n int, body jsonb)" if body else "SELECT")
        verb = "INSERT INTO pg.t" if body else "CREATE TABLE pg.t AS"
        peer = bench.duckdb(f"{attach(targets[1].url, '')} {verb} FROM 'out/t/*.parquet'", "postgres_scanner")
        digests = {
            tuple(each.run("SELECT count(*), sum(hashtext(t::text)) FROM t")) for each in (source, *targets)
        }
        if len(digests) > 1:
            raise RuntimeError(f"the databases hold different rows: {digests}")
        return Comparison(ours, peer)


for table in TABLES:
    out_and_back(table)


@job("X-tables", "500 small tables, from PostgreSQL to Parquet", 1)
def many_tables(bench):
    database = bench.new_database()
    rows = "SELECT n, md5(n::text) AS body, now() AS at FROM generate_series(1, 200) n"
    database.run("; ".join(f"CREATE TABLE t{number} AS {rows}" for number in range(500)))
    ours = bench.haul("export", database.url, "ours")
    (bench.folder / "peer").mkdir()
    copies = "; ".join(
        f"COPY pg.t{number} TO 'peer/t{number}.parquet' (COMPRESSION zstd)" for number in range(500)
    )
    return same_parquet(
        bench, ours, bench.duckdb(attach(database.url) + copies, "postgres_scanner"), "n, body"
    )


@job("X-files", "10,000 small CSV files to Parquet", 1)
def many_files(bench):
    (bench.folder / "in").mkdir()
    for number in range(10_000):
        lines = (f"{number * 20 + n},item {n},{n / 4}\n" for n in range(20))
        (bench.folder / f"in/day-{number}.csv").write_text("n,body,price\n" + "".join(lines))
    ours = bench.haul("export", "in/*.csv", "ours")
    (bench.folder / "peer").mkdir()
    peer = bench.duckdb("COPY (FROM 'in/*.csv') TO 'peer/t.parquet' (COMPRESSION zstd)")
    return same_parquet(bench, ours, peer, "n, body, price::DOUBLE")


def repartition(bench, key, rows):
    shuffled = f"SELECT hash(range) % 1000000007 AS n, md5(range::VARCHAR) AS body FROM range({round(rows * bench.scale)})"
    duck(f"COPY (SELECT {key} AS k, * FROM ({shuffled})) TO '{bench.folder}/in.parquet'")
    ours = bench.haul("export", "in.parquet", "ours", "--partition-by", "k", "--order-by", "n")
    options = "FORMAT parquet, COMPRESSION zstd, PARTITION_BY (k), WRITE_PARTITION_COLUMNS, ORDER_BY (n)"
    result = same_parquet(
        bench, ours, bench.duckdb(f"COPY (FROM 'in.parquet') TO 'peer' ({options})"), "k, n, body"
    )
    result.notes.append(f"the peer wrote {len(list(bench.folder.glob('peer/*/*'))):,} files, unsynced")
    return result


@job("X-keys", "50,000 ordered partitions, from Parquet", 1)
def many_partitions(bench):
    return repartition(bench, f"n % {round(50_000 * bench.scale)}", 2_000_000)


@job("X-skew", "one partition with nine tenths of 10 million shuffled rows, to be sorted", 1)
def skewed(bench):
    return repartition(bench, "CASE WHEN n % 10 > 0 THEN 0 ELSE n % 97 END", 10_000_000)


@job("X-100", "100 rows from PostgreSQL to Parquet: start-up alone")
def tiny(bench):
    database = bench.new_database()
    database.run("CREATE TABLE t AS SELECT n, md5(n::text) AS body FROM generate_series(1, 100) n")
    ours = bench.haul("export", database.url, "ours")
    (bench.folder / "peer").mkdir()
    peer = bench.duckdb(f"{attach(database.url)} COPY pg.t TO 'peer/t.parquet'", "postgres_scanner")
    return same_parquet(bench, ours, peer, "n, body")


def converted(name):
    @job(f"X-{name}", f"orders from {name.upper()} to Parquet, typed from the whole file", 1)
    def convert(bench):
        file = bench.input(f"orders.{name}", "orders")
        ours = bench.haul("export", file, "ours")
        (bench.folder / "peer").mkdir()
        reader = "read_csv" if name == "csv" else "read_json"
        peer = bench.duckdb(
            f"COPY (FROM {reader}('{file}', sample_size = -1)) TO 'peer/t.parquet' (COMPRESSION zstd)"
        )
        return same_parquet(bench, ours, peer, "id::BIGINT, country, weight::DOUBLE, note")


for extension in ("csv", "jsonl"):
    converted(extension)

_SQLITE_BY_HAND = """
import sqlite3, pyarrow as pa, pyarrow.parquet as pq
cursor, writer = sqlite3.connect("in.db").execute("SELECT * FROM t"), None
while rows := cursor.fetchmany(100_000):
    table = pa.table(list(zip(*rows)), [column[0] for column in cursor.description])
    writer = writer or pq.ParquetWriter("peer/t.parquet", table.schema, compression="zstd")
    writer.write_table(table)
writer.close()
"""


@job("X-sqlite", "2 million rows from SQLite to Parquet", 1)
def from_sqlite(bench):
    with closing(sqlite3.connect(bench.folder / "in.db")) as database, database:
        database.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, body TEXT, price REAL, kind TEXT, k INT)")
        rows = (
            (n, f"item {n * 7919}", n / 7, "abc"[n % 3], n % 1000)
            for n in range(round(2_000_000 * bench.scale))
        )
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    ours = bench.haul("export", "in.db", "ours")
    (bench.folder / "peer").mkdir()
    result = same_parquet(
        bench, ours, bench.run([sys.executable, "-c", _SQLITE_BY_HAND]), "n, body, price, kind, k"
    )
    result.peer_name = "sqlite3 and pyarrow"
    return result


def to_text(table, extension):
    @job(f"T-{table}-{extension}", f"{table} from Parquet to uncompressed {extension.upper()}", 1)
    def convert(bench):
        if table == "orders":
            file, columns = bench.input("orders.parquet", "orders"), "id::BIGINT, weight::DOUBLE, note"
        else:
            file, columns = bench.folder / "in.parquet", "n::INT, c296::DOUBLE, c297"
            bench.haul("export", filled(bench, table).url, file)
        ours = bench.haul("export", file, f"ours.{extension}")
        peer = bench.duckdb(f"COPY (FROM '{file}') TO 'peer.{extension}'")
        same_rows(columns, *(f"'{bench.folder}/{side}.{extension}'" for side in ("ours", "peer")))
        return Comparison(ours, peer)


for table, extension in product(("orders", "wide"), ("csv", "jsonl")):
    to_text(table, extension)
