import shutil
from pathlib import Path

import pytest

from support import ROOT
from support.pipelines import script
from support.stores import bucket, s3  # noqa: F401


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """Holds the examples, with the turbines' database built."""
    for name in ("copy", "turbines"):
        shutil.copytree(
            ROOT / "examples" / name,
            tmp_path,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("out", "*.sqlite"),
        )
    monkeypatch.chdir(tmp_path)
    script("farm.sqlite", Path("farm.sql").read_text())
