import os
import pickle
import random
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

import haulage
from haulage.errors import DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.execution.shipping import Packer
from haulage.job import Runtime, Write, single_step_job
from haulage.progress import Progress
from haulage.source import RunLocally
from haulage.storage import open_store
from haulage.storage.workspace import Workspace

from support import ROOT, duck, free_port, haul, tasks
from support.cluster import Cluster
from support.tasks import pids_in, until

BY_SITE = {"partition_by": "site", "order_by": "id DESC"}
ALL_ROWS = "SELECT id, site, value FROM {} ORDER BY id"


def rows_in(folder):
    return duck(ALL_ROWS.format(f"'{folder}/**/*.parquet'"))


@contextmanager
def both_workers_take_part(cluster):
    before = cluster.tasks_done()
    yield
    assert [name for name, count in sorted(cluster.tasks_done().items()) if count > before[name]] == [
        "w0",
        "w1",
    ]


def role_with(database, password):
    role = f"reader_{database.name}"
    database.run(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'; GRANT SELECT ON readings TO {role}")
    return database.url_as(role, password)


def test_the_command_writes_the_same_files_on_a_cluster_as_alone(cluster, readings):
    haulage.export(readings.url, "alone", **BY_SITE, workers=1)
    with both_workers_take_part(cluster):
        done = haul("export", "alone", "out", "--files", 12, "--cluster", cluster.address)
    with both_workers_take_part(cluster):
        haulage.export(readings.url, "shared", **BY_SITE, cluster=cluster.client)
    assert (done.returncode, done.stderr) == (0, "")
    assert rows_in("out") == rows_in("shared") == readings.run(ALL_ROWS.format("readings"))
    for file in Path("alone").rglob("*.parquet"):
        assert duck(f"FROM '{file}'") == duck(f"FROM '{Path('shared', *file.parts[1:])}'")
    assert sorted(os.listdir()) == ["alone", "out", "shared"]
    assert cluster.client.status == "running"  # a client that was given stays open


@pytest.mark.parametrize("layout", [BY_SITE, {}], ids=["partitioned", "one file"])
def test_rows_pass_through_the_destination_store_and_never_through_the_caller(cluster, readings, s3, layout):
    requests = []

    def note(request, proceed):
        requests.append((request.method, request.path, request.headers["Authorization"]))
        return proceed()

    s3.server.intercept = note
    with both_workers_take_part(cluster):
        haulage.export(
            readings.url, f"{s3.url}/out", **layout, cluster=cluster.address, dest_credentials=s3.credentials
        )
    with_rows = [
        r for r in requests if r[0] in ("PUT", "GET") and ("/exchange-" in r[1] or ".parquet" in r[1])
    ]
    assert {method for method, path, _ in with_rows if "/out/.haulage/exchange-" in path} == {"PUT", "GET"}
    assert all("workers-key-id" in signature for _, _, signature in with_rows)
    assert not [key for key in s3.keys("out") if "exchange" in key]
    assert rows_in(s3.download("out", Path("copy"))) == readings.run(ALL_ROWS.format("readings"))


def test_verify_and_import_run_on_the_workers(cluster, readings, new_postgres, monkeypatch):
    haulage.export(readings.url, "out", partition_by="id % 400 AS bin")
    target = new_postgres()
    with both_workers_take_part(cluster):
        assert haulage.import_("out", target.url, cluster=cluster.client).inserted == 20000
    assert target.run(ALL_ROWS.format("readings")) == readings.run(ALL_ROWS.format("readings"))
    with both_workers_take_part(cluster):
        assert haulage.verify("out", against=readings.url, cluster=cluster.client).ok
    readings.run("UPDATE readings SET value = 0 WHERE id = 777")
    for exchange in (None, "shared"):
        found = haulage.verify("out", against=readings.url, cluster=cluster.client, exchange=exchange)
        assert [(table.changed, table.missing, table.extra) for table in found.tables] == [(1, 0, 0)]


def test_a_source_that_only_the_caller_has_is_read_there(cluster):
    rows = [{"id": n, "site": f"s{n % 3}", "value": 0.5} for n in range(100)]
    haulage.export(rows, "objects", **BY_SITE, cluster=cluster.client)
    haulage.import_(rows, "local.sqlite")
    haulage.export("local.sqlite", "sqlite", **BY_SITE, cluster=cluster.client)
    assert rows_in("objects") == rows_in("sqlite") == [tuple(row.values()) for row in rows]
    with Context(Runtime(cluster=cluster.client)) as context:
        private = partial(str, context.scratch / "file")
        assert list(context.run([lambda: os.getpid(), private])) == [
            os.getpid(),
            str(context.scratch / "file"),
        ]
        assert list(context.run([os.getpid], local=True)) == [os.getpid()]
        assert next(context.run([os.getpid])) in [worker.pid for worker in cluster.workers.values()]


def test_a_task_that_a_worker_sends_back_runs_in_the_caller(cluster, readings, caplog):
    url = role_with(readings, "known-to-workers")
    readings.run(f"ALTER ROLE reader_{readings.name} CONNECTION LIMIT 1")  # the caller's own
    with both_workers_take_part(cluster):
        haulage.export(url, "out", cluster=cluster.client)
    assert rows_in("out") == readings.run(ALL_ROWS.format("readings"))
    assert "ran here and not on the cluster" in caplog.text


@pytest.mark.parametrize("where", ["alone", "cluster"])
def test_an_export_under_concurrent_transfers_keeps_their_sum(pg, where, request):
    for table in ("checking", "savings"):
        pg.run(f"CREATE TABLE {table} AS SELECT n AS id, 100 AS balance FROM generate_series(1, 20000) n")
    chance, one_at_a_time, helped = random.Random(6), threading.Lock(), threading.Event()

    class Transfers(Progress):
        """Money moves before each table is read, and whenever a little more of it has been."""

        def stage(self, label, rows):
            debit, credit = chance.randrange(50), chance.randrange(50)
            with one_at_a_time:
                pg.run(
                    f"""UPDATE checking SET balance = balance - 3 WHERE id % 50 = {debit};
                    UPDATE savings SET balance = balance + 3 WHERE id % 50 = {credit}"""
                )

        def advance(self, rows):
            if rows:
                self.stage("", rows)
                if threading.current_thread() is not threading.main_thread():
                    helped.set()
                assert helped.wait(60)  # or the caller might read it all by itself

    if where == "alone":
        haulage.export(pg.url, "out", progress=Transfers(), workers=2)
    else:
        with both_workers_take_part(cluster := request.getfixturevalue("cluster")):
            haulage.export(pg.url, "out", progress=Transfers(), cluster=cluster.client)
    assert pg.run("SELECT sum(balance) FROM savings") > [(2_010_000,)]
    assert duck("SELECT count(*), sum(balance), min(balance) FROM 'out/*/*.parquet'") == [
        (40000, 4_000_000, 100)
    ]


def test_without_tls_a_password_stays_with_the_caller(cluster, readings):
    url = role_with(readings, "only-the-caller-knows")
    with pytest.raises(
        HaulageError, match=r"password.*on worker w\d, which finds credentials only in its own"
    ):
        haulage.export(url, "out", cluster=cluster.client)
    assert os.listdir() == []
    readings.run(f"ALTER ROLE reader_{readings.name} PASSWORD 'known-to-workers'")
    with both_workers_take_part(cluster):
        assert haulage.export(
            url.replace("only-the-caller-knows", "known-to-workers"), "out", cluster=cluster.client
        )


def test_over_tls_workers_get_the_password(readings, tmp_path):
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := str(tmp_path / "own.pem")
    )
    with Cluster(tmp_path / "cluster", tls=(ca_file, own)) as cluster:
        cluster.add_workers(1)
        url = role_with(readings, "only-the-caller-knows")
        assert haulage.export(url, "out", cluster=cluster.client).rows == 20000
        assert cluster.tasks_done()["w0"] > 1
        environment = os.environ | {
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": ca_file,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": own,
        }
        assert haul("verify", "out", "--cluster", cluster.address, env=environment).returncode == 0


