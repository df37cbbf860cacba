"""What a release has stored must open in every later one. Add samples with make.py, and never change them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import haulage
from haulage.api.pipeline import pipeline_job
from haulage.history.stored import decode_job

from support import haul

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))
EXPORTS = sorted(Path(__file__).parent.glob("v[0-9]*/exports/*"))
TABLES = ("sites", "readings", "visits")


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Works in a copy of a version's samples, beside the database that they were made from."""

    def copy(version):
        monkeypatch.chdir(shutil.copytree(version, tmp_path / "samples"))
        monkeypatch.setenv("HAULAGE_HOME", str(tmp_path / "samples/home"))
        with closing(sqlite3.connect("source.sqlite")) as source:
            source.executescript(Path("source.sql").read_text(encoding="utf-8"))

    return copy


@pytest.fixture(params=VERSIONS, ids=lambda version: version.name)
def samples(request, enter):
    enter(request.param)


def rows(database, tables=TABLES):
    with closing(sqlite3.connect(database)) as connection:
        return [sorted(connection.execute(f"SELECT * FROM {table}"), key=repr) for table in tables]


def test_the_samples_are_there():
    assert len(EXPORTS) >= 10


@pytest.mark.parametrize("sample", EXPORTS, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_an_export_verifies_restores_and_counts_as_done(sample, enter):
    enter(sample.parents[1])
    export = f"exports/{sample.name}"
    manifest = json.loads((sample / "manifest.json").read_bytes())
    tables = [table["name"] for table in manifest["tables"]]
    assert haulage.verify(export, against="source.sqlite").ok
    haulage.import_(export, "restored.sqlite")
    assert rows("restored.sqlite", tables) == rows("source.sqlite", tables)
    assert (
        haulage.export(dest=export, **manifest["job"]["read"], **manifest["job"]["write"]).status == "current"
    )


def test_a_waypoint_gives_its_records_and_knows_them_again(samples):
    def read(source, **options):
        return sorted(haulage.read(source, **options).read_all().to_pylist(), key=repr)

    assert read("waypoint:waypoint") == read("source.sqlite", table="readings")
    before = read("waypoint:waypoint", no_content=True)
    haulage.import_("source.sqlite", "waypoint:waypoint", table="readings")
    assert read("waypoint:waypoint", no_content=True) == before


def test_a_ledger_knows_its_input_again(samples):
    """Only the ledger can tell that the deleted row was loaded before."""
    assert rows("target.sqlite") == rows("source.sqlite")
    with closing(sqlite3.connect("target.sqlite")) as target, target:
        assert target.execute("DELETE FROM visits WHERE minutes IS NULL").rowcount == 1
    before = rows("target.sqlite")
    haulage.import_("source.sqlite", "target.sqlite")
    assert rows("target.sqlite") == before


def test_job_records_are_listed_shown_and_resumed(samples):
    done, *failed = reversed(json.loads(haul("jobs", "--json").stdout)["jobs"])
    status = haulage.find_job(done["id"]).status()
    assert (status.state, status.rows, status.urls) == ("done", 2, ["/data/done/sites/part-00000.parquet"])
    assert [job["description"].split()[0] for job in failed] == ["export", "import", "verify"]
    shutil.copy("source.sqlite", "late.sqlite")
    for job in failed:
        saved = Path("home/jobs", job["id"], "status.json")
        saved.write_text(saved.read_text().replace('"/data"', json.dumps(str(Path.cwd()))))
        assert haul("jobs", "resume", job["id"]).returncode == 0
    assert Path("resumed/readings/site=north/part-00000.jsonl").is_file()
    assert rows("resumed.sqlite", ["readings"]) == rows("source.sqlite", ["readings"])


def test_every_class_that_a_job_record_names_is_still_found():
    stored = json.loads(Path(__file__).with_name("every-part.json").read_text())
    assert decode_job(stored) == pipeline_job(Path(__file__).with_name("every-part.yaml"))
