"""Reading MariaDB, on a server whose zone is +09:00."""

import json
import subprocess
import threading
from contextlib import closing, suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pymysql
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import haulage
from haulage import HaulageError, UsageError, export, verify
from haulage.databases import open_database
from haulage.databases.mysql import source as mysql_source
from haulage.databases.mysql import wire
from haulage.databases.url import split_url
from haulage.job.read import Read

from support import haul, mariadb


def rows(url, **options):
    return [tuple(row.values()) for row in haulage.read(url, **options).read_all().to_pylist()]


def scanned(source, label):
    scan = source.scan(source.catalog().table(label))
    return [tuple(row.values()) for batch in scan.batches() for row in batch.to_pylist()]


VALUES = {
    "boolean": ("1", True),
    "tinyint(1)": ("7", 7),
    "bigint unsigned": ("18446744073709551615", 2**64 - 1),
    "int(5) zerofill": ("42", 42),
    "bit(1)": ("b'1'", True),
    "bit(64)": ("x'8000000000000001'", 2**63 + 1),
    "float": ("16777215", 16777215.0),
    "double": ("0.1e0 + 0.2e0", 0.1 + 0.2),
    "decimal(3,0)": ("742", Decimal(742)),
    "decimal(45,5)": ("1" * 40 + ".5", "1" * 40 + ".50000"),
    "enum('a','b')": ("'b'", "b"),
    "varchar(9) CHARACTER SET latin1": ("'€ë '", "€ë "),
    "blob": ("x'00fffb'", b"\0\xff\xfb"),
    "year": ("0", 0),
    "date": ("'0007-05-21'", date(7, 5, 21)),
    "time(2)": ("'23:59:59.25'", time(23, 59, 59, 250000)),
    "time": ("'-30:00:00'", "-30:00:00"),
    "timestamp(6) NULL": ("FROM_UNIXTIME(1940643000.5)", datetime(2031, 7, 1, 3, 30, 0, 500000, UTC)),
    "json": ("'{\"a\": 1.50}'", '{"a": 1.50}'),
    "text": ("x'eda080'", b"\xed\xa0\x80"),
}


@pytest.mark.parametrize("query", [None, "SELECT * FROM t"])
def test_each_type_reaches_parquet_exactly(maria, tmp_path, query):
    columns = ", ".join(f"c{place} {kind}" for place, kind in enumerate(VALUES))
    maria.run(
        f"CREATE TABLE t ({columns}); INSERT INTO t VALUES ({', '.join(sql for sql, _ in VALUES.values())})"
    )
    export(maria.url, tmp_path / "t.parquet", query=query)
    (row,) = pq.read_table(tmp_path / "t.parquet").to_pylist()
    assert dict(zip(VALUES, row.values(), strict=True)) == {
        kind: value for kind, (_, value) in VALUES.items()
    }


def test_zero_dates_are_kept_as_text_and_counted(maria, tmp_path, caplog):
    maria.run(
        "CREATE TABLE t (d date); INSERT INTO t VALUES ('0007-05-21'), ('0000-00-00'), ('2019-00-00'), (NULL)"
    )
    export(maria.url, tmp_path / "out")
    assert pq.read_table(tmp_path / "out/t")["d"].to_pylist() == [
        "0007-05-21",
        "0000-00-00",
        "2019-00-00",
        None,
    ]
    assert "t.d is kept as text, for 2 dates" in caplog.text
    (column,) = json.loads((tmp_path / "out/manifest.json").read_text())["tables"][0]["definition"]["columns"]
    assert (column["source_type"], column["form"]) == ("date", "text")


def test_a_late_misfit_restarts_the_table_in_the_same_snapshot(maria, monkeypatch):
    monkeypatch.setattr(wire, "BATCH_BYTES", 4096)
    maria.run(
        "CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t SELECT seq, SPACE(900) FROM seq_1_to_20000"
    )
    with closing(open_database(Read(source=maria.url))) as source:
        scan = source.scan(source.catalog().table("t"))
        abandoned = scan.batches()
        next(abandoned)
        maria.run("DELETE FROM t WHERE id > 19990")
        assert sum(map(len, scan.batches())) == 20000
        with pytest.raises(HaulageError, match="two results at once"):
            next(abandoned)


