"""Documents."""

import os
import sqlite3
import sys
from contextlib import closing

from harness import Comparison, attach, job

CONTENT = "SELECT count(DISTINCT uri), sum(hashtextextended(doc::text, 0)) FROM documents"


@job("H", "orders as JSON Lines to PostgreSQL documents, keyed by URI", 2)
def documents(bench):
    """The peer fills the same table as Haulage makes. Its time for jsonb, which costs more, is a note."""
    file = bench.input("orders.jsonl", "orders")
    rows = f"SELECT md5(json)::UUID || '.json', json FROM read_ndjson_objects('{file}')"

    def by_peer(doc_type):
        database = bench.new_database()
        database.run(f'CREATE TABLE documents (uri text COLLATE "C" PRIMARY KEY, doc {doc_type} NOT NULL)')
        sql = f"{attach(database.url, '')} INSERT INTO pg.documents {rows}"
        return database, bench.duckdb(sql, "postgres_scanner")

    our_database = bench.new_database()
    ours = bench.haul("import", file, our_database.url, "--documents")
    peer_database, peer = by_peer("json")
    if our_database.run(CONTENT) != peer_database.run(CONTENT):
        raise RuntimeError("the two sides hold different documents")
    return Comparison(ours, peer, notes=[f"DuckDB into jsonb: {by_peer('jsonb')[1].seconds:.2f} s"])


# Neither script keeps equal records apart, or checks the whole input before it writes.
_BY_HAND = """
import hashlib, msgspec, os, sqlite3, sys
def documents():
    for line in open(sys.argv[1], "rb"):
        msgspec.json.decode(line := line.rstrip(), type=msgspec.Raw)
        yield hashlib.sha256(line).hexdigest()[:36] + ".json", line
"""
_INTO_SQLITE = """
with sqlite3.connect("peer.db") as database:
    database.execute("PRAGMA cache_size = -64000")
    database.execute("CREATE TABLE documents (uri TEXT PRIMARY KEY, doc TEXT)")
    database.executemany("INSERT INTO documents VALUES (?, CAST(? AS TEXT))", documents())
"""
_INTO_A_FOLDER = """
os.mkdir("peer")
for uri, line in documents():
    with open("peer/" + uri, "wb") as file:
        file.write(line)
os.sync()
"""


def beside_a_script(bench, rows, target, script):
    file = bench.input(f"orders-{rows}.jsonl", "orders", "--limit", round(rows * bench.scale))
    ours = bench.haul("import", file, target, "--documents")
    return Comparison(ours, bench.run([sys.executable, "-c", _BY_HAND + script, file]), "a Python script")


@job("H-sqlite", "a million JSON lines to SQLite documents", 1)
def into_sqlite(bench):
    result = beside_a_script(bench, 1_000_000, "ours.db", _INTO_SQLITE)
    with closing(sqlite3.connect(bench.folder / "ours.db")) as database:
        database.execute("ATTACH ? AS peer", [str(bench.folder / "peer.db")])
        sums = "SELECT count(*), sum(length(doc)) FROM {}.documents"
        if database.execute(f"{sums.format('main')} EXCEPT {sums.format('peer')}").fetchall():
            raise RuntimeError("the two sides hold different documents")
    return result


@job("H-folder", "100,000 JSON lines to a folder of documents", 1)
def into_folder(bench):
    result = beside_a_script(bench, 100_000, "ours", _INTO_A_FOLDER)
    ours, peer = (
        sorted(f.stat().st_size for f in os.scandir(bench.folder / side)) for side in ("ours", "peer")
    )
    if ours != peer:
        raise RuntimeError("the two sides hold different documents")
    return result
