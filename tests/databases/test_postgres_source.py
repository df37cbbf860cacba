"""PostgreSQL as a source, judged by psycopg and DuckDB."""

import json
import threading
import time
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import haulage
from haulage.databases.postgres import source, split
from haulage.job.read import Read
from haulage.progress import Progress

from support import duck, haul


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(split, "PART_BYTES", 64 << 10)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def column(folder, table, name):
    return pq.read_table(folder / table / "part-00000.parquet")[name].to_pylist()


def ids(folder, table):
    return sorted(column(folder, table, "id"))


class When(Progress):
    """Does something once, when the export reaches a stage."""

    def __init__(self, label, action):
        self.label, self.action = label, action

    def stage(self, label, rows):
        if label == self.label:
            self.action()


NATIVE = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "7"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "float8": ["1e-320", "-0", "Infinity", "0.1"],
    "numeric(12,2)": ["-9999999999.99", "0", "0.01", "10000"],
    "numeric(18,0)": ["999999999999999999", "-1"],
    "numeric(18,17)": ["9.99999999999999999", "0.00000000000000001"],
    "numeric(3,-2)": ["12300", "-100"],
    "numeric(38,28)": ["0.7000000000000000000000000009", "-1"],
    "text": ["", "Zoë 😀", "a\nb"],
    "char(4)": ["a"],
    "bytea": ["\\x", "\\x00ff44"],
    "date": ["0001-01-01", "9999-12-31"],
    "time": ["00:00", "23:59:59.999999"],
    "timestamp": ["0001-01-01", "2031-07-01 09:00:00.000001"],
    "timestamptz": ["2031-07-01T09:00+05:30", "9999-12-31 00:00Z"],
    "uuid": ["677e81c3-1422-2d9e-6d91-e70bee00fdd6"],
    "integer[]": ["{}", "{1,NULL,3}"],
    "text[]": ['{"",NULL,"a,b"}'],
    "numeric(6,2)[]": ["{1.5,NULL}"],
    "uuid[]": ["{677e81c3-1422-2d9e-6d91-e70bee00fdd6}"],
    "mood": ["sad"],
    "price": ["1.25"],
}
AS_TEXT = {
    "numeric": ["10000000000000000000000000000000000000001", "1e-30", "1.50"],
    "numeric(6,1)": ["0.0", "NaN"],
    "numeric(30,1)": ["1", "NaN"],
    "numeric(60,1)": ["1"],
    "timestamptz": ["9999-12-31 00:00Z", "infinity", "-infinity"],
    "date": ["2020-01-01", "0044-03-15 BC"],
    "time": ["24:00"],
    "timetz": ["09:00+05:30"],
    "interval": ["1 year -2 days 00:00:00.000001"],
    "int4range": ["[1,5)", "empty"],
    "inet": ["10.1.2.3", "10.0.0.0/8"],
    "bit(3)": ["101"],
    "point": ["(0.1,2)"],
    "integer[]": ["{1}", "{{1,2},{3,4}}"],
    "bigint[]": ["[0:1]={1,2}"],
    "jsonb[]": ['{"null",NULL}'],
    "pair": ['(1,"a b")'],
}


def fill_types(pg, values_by_type):
    pg.run(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN price AS numeric(5,2); CREATE TYPE pair AS (a int, b text)"
    )
    with pg.connect() as connection:
        for number, (kind, values) in enumerate(values_by_type.items()):
            connection.execute(f"CREATE TABLE t{number} (v {kind})")
            connection.cursor().executemany(
                f"INSERT INTO t{number} VALUES (%s)", [[v] for v in [*values, None]]
            )


def test_native_types_equal_the_drivers_values(pg, tmp_path):
    fill_types(pg, NATIVE)
    result = haulage.export(pg.url, tmp_path / "out")
    assert not any(table.text_columns for table in result.tables)
    for number, kind in enumerate(NATIVE):
        assert column(tmp_path / "out", f"t{number}", "v") == [v for (v,) in pg.run(f"TABLE t{number}")], kind


