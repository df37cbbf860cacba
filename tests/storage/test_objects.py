"""The store on an object store's bucket: uploads, downloads and credentials."""

import errno
import json
import pickle

import pytest

from haulage.errors import HaulageError, UsageError
from haulage.storage import open_store

from support.stores import AZURE_KEY, new_bucket, refusal, signers


@pytest.mark.parametrize("failing", ["1", "3", "the end", "the writer"])
def test_a_failed_upload_is_aborted(s3, monkeypatch, failing):
    monkeypatch.setenv("HAULAGE_PART_SIZE", "5MiB")

    def fail(request, proceed):
        step = "the end" if request.method == "POST" and "uploadId" in request.args else None
        return refusal(403, "AccessDenied") if request.args.get("partNumber", step) == failing else proceed()

    s3.server.intercept = fail
    with pytest.raises((HaulageError, OSError)), open_store(s3.url).create("file") as file:
        file.write(bytes(11 << 20))
        if failing == "the writer":
            raise OSError(errno.EIO, "failed")
    assert s3.keys() == s3.unfinished_uploads() == []


def test_an_object_that_changes_while_it_is_read_is_an_error(s3):
    s3.put("file", bytes(1 << 20))
    with open_store(s3.url).open("file") as file:
        file.read(10)
        s3.put("file", b"1" * (1 << 20))
        with pytest.raises(HaulageError, match="changed"):
            file.read()


@pytest.mark.parametrize(
    "url", ["s3://key:hunter22@bucket/a", "s3:///a", "ftp://me:hunter22@host/a", "az://c/a?sig=hunter22"]
)
def test_a_wrong_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(UsageError) as raised:
        open_store(url)
    assert "hunter22" not in str(raised.value)


def test_a_store_does_not_carry_the_environments_keys(s3):
    store = open_store(s3.url)
    assert list(store.list()) == []
    assert b"test-secret-key" not in pickle.dumps(store)


@pytest.mark.parametrize("is_command", [False, True])
def test_an_aws_profile_is_used(s3, tmp_path, monkeypatch, is_command):
    keys = json.dumps({"Version": 1, "AccessKeyId": "from-file", "SecretAccessKey": "file-secret"})
    (tmp_path / "keys.json").write_text(keys)
    (tmp_path / "config").write_text(
        f"[profile work]\nregion = eu-west-1\nendpoint_url = {s3.server.endpoint}\n"
    )
    lines = "aws_access_key_id = from-file\naws_secret_access_key = file-secret"
    (tmp_path / "credentials").write_text(
        f"[work]\n{f'credential_process = cat {tmp_path}/keys.json' if is_command else lines}"
    )
    for name in s3.environment.keys() - {"AWS_ENDPOINT_URL"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3.server.endpoint)  # were the profile missed
    monkeypatch.setenv("AWS_PROFILE", "work")
    seen = signers(s3.server)
    assert list(open_store(s3.url).list()) == []
    assert seen == {("from-file", "eu-west-1", None)}
    monkeypatch.setenv("AWS_PROFILE", "play")
    with pytest.raises(HaulageError, match="profile 'play' is not in"):
        list(open_store(s3.url).list())


def test_an_azure_connection_string_is_used(monkeypatch):
    container = new_bucket("az", monkeypatch)
    container.put("file", b"12")
    for name in container.environment.keys() - {"AZURE_STORAGE_ENDPOINT"}:
        monkeypatch.delenv(name)
    endpoint = container.credentials["endpoint"]
    monkeypatch.setenv("AZURE_MSI_ENDPOINT", endpoint)  # were the string missed
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"DefaultEndpointsProtocol=http;AccountName=haulage;AccountKey={AZURE_KEY};BlobEndpoint={endpoint};",
    )
    for url in (container.url, f"abfss://{container.name}@haulage.dfs.core.windows.net"):
        assert list(open_store(url).list()) == [("file", 2)]


def test_a_given_azure_signature_wins_over_the_environments_key(monkeypatch):
    from azure.storage.blob import generate_container_sas

    container = new_bucket("az", monkeypatch)
    container.put("file", b"12")
    signature = generate_container_sas(
        "haulage", container.name, AZURE_KEY, permission="rl", expiry="2999-01-01"
    )
    store = open_store(container.url, {"sas_key": signature})
    assert list(store.list()) == [("file", 2)]
    with pytest.raises(HaulageError, match="Check the credentials") as raised, store.create("new"):
        pass
    assert signature.partition("sig=")[2][:8] not in str(raised.value)
