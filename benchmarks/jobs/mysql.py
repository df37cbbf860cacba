"""MariaDB, beside its own dump and restore."""

import atexit
import functools
from contextlib import ExitStack

from harness import Comparison, job, size

from support import mariadb

PEER = "mariadb-dump"
CLIENT = "--no-defaults --default-character-set=utf8mb4 -h 127.0.0.1 -u root -P {port}"
SETTINGS = {"innodb_buffer_pool_size": "4G", "innodb_log_file_size": "2G"}
ORDERS = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, ref char(36) NOT NULL, customer_id int NOT NULL, country char(2) NOT NULL,
    status varchar(20) NOT NULL, amount decimal(12, 2), weight double, paid boolean, due date,
    created_at timestamp(6) NOT NULL, note text, attrs json);
INSERT INTO orders
SELECT id, INSERT(INSERT(INSERT(INSERT(MD5(id), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-'),
       noise MOD 20000, CHAR(65 + noise MOD 24, 66 + noise MOD 24),
       ELT(1 + noise MOD 4, 'new', 'packed', 'shipped', 'returned'), noise MOD 1000000 / 100, noise MOD 99991 / 7e0,
       noise MOD 3 > 0, '2024-01-01' + INTERVAL noise MOD 900 DAY, '2024-01-01' + INTERVAL id * 21123457 MICROSECOND,
       IF(noise MOD 5, CONCAT('Leave at "door" ', noise MOD 977, ', Zoë ', LEFT(MD5(noise), noise MOD 32)), NULL),
       JSON_OBJECT('channel', ELT(1 + noise MOD 3, 'web', 'app', 'shop'), 'items', noise MOD 9)
FROM (SELECT seq AS id, CRC32(seq) AS noise FROM seq_1_to_{rows}) AS numbered;
ANALYZE TABLE orders
"""


_KINDS = {
    "bigint": "seq * {0}",
    "double": "seq / {0}.5e0",
    "varchar(12)": "CONCAT('v', seq MOD {0})",
    "date": "DATE '2020-01-01' + INTERVAL seq MOD {0} DAY",
    "int": "NULLIF(seq MOD {0}, 1)",
}
_WIDE = list(enumerate(list(_KINDS) * 60))
_PIECES = "(SELECT GROUP_CONCAT({} SEPARATOR '{}') FROM seq_1_to_{} AS k WHERE k.seq + n.seq > 0)"


def table(name, columns, values):
    definition = f"CREATE TABLE {name} (n int PRIMARY KEY, {columns})"
    return f"{definition}; INSERT INTO {name} SELECT seq, {values} FROM seq_1_to_{{rows}} AS n"


# By what follows M1 and M2 in a job's name: a description, rows, the SQL that makes them, and the target.
SHAPES = {
    "": ("orders", 3_000_000, ORDERS, 2),
    "-wide": (
        "300 columns",
        100_000,
        table(
            "t",
            ", ".join(f"c{n} {kind}" for n, kind in _WIDE),
            ", ".join(_KINDS[kind].format(n + 2) for n, kind in _WIDE),
        ),
        1,
    ),
    "-text": (
        "4 kB of text in each row",
        100_000,
        table("t", "body text", _PIECES.format("MD5(n.seq * 200 + k.seq)", " ", 120)),
        1,
    ),
    "-blobs": (
        "1 MB blobs",
        500,
        table("t", "body longblob", _PIECES.format("RANDOM_BYTES(1000)", "", 1000)),
        1,
    ),
    "-tables": (
        "500 small tables",
        200,
        "; ".join(table(f"t{n}", "body char(32), at datetime(6)", "MD5(seq), NOW(6)") for n in range(500)),
        1,
    ),
}


@functools.cache
def server():
    running = ExitStack()
    atexit.register(running.close)
    return running.enter_context(mariadb.running_server(**SETTINGS))


@functools.cache
def source(shape, scale):
    _, rows, sql, _ = SHAPES[shape]
    database = mariadb.Database(server())
    database.run(sql.format(rows=round(rows * scale)))
    return database


def pipeline(bench, command):
    return bench.run(["bash", "-o", "pipefail", "-c", command])


def dump(bench, database):
    client = CLIENT.format(port=database.port)
    return pipeline(bench, f"mariadb-dump {client} --single-transaction {database.name} | gzip > peer.sql.gz")


def checksums(database):
    names = ", ".join(name for (name,) in database.run("SHOW TABLES"))
    return tuple(checksum for _, checksum in database.run(f"CHECKSUM TABLE {names}"))


def export(shape, bench):
    database = source(shape, bench.scale)
    ours, peer = bench.haul("export", database.url, "ours"), dump(bench, database)
    bench.haul("verify", "ours", "--against", database.url)
    return Comparison(ours, peer, PEER, size(bench.folder / "ours"), size(bench.folder / "peer.sql.gz"))


def restore(shape, bench):
    database = source(shape, bench.scale)
    bench.haul("export", database.url, "ours")
    dump(bench, database)
    first, second = mariadb.Database(database.port), mariadb.Database(database.port)
    ours = bench.haul("import", "ours", first.url)
    peer = pipeline(
        bench, f"gunzip < peer.sql.gz | mariadb {CLIENT.format(port=database.port)} {second.name}"
    )
    if len(set(map(checksums, (database, first, second)))) > 1:
        raise RuntimeError("the restored tables hold different rows")
    first.drop()
    second.drop()
    return Comparison(ours, peer, "mariadb")


for suffix, (what, _, _, target) in SHAPES.items():
    job(f"M1{suffix}", f"{what} from MariaDB to an export", target)(functools.partial(export, suffix))
    job(f"M2{suffix}", f"that export of {what} into a fresh MariaDB database", target)(
        functools.partial(restore, suffix)
    )