def test_rows_are_found_whatever_their_values_hold(maria, monkeypatch):
    """Values that look like packets, at every block size, against the driver's own decoding."""
    maria.run("CREATE TABLE t (id int PRIMARY KEY, a longblob, b longblob)")
    pieces = st.sampled_from(
        [b"\1\0\0\7\0\1\0\0\x08\0", b"\5\0\0\x09\xfe\0\0\2\0", b"\xff", b"\xfb", b"\0" * 300]
    )
    blobs = (
        st.none() | st.lists(pieces | st.binary(max_size=5), max_size=6).map(b"".join) | st.just(b"x" * 70000)
    )

    @settings(max_examples=25)
    @given(st.lists(st.tuples(blobs, blobs), max_size=12), st.sampled_from([64, 333, 1 << 20]))
    def check(pairs, block):
        monkeypatch.setattr(wire, "BATCH_BYTES", block)
        maria.run("DELETE FROM t")
        for place, pair in enumerate(pairs):
            maria.run("INSERT INTO t VALUES (%s, %s, %s)", (place, *pair))
        with closing(open_database(Read(source=maria.url))) as source:
            assert scanned(source, "t") == maria.run("SELECT * FROM t")

    check()


@pytest.mark.parametrize("last", [(8 << 20) - 9, 9 << 20])
def test_a_row_may_fill_or_outgrow_a_packet(maria, last):
    first = 8 << 20
    query = f"SELECT REPEAT('a', {first}) AS a, REPEAT('b', {last}) AS b UNION ALL SELECT 'c', NULL"
    assert rows(maria.url, query=query) == [("a" * first, "b" * last), ("c", None)]


def test_all_tables_show_one_moment_and_cannot_be_emptied(maria):
    maria.run(
        "CREATE TABLE a (n int); CREATE TABLE b (n int); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"
    )
    with closing(open_database(Read(source=maria.url))) as source:
        maria.run("INSERT INTO a VALUES (2); UPDATE b SET n = 2")
        with pytest.raises(pymysql.OperationalError, match="Lock wait timeout"):
            maria.run("TRUNCATE b NOWAIT")
        assert (scanned(source, "a"), scanned(source, "b")) == ([(1,)], [(1,)])


@pytest.mark.parametrize("engine", ["MyISAM", "Aria"])
def test_writers_wait_for_a_table_without_snapshots(maria, engine):
    maria.run(f"CREATE TABLE t (n int) ENGINE = {engine}; INSERT INTO t VALUES (1)")
    with maria.connect(autocommit=True) as other, closing(open_database(Read(source=maria.url))) as source:
        writer = threading.Thread(target=other.cursor().execute, args=["UPDATE t SET n = 2"])
        writer.start()
        while not maria.run(
            "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'"
        ):
            assert writer.is_alive()
        assert scanned(source, "t") == [(1,)]
        source.close()
        writer.join()
    assert maria.run("SELECT n FROM t") == [(2,)]


def test_without_a_snapshot_workers_share_a_table(maria, tmp_path, monkeypatch):
    monkeypatch.setattr(mysql_source, "PART_BYTES", 4096)
    maria.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT seq * 3 FROM seq_1_to_500")
    with closing(open_database(Read(source=maria.url, no_snapshot=True))) as source:
        assert len(source.scan(source.catalog().table("t")).parts) > 2
    export(maria.url, tmp_path / "out", no_snapshot=True, workers=2, where="id > 3")
    assert pq.read_table(tmp_path / "out/t")["id"].to_pylist() == list(range(6, 1501, 3))


