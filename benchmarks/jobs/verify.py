"""Verifying and inspecting exports of awkward shapes. The aim is to be no slower than the peer."""

import json

from harness import Comparison, attach, job
from jobs.corners import TABLES, filled

SHAPES = {name: description for name, (description, _, _) in TABLES.items()} | {
    "tables": "500 small tables",
    "keys": "50,000 partitions",
    "100": "100 rows",
}
CHANGES = {"none": "false", "few": "n <= 3", "all": "true"}
_ROWS = "SELECT n, n % {keys} AS k, md5(n::text) AS body FROM generate_series(1, {rows}) n"


def exported(bench, shape):
    """A database, and the names of its tables, which are exported to `out`."""
    if shape in TABLES:
        database, tables = filled(bench, shape), ["t"]
    else:
        keys = round(50_000 * bench.scale)
        rows = _ROWS.format(keys=keys, rows={"tables": 200, "keys": 40 * keys, "100": 100}[shape])
        database, tables = bench.new_database(), [f"t{n}" for n in range(500 if shape == "tables" else 1)]
        database.run("; ".join(f"CREATE TABLE {table} AS {rows}" for table in tables))
    bench.haul("export", database.url, "out", *(["--path", "t0/{k}"] if shape == "keys" else []))
    return database, tables


def files_of(table):
    return f"FROM 'out/{table}/**/*.parquet'"


def checks_of(shape):
    @job(f"V-{shape}", f"{SHAPES[shape]}: verify the files", 1)
    def alone(bench):
        exported(bench, shape)
        peer = bench.run(["sh", "-c", "cd out && sha256sum --quiet -c SHA256SUMS"])
        return Comparison(bench.haul("verify", "out"), peer, "sha256sum")

    @job(f"V-{shape}-inspect", f"{SHAPES[shape]}: count and show an export's tables", 1)
    def inspect(bench):
        _, tables = exported(bench, shape)
        looks = (f"SELECT count(*) {files_of(table)}; {files_of(table)} LIMIT 5" for table in tables)
        return Comparison(bench.haul("inspect", "out"), bench.duckdb("; ".join(looks)))

    for flag in ("against", "loaded"):
        for share in CHANGES:
            rows_of(shape, flag, share)


def rows_of(shape, flag, share):
    @job(
        f"V-{shape}-{flag}-{share}", f"{SHAPES[shape]}: verify --{flag}, with {share} of the rows changed", 1
    )
    def compare(bench):
        database, tables = exported(bench, shape)
        database.run("; ".join(f"UPDATE {table} SET n = -n WHERE {CHANGES[share]}" for table in tables))
        database.run("VACUUM (ANALYZE, FREEZE)")
        ours = bench.haul(
            "verify", "out", f"--{flag}", database.url, "--json", exit_code=3 * (share != "none")
        )
        sides = [(files_of(table), f"FROM pg.{table}") for table in tables]
        sides += [pair[::-1] for pair in sides] if flag == "against" else []
        counts = (f"INSERT INTO d SELECT count(*) FROM ({a} EXCEPT ALL {b});" for a, b in sides)
        sql = f"{attach(database.url)} CREATE TABLE d (n BIGINT); {''.join(counts)} SELECT sum(n) FROM d"
        peer = bench.duckdb(sql, "postgres_scanner")
        found = sum(table["missing"] + table["extra"] for table in json.loads(ours.output)["tables"])
        if found != int(peer.output):
            raise RuntimeError(f"Haulage found {found} rows that differ, and DuckDB {peer.output}")
        return Comparison(ours, peer)


for name in SHAPES:
    checks_of(name)
