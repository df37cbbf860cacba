"""Exports and plain files on object stores."""

import json
import random
import subprocess
import threading

import pyarrow as pa
import pytest

import haulage
from haulage.errors import HaulageError
from haulage.storage import lease, objects

from support import duck, haul
from support.exports import Place
from support.stores import refusal, signers

BY_SITE = {"table": "readings", "partition_by": "site"}


@pytest.fixture
def out(s3, tmp_path):
    return Place(tmp_path, s3)


def noise(megabytes):
    chance = random.Random(0)
    return pa.table({"noise": [chance.randbytes(1_000_000) for _ in range(megabytes)]})


def test_an_export_goes_up_and_comes_down(readings, bucket, tmp_path):
    done = haul("export", readings.path, f"{bucket.url}/out", "--json")
    assert (done.returncode, json.loads(done.stdout)["rows"]) == (0, 33)
    copy = bucket.download("out", tmp_path / "copy")
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=copy, check=True)
    assert haulage.verify(copy, against=readings.path).exit_code == 0
    assert haulage.export(readings.path, f"{bucket.url}/out").status == "current"
    haulage.export(f"{bucket.url}/out", tmp_path / "again.csv", table="readings")
    assert duck("FROM read_csv(?) ORDER BY id", str(tmp_path / "again.csv")) == readings.rows()["readings"]


def test_an_export_and_plain_files_are_imported_from_a_store(readings, s3, tmp_path):
    haulage.export(readings.path, f"{s3.url}/out", **BY_SITE)
    assert haulage.inspect(f"{s3.url}/out").exit_code == 0
    s3.put("in/1.csv", b"n\n1\n")
    s3.put("in/2.csv", b"n\n2\n")
    s3.put("in/empty folder/", b"")
    for source in ("in", "in/*.csv"):
        assert haulage.read(f"s3a://{s3.name}/{source}").read_all()["n"].to_pylist() == [1, 2]
    expected = readings.rows()
    readings.run("DELETE FROM readings")
    haulage.import_(f"{s3.url}/out", readings.path)
    assert readings.rows() == expected


def test_the_manifest_is_put_last_and_only_over_what_was_seen(readings, out):
    puts = []

    def watch(request, proceed):
        if request.method == "PUT" and ".haulage" not in request.path:
            puts.append((request.path.rpartition("/")[2], request.headers.get("If-None-Match")))
        return proceed()

    out.bucket.server.intercept = watch
    haulage.export(readings.path, out.url)
    assert (len(puts), puts[-1]) == (5, ("manifest.json", "*"))

    def interfere(request, proceed):
        if request.method == "PUT" and request.path.endswith("/out/manifest.json"):
            out.put("manifest.json", out.files()["manifest.json"] + b"\n")
        return proceed()

    before = readings.rows("readings", "sites")
    readings.run("DELETE FROM readings")
    out.bucket.server.intercept = interfere
    with pytest.raises(HaulageError, match="changed by someone else"):
        haulage.export(readings.path, out.url, overwrite=True)
    assert out.rows() == before


def test_overwrite_replaces_only_an_exports_own_objects(readings, out):
    haulage.export(readings.path, out.url, **BY_SITE)
    out.bucket.put("out/", b"")  # as a console marks a folder
    haulage.export(readings.path, out.url, table="sites", overwrite=True)
    assert out.rows() == readings.rows("sites")
    assert len(out.files()) == 5
    out.put("sites/part-00000-r0123abcd.parquet", b"someone's")
    before = out.everything()
    with pytest.raises(HaulageError, match="no export lists"):
        haulage.export(readings.path, out.url, overwrite=True)
    assert out.everything() == before


def test_plain_files_have_their_own_names_and_replace_nothing(readings, bucket):
    loose = {"table": "readings", "path": "{site}.csv", "loose": True}
    bucket.put("drop/theirs.txt", b"x")
    assert haulage.export(readings.path, f"{bucket.url}/drop", **loose).status == "written"
    assert haulage.export(readings.path, f"{bucket.url}/drop", **loose).status == "current"
    assert sorted(bucket.keys()) == ["drop/a.csv", "drop/b.csv", "drop/c.csv", "drop/theirs.txt"]
    bucket.put("sites.csv", b"theirs")
    with pytest.raises(HaulageError, match="sites.csv already exists; use --overwrite"):
        haulage.export(readings.path, f"{bucket.url}/sites.csv", table="sites")
    assert bucket.get("sites.csv") == b"theirs"
    haulage.export(readings.path, f"{bucket.url}/sites.csv", table="sites", overwrite=True)
    assert bucket.get("sites.csv").split() == [b"name", b"a", b"b", b"c"]


def test_loose_files_supersede_only_those_that_match(readings, place):
    for name in ("day-1.csv", "day-3.csv", "notes.txt"):
        place.put(name, b"earlier")
    options = {"table": "sites", "format": "csv", "loose": True, "supersedes": r"day-\d\.csv", "files": 2}
    options["file_names"] = ["day-1.csv", "day-2.csv"]
    with pytest.raises(HaulageError, match="already exists"):
        haulage.export(readings.path, place.url, **options)
    assert "day-3.csv" in place.files()
    haulage.export(readings.path, place.url, overwrite=True, **options)
    assert {name: data.split()[-1] for name, data in place.files().items()} == {
        "day-1.csv": b"b",
        "day-2.csv": b"c",
        "notes.txt": b"earlier",
    }