def test_a_query_keeps_its_order_and_changes_nothing(maria):
    maria.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    assert rows(maria.url, query="SELECT n, n / 4 AS q FROM t ORDER BY n DESC -- why", where="n > 1") == [
        (3, Decimal("0.75")),
        (2, Decimal("0.5")),
    ]
    assert rows(maria.url, query="WITH w AS (SELECT n FROM t) SELECT n FROM w ORDER BY n DESC LIMIT 1;") == [
        (3,)
    ]
    maria.run("CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM t; RETURN 1; END")
    for query in ("SELECT wipe() AS n", "SELECT 1) AS q; DELETE FROM t; SELECT (1"):
        with pytest.raises(HaulageError, match="READ ONLY|syntax"):
            rows(maria.url, query=query)
    assert len(maria.run("SELECT * FROM t")) == 3


def test_an_error_in_the_middle_of_the_rows_fails_the_export(maria, tmp_path):
    query = "SELECT seq, IF(seq < 9000, 1, EXP(seq)) AS n FROM seq_1_to_9999"
    with pytest.raises(HaulageError, match="out of range"):
        export(maria.url, tmp_path / "out.csv", query=query)
    assert not list(tmp_path.iterdir())


def test_a_value_that_the_server_cuts_fails_the_export(maria):
    with pytest.raises(HaulageError, match="changed a value"):
        rows(maria.url, query="SELECT REPEAT('a', seq * 99999999) AS a FROM seq_1_to_1")


def test_a_time_cut_and_verify(maria, tmp_path):
    maria.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamp NULL, name text); CREATE VIEW v AS SELECT 1 AS n;"
        "INSERT INTO t VALUES (1, '2020-12-31 23:59:59', 'a'), (2, '2021-01-01 00:00:00', 'b')"
    )
    result = export(maria.url, tmp_path / "out", since="2021-01-01T00:00Z", time_columns=["at"])
    assert (result.rows, [item.name for item in result.left_out]) == (1, ["v"])
    assert verify(tmp_path / "out", against=maria.url).ok
    maria.run("UPDATE t SET name = 'b ' WHERE id = 2")
    assert not verify(tmp_path / "out", against=maria.url).ok


def test_a_table_with_a_hidden_column_is_refused_and_no_password_shows(maria, tmp_path):
    user, password = f"u{maria.name}", "sé/cr@t#9"
    maria.run(
        f"CREATE TABLE t (a int, b int); CREATE USER {user}@localhost IDENTIFIED BY '{password}';"
        f"GRANT SELECT (a) ON t TO {user}@localhost"
    )
    with pytest.raises(HaulageError, match="Grant SELECT"):
        export(maria.url_as(user, password), tmp_path / "out")
    failed = haul("inspect", maria.url_as(user, password + "x"))
    assert "Access denied" in failed.stderr
    assert "cr@t" not in failed.stderr + failed.stdout


@pytest.mark.parametrize(
    ("ending", "message"),
    [("?ssl_mode=required", "SSL is required"), ("?sslmode=required", "did you mean 'ssl_mode'")],
)
def test_a_wish_for_encryption_is_never_ignored(maria, ending, message):
    with pytest.raises(HaulageError, match=message):
        rows(maria.url + ending)


def test_a_url_needs_a_database(maria):
    with pytest.raises(UsageError, match="names no database"):
        rows(maria.url.rpartition("/")[0])