def test_values_with_no_exact_type_become_text_that_the_server_reads_back(pg, tmp_path):
    fill_types(pg, AS_TEXT)
    haulage.export(pg.url, tmp_path / "out")
    assert {t["definition"]["columns"][0]["form"] for t in manifest(tmp_path / "out")["tables"]} == {"text"}
    for number, kind in enumerate(AS_TEXT):
        back = [
            pg.run(f"SELECT %s::{kind}::text", [v])[0] for v in column(tmp_path / "out", f"t{number}", "v")
        ]
        assert back == pg.run(f"SELECT v::text FROM t{number}"), kind


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv", "jsonl", "json"])
@pytest.mark.parametrize("values", [NATIVE, AS_TEXT], ids=["native", "text"])
def test_every_type_verifies_in_every_format(pg, tmp_path, format, values):
    fill_types(pg, values)
    haulage.export(pg.url, tmp_path / "out", format=format)
    assert haulage.verify(tmp_path / "out", against=pg.url).summary()[1].startswith("The source matches")


def test_a_late_nan_restarts_the_table_across_workers(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE t AS SELECT id, id::numeric(8,1) AS v FROM generate_series(1, 20000) id")
    pg.run("INSERT INTO t VALUES (20001, 'NaN')")
    haulage.export(pg.url, tmp_path / "out", workers=2)
    assert column(tmp_path / "out", "t", "v") == [*(f"{n}.0" for n in range(1, 20001)), "NaN"]


def test_numbers_and_times_held_as_text_keep_their_own_order(pg):
    numbers = ["-10", "-9.5", "-1.00000000000000000002", "-1.00000000000000000001", "0", "9", "10", "NaN"]
    times = ["-infinity", "0044-03-15 00:00:00 BC", "0002-01-01 00:00:00", "12000-01-01 00:00:00", "infinity"]
    for kind, values in (("numeric", numbers), ("timestamp", times)):
        query = f"SELECT v::{kind} FROM unnest(ARRAY{values[::-1]}) v"
        assert haulage.read(pg.url, query=query, order_by="v").read_all()["v"].to_pylist() == values


def test_a_table_with_no_pages_but_a_large_toast_table_is_exported(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    pg.run("INSERT INTO t SELECT n, repeat('x', 100000) FROM generate_series(1, 40) n")
    pg.run("DELETE FROM t")
    pg.run("VACUUM (PROCESS_TOAST false) t")
    assert haulage.export(pg.url, tmp_path / "out", workers=2).rows == 0


def test_odd_names_and_schemas_keep_apart(pg, tmp_path):
    pg.run(
        """CREATE SCHEMA a; CREATE TABLE a.b AS SELECT 1 AS id; CREATE TABLE "a.b" AS SELECT 2 AS id;
        CREATE TABLE "../x""; --" AS SELECT 3 AS id, 4 AS "se""lect %"; CREATE TABLE "T" AS SELECT 5 AS id;
        CREATE TABLE t AS SELECT 6 AS id; CREATE TABLE "manifest.json" AS SELECT 7 AS id"""
    )
    result = haulage.export(pg.url, tmp_path / "out")
    assert duck(f"SELECT list(id ORDER BY id) FROM '{tmp_path}/out/*/*.parquet'") == [([1, 2, 3, 5, 6, 7],)]
    assert len({table.files[0].lower() for table in result.tables}) == 6
    assert haulage.verify(tmp_path / "out", against=pg.url).ok


def test_partitions_and_inheritance_give_each_row_once(pg, tmp_path, small_parts):
    pg.run(
        """CREATE TABLE p (id int) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (3000); CREATE TABLE p2 PARTITION OF p DEFAULT;
        INSERT INTO p SELECT generate_series(1, 20000);
        CREATE TABLE parent (id int); CREATE TABLE child (extra text) INHERITS (parent);
        CREATE TABLE other () INHERITS (parent);
        INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2, 'x'); INSERT INTO other VALUES (3);
        CREATE VIEW v AS SELECT id FROM parent"""
    )
    whole = haulage.export(pg.url, tmp_path / "all")
    assert {t.name: t.rows for t in whole.tables} == {"p": 20000, "parent": 1, "child": 1, "other": 1}
    assert ids(tmp_path / "all", "p") == list(range(1, 20001))
    assert ("view", "v") in [(item.kind, item.name) for item in whole.left_out]
    haulage.export(pg.url, tmp_path / "some", tables=["parent", "child", "v"])
    assert [ids(tmp_path / "some", name) for name in ("parent", "child", "v")] == [[1, 3], [2], [1, 2, 3]]


def test_all_tables_and_workers_read_one_moment(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT generate_series(1, 200000) AS id")
    change = When("b", lambda: pg.run("UPDATE b SET id = -id; DELETE FROM a"))
    haulage.export(pg.url, tmp_path / "out", workers=2, progress=change)
    assert ids(tmp_path / "out", "b") == list(range(1, 200001))
    assert ids(tmp_path / "out", "a") == [1] and not pg.run("SELECT FROM a")


def test_small_tables_go_to_workers_whole_at_the_same_moment(pg, tmp_path, monkeypatch):
    pg.run("; ".join(f"CREATE TABLE t{n} AS SELECT {n} AS id, 1.5::numeric(5, 1) AS v" for n in range(40)))
    pg.run("INSERT INTO t7 VALUES (7, 'NaN')")
    connections, connect = [], source._TablePart._connect
    monkeypatch.setattr(source._TablePart, "_connect", lambda part: connections.append(part) or connect(part))

    def read_as_a_worker_does():
        source._open.clear()
        pg.run("; ".join(f"DELETE FROM t{n}" for n in range(40)))

    haulage.export(
        pg.url, tmp_path / "out", workers=1, progress=When("40 small tables", read_as_a_worker_does)
    )
    assert [ids(tmp_path / "out", f"t{n}") for n in range(40)] == [[n] * (1 + (n == 7)) for n in range(40)]
    assert column(tmp_path / "out", "t7", "v") == ["1.5", "NaN"]
    assert 0 < len(connections) < 10


def test_a_worker_connects_once_for_a_table_and_then_lets_go_of_it(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE a AS SELECT generate_series(1, 600000) AS id; CREATE VIEW b AS SELECT 1 AS id")
    sessions = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    holders = "SELECT count(*) FROM pg_locks WHERE relation = 'a'::regclass"

    def await_the_workers_leaving():
        deadline = time.monotonic() + 30
        while pg.run(holders) != [(1,)]:
            assert time.monotonic() < deadline
            time.sleep(0.5)

    before = pg.run(sessions)[0][0]
    watcher = When("b", await_the_workers_leaving)
    haulage.export(pg.url, tmp_path / "out", tables=["a", "b"], workers=2, progress=watcher)
    assert ids(tmp_path / "out", "a") == list(range(1, 600001))
    assert pg.run(sessions)[0][0] - before < 30  # of over 300 parts


def test_a_waiting_truncate_neither_empties_nor_blocks_the_export(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE b AS SELECT generate_series(1, 400000) AS id")
    truncate = threading.Thread(target=pg.run, args=["TRUNCATE b"])

    def start_truncate():
        truncate.start()
        while not pg.run("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]:
            time.sleep(0.01)

    assert (
        haulage.export(pg.url, tmp_path / "out", workers=2, progress=When("b", start_truncate)).rows == 400000
    )
    truncate.join()


def test_the_first_connection_does_the_rest_once_no_other_can_log_in(pg, tmp_path, small_parts):
    role = f"brief_{pg.name}"
    pg.run("CREATE TABLE b AS SELECT generate_series(1, 600000) AS id")
    pg.run(f"CREATE ROLE {role} LOGIN PASSWORD 'token'; GRANT SELECT ON b TO {role}")
    expire = When("b", lambda: pg.run(f"ALTER ROLE {role} VALID UNTIL '2000-01-01'"))
    haulage.export(pg.url_as(role, "token"), tmp_path / "out", workers=2, progress=expire)
    assert ids(tmp_path / "out", "b") == list(range(1, 600001))


def test_a_read_that_another_cut_short_does_not_pass_for_whole(pg):
    pg.run("CREATE TABLE t AS SELECT generate_series(1, 100000) AS id")
    with closing(source.open_source(Read(source=pg.url))) as opened:
        scan = opened.scan(opened.catalog().table("t"))
        next(first := scan.batches())
        assert sum(map(len, scan.batches())) == 100000
        with pytest.raises(AssertionError, match="another statement"):
            list(first)


def test_no_snapshot_splits_by_key_and_says_so(pg, tmp_path, small_parts):
    pg.run("CREATE TABLE t (k text, id int, PRIMARY KEY (k, id))")
    pg.run("INSERT INTO t SELECT 'it''s ' || id % 7, id FROM generate_series(1, 20000) id")
    haulage.export(pg.url, tmp_path / "out", no_snapshot=True)
    assert ids(tmp_path / "out", "t") == list(range(1, 20001))
    assert manifest(tmp_path / "out")["snapshot"]["consistent"] is False


def test_row_level_security_fails_the_export(pg, tmp_path):
    pg.run(
        f"""CREATE TABLE t AS SELECT generate_series(1, 9) id; CREATE ROLE {pg.name} LOGIN PASSWORD 'pw-1';
        GRANT SELECT ON t TO {pg.name}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 3)"""
    )
    with pytest.raises(haulage.HaulageError, match="row-level security.*BYPASSRLS"):
        haulage.export(pg.url_as(pg.name, "pw-1"), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_passwords_come_from_the_url_the_environment_or_pgpass_and_go_nowhere(pg, tmp_path, monkeypatch):
    password = "s3cr/t@x"
    pg.run(
        f"CREATE ROLE {pg.name} LOGIN PASSWORD '{password}'; CREATE TABLE t AS SELECT 1 id; GRANT ALL ON t TO public"
    )
    haulage.export(pg.url_as(pg.name, password), tmp_path / "url")
    assert not any(b"s3cr" in path.read_bytes() for path in (tmp_path / "url").glob("*.*"))
    wrong = haul("export", pg.url_as(pg.name, "wr0ng/guess"), tmp_path / "wrong")
    assert wrong.returncode == 1
    assert "password authentication failed" in wrong.stderr
    assert not any(word in wrong.stderr for word in ("wr0ng", "guess", "Traceback"))
    (tmp_path / "pgpass").write_text(f"*:*:*:{pg.name}:{password}\n")
    (tmp_path / "pgpass").chmod(0o600)
    for name, value in (("PGPASSFILE", str(tmp_path / "pgpass")), ("PGPASSWORD", password)):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert haulage.export(pg.url_as(pg.name), tmp_path / name).rows == 1


@pytest.mark.parametrize(
    "options",
    [
        {"query": "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone"},
        {"query": "SELECT 1) x; COMMIT; DELETE FROM t; SELECT * FROM (SELECT 1"},
        {"where": "true); COMMIT; DELETE FROM t; SELECT (1"},
        {"where": "nextval('s') > 0"},
    ],
)
def test_sql_is_read_only(pg, tmp_path, options):
    pg.run("CREATE TABLE t AS SELECT 1 id; CREATE SEQUENCE s")
    with pytest.raises(haulage.HaulageError, match="PostgreSQL"):
        haulage.export(pg.url, tmp_path / "out", **options)
    assert pg.run("SELECT count(*), nextval('s') FROM t") == [(1, 1)]


def test_a_query_keeps_its_types(pg):
    rows = haulage.read(pg.url, query="SELECT 1.5::numeric(4,2) AS n, ARRAY[1] AS a -- note").read_all()
    assert [str(kind) for kind in rows.schema.types] == ["decimal128(4, 2)", "list<item: int32>"]


def test_a_lost_connection_leaves_nothing(pg, tmp_path):
    query = (
        "SELECT id, id = 90000 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 200000) id"
    )
    with pytest.raises(haulage.HaulageError, match="terminating connection|connection was lost"):
        haulage.export(pg.url, tmp_path / "out", query=query)
    assert not (tmp_path / "out").exists()


def test_the_manifest_describes_keys_and_what_is_not_carried(pg, tmp_path):
    pg.run(
        """CREATE TABLE a (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n text UNIQUE CHECK (n <> ''));
        CREATE TABLE b (a int REFERENCES a ON DELETE CASCADE, twice int GENERATED ALWAYS AS (a * 2) STORED);
        CREATE INDEX by_name ON a (lower(n) DESC) WHERE id > 0; INSERT INTO a (n) VALUES ('x');
        CREATE FUNCTION f() RETURNS int RETURN 1"""
    )
    haulage.export(pg.url, tmp_path / "out")
    written = manifest(tmp_path / "out")
    a, b = (table["definition"] for table in written["tables"])
    assert a["primary_key"]["columns"] == ["id"]
    assert a["indexes"] == [
        {"name": "by_name", "terms": [{"sql": "lower(n)", "descending": True}], "where": "(id > 0)"}
    ]
    assert (b["foreign_keys"][0]["on_delete"], b["columns"][1]["generated"]) == ("CASCADE", "(a * 2)")
    assert written["sequences"][0]["last_value"] == 1
    assert [item["name"] for item in written["left_out"]] == ["public.f()"]
