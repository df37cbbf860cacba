"""The installed command: what it prints, how it fails, and what it leaves behind."""

import json
import os
import pty
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import pytest

import haulage

from support import HAUL, haul

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT 'row ' || i AS t FROM n"


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            """CREATE TABLE orders (id INTEGER PRIMARY KEY, note TEXT); CREATE TABLE items (n INT);
            INSERT INTO orders VALUES (1, ''), (2, NULL), (3, 'a,"b"'), (4, '<b>' || char(27))"""
        )
    return tmp_path / "shop.db"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_json_dry_run_and_inspect(shop, tmp_path):
    planned = json.loads(haul("export", shop, tmp_path / "out", "--dry-run", "--json").stdout)
    assert (planned["status"], planned["rows"], names(tmp_path)) == ("planned", 4, ["shop.db"])
    done = json.loads(haul("export", shop, tmp_path / "out", "--json").stdout)
    assert (done["status"], done["rows"], done["files"]) == ("written", 4, 2)
    assert names(tmp_path / "out") == ["README.md", "SHA256SUMS", "items", "manifest.json", "orders"]
    shown = haul("inspect", tmp_path / "out").stdout
    assert "orders: 4 rows" in shown
    assert "<b>\\x1b" in shown


def test_standard_output_holds_only_the_data(shop):
    done = haul("export", shop, "-", "-t", "orders", "--limit", 3)
    assert done.stdout == 'id,note\n1,""\n2,\n3,"a,""b"""\n'
    assert "3 rows" in done.stderr
    assert haulage.export(shop, "-", table="orders").tables[0].files == ["-"]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["-t", "order"], 1, "did you mean 'orders'"),
        (["--fromat", "csv"], 2, "did you mean '--format'"),
        (["--format", "cvs"], 2, "did you mean 'csv'"),
        (["--max-bytes", "big"], 2, "such as 500MB"),
        (["--path", "{id"], 2, "--path"),
        (["--partition-by", "note"], 1, "items: unknown column 'note'"),
        (["-t", "orders", "--where", "nope = 1"], 1, "no such column: nope"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(shop, tmp_path, arguments, exit_code, message):
    done = haul("export", shop, tmp_path / "out", *arguments)
    assert (done.returncode, done.stderr.count("\n"), names(tmp_path)) == (exit_code, 1, ["shop.db"])
    assert message in done.stderr


def test_a_full_disk_leaves_nothing_that_looks_finished(shop, tmp_path):
    done = haul(
        *("export", shop, tmp_path / "out", "--query", ENDLESS, "--format", "csv"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Free some space" in done.stderr
    assert not list(tmp_path.rglob("manifest.json"))
    assert not (tmp_path / "out").exists()


def test_a_terminal_shows_progress_and_ctrl_c_stops_cleanly(shop, tmp_path):
    ours, theirs = pty.openpty()
    command = [HAUL, "export", shop, tmp_path / "out", "--query", ENDLESS]
    # A shell starts its background jobs with Ctrl-C ignored, and the endless query would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=environment, preexec_fn=heed_ctrl_c) as process:
        os.close(theirs)
        seen, deadline = b"", time.monotonic() + 60
        while b" rows " not in seen and time.monotonic() < deadline:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    assert process.returncode == 130
    assert b" rows " in seen
    assert b"interrupted" in seen
    assert b"Traceback" not in seen
    assert not (tmp_path / "out").exists()


def test_a_destination_is_done_refused_or_replaced(shop, tmp_path):
    out = tmp_path / "out"
    haulage.export(shop, out)
    assert haulage.export(shop, out).status == "current"
    with pytest.raises(haulage.HaulageError, match="another job.*--overwrite"):
        haulage.export(shop, out, format="csv")
    with closing(sqlite3.connect(shop)) as connection, connection:
        connection.execute("UPDATE orders SET note = 'new' WHERE id = 1")
    with pytest.raises(haulage.HaulageError, match="source has changed"):
        haulage.export(shop, out)
    haulage.export(shop, out, format="csv", overwrite=True)
    assert names(out / "orders") == ["part-00000.csv"]
    (out / "orders/mine.txt").write_text("keep")
    with pytest.raises(haulage.HaulageError, match="mine.txt"):
        haulage.export(shop, out, overwrite=True)
    assert (out / "orders/mine.txt").read_text() == "keep"


def test_loose_files_stand_beside_others_and_replace_none(shop, tmp_path):
    (tmp_path / "2.csv").write_text("mine")
    options = {"table": "orders", "path": "{id}.csv", "loose": True}
    with pytest.raises(haulage.HaulageError, match="2.csv already exists"):
        haulage.export(shop, tmp_path, **options)
    assert names(tmp_path) == ["2.csv", "shop.db"]
    haulage.export(shop, tmp_path, **options, overwrite=True)
    assert names(tmp_path) == ["1.csv", "2.csv", "3.csv", "4.csv", "shop.db"]
    assert haulage.export(shop, tmp_path, **options).status == "current"


def test_help_loads_no_heavy_library():
    script = "import sys; from haulage.cli.parser import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "haulage.job.read" in loaded.split()
    assert not {"pyarrow", "numpy", "duckdb", "sqlglot", "lark", "httpx"} & set(loaded.split())
