"""What a newcomer types by mistake, and the streams that a shell may leave `haul` with."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import haulage
from haulage.cli import run

from support import HAUL
from support.fronts import examples  # noqa: F401

pytestmark = pytest.mark.usefixtures("examples")

EXPORT = ["export", "farm.sqlite", "out", "-t", "Maker"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*EXPORT, "--where", "id = 'gale'", "--where", "true"], "--where is given twice; join conditions"),
        ([*EXPORT, "--columns", "id", "--columns", "name"], "give one list"),
        ([*EXPORT, "--output-null", "\udcff"], "--output-null has bytes that are not UTF-8"),
        ([*EXPORT, "--where", ""], "--where is empty"),
        (["export", "", "out"], "source is empty"),
        (["verify", "out", "--loaded", ""], "--loaded is empty"),
        (["export", "host=db dbname=shop", "out"], "source is neither a path nor a URL"),
        (["export", "farm.sqlite", "jdbc:postgresql://db/shop"], "dest is neither a path nor a URL"),
        ([*EXPORT, "--limit", "ten"], "--limit 'ten': expected a whole number"),
        ([*EXPORT, "--limit", "1e30"], "is too large"),
        ([*EXPORT, "--max-rows", "1.5"], "expected a whole number"),
        ([*EXPORT, "--workers", "nan"], "expected a whole number"),
        ([*EXPORT, "-w", "3"], "unknown option '-w'. See haul export --help"),
        (["--workers=2", *EXPORT], "a command must come before --workers"),
        (["help", "exprot"], "did you mean 'export'"),
    ],
)
def test_wrong_usage_is_one_line_and_one_object(arguments, message, capsys):
    assert run(["--json", *arguments]) == 2
    answer, complaint = capsys.readouterr()
    assert message in complaint
    assert complaint == f"haul: {json.loads(answer)['error']}\n"
    assert not Path("out").exists()


@pytest.mark.parametrize("arguments", [[], ["help"], ["help", "export"], ["-h"]])
def test_ways_to_ask_for_help(arguments, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(arguments)
    assert capsys.readouterr().out.startswith("usage: haul export" if arguments[1:] else "usage: haul [-h]")


def test_an_error_is_no_record_of_the_data(capsys):
    assert run(["export", "farm.sqlite", "-", "-t", "nope", "--format", "jsonl", "--json"]) == 1
    assert capsys.readouterr().out == ""


def test_a_name_that_is_not_utf8(capsys):
    assert run(["export", "farm.sqlite", "\udcff.csv", "-t", "Maker", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dest"].endswith("\udcff.csv")
    with pytest.raises(haulage.HaulageError, match="not UTF-8"):
        haulage.export("farm.sqlite", "out.csv", table="Maker", output_null="\udcff")
    assert run(["jobs", "--json"]) == 0


def test_a_connection_is_no_source():
    with (
        closing(sqlite3.connect("farm.sqlite")) as connection,
        pytest.raises(haulage.UsageError, match="URL or path"),
    ):
        haulage.export(connection, "out")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "data"))
    haulage.export([{"n": 1}], "~/n.csv", limit=1e3)
    assert Path("data/n.csv").read_text() == "n\n1\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "exit_code", "complaint"),
    [
        ("haul export farm.sqlite - -t Maker <&- >&- 2>&-", 0, ""),
        ("haul jobs --json >/dev/full", 1, "haul: <stdout>: No space left"),
        ("PYTHONIOENCODING=ascii haul export farm.sqlite é.csv -t Maker", 0, ""),
    ],
)
def test_odd_streams(line, exit_code, complaint):
    done = subprocess.run(line.replace("haul", str(HAUL)), shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (exit_code, bool(complaint))
    assert done.stderr.startswith(complaint)


def test_a_command_loads_no_other_front():
    script = "import sys; from haulage.cli import run; run(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *EXPORT], capture_output=True, text=True, check=True)
    assert "haulage.formats.parquet.write" in done.stdout.split()
    assert not {"haulage.compat", "duckdb", "sqlglot", "lark", "rich"} & set(done.stdout.split())