def test_no_secret_is_in_what_is_sent_without_tls(tmp_path):
    url, keys = (
        "postgresql://me:hunter-two@db/shop",
        {"secret_access_key": "very-secret", "region": "eu-west-9"},
    )
    job = single_step_job(Write, {"source": url, "dest": "s3://b/out", "dest_credentials": keys})
    packer = Packer(job, tmp_path / "scratch", is_encrypted=False)
    shipment, _ = packer.pack(partial(list, [url, open_store("s3://b/out", keys), "token = 1"]))
    assert b"hunter" not in pickle.dumps(shipment) and b"very-secret" not in pickle.dumps(shipment)
    bare, store, sql = shipment.unpack("w0")()
    assert (bare, store.credentials, sql) == ("postgresql://me@db/shop", {"region": "eu-west-9"}, "token = 1")
    for stray in (url + "?x=1", "https://example.test/?token=a-value-of-the-data", "Bearer very-secret"):
        with pytest.raises(RunLocally):
            packer.pack(partial(str, stray))


def test_a_worker_uses_a_path_only_if_it_sees_the_very_same_folder(tmp_path):
    packer = Packer(None, tmp_path / "scratch", is_encrypted=False)
    os.mkdir("source")
    workspace = Workspace(tmp_path / "out.partial")
    reading, writing = (
        packer.pack(partial(str, open_store(path)))[0] for path in ("source", "out.partial/new")
    )
    assert reading.unpack("w0") and writing.unpack("w0")
    workspace.release()
    for name in ("source", "out.partial"):  # another machine has its own at the same path
        os.rename(name, f"{name}.of-the-caller")
        os.mkdir(name)
    with pytest.raises(RunLocally):
        reading.unpack("w0")
    with pytest.raises(HaulageError, match="worker w0 does not see .*out.partial.*object store"):
        writing.unpack("w0")


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    """A cluster whose workers may be killed, and which can import the tests' tasks."""
    with Cluster(tmp_path_factory.mktemp("spare"), {"PYTHONPATH": str(ROOT / "tests")}) as started:
        yield started.add_workers(2)


