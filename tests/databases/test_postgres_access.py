"""How PostgreSQL is reached: URLs, TLS, encodings and narrow grants."""

import asyncio
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import trustme

import haulage
from haulage.databases.postgres import wire
from haulage.databases.postgres.connection import for_driver

from support import postgres


def values(source, **options):
    return [tuple(row.values()) for row in haulage.read(source, **options).read_all().to_pylist()]


@pytest.mark.parametrize(
    ("url", "user", "password", "settings"),
    [
        ("u:p@ss/w rd#1?@h:1/d", "u", "p@ss/w rd#1?", {}),
        ("u:12/x@h:1/d", "u", "12/x", {}),
        ("me@corp:a%40b@h:1/d", "me@corp", "a@b", {}),
        ("u@h:1/d?application_name=me@corp", "u", "", {"application_name": "me@corp"}),
        ("h:1/d?user=u&password=a@b+c&d", "", "", {"user": "u", "password": "a@b+c&d"}),
        (
            "u:p@h:1/d?connect_timeout=5&keepalives=1&channel_binding=prefer&client_encoding=LATIN1",
            "u",
            "p",
            {},
        ),
    ],
)
def test_urls_are_read_as_they_were_meant(url, user, password, settings):
    parts = urlsplit(for_driver(f"postgresql+psycopg://{url}")[0])
    assert (parts.hostname, parts.port, parts.path) == ("h", 1, "/d")
    assert (unquote(parts.username or ""), unquote(parts.password or "")) == (user, password)
    assert dict(parse_qsl(parts.query)) == {"application_name": "haulage", **settings}


def test_a_protection_that_cannot_be_given_is_refused():
    with pytest.raises(ValueError, match="channel_binding=require is not supported"):
        for_driver("postgresql://h/d?channel_binding=require")


def test_tls_from_inside_a_running_event_loop(postgres_server):
    async def cell(url):
        query = "SELECT n, ssl, repeat('x', n * n % 9999) FROM generate_series(1, 2000) n, pg_stat_ssl"
        return values(url, query=f"{query} WHERE pid = pg_backend_pid()")

    authority = trustme.CA()
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        authority.cert_pem.write_to_path(f"{folder}/ca.pem")
        key.chmod(0o600)
        for path in (folder, key) if os.geteuid() == 0 else ():
            shutil.chown(path, "postgres")
        with postgres.running_server(ssl="on", ssl_cert_file=key, ssl_key_file=key) as server:
            found = asyncio.run(cell(f"{server}/postgres?sslmode=verify-full&sslrootcert={folder}/ca.pem"))
    assert found == [(n, True, "x" * (n * n % 9999)) for n in range(1, 2001)]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_other_encodings(pg, encoding):
    other = postgres.Database(pg.server, existing=f"{pg.name}_other")
    pg.run(f"CREATE DATABASE {other.name} ENCODING '{encoding}' TEMPLATE template0")
    try:
        other.run(r"CREATE TABLE t AS SELECT E'caf\xe9' AS x")
        if encoding == "LATIN1":
            assert values(other.url) == [("café",)]
        else:
            with pytest.raises(haulage.HaulageError, match=r"reading t: .*convert_to"):
                values(other.url)
        assert values(other.url, query="SELECT convert_to(x, 'SQL_ASCII') FROM t") == [(b"caf\xe9",)]
    finally:
        other.drop()


def test_a_role_with_some_columns_reads_those(pg):
    role = f"role_{uuid.uuid4().hex}"
    pg.run(
        f"""CREATE ROLE {role} LOGIN PASSWORD 'narrow-grant'; CREATE SCHEMA s; CREATE TABLE s.shut (x int);
        CREATE TABLE t AS SELECT 1 AS id, 2 AS wage; GRANT SELECT (id) ON t TO {role}"""
    )
    url = pg.url_as(role, "narrow-grant")
    assert values(url, exclude=["s.shut", "t.wage"]) == [(1,)]
    with pytest.raises(haulage.HaulageError, match=r"permission denied for s\.shut.*--exclude"):
        values(url)


def test_a_materialized_view_refreshed_after_the_snapshot_keeps_to_one_moment(pg, tmp_path, monkeypatch):
    pg.run("CREATE TABLE t AS SELECT 1 AS x; CREATE MATERIALIZED VIEW m AS SELECT x FROM t")
    describe = wire.describe

    def refresh_first(connection, sql, planned):
        monkeypatch.undo()
        pg.run("INSERT INTO t VALUES (2); REFRESH MATERIALIZED VIEW m")
        return describe(connection, sql, planned)

    monkeypatch.setattr(wire, "describe", refresh_first)
    result = haulage.export(pg.url, tmp_path / "out", tables=["t", "m"])
    assert [table.rows for table in result.tables] == [2, 2]


def test_intervals_are_ordered_by_length(pg):
    spans = ["-1 year", "-1.5 s", "0", "2 min", "1 day -1 hour", "9 days", "10 days", "1 mon 1 min", "1 year"]
    pg.run("CREATE TABLE t (id int, span interval)")
    pg.run(
        "INSERT INTO t SELECT n, s FROM unnest(%s::interval[]) WITH ORDINALITY u (s, n) ORDER BY s::text",
        [spans],
    )
    assert values(pg.url, columns="id", order_by="span") == values(
        pg.url, query="SELECT id FROM t ORDER BY span"
    )


@pytest.mark.parametrize("place", ["db:70000/x", "[::1]:5432,db:99999/x", "db/x?port=65536"])
def test_a_port_out_of_range_is_refused_by_the_parser(place):
    with pytest.raises(ValueError, match="above 65535"):
        for_driver(f"postgresql://{place}")
