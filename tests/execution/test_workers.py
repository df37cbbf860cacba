"""Tasks on local worker processes, and the scratch space that they share."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest

import haulage
from haulage.errors import Cancelled, DataError, HaulageError, UsageError
from haulage.execution.context import Context
from haulage.job import Runtime
from haulage.progress import Progress
from haulage.storage.scratch import scratch_path, sweep
from haulage.storage.workspace import MARKER

from support import ROOT, duck, tasks
from support.tasks import has_ended, meet, pids_in, until

ME = os.getpid()


class Counter(Progress):
    rows = 0
    cancelled = False

    def began(self, workers, resize):
        self.resize = resize

    def advance(self, rows):
        if self.cancelled:
            raise Cancelled("on request")
        self.rows += rows


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    def open_files():
        return {file.path for file in psutil.Process().open_files()}

    children, files = set(psutil.Process().children()), open_files()
    yield
    assert not set(psutil.Process().children()) - children
    assert not open_files() - files
    until(lambda: not [thread for thread in threading.enumerate() if thread.name == "haulage-worker"])


def in_worker(folder, action):
    """Two tasks, of which a worker process runs one, and there calls `action`."""
    return [partial(meet, folder, 2, action, ME)] * 2


def test_results_keep_their_order_and_a_worker_serves_many_rounds(tmp_path):
    counter = Counter()
    with Context(Runtime(workers=2), counter) as context:
        pids = set(context.run(in_worker(tmp_path, None)))
        assert len(pids) == 2 and ME in pids and counter.rows == 2
        for _ in range(20):
            assert list(context.run(partial(pow, n, 2) for n in range(50))) == [n * n for n in range(50)]
        (again := tmp_path / "again").mkdir()
        assert set(context.run(in_worker(again, None))) == pids
        assert list(context.run([])) == []
        nested = [list(context.run([partial(abs, n)] * 3)) for n in context.run([partial(int, -1)] * 3)]
        assert nested == [[1, 1, 1]] * 3


def test_what_a_worker_cannot_do_is_done_by_the_caller(tmp_path):
    started = threading.Event()

    class Changing:
        __call__ = staticmethod(os.getpid)

        def __reduce__(self):
            started.set()
            raise RuntimeError("dictionary changed size during iteration")

    with Context(Runtime(workers=2)) as context:
        assert list(context.run(in_worker(tmp_path, tasks.send_back))) == [ME, ME]
        assert list(context.run([lambda: os.getpid()] * 30)) == [ME] * 30
        assert list(context.run([started.wait, Changing()])) == [True, ME]
        assert list(context.run([threading.get_ident] * 3, local=True)) == [threading.get_ident()] * 3


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (partial(tasks.fail, DataError, "row 7 is bad"), DataError, "row 7 is bad"),
        (partial(tasks.fail, tasks.Awkward, "this", "that"), RuntimeError, "this and that"),
        (tasks.die, HaulageError, "a worker process ended with status -9"),
    ],
)
def test_a_workers_failure_stops_the_callers_own_task_and_is_the_one_raised(tmp_path, action, kind, message):
    with Context(Runtime(workers=2)) as context:
        with pytest.raises(kind, match=message):
            list(context.run([partial(tasks.run_for_ever, tmp_path), action]))
        assert list(context.run([partial(abs, -1)] * 2)) == [1, 1]


def test_a_failure_in_the_caller_returns_only_after_the_workers_task_has_cleaned_up(tmp_path):
    def fail_once_it_runs():
        until(lambda: pids_in(tmp_path))
        raise DataError("no")

    with Context(Runtime(workers=2)) as context:
        with pytest.raises(DataError):
            list(context.run([fail_once_it_runs, partial(tasks.run_for_ever, tmp_path)]))
        (pid,) = pids_in(tmp_path)
        assert (tmp_path / f"cleaned-{pid}").exists()


def test_a_cancellation_reaches_a_caller_that_only_waits_and_a_worker_that_will_not_stop(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("haulage.execution.worker_process._GRACE_SECONDS", 0.05)
    counter = Counter()

    def cancel_once_it_runs():
        counter.cancelled = until((tmp_path / "deaf").exists)

    with Context(Runtime(workers=2), counter) as context, pytest.raises(Cancelled, match="on request"):
        list(context.run([cancel_once_it_runs, partial(tasks.ignore_everything, tmp_path)]))


def test_the_end_of_the_job_stops_tasks_whose_results_nobody_took(tmp_path):
    with Context(Runtime(workers=2)) as context:
        results = context.run(
            [partial(until, partial(pids_in, tmp_path)), partial(tasks.run_for_ever, tmp_path)]
        )
        (pid,) = next(results)
    assert has_ended(pid)


def test_workers_come_and_go_while_tasks_run(tmp_path):
    counter = Counter()
    with Context(Runtime(workers=1), counter) as context:
        grower = threading.Thread(target=lambda: until(lambda: pids_in(tmp_path)) and counter.resize(3))
        grower.start()
        others = set(context.run([partial(meet, tmp_path, 3)] * 3)) - {ME}
        grower.join()
        assert len(others) == 2
        counter.resize(2)
        until(lambda: sum(map(has_ended, others)) == 1)
        counter.resize(1)
        until(lambda: all(map(has_ended, others)))
        assert set(context.run([os.getpid] * 5)) == {ME}


def test_more_workers_never_exceed_the_memory_that_was_given():
    counter = Counter()
    with Context(Runtime(workers=2, memory=500_000_000), counter):
        assert (counter.resize(8), counter.resize(1), counter.resize(2)) == (2, 1, 2)
    with pytest.raises(UsageError, match="--memory"):
        Context(Runtime(workers=4, memory=500_000_000))


def test_a_machine_that_cannot_start_workers_does_the_work_itself(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with Context(Runtime(workers=2)) as context:
        assert list(context.run([partial(until, lambda: context.workers.count == 1), os.getpid])) == [
            True,
            ME,
        ]


UNGUARDED = """
import os, sys
from functools import partial
from haulage.execution.context import Context
from haulage.storage.scratch import scratch_path, sweep
from haulage.storage.workspace import MARKER
from haulage.job import Runtime
from support.tasks import *

