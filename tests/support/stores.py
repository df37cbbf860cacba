"""Object stores on loopback, with the vendors' own clients as independent readers.

S3 is moto and Azure is Azurite. Google's XML API is much like S3's, so moto stands in for it too.
Import the fixtures `s3` and `bucket` into a conftest.py. Each server starts when it is first needed.
"""

import atexit
import functools
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass

import pytest
from werkzeug import Response

from support import free_port, unavailable

AZURE_KEY = "aGF1bGFnZS10ZXN0cy1vbmx5"


class S3Server:
    """Runs in this process. `intercept(request, proceed)`, if set, makes the response to each request."""

    def __init__(self):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.intercept = None
        self._moto, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{server.port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id="reader",
            aws_secret_access_key="reader",
        )

    def _serve(self, environ, start_response):
        from werkzeug import Request

        request = Request(environ)
        proceed = functools.partial(self._answer, environ)
        is_haulage = "Boto" not in request.headers.get("User-Agent", "")
        response = self.intercept(request, proceed) if self.intercept and is_haulage else proceed()
        return response(environ, start_response)

    def _answer(self, environ):
        from werkzeug import Response

        is_google = environ.get("HTTP_AUTHORIZATION", "").startswith("Bearer")
        if generation := environ.get("HTTP_X_GOOG_IF_GENERATION_MATCH"):
            environ |= {"HTTP_IF_NONE_MATCH": "*"} if generation == "0" else {"HTTP_IF_MATCH": generation}
        with self._one_at_a_time:  # moto checks a condition and writes in two steps
            response = Response.from_app(self._moto, environ, buffered=True)
        if is_google and "ETag" in response.headers:
            response.headers["x-goog-generation"] = response.headers["ETag"]
        return response


@functools.cache
def s3_server():
    return S3Server()


@functools.cache
def azure_endpoint():
    if not (program := shutil.which("azurite-blob")):
        unavailable("Azurite is not installed: npm install -g azurite")
    port, folder = free_port(), tempfile.mkdtemp(prefix="haulage-azurite-")
    flags = ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", folder]
    server = subprocess.Popen(
        [program, *flags, "--disableTelemetry", "--skipApiVersionCheck", "--silent"],
        env=os.environ | {"AZURITE_ACCOUNTS": f"haulage:{AZURE_KEY}"},
        stdout=subprocess.DEVNULL,
    )
    atexit.register(lambda: (server.kill(), server.wait(), shutil.rmtree(folder)))
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return f"http://127.0.0.1:{port}/haulage"
        time.sleep(0.1)
    raise RuntimeError("Azurite did not start")


@dataclass
class Bucket:
    """A new, empty bucket. Haulage reaches it with either `environment` or `credentials`."""

    name: str
    url: str
    environment: dict
    credentials: dict

    def files(self, prefix=""):
        """Every object's bytes, by its key after `prefix`."""
        return {key.removeprefix(prefix): self.get(key) for key in self.keys(prefix)}

    def download(self, prefix, folder):
        for path, data in self.files(prefix + "/").items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        return folder


class S3Bucket(Bucket):
    def __init__(self, scheme="s3"):
        self.server, name = s3_server(), f"test{uuid.uuid4().hex[:12]}"
        self.client = self.server.client
        self.client.create_bucket(Bucket=name)
        if scheme == "gs":
            prefix, settings = "GOOGLE_", {"base_url": self.server.endpoint, "bearer_token": "test-token"}
        else:
            prefix, settings = "AWS_", {"endpoint_url": self.server.endpoint, "region": "us-east-1"}
            settings |= {"access_key_id": "test-key-id", "secret_access_key": "test-secret-key"}
        environment = {prefix + key.upper(): value for key, value in settings.items()}
        super().__init__(name, f"{scheme}://{name}", environment, settings)

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def unfinished_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


class AzureBucket(Bucket):
    def __init__(self):
        from azure.storage.blob import ContainerClient

        name, endpoint = f"test{uuid.uuid4().hex[:12]}", azure_endpoint()
        settings = {"account_name": "haulage", "account_key": AZURE_KEY}
        self.client = ContainerClient(endpoint, name, credential=settings)
        self.client.create_container()
        settings = settings | {"endpoint": endpoint}
        environment = {f"AZURE_STORAGE_{key.upper()}": value for key, value in settings.items()}
        super().__init__(name, f"az://{name}", environment, settings)

    def keys(self, prefix=""):
        return list(self.client.list_blob_names(name_starts_with=prefix or None))

    def get(self, key):
        return self.client.download_blob(key).readall()

    def put(self, key, data):
        self.client.upload_blob(key, data, overwrite=True)


def new_bucket(scheme, monkeypatch):
    """Also puts its keys, region and endpoint in the environment."""
    made = AzureBucket() if scheme == "az" else S3Bucket(scheme)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    if scheme != "az":
        monkeypatch.setattr(made.server, "intercept", None)  # and again when the test ends
    return made


@pytest.fixture
def s3(monkeypatch):
    return new_bucket("s3", monkeypatch)


@pytest.fixture(params=["s3", "gs", "az"])
def bucket(request, monkeypatch):
    return new_bucket(request.param, monkeypatch)


def refusal(status, code, detail=""):
    return Response(f"<Error><Code>{code}</Code><Message>No.</Message>{detail}</Error>", status)


def signers(server):
    """Each request's key, region and session token."""
    seen = set()

    def watch(request, proceed):
        key, _, region, *_ = request.headers["Authorization"].partition("Credential=")[2].split("/")
        seen.add((key, region, request.headers.get("X-Amz-Security-Token")))
        return proceed()

    server.intercept = watch
    return seen
