"""The manual must agree with the program. Its examples are run by tests/manual."""

import re
import runpy
import shlex
import subprocess
import sys
from urllib.parse import unquote

import pytest

from haulage.cli.parser import build_parser, parse

from support import ROOT, manual

PAGES = [ROOT / name for name in manual.PAGES]
GENERATE = runpy.run_path(ROOT / "docs/generate.py")


@pytest.mark.parametrize("name", GENERATE["PAGES"])
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATE["page"](name), "run make reference"


def test_every_command_has_an_example_in_its_help():
    for name, subparser in build_parser()[1].items():
        assert f"haul {name}" in subparser.format_help().partition("example:")[2]


def test_examples_that_cannot_run_name_real_commands_and_flags():
    examples = [example for page in PAGES for example in manual.examples(page) if not example.runs]
    commands = [shlex.split(example.text.partition(" | ")[0], comments=True) for example in examples]
    assert [parse(words[1:])[0].name for words in commands if words[0] == "haul"]


@pytest.mark.parametrize("page", PAGES, ids=manual.PAGES)
def test_each_file_that_a_page_shows_is_used_by_a_later_example(page):
    examples = manual.examples(page)
    for place, file in enumerate(examples):
        if file.kind not in ("sh", "python"):
            assert any(file.kind in later.text and later.runs for later in examples[place + 1 :]), file.kind


@pytest.mark.parametrize(
    "text",
    [
        "haul inspect postgresql://db.invalid/shop",
        "haul inspect postgresql:///shop",
        "haul inspect 'Server=db.invalid;Database=shop'",
        "--connection-string reader:secret@db.invalid:8000",
        "--host db.invalid",
        "export AWS_ENDPOINT_URL=store.invalid",
        "haul export shop.sqlite localhost:///data",
    ],
)
def test_an_address_that_the_test_did_not_set_up_is_refused(text, tmp_path, request):
    with manual.Reader(tmp_path, request) as reader, pytest.raises(AssertionError, match="no server for"):
        reader.mapped(text)


@pytest.mark.parametrize(
    "block", ["sh\nfalse", "sh\ntrue # exits with 3", "console\n$ echo 2 rows\n3 rows", "python\nprint(1)"]
)
def test_an_example_that_does_not_do_what_its_page_says_fails(block, tmp_path, request):
    (tmp_path / "page.md").write_text(f"Try:\n\n```{block}\n```\n")
    with pytest.raises(AssertionError, match=r"^\$ |It printed"):
        manual.follow_page(tmp_path / "page.md", tmp_path, request)


@pytest.mark.parametrize("page", PAGES, ids=manual.PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / unquote(path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_flags_that_pages_mention_exist():
    flags = {flag for subparser in build_parser()[1].values() for flag in subparser._option_string_actions}
    # The pages about other tools also name those tools' flags.
    pages = [page for page in PAGES if not page.name.startswith(("from-", "speed"))]
    named = {(page.name, flag) for page in pages for flag in re.findall(r"`(--[a-z-]+)", page.read_text())}
    assert {(page, flag) for page, flag in named if flag not in flags} == set()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name for name in manual.pages("docs/*.md") if name not in readme] == []


def test_the_shell_completes_flags():
    script = (
        'eval "$(haul completion)"; COMP_LINE="haul export --partit" COMP_POINT=20; _python_argcomplete haul'
    )
    path = f"{sys.executable.rpartition('/')[0]}:/usr/bin:/bin"
    done = subprocess.run(
        ["bash", "-c", script + '; echo "${COMPREPLY[@]}"'], env={"PATH": path}, capture_output=True
    )
    assert done.stdout.split() == [b"--partition-by"]
