import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

import haulage
from haulage import cli
from haulage.api.jobs import find_job
from haulage.errors import Cancelled, HaulageError, UsageError
from haulage.history import record
from haulage.job import Write, single_step_job

from support import HAUL, duck, haul
from support.tasks import has_ended, until

ROWS = [{"id": 1, "site": "a"}, {"id": 2, "site": "b"}]
PASSWORD = "tiger-lily-42"


@pytest.fixture
def jobs(capsys):
    """Runs `haul jobs --json` in this process."""

    def run(*arguments, exit_code=0):
        capsys.readouterr()
        assert cli.run(["jobs", *map(str, arguments), "--json"]) == exit_code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def shop(pg):
    pg.run("CREATE TABLE orders AS SELECT generate_series(1, 100) AS id")
    return pg


@contextmanager
def held_up(database):
    """Yields a function that waits until a job is stuck behind this lock."""
    with database.connect() as connection:
        connection.execute("LOCK TABLE orders")
        yield lambda: until(lambda: database.run("SELECT 1 FROM pg_locks WHERE NOT granted"))


def endless(release=None):
    while not (release and release.is_set()):
        yield from ROWS


def on_disk(home):
    return "".join(path.read_text() for path in home.rglob("*") if path.is_file())


def test_a_finished_job_shows_its_rows_files_and_result(jobs, home):
    result = haulage.export(ROWS, "out", partition_by="site")
    (listed,) = jobs()["jobs"]
    status = jobs("status", listed["id"][-6:])
    assert (status["state"], status["rows"], status["files_done"], status["errors"]) == ("done", 2, 2, [])
    assert status["urls"] == sorted(str(path) for path in Path("out").absolute().rglob("*.parquet"))
    assert status["result"]["bytes"] == result.bytes
    assert status["description"] == "export <list> out"
    assert not [path for path in (home / "jobs").rglob("*") if path.stat().st_mode & 0o077]
    assert '"site": "a"' not in on_disk(home)
    assert "is done" in jobs("resume", listed["id"], exit_code=2)["error"]
    assert "not running" in jobs("cancel", listed["id"], exit_code=1)["error"]


def test_a_failed_job_keeps_its_error_and_resumes_from_any_folder(jobs, tmp_path):
    with pytest.raises(HaulageError):
        haulage.export("in.csv", "out", order_by="id DESC")
    (failed,) = jobs()["jobs"]
    assert failed["state"] == "failed" and "in.csv" in failed["errors"][0]
    assert jobs("wait", failed["id"], exit_code=1)["state"] == "failed"
    Path("in.csv").write_text("id\n1\n2\n")
    os.chdir("/")
    assert jobs("resume", failed["id"])["rows"] == 2
    assert duck(f"FROM '{tmp_path}/out/*/*.parquet'") == [(2,), (1,)]
    (resumed,) = jobs()["jobs"]
    assert (resumed["id"], resumed["state"], resumed["attempt"], resumed["errors"]) == (
        failed["id"],
        "done",
        2,
        [],
    )


def test_verify_is_a_job_and_wait_gives_its_exit_code(jobs):
    haulage.export(ROWS, "out")
    next(Path("out").rglob("*.parquet")).write_bytes(b"")
    job = haulage.start(haulage.verify, "out")
    assert jobs("wait", job.id, exit_code=3)["description"] == "verify out"
    assert not job.result().ok


def test_a_started_job_runs_beside_its_caller_and_takes_a_new_concurrency(jobs):
    release = threading.Event()
    job = haulage.start(single_step_job(Write, {"source": endless(release), "dest": "out", "workers": 1}))
    assert until(lambda: job.status().rows) > 0
    assert job.wait(0).state == "running"
    with pytest.raises(TimeoutError):
        job.result(0)
    assert jobs("concurrency", job.id, 3)["workers"] == 3
    assert job.set_concurrency(1).workers == 1
    assert "still running" in jobs("resume", job.id, exit_code=2)["error"]
    release.set()
    assert (
        job.result().steps[0].rows
        == job.status().rows
        == duck("SELECT count(*) FROM 'out/*/*.parquet'")[0][0]
    )


def test_a_cancelled_job_leaves_nothing_and_one_of_python_objects_says_why_it_cannot_resume(jobs):
    job = haulage.start("export", endless, "out")
    assert jobs("cancel", job.id)["state"] == "cancelled"
    with pytest.raises(Cancelled):
        job.result()
    assert os.listdir() == ["home"]
    assert "its source is a Python function" in jobs("resume", job.id, exit_code=2)["error"]
    assert job.status().state == "cancelled"


def test_start_raises_what_is_wrong_with_the_request_and_keeps_what_goes_wrong_later():
    with pytest.raises(UsageError, match="did you mean 'overwrite'"):
        haulage.start("export", ROWS, "out", overwirte=True)
    with pytest.raises(UsageError, match="did you mean 'export'"):
        haulage.start("exprot", ROWS, "out")
    job = haulage.start("export", lambda: 1 / 0, "out")
    assert job.wait().errors == ["ZeroDivisionError: division by zero"]
    with pytest.raises(UsageError, match="at least 1"):
        job.set_concurrency(0)


