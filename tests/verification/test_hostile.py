"""Whatever a manifest says, each command that reads it gives a result or a clean error."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest

import haulage
from haulage.exports.reading.trust import objection

from support import mangling
from support.exports import forge


@pytest.fixture
def trial(tmp_path):
    """The manifest of an export, and a function that tries every command on a changed one."""
    with closing(sqlite3.connect(source := tmp_path / "in.db")) as connection:
        connection.executescript(mangling.SCHEMA)
    haulage.export(source, out := tmp_path / "out", **mangling.JOB)

    def new_target():
        (tmp_path / "target.db").unlink(missing_ok=True)
        return tmp_path / "target.db"

    def outcomes(manifest):
        mangling.seal(out, manifest)
        results = {}
        for name, command in mangling.commands(out, source, new_target, mangling.JOB).items():
            with suppress(haulage.HaulageError):
                results[name] = command()
                results[name].summary()
        return results

    return json.loads((out / "manifest.json").read_text()), outcomes


def test_seeded_changes(trial):
    manifest, outcomes = trial
    assert len(outcomes(manifest)) == 8
    intact = [bool(outcomes(mangling.mangled(manifest, random.Random(n))).get("verify")) for n in range(16)]
    assert 0 < sum(intact) < len(intact)


@pytest.mark.parametrize(
    ("place", "value", "is_damage"),
    [
        ("snapshot.at", "jsonl", True),
        ("snapshot.engine", {"a": 1}, True),
        ("tables.0.files.0.partition", {}, True),
        ("tables.0.definition.primary_key.columns", ["none"], True),
        ("tables.0.encoding.compression", "float32", True),
        ("tables.0.definition.columns.3.form", "literal", True),
        ("tables.0.files.0.first", ["x"], False),
    ],
)
def test_what_fuzzing_found(trial, place, value, is_damage):
    manifest, outcomes = trial
    *steps, last = (int(step) if step.isdigit() else step for step in place.split("."))
    node = manifest
    for step in steps:
        node = node[step]
    node[last] = value
    assert bool(outcomes(manifest)["verify"].damage) == is_damage


@pytest.mark.parametrize("origin", ["user", "current_user", "CURRENT_SCHEMA", "session_user", "localtime"])
def test_no_function_is_applied_by_name_to_a_call_without_brackets(origin):
    assert objection(f"EXISTS (SELECT g.pg_read_file FROM {origin} g)", "postgres", "filter")
    assert not objection(f'EXISTS (SELECT g.id FROM "{origin}" g)', "postgres", "filter")


def test_a_recorded_query_over_files_cannot_run_for_ever(tmp_path):
    (source := tmp_path / "t.csv").write_text("n\n1\n")
    haulage.export(source, out := tmp_path / "out", query="SELECT n FROM t")
    assert haulage.verify(out, against=source)
    for query in ("FROM range(1e15)", "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n FROM r) FROM r"):
        forge(out, lambda manifest, query=query: manifest["job"]["read"].update(query=query))
        with pytest.raises(haulage.HaulageError, match="--trust-sql"):
            haulage.verify(out, against=source)