def test_a_failure_returns_only_after_the_other_tasks_have_stopped(spare, tmp_path):
    failing = partial(tasks.meet, str(tmp_path), 2, partial(tasks.fail, DataError, "row 7 is bad"))
    with Context(Runtime(cluster=spare.client)) as context:
        with pytest.raises(DataError, match=r"row 7 is bad \(on worker w\d\)"):
            list(context.run([partial(tasks.run_for_ever, str(tmp_path)), failing]))
        assert list(tmp_path.glob("cleaned-*"))


def test_the_tasks_of_a_killed_caller_stop(spare, tmp_path):
    script = (
        "import sys, functools; from haulage.execution.context import *; from support.tasks import run_for_ever\n"
        "next(Context(Runtime(cluster=sys.argv[1])).run([functools.partial(run_for_ever, sys.argv[2])]))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, spare.address, tmp_path], env=spare.environment
    ) as caller:
        (pid,) = until(lambda: pids_in(tmp_path))
        caller.kill()
    until((tmp_path / f"cleaned-{pid}").exists)


def test_a_worker_that_dies_costs_only_its_task(spare, readings, monkeypatch):
    """A function in the filter holds up one task until its worker has been killed."""
    readings.run(
        """CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql STABLE AS $$ BEGIN
        WHILE id = 10000 AND EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory') LOOP
            PERFORM pg_sleep(0.01); END LOOP; RETURN true; END $$"""
    )
    with readings.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        job = haulage.start("export", readings.url, "out", where="gate(id)", **BY_SITE, cluster=spare.address)
        until(lambda: readings.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        until(lambda: job.status().rows > 16000)
        (busy,) = until(lambda: (names := spare.busy_workers()) and len(names) == 1 and names)
        survivor = ({"w0", "w1"} - {busy}).pop()
        spare.workers[busy].kill()
    assert job.result().rows == 20000
    assert rows_in("out") == readings.run(ALL_ROWS.format("readings"))
    assert list(spare.tasks_done()) == [survivor]

    monkeypatch.setattr("haulage.execution.cluster.WORKERLESS_SECONDS", 0)
    with (
        Context(Runtime(cluster=spare.client)) as context,
        pytest.raises(HaulageError, match="has had no worker"),
    ):
        list(context.run([tasks.die]))


def test_workers_that_are_threads_of_the_caller_share_no_connection(readings):
    import distributed

    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(processes=False, n_workers=1, threads_per_worker=4, **settings) as local:
        haulage.export(readings.url, "out", cluster=local)
    assert rows_in("out") == readings.run(ALL_ROWS.format("readings"))


def test_a_wrong_address_is_explained(monkeypatch):
    monkeypatch.setattr("haulage.execution.cluster.CONNECT_SECONDS", 0.1)
    with pytest.raises(HaulageError, match="cannot connect to the Dask scheduler at tcp://127.0.0.1"):
        haulage.export([{"n": 1}], "out", cluster=f"tcp://127.0.0.1:{free_port()}")
    for address in ("", "scheduler", "http://127.0.0.1:1"):
        with pytest.raises(UsageError, match="--cluster"):
            haulage.export([{"n": 1}], "out", cluster=address)
