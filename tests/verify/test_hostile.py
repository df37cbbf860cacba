"""Whatever a manifest says, each command that reads it gives a result or a clean error."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest

import haulage

from support import mangling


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
    intact = [bool(outcomes(mangling.mangled(manifest, random.Random(n))).get("verify")) for n in range(25)]
    assert 0 < sum(intact) < len(intact)


@pytest.mark.parametrize(
    ("place", "value", "is_damage"),
    [
        ("snapshot.at", "jsonl", True),
        ("snapshot.engine", {"a": 1}, True),
        ("tables.0.files.0.partition", {}, True),
        ("tables.0.definition.primary_key.columns", ["none"], True),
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
