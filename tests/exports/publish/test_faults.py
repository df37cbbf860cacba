"""After any fault a reader finds the old result, nothing, or the whole new one, and a rerun finishes.

A seeded sample runs by default. HAULAGE_FAULTS=all runs every step, and 50 random kills.
"""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from werkzeug import Response

import haulage
from haulage.errors import HaulageError
from haulage.progress import Progress

from support.exports import place_for

IS_FULL = os.environ.get("HAULAGE_FAULTS") == "all"
LAYOUT = {"table": "readings", "partition_by": "site", "workers": 1}
COMMANDS = {"first": LAYOUT, "overwrite": LAYOUT | {"overwrite": True}, "update": LAYOUT | {"update": True}}
KILLED = -signal.SIGKILL


class Victim:
    def __init__(self, log):
        command = [sys.executable, Path(__file__).with_name("victim.py")]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.log, self.child, self.turn = log, None, threading.Lock()

    def export(self, source, place, options, kill_after=None, **fault):
        environment = place.bucket.environment if place.bucket else {}
        request = {"source": source, "dest": place.url, "options": options, "environment": environment}
        with self.turn:
            self.child = int(self._ask(json.dumps(request | {"log": str(self.log)} | fault)))
        timer = threading.Timer(kill_after or 300, self.kill)
        timer.start()
        self.server.stdout.readline()
        timer.cancel()
        with self.turn:
            self.child = None
        return int(self._ask(""))

    def kill(self):
        with self.turn:
            if self.child:
                os.kill(self.child, signal.SIGKILL)

    def _ask(self, line):
        print(line, file=self.server.stdin, flush=True)
        return self.server.stdout.readline()


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    started = Victim(tmp_path_factory.mktemp("victim") / "calls")
    with started.server:
        yield started


class Trial:
    """Runs one command from the same state, again and again."""

    def __init__(self, victim, readings, place, command):
        self.victim, self.source, self.place, self.options = victim, readings.path, place, COMMANDS[command]
        self.old = None
        if command != "first":
            haulage.export(self.source, place.url, **LAYOUT)
            self.old = readings.rows()
            readings.run("UPDATE readings SET value = -1 WHERE id = 0")
            readings.run("UPDATE readings SET site = 'd' WHERE site = 'c'")
        self.new, self.start = readings.rows(), place.files()

    def reset(self):
        if bucket := self.place.bucket:
            for key in bucket.keys():  # noqa: SIM118
                bucket.client.delete_object(Bucket=bucket.name, Key=key)
        else:
            shutil.rmtree(self.place.url, ignore_errors=True)
        for path, data in self.start.items():
            self.place.put(path, data)

    def run(self, fault=None, step=None, **more):
        """The exit code, and the storage calls."""
        if not self.place.bucket:
            folder = str(self.place.folder)
            code = self.victim.export(
                self.source, self.place, self.options, folder=folder, fault=fault, step=step
            )
            return code, self.victim.log.read_text().splitlines()
        calls, counter = [], itertools.count()

        def intercept(request, proceed):
            number = next(counter)
            calls.append(f"{request.method} {request.path}")
            if not fault or number < step or (number > step and fault != "outage"):
                return proceed()
            if fault in ("kill after", "lose reply"):
                proceed()
            if fault.startswith("kill"):
                self.victim.kill()
            return Response("", 500 if fault == "lose reply" else 403)

        self.place.bucket.server.intercept = intercept
        code = self.victim.export(self.source, self.place, self.options, **more)
        self.place.bucket.server.intercept = None
        return code, calls

    def check(self, code):
        rows = self.place.rows()
        assert code in (0, 1, KILLED)
        between_renames = [] if self.place.bucket else [None]
        assert rows == self.new if code == 0 else rows in [self.old, self.new, *between_renames]
        if rows:
            assert haulage.verify(self.place.url).exit_code == 0

    def finish(self):
        haulage.export(self.source, self.place.url, **self.options)
        assert self.place.rows() == self.new
        self.place.assert_tidy()


def commit_steps(calls):
    ends = ("/out/manifest.json", "/out", "/new")
    return [
        n for n, call in enumerate(calls) if call.startswith(("PUT", "os.rename")) and call.endswith(ends)
    ]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        ("disk", ["kill", "fail", "full", "outage"]),
        ("s3", ["kill after", "lose reply", "kill", "fail", "outage"]),
    ],
    ids=["disk", "s3"],
)
def test_a_fault_at_each_storage_call(victim, readings, tmp_path, monkeypatch, kind, faults, command):
    trial = Trial(victim, readings, place_for(kind, tmp_path, monkeypatch), command)
    code, calls = trial.run()
    assert code == 0
    commits = commit_steps(calls)
    assert commits
    cases = list(itertools.product(faults, range(len(calls))))
    if not IS_FULL:
        at_commit = itertools.product(faults[:2], commits)
        cases = [*at_commit, *random.Random(command).sample(cases, 3 if kind == "disk" else 0)]
    elif only := os.environ.get("HAULAGE_FAULT"):
        cases = [case for case in cases if case[0] == only]
    for fault, step in cases:
        print(fault, step, calls[step])
        trial.reset()
        code, made = trial.run(fault, step)
        assert code == KILLED or "kill" not in fault or len(made) <= step
        assert code == 0 or fault != "lose reply"
        trial.check(code)
        if code and (IS_FULL or kind == "disk"):  # and again, somewhere in the resume
            trial.check(trial.run("kill", random.Random(step).randrange(len(calls)))[0])
        trial.finish()


