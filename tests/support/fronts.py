"""Fixtures for the tests that drive a front: a folder with the examples in it, and a pipeline's text."""

import shutil
import textwrap
from pathlib import Path

import pytest

import haulage

from support import ROOT
from support.pipelines import script


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """Works in a folder that holds the examples, with the turbines' database built."""
    for name in ("copy", "turbines"):
        shutil.copytree(
            ROOT / "examples" / name,
            tmp_path,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("out", "*.sqlite"),
        )
    monkeypatch.chdir(tmp_path)
    script("farm.sqlite", Path("farm.sql").read_text())


@pytest.fixture
def run():
    """Runs a pipeline's text: XML if it starts with <, and otherwise YAML."""

    def run(text, variables=(), **options):
        text = textwrap.dedent(text).lstrip("\n")
        path = Path("job.xml" if text.startswith("<") else "job.yaml")
        path.write_text(text, "utf-8")
        return haulage.run(path, variables, **options)

    return run
