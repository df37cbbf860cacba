"""The public names import from `haulage`, and their keywords are typed."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import haulage

from support import ROOT
from support.fronts import examples  # noqa: F401

PROGRAM = Path(__file__).with_name("typed_program.py")


def test_the_typed_keywords_are_current():
    generator = runpy.run_path(ROOT / "docs/generate_keywords.py")
    assert generator["MODULE"].read_text("utf-8") == generator["module_text"](), "run make reference"


def test_mypy_passes_the_right_calls_and_fails_each_wrong_one(tmp_path):
    shown = tmp_path / "shown_in_the_manual.py"
    shown.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1])
    command = [sys.executable, "-m", "mypy", "--strict", PROGRAM, shown]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("Success"), done.stdout + done.stderr


@pytest.mark.usefixtures("examples")
def test_the_calls_that_mypy_passes_work():
    assert runpy.run_path(PROGRAM)["right_calls"]() == [2] * 13


def test_a_type_checker_finds_each_public_name_where_the_program_does():
    imports = [
        n for n in ast.walk(ast.parse(Path(haulage.__file__).read_text())) if isinstance(n, ast.ImportFrom)
    ]
    modules = {name.name: node.module for node in imports if node.module != "typing" for name in node.names}
    assert sorted(modules) == sorted(haulage.__all__)
    assert {name: getattr(haulage, name).__module__ for name in haulage.__all__} == modules


def test_each_record_of_a_result_imports_from_haulage():
    records = re.findall(r"^\| `([A-Z]\w+)` \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    assert "TableCounts" in records and set(records) <= set(dir(haulage))


def test_importing_haulage_loads_no_function_until_it_is_used():
    script = "import sys, haulage; haulage.progress.Progress; print(*sys.modules); haulage.export; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    at_first, later = (set(line.split()) for line in done.stdout.splitlines())
    assert "haulage.job" in later - at_first
    assert not {"pyarrow", "haulage.keywords", "haulage.compat"} & later