def test_everything_is_synced_before_it_is_renamed(victim, readings, tmp_path):
    trial = Trial(victim, readings, place_for("disk", tmp_path, None), "update")
    _, calls = trial.run()
    out, (first, *_, last) = Path(trial.place.url), commit_steps(calls)
    assert {f"fsync {path.stat().st_ino}" for path in [out, *out.rglob("*")]} <= set(calls[:first])
    assert f"fsync {out.parent.stat().st_ino}" in calls[last:]


def test_kills_at_random_moments_while_the_source_changes(victim, pg, place):
    rows, kills = (200_000, 50) if IS_FULL else (2_000, 2)
    pg.run(f"CREATE TABLE t AS SELECT n, n % 5 AS k, 0 AS v FROM generate_series(1, {rows}) n")
    options = {
        "partition_by": "k",
        "max_rows": rows // 20 if IS_FULL else rows,
        "order_by": "n",
        "workers": 2,
    }
    began = time.monotonic()
    assert victim.export(pg.url, place, options) == 0
    span, chance = time.monotonic() - began, random.Random(6)
    known = [{"t": pg.run("SELECT * FROM t ORDER BY n")}]
    while kills > 0:
        replacing = options | {chance.choice(["overwrite", "update"]): True}
        for _ in range(2):  # the second is the resume
            pg.run("UPDATE t SET v = v + 1 WHERE n = %s", [chance.randint(1, rows)])
            known = [known[0], *known[-2:], {"t": pg.run("SELECT * FROM t ORDER BY n")}]
            code = victim.export(pg.url, place, replacing, kill_after=chance.uniform(0.01, span))
            assert code in (0, KILLED)
            assert place.rows() in (known if place.bucket else [*known, None])
            kills -= code == KILLED or not IS_FULL
        haulage.export(pg.url, place.url, **replacing)
        known = known[-1:]
        assert [place.rows()] == known
        place.assert_tidy()


def test_a_resume_redoes_the_chunk_that_changed(victim, readings, place):
    options = {"table": "readings", "max_rows": 3, "order_by": "id", "workers": 1}
    trial = Trial(victim, readings, place, "first")
    trial.options = options
    fourth = next(n for n, call in enumerate(trial.run(in_turn=True)[1]) if "part-00003" in call)
    trial.reset()
    assert trial.run("kill", fourth, in_turn=True)[0] == KILLED
    assert place.rows() is None
    with pytest.raises(HaulageError, match="unfinished export" if place.bucket else "out"):
        haulage.read(place.url)
    readings.run("UPDATE readings SET value = -1 WHERE id = 1")
    result = haulage.export(readings.path, place.url, **options)
    assert (result.files, result.kept) == (10, 2)
    assert place.rows(ordered=True) == readings.rows()
    place.assert_tidy()


class Interruption(Progress):
    """Comes when the first table is written."""

    def __init__(self, act=None):
        self.act = act

    def file_done(self, url):
        if not self.act:
            raise KeyboardInterrupt
        self.act()


def interrupt(readings, place, **options):
    with pytest.raises(KeyboardInterrupt):
        haulage.export(readings.path, place.url, progress=Interruption(), **options)
    assert place.rows() is None


def test_an_interrupted_export_is_resumed(readings, place):
    interrupt(readings, place)
    assert haulage.export(readings.path, place.url).kept == 1
    place.assert_tidy()


@pytest.mark.parametrize(
    "change",
    [{"compression": "snappy"}, {"columns": "id, site"}, {"order_by": "id desc"}, {"max_rows": 4}],
    ids=str,
)
def test_a_changed_command_reuses_nothing_stale(readings, tmp_path, change):
    place, clean = (place_for("disk", tmp_path / name, None) for name in "ab")
    interrupt(readings, place, **LAYOUT)
    assert haulage.export(readings.path, place.url, **LAYOUT, **change).kept == 0
    haulage.export(readings.path, clean.url, **LAYOUT, **change)
    assert place.manifest()["tables"] == clean.manifest()["tables"]
    place.assert_tidy()


def test_a_finished_file_that_a_power_cut_emptied_is_redone(readings, tmp_path):
    place = place_for("disk", tmp_path, None)
    interrupt(readings, place, **LAYOUT)
    file = next(place.folder.rglob("*.parquet"))
    file.write_bytes(bytes(file.stat().st_size))
    assert haulage.export(readings.path, place.url, **LAYOUT).kept == 2
    assert place.rows() == readings.rows()


def test_a_dropped_connection(pg, place):
    pg.run("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n")
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with pytest.raises(HaulageError):
        haulage.export(
            pg.url,
            place.url,
            progress=Interruption(lambda: pg.run(f"SELECT pg_terminate_backend(pid, 5000) {others}")),
        )
    assert place.rows() is None
    assert haulage.export(pg.url, place.url).kept == 1
    assert place.rows() == {"a": [(1,)], "b": [(2,)]}


def test_a_disk_that_fills_in_the_middle_of_a_file(victim, readings, tmp_path):
    place = place_for("disk", tmp_path, None)
    haulage.export(readings.path, place.url)
    before = place.everything()
    readings.run("CREATE TABLE wide AS SELECT randomblob(200000) AS data")
    assert victim.export(readings.path, place, {"update": True}, file_limit=100_000) == 1
    assert place.everything() == before
    haulage.export(readings.path, place.url, update=True)
    assert place.rows() == readings.rows("readings", "sites", "wide")


def test_a_value_that_is_refused_leaves_nothing(readings, place):
    readings.run("CREATE TABLE wide AS SELECT randomblob(9000) AS data")
    with pytest.raises(HaulageError, match="--max-bytes"):
        haulage.export(readings.path, place.url, max_bytes=5000)
    assert place.everything() == {}
