import json
from pathlib import Path
from urllib.parse import unquote

import pytest

import haulage
from haulage.errors import DataError, UsageError

from support.stores import s3  # noqa: F401

BY_ID = {"uri_template": "/pump/{id}.json"}


def held(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_file_for_each_document_with_its_metadata_beside_it(lines):
    Path("out").mkdir(), Path("out/notes.txt").write_text("mine")
    source = lines('{"id": 1}', '{"id":2}')
    assert haulage.import_(source, "out", collections="a", **BY_ID).inserted == 2
    details = {f"pump/{id}.json~metadata": '{"collections":["a"]}' for id in (1, 2)}
    assert held() == {"notes.txt": "mine", "pump/1.json": '{"id": 1}', "pump/2.json": '{"id":2}', **details}
    assert haulage.import_(source, "out", collections="a", **BY_ID).unchanged == 2
    assert haulage.import_(source, "out", mode="upsert", doc_prop="k=v", **BY_ID).updated == 2
    assert json.loads(held()["pump/1.json~metadata"]) == {"collections": ["a"], "properties": {"k": "v"}}
    assert haulage.read("out/pump").read_all()["id"].to_pylist() == [1, 2]


def test_modes(lines):
    haulage.import_(lines({"id": 1}), "out", **BY_ID)
    before, changed = held(), lines({"id": 0}, {"id": 1, "v": 2})
    with pytest.raises(DataError, match="already holds '/pump/1.json'"):
        haulage.import_(changed, "out", **BY_ID)
    assert haulage.import_(changed, "out", mode="upsert", dry_run=True, **BY_ID).updated == 1
    assert held() == before
    assert haulage.import_(changed, "out", mode="skip", **BY_ID).skipped == 1
    assert held() == before | {"pump/0.json": '{"id": 0}'}
    haulage.import_(changed, "out", mode="upsert", **BY_ID)
    assert json.loads(held()["pump/1.json"])["v"] == 2
    with pytest.raises(UsageError, match="use add, skip or upsert"):
        haulage.import_(changed, "out", mode="sync", **BY_ID)


def test_no_uri_leads_outside_the_folder(lines, tmp_path):
    uris = [
        "../up.json",
        "/a/../../up.json",
        f"/{tmp_path}/abs.json",
        "b/..",
        "a\\..\\b",
        "C:/x",
        "CON",
        "a//b",
        "x" * 300,
    ]
    haulage.import_(lines(*({"id": uri} for uri in uris)), "deep/out", uri_template="{id}")
    assert len(held("deep/out")) == len(uris) == len(held(".")) - 1
    assert json.loads(held("deep/out")[path := "%2E%2E/up.json"])["id"] == unquote(path)


@pytest.mark.parametrize("uris", [("Red", "RED"), ("/a", "a"), ("a", "a/b"), ("a/b", "a")])
def test_uris_that_would_share_a_file_are_refused(lines, uris):
    with pytest.raises(DataError, match="one file|a file and a folder"):
        haulage.import_(lines(*({"id": uri} for uri in uris)), "out", uri_template="{id}", mode="upsert")
    assert not Path("out").exists()


@pytest.mark.parametrize("mode", ["add", "upsert"])
@pytest.mark.parametrize(
    "uris", [("Red", "RED"), ("A/x", "a/X"), ("a", "A/b/c"), ("a/b/c", "a/B"), ("é", "É")]
)
def test_a_later_load_cannot_share_a_file_either(lines, uris, mode):
    haulage.import_(lines({"id": uris[0]}), "out", uri_template="{id}")
    before = held()
    with pytest.raises(DataError, match=f"the URI '{uris[1]}' and .*out/.*(one file|a file and a folder)"):
        haulage.import_(lines({"id": "other"}, {"id": uris[1]}), "out", uri_template="{id}", mode=mode)
    assert held() == before


def test_folders_may_differ_only_in_case(lines):
    for uris in (["A/1", "a/2"], ["a/2", "a/3", "b/1"]):
        haulage.import_(lines(*({"id": uri} for uri in uris)), "out", uri_template="{id}")
    assert sorted(path.lower() for path in held()) == ["a/1", "a/2", "a/3", "b/1"]


def test_an_object_store_is_a_folder(lines, s3):  # noqa: F811
    source = lines({"id": 1}, {"id": 2})
    haulage.import_(source, f"{s3.url}/docs", **BY_ID)
    assert sorted(s3.keys("docs")) == ["docs/pump/1.json", "docs/pump/2.json"]
    assert s3.get("docs/pump/2.json") == b'{"id": 2}'
    assert haulage.import_(source, f"{s3.url}/docs", **BY_ID).unchanged == 2
    with pytest.raises(DataError, match="docs/pump/..json would be one file"):
        haulage.import_(source, f"{s3.url}/docs", uri_template="/Pump/{id}.json")