def test_a_script_waits_for_the_job_that_it_started():
    script = (
        "import haulage, threading\n"
        "def rows():\n"
        "    while not threading._SHUTTING_DOWN: pass\n"
        "    yield {'n': 1}\n"
        "haulage.start('export', rows, 'out')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert duck("FROM 'out/*/*.parquet'") == [(1,)]


def test_a_killed_job_shows_as_dead_and_resumes_with_the_password_from_the_environment(
    shop, jobs, home, monkeypatch
):
    role = f"reader_{shop.name}"
    shop.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON orders TO {role}")
    with held_up(shop) as wait_until_stuck:
        started = haul("export", shop.url_as(role, PASSWORD), "out", "--detach", "--json")
        job = find_job(json.loads(started.stdout)["id"])
        assert job.status().state == "running"
        wait_until_stuck()
        assert PASSWORD.encode() not in Path(f"/proc/{job.status().pid}/cmdline").read_bytes()
        os.kill(job.status().pid, signal.SIGKILL)
        assert job.wait().state == jobs()["jobs"][0]["state"] == "dead"
    assert "PGPASSWORD" in jobs("resume", job.id, exit_code=1)["error"]
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert jobs("resume", job.id, "--detach")["id"] == job.id
    assert job.result()["rows"] == 100
    assert duck("SELECT sum(id) FROM 'out/*/*.parquet'") == [(5050,)]
    assert PASSWORD not in on_disk(home)


def test_cancel_stops_a_command_that_waits_on_the_server(shop, jobs):
    with held_up(shop) as wait_until_stuck:
        command = subprocess.Popen([HAUL, "export", shop.url, "out"], stderr=subprocess.PIPE, text=True)
        wait_until_stuck()
        assert jobs("cancel", jobs()["jobs"][0]["id"])["state"] == "cancelled"
        assert "was cancelled" in command.communicate()[1]
    assert command.returncode == 1 and not os.path.exists("out")


def test_a_detached_job_is_another_process():
    Path("in.csv").write_text("id\n1\n")
    job = haulage.start("export", Path("in.csv"), "out", detach=True)
    assert job.result()["rows"] == 1
    assert job.status().pid != os.getpid()
    until(lambda: has_ended(job.status().pid))


@pytest.mark.parametrize(
    ("source", "dest"), [(ROWS, "out"), ("-", "out"), ("in.csv", "-"), ("/dev/fd/63", "out")]
)
def test_what_only_this_process_has_cannot_be_detached(source, dest):
    with pytest.raises(UsageError, match="cannot be detached, since its (source|dest) is a"):
        haulage.export(source, dest, detach=True)


def test_two_jobs_cannot_write_one_destination():
    arrived, release = threading.Event(), threading.Event()

    class Pause(haulage.progress.Progress):
        def file_done(self, url):
            arrived.set()
            release.wait()

    first = haulage.start("export", ROWS, "out", progress=Pause())
    assert arrived.wait(60)
    second = haulage.start("export", ROWS, "out").wait()
    assert until(lambda: first.status().urls)[0].startswith(os.path.abspath("out/"))
    release.set()
    assert second.state == "failed" and "another job" in second.errors[0]
    assert first.wait().state == "done"


def test_old_records_are_pruned_but_not_a_running_jobs(jobs, monkeypatch):
    monkeypatch.setattr(record, "KEPT", 2)
    running = haulage.start("export", endless, "first")
    for number in range(4):
        haulage.export(ROWS, f"{number}.csv")
    kept = [job["description"].split()[-1] for job in jobs()["jobs"]]
    running.cancel()
    assert kept == ["3.csv", "2.csv", "first"]


def test_a_job_runs_without_a_home_but_cannot_be_started_without_one(home):
    home.write_text("in the way")
    assert haulage.export(ROWS, "out").rows == 2
    with pytest.raises(HaulageError, match="HAULAGE_HOME"):
        haulage.start("export", ROWS, "other")


def test_a_dry_run_leaves_no_record(jobs):
    haulage.export(ROWS, "out", dry_run=True)
    with pytest.raises(UsageError, match="does not go with --detach"):
        haulage.export(ROWS, "out", dry_run=True, detach=True)
    assert jobs()["jobs"] == []


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 2}', "format version 2"), ("", "damaged")]
)
def test_a_record_that_cannot_be_read_is_named_and_hides_no_other(jobs, home, text, message):
    for name in ("a.csv", "b.csv"):
        haulage.export(ROWS, name)
    spoiled = jobs()["jobs"][0]["id"]
    (home / "jobs" / spoiled / "status.json").write_text(text)
    assert message in jobs("status", spoiled, exit_code=1)["error"]
    assert len(jobs()["jobs"]) == 1


@pytest.mark.parametrize(
    "arguments", [["status"], ["status", "../x"], ["concurrency", "x"], ["list", "x"], ["stop"]]
)
def test_wrong_usage(jobs, arguments):
    assert jobs(*arguments, exit_code=2)["error"]