print("the script ran", flush=True)

def own_function():
    return os.getpid()

with Context(Runtime(workers=2, temp_dir="temp")) as context:
    list(context.run([partial(meet, "met", 2)] * 2))
    assert set(context.run([own_function] * 50)) == {os.getpid()}
    (context.scratch / "rows").write_text("private")
    list(context.run([partial(run_for_ever, "running")] * 2))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_with_no_guard_takes_its_workers_and_scratch_with_it(number):
    for name in ("met", "running"):
        os.mkdir(name)
    Path("script.py").write_text("import signal; signal.signal(2, signal.default_int_handler)" + UNGUARDED)
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen([sys.executable, "script.py"], env=environment, stdout=-1, stderr=-1) as script:
        until(lambda: len(pids_in("running")) == 2 or script.poll() is not None)
        script.send_signal(number)
        output, errors = script.communicate()
    assert len(pids_in("running")) == 2, errors
    assert output == b"the script ran\n"
    until(lambda: all(map(has_ended, pids_in("running"))))
    assert bool(os.listdir("temp")) == (number == signal.SIGKILL)
    with Context(Runtime(temp_dir="temp")):
        assert not os.listdir("temp")


def test_a_running_jobs_scratch_is_private_and_left_alone():
    with Context(Runtime(temp_dir="temp")) as first:
        (first.scratch / "rows").touch()
        with Context(Runtime(temp_dir="temp")):
            assert (first.scratch / "rows").exists() and first.scratch.stat().st_mode & 0o077 == 0


def test_an_export_runs_inside_a_notebooks_event_loop(pg, monkeypatch):
    monkeypatch.setattr("haulage.databases.postgres.split.PART_BYTES", 64 << 10)
    pg.run("CREATE TABLE t AS SELECT generate_series(1, 20000) AS n")

    async def cell():
        haulage.export(pg.url, "direct", workers=2)
        return haulage.start("export", pg.url, "started", workers=2).result()

    assert asyncio.run(cell()).rows == 20000
    assert duck("SELECT count(*), sum(n) FROM '*/t/*.parquet'") == [(40000, 20000 * 20001)]


def test_a_scratch_folder_that_is_not_locked_yet_is_left_alone(tmp_path):
    (folder := scratch_path(tmp_path)).mkdir()
    (folder / MARKER).touch()
    sweep(tmp_path)
    assert folder.exists()
    os.utime(folder / MARKER, (0, 0))
    sweep(tmp_path)
    assert not folder.exists()
