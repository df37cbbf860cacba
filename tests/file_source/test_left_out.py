"""A file that was not read is named by every kind of job, on every run."""

import pytest

import haulage


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/items.jsonl").write_text('{"id": 1}\n')
    (tmp_path / "in/scan.pdf").write_bytes(b"%PDF\0")
    return tmp_path


JOBS = {
    "table": lambda: haulage.import_("in", "out.sqlite"),
    "function": lambda: haulage.import_("in", lambda batch: None),
    "waypoint": lambda: haulage.import_("in", "waypoint:out", key="id"),
    "documents in a table": lambda: haulage.import_("in", "out.sqlite", documents=True),
    "documents in a folder": lambda: haulage.import_("in", "out", documents=True),
    "export": lambda: haulage.export("in", "out"),
    "one file": lambda: haulage.export("in", "out.csv"),
    "loose files": lambda: haulage.export("in", "out", loose=True),
}


@pytest.mark.parametrize("job", JOBS)
def test_it_is_named_on_the_first_run_and_the_next(folder, job):
    for _ in range(2):
        assert "scan.pdf" in "\n".join(JOBS[job]().summary())
