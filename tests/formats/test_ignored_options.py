"""An option of an export has its effect, or is refused."""

import pytest

import haulage
from haulage.errors import UsageError

from support.exports import Readings

OWN = {"sites": {"format": "csv"}}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Readings(tmp_path / "plant.sqlite").path


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("dest", "options", "message"),
    [
        ("a.csv", {"delimiter": ";"}, "give --output-delimiter"),
        ("-", {"encoding": "cp1252"}, "give --output-encoding"),
        ("out", {"date_format": "%Y", "loose": True}, "--date-format says how to read"),
        ("out", {"allow_secret": "sites.name"}, "goes with --scope"),
        ("out", {"rules": ["sites.null_time=keep"]}, "goes with --time-column"),
        ("out", {"dest_credentials": {"region": "north"}}, "for an object store"),
        ("-", {"loose": True, "supersedes": ".*"}, "standard output"),
        ("a.csv", {"layouts": OWN}, "takes no layouts"),
        ("-", {"file_name": "a-{n}.csv"}, "takes no layouts or file_name"),
        ("out", {"path": "a.csv", "indexes": True}, "--indexes lists"),
        ("out", {"layouts": OWN, "max_rows": 1}, "--max-rows applies to none"),
        ("out", {"path": "{name}.csv", "file_name": "a-{n}.csv"}, "names the files"),
        ("out", {"files": 1, "file_names": ["a.csv"], "file_name": "{n}.csv"}, "not both"),
        ("a.xlsx", {"compression": "none"}, "does not apply to the format xlsx"),
        (
            "a.xml",
            {
                "format": "eiwm",
                "columns": "name AS ID, 1 AS n",
                "eiwm_template": "registration",
                "eiwm_datasets": {"D": "n"},
            },
            "writes none",
        ),
    ],
)
def test_what_would_be_ignored_is_refused(source, tmp_path, dest, options, message, dry_run):
    with pytest.raises(UsageError, match=message):
        haulage.export(source, dest, table="sites", dry_run=dry_run, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["plant.sqlite"]


def test_an_export_as_the_source_takes_no_delimiter(source):
    haulage.export(source, "out", table="sites")
    with pytest.raises(UsageError, match="give --output-delimiter"):
        haulage.export("out", "a.csv", delimiter=";")


def test_listed_file_names_choose_the_format(source, tmp_path):
    haulage.export(source, "out", table="sites", loose=True, files=1, file_names=["a.csv"])
    assert (tmp_path / "out/a.csv").read_text().split() == ["name", "a", "b", "c"]