def test_rows_travel_encrypted_to_a_server_that_is_checked(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with mariadb.running_server(ssl_key=key, ssl_cert=certificate, **mariadb.QUICK) as port:
        url = mariadb.Database(port).url
        given = [{"id": n, "text": "x" * n} for n in range(3000)]
        haulage.import_(given, f"{url}?ssl_ca={certificate}", table="t", key="id")
        assert haulage.read(url).read_all().to_pylist() == given
        cipher = "SELECT variable_value AS v FROM information_schema.session_status WHERE variable_name = 'ssl_cipher'"
        assert rows(url, query=cipher) != [("",)]
        with pytest.raises(HaulageError, match="certificate verify failed"):
            rows(f"{url}?ssl_mode=verify_ca")


def test_a_port_out_of_range_is_not_taken_for_another():
    with pytest.raises(HaulageError, match="99999 is no port"):
        split_url("mysql://reader@db.invalid:99999/shop")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE p EXCHANGE PARTITION high WITH TABLE other",
        "ALTER TABLE p TRUNCATE PARTITION high",
        "TRUNCATE p",
        "RENAME TABLE p TO x, other TO p",
        "ALTER TABLE p ENGINE = MyISAM",
        "CREATE OR REPLACE VIEW of_p AS SELECT * FROM other",
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {"tables": ("p", "plain")},
        {"tables": ("of_p", "plain")},
        {"query": "SELECT * FROM of_p"},
        {"tables": ("plain",), "where": "id IN (SELECT id FROM of_p)"},
    ],
)
def test_ddl_waits_for_the_read(maria, options, change):
    maria.run(
        """CREATE TABLE plain (id int); INSERT INTO plain VALUES (1), (20); CREATE TABLE other (id int);
        CREATE TABLE p (id int) PARTITION BY RANGE (id)
            (PARTITION low VALUES LESS THAN (9), PARTITION high VALUES LESS THAN (99));
        INSERT INTO p VALUES (1), (20); INSERT INTO other VALUES (30); CREATE VIEW of_p AS SELECT * FROM p"""
    )
    with closing(open_database(Read(source=maria.url, **options))) as source:
        with suppress(pymysql.OperationalError):
            maria.run(f"SET STATEMENT lock_wait_timeout = 0 FOR {change}")
        scan = source.scan(source.catalog().tables[0], options.get("where"))
        assert [value for batch in scan.batches() for value in batch["id"].to_pylist()] == [1, 20]


def test_a_view_over_a_table_without_snapshots_keeps_writers_out_while_it_can(maria):
    maria.run(
        """CREATE TABLE t (id int) ENGINE = MyISAM; CREATE TABLE id LIKE t; CREATE VIEW near AS SELECT * FROM t;
        CREATE VIEW far AS SELECT * FROM near; SET lock_wait_timeout = 0"""
    )
    with closing(open_database(Read(source=maria.url, tables=("far",)))) as source:
        maria.run("INSERT INTO id VALUES (1)")
        with pytest.raises(pymysql.OperationalError, match="Lock wait timeout"):
            maria.run("INSERT INTO t VALUES (1)")
        maria.run(f"KILL {source._keeper.driver.thread_id()}")
        with pytest.raises(HaulageError, match="reading far: .*onnection"):
            list(source.scan(source.catalog().tables[0]).batches())
    maria.run("SET lock_wait_timeout = DEFAULT")  # the server may still be closing the source's connections


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT n FROM t ORDER /* by what */ BY n DESC # limit 1", [3, 2, 1]),
        ("SELECT n AS ties FROM t ORDER BY -ties, ties", [3, 2, 1]),
        ("SELECT n FROM t WHERE 'it\\'s' <> '' ORDER BY n DESC", [3, 2, 1]),
        ("SELECT n FROM t WHERE n > (SELECT n FROM t ORDER BY n LIMIT 1) ORDER BY n DESC", [3, 2]),
        ("SELECT n FROM t ORDER BY n DESC LIMIT 1, 1 # why", [2]),
        ("SELECT n FROM t ORDER BY n DESC OFFSET 1 ROWS", [2, 1]),
        ("SELECT n FROM t ORDER BY n DESC FETCH FIRST 2 ROWS WITH TIES", [3, 2]),
        ("(SELECT n FROM t ORDER BY n DESC LIMIT 2)", [3, 2]),
    ],
)
def test_a_query_keeps_its_order_and_its_limit(maria, query, expected):
    maria.run("CREATE TABLE t (n int); INSERT INTO t VALUES (2), (1), (3)")
    assert [row[0] for row in rows(maria.url, query=query)] == expected
