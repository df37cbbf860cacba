"""A connection that ends at any point gives a message or the whole result, and never a part of it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import trustme

import haulage
from haulage.databases.postgres import wire
from haulage.databases.postgres.connection import Connection, PostgresError

from support import duck, haul, mariadb, postgres, unavailable
from support.relay import relayed

ROWS = 300
CUTS = int(os.environ.get("HAULAGE_CUTS", 12))


@pytest.fixture(scope="module")
def key():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.pem")
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        path.chmod(0o600)
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            shutil.chown(path, "postgres")
        yield path


@pytest.fixture(scope="module", params=["postgres", "mariadb"])
def database(request, key):
    """On a server that offers TLS."""
    if request.param == "postgres":
        with postgres.running_server(ssl="on", ssl_cert_file=key, ssl_key_file=key, fsync="off") as server:
            made = postgres.Database(server)
            made.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
            made.run(f"INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {ROWS}) n")
            yield made
        return
    if not mariadb.find_server():
        unavailable(mariadb.INSTALL_HINT)
    with mariadb.running_server(ssl_cert=key, ssl_key=key, **mariadb.QUICK) as port:
        made = mariadb.Database(port)
        made.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
        made.run(f"INSERT INTO t SELECT seq, md5(seq) FROM seq_1_to_{ROWS}")
        yield made


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("command", ["export", "inspect", "verify", "import"])
def test_a_cut_at_any_byte_is_a_message(database, command, encrypted, tmp_path):
    settings = {
        "postgresql": ["sslmode=disable", "sslmode=require"],
        "mysql": ["ssl_mode=disabled", "ssl_mode=required"],
    }
    setting = settings[database.url.partition(":")[0]][encrypted]
    haulage.export(database.url, tmp_path / "whole", tables=["t"])

    def run(url):
        if command == "export":
            haulage.export(url, tmp_path / "out", tables=["t"], overwrite=True, workers=1)
            assert duck(f"SELECT count(*) FROM '{tmp_path}/out/t/*.parquet'") == [(ROWS,)]
        elif command == "inspect":
            assert haulage.inspect(url, tables=["t"]).tables
        elif command == "verify":
            assert haulage.verify(tmp_path / "whole", against=url, workers=1).ok
        else:
            database.run("DROP TABLE IF EXISTS copy")
            haulage.import_(tmp_path / "whole", url, rename={"t": "copy"}, workers=1)
            assert database.run("SELECT count(*) FROM copy") == [(ROWS,)]

    failures = 0
    with relayed(f"{database.url}?{setting}") as relay:
        run(relay.url)
        for number, place in enumerate(range(0, relay.passed, relay.passed // CUTS)):
            relay.cut_after(place, reset=number % 2)
            try:
                run(relay.url)
            except haulage.HaulageError as error:
                assert "connect" in str(error).lower()
                failures += 1
    assert failures


@pytest.mark.parametrize("use", ["execute", "fetch", "describe"])
@pytest.mark.parametrize("ending", ["terminated", "timed out"])
def test_a_session_that_the_server_ended_is_a_disconnection(pg, use, ending):
    with Connection(pg.url) as connection:
        pid = connection.value("SELECT pg_backend_pid()")
        if ending == "terminated":
            pg.run(f"SELECT pg_terminate_backend({pid})")
        else:
            connection.execute("SET idle_in_transaction_session_timeout = 1; BEGIN")
        while pg.run(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"):
            pass
        for _ in range(2):
            with pytest.raises(PostgresError) as caught:
                if use == "describe":
                    wire.describe(connection, "SELECT 1")
                else:
                    getattr(connection, use)("SELECT 1")
            assert caught.value.is_disconnection


def test_a_copy_that_waits_to_send_ends_with_its_connection(database, tmp_path):
    (tmp_path / "wide.csv").write_text("v\n" + "x" * (12 << 20) + "\n")
    unencrypted = "?sslmode=disable" if database.url.startswith("postgres") else "?ssl_mode=disabled"
    for setting in ("", unencrypted):
        with relayed(database.url + setting) as relay:
            relay.cut_after(1 << 20, pause=0.3)
            result = haul("import", tmp_path / "wide.csv", relay.url, "--workers", 1)
        assert result.returncode == 1
        assert len(result.stderr.splitlines()) == 1 and "connection" in result.stderr.lower()