def test_a_dry_run_writes_nothing(readings, out):
    assert haulage.export(readings.path, out.url, dry_run=True).status == "planned"
    assert out.everything() == {}


def test_two_jobs_cannot_write_one_destination(readings, any_place, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.3)
    refused = []

    class Rival(haulage.progress.Progress):
        def file_done(self, url):
            thread = threading.Thread(target=self.try_too)
            thread.start()
            thread.join()

        def try_too(self):
            with pytest.raises(HaulageError, match="another job is writing") as raised:
                haulage.export(readings.path, any_place.url, table="readings", overwrite=True)
            refused.append(raised)

    haulage.export(readings.path, any_place.url, table="sites", progress=Rival())
    assert refused
    assert any_place.rows() == readings.rows("sites")
    any_place.assert_tidy()


def test_the_lease_of_a_silent_machine_lapses(readings, out, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    out.put(".haulage/lock", b'{"machine": "elsewhere", "process": 1, "job": "j"}')
    haulage.export(readings.path, out.url)
    out.assert_tidy()


def test_a_job_that_lost_its_lease_neither_publishes_nor_deletes(readings, out):
    theirs = b'{"machine": "elsewhere", "process": 1, "job": "j"}'

    class Takeover(haulage.progress.Progress):
        def file_done(self, url):
            out.put(".haulage/lock", theirs)

    with pytest.raises(HaulageError, match="took over"):
        haulage.export(readings.path, out.url, progress=Takeover())
    assert out.rows() is None
    assert out.files()[".haulage/lock"] == theirs


def test_passing_faults_are_retried(readings, out):
    seen = set()

    def flaky(request, proceed):
        if request.method not in seen:
            seen.add(request.method)
            return refusal(503, "SlowDown")
        return proceed()

    out.bucket.server.intercept = flaky
    haulage.export(readings.path, out.url, table="sites")
    assert {"GET", "PUT", "HEAD"} <= seen
    out.assert_tidy()


def test_parts_are_equal_and_a_file_at_the_limit_is_followed_by_another(out, monkeypatch):
    monkeypatch.setenv("HAULAGE_PART_SIZE", "5MiB")
    monkeypatch.setattr(objects, "MOST_PARTS", 4)
    parts = {}

    def watch(request, proceed):
        if "partNumber" in request.args:
            parts.setdefault(request.path, {})[int(request.args["partNumber"])] = request.content_length
        return proceed()

    out.bucket.server.intercept = watch
    rows = noise(24)
    assert haulage.export(rows, out.url, table="t").files == 2
    assert out.rows(ordered=True) == {"t": [(value,) for value in rows["noise"].to_pylist()]}
    for sizes in parts.values():
        assert 1 < max(sizes) <= 4
        assert {sizes[number] for number in range(1, max(sizes))} == {5 << 20}
    with pytest.raises(HaulageError, match="--max-bytes, or raise HAULAGE_PART_SIZE"):
        haulage.export(rows, f"{out.bucket.url}/one.parquet")
    assert out.bucket.keys("one") == out.bucket.unfinished_uploads() == []


def test_errors_name_the_cause_and_no_secret(readings, s3, monkeypatch):
    with pytest.raises(HaulageError, match="there is no bucket s3://absent"):
        haulage.export(readings.path, "s3://absent/out")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-session-token")
    s3.server.intercept = lambda request, _: refusal(
        403, "SignatureDoesNotMatch", f"<Sent>{request.headers}</Sent>"
    )
    with pytest.raises(HaulageError, match="SignatureDoesNotMatch.*Check the credentials") as raised:
        haulage.export(readings.path, f"{s3.url}/out")
    assert "a-session-token" not in str(raised.value)
    assert "test-key-id" not in str(raised.value)


def test_given_credentials_win_and_are_not_recorded(readings, out, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-the-environment")
    seen = signers(out.bucket.server)
    given = out.bucket.credentials | {"access_key_id": "given-id", "secret_access_key": "given-secret"}
    haulage.export(readings.path, out.url, dest_credentials=given)
    assert haulage.read(out.url, table="sites", source_credentials=given).read_all().num_rows == 3
    assert seen == {("given-id", "us-east-1", None)}
    assert not any(b"given-" in data for data in out.everything().values())


def test_a_strangers_file_in_the_working_folder_is_neither_passed_nor_deleted(readings, s3):
    haulage.export(readings.path, f"{s3.url}/out")
    s3.put("out/.haulage/notes.txt", b"mine")
    assert [item.path for item in haulage.verify(f"{s3.url}/out").damage] == [".haulage/notes.txt"]
    with pytest.raises(HaulageError, match="no export lists"):
        haulage.export(readings.path, f"{s3.url}/out", overwrite=True)
    assert s3.get("out/.haulage/notes.txt") == b"mine"


def test_verify_mentions_what_a_killed_run_left(readings, s3):
    haulage.export(readings.path, f"{s3.url}/out")
    s3.put("out/.haulage/runs/r0123abcd/claims", b"")
    s3.put("out/readings/part-00000-r0123abcd.parquet", b"rows")
    result = haulage.verify(f"{s3.url}/out")
    assert result.ok and "An unfinished run has 2 files" in result.notes[0]
