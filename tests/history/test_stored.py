import json

import pytest

from haulage import secrets
from haulage.history.recorder import _describe
from haulage.history.stored import Unrepeatable, decode_job, encode_job
from haulage.job import Load, Write, single_step_job

SECRET = "s3cr3t/v@lue"


@pytest.fixture(autouse=True)
def own_secrets():
    before = set(secrets.known)
    secrets.known.clear()
    yield
    secrets.known.clear()
    secrets.known.update(before)


def export(source="in.csv", **options):
    return single_step_job(Write, {"source": source, "dest": "out", **options})


def reloaded(job):
    text = json.dumps(encode_job(job))
    assert SECRET not in text
    return decode_job(json.loads(text))


@pytest.mark.parametrize(
    "job",
    [
        export(
            table=["a", "b"], where="token = 'x'", max_bytes="1MB", layouts={"a": {"path": "{n}"}}, workers=3
        ),
        export(("caf\udce9.csv", "b.csv"), type={"part": "int"}),
        single_step_job(Load, {"source": "out", "target": "a.db", "mode": "upsert", "set": {"dict": "1"}}),
    ],
)
def test_a_job_comes_back_as_it_was(job):
    assert reloaded(job) == job


@pytest.mark.parametrize(
    ("location", "bare"),
    [
        (f"postgresql://me:{SECRET}@db/shop?sslmode=require", "postgresql://me@db/shop?sslmode=require"),
        (f"postgresql://db/shop?password={SECRET}&user=me", "postgresql://db/shop?user=me"),
        (f"postgresql://db/shop?user=me&password={SECRET}", "postgresql://db/shop?user=me"),
        (f"Server=db;Pwd={SECRET};Uid=me", "Server=db;Uid=me"),
    ],
)
def test_a_password_is_found_again_by_its_variable_or_else_left_out(location, bare, monkeypatch):
    job = export(location)
    assert decode_job(encode_job(job, with_secrets=True)) == job
    monkeypatch.setenv("USER", SECRET)  # a reference to this would tell the password
    assert reloaded(job) == export(bare)
    monkeypatch.setenv("SHOP_PASSWORD", SECRET)
    assert reloaded(job) == job


def test_a_variable_that_now_names_another_database_is_not_followed(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := f"postgresql://me:{SECRET}@db/shop")
    stored = encode_job(export(url))
    monkeypatch.setenv("DATABASE_URL", changed := "postgresql://me:rotated@db/shop")
    assert decode_job(stored) == export(changed)
    monkeypatch.setenv("DATABASE_URL", f"postgresql://me:{SECRET}@db/other")
    assert decode_job(stored) == export("postgresql://me@db/shop")


def test_a_store_keeps_its_endpoint_but_not_its_keys():
    place = {"endpoint": "http://127.0.0.1:9000", "region": "eu-north-1"}
    job = export(dest_credentials={**place, "access_key_id": "an-id", "secret_access_key": SECRET})
    assert reloaded(job) == export(dest_credentials=place)


def test_a_job_is_never_resumed_as_another_job():
    with pytest.raises(Unrepeatable, match="may be a secret"):
        reloaded(export("token=1.csv"))
    with pytest.raises(Unrepeatable, match="its where holds a secret"):
        reloaded(export(where=f"key = '{secrets.remember(SECRET)}'"))


def test_a_job_is_described_by_its_source_and_destination_alone():
    job = single_step_job(Write, {"source": "a.sqlite", "dest": "out", "graph": "plant.ttl"})
    assert _describe(job) == "export a.sqlite out"
