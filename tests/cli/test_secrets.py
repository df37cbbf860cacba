"""A password planted in each kind of location reaches no output, job record, export or traceback."""

import json
import os
import socket
import threading
import traceback
import uuid
from urllib.parse import quote

import pytest

import haulage
from haulage import cli, secrets
from haulage.storage import clouds

# Neither end may show, whatever stands between them.
ENDS = ("Zq7xV", "Kw9j")
PASSWORDS = [middle.join(ENDS) for middle in ("", "@", "/?#", " ", ":%4", ";", "&", "'\"}\\é")]
LOCATIONS = [
    "postgresql://me:{raw}@{place}/db",
    "postgresql://me@corp:{escaped}@{place}/db",
    "postgresql://{place}/db?password={raw}&user=me",
    "host=127.0.0.1 user=me password={libpq}",
    "mysql://me:{raw}@{place}/db",
    "mssql://me:{raw}@{place}/db",
    "Server=127.0.0.1,{port};UID=me;PWD={braced};Database=db",
    "Data Source=127.0.0.1,{port};User ID=me;Password={raw};",
    "marklogic://me:{raw}@{place}/db",
    "marklogic://{place}/db?auth=oauth&token={escaped}",
    "oracle://me:{raw}@{place}/db",
    "me:{raw}@{place}/db",
    "jdbc:postgresql://{place}/db?user=me&password={raw}",
    "s3://me:{raw}@bucket/folder",
    "s3://bucket/folder?X-Amz-Signature={escaped}",
]


@pytest.fixture
def port(monkeypatch, tmp_path):
    """A closed one. A misread password may pass for a host, so nothing else can be reached."""
    held = socket.socket()  # bound, so that no server can take it, and not listening
    held.bind(("127.0.0.1", 0))
    closed = held.getsockname()[1]
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def only_loopback(host, *arguments, **settings):
        if host != "127.0.0.1":
            raise socket.gaierror(f"no host {host}")
        return look_up(host, *arguments, **settings)

    def only_closed(self, address):
        if address != ("127.0.0.1", closed):
            raise ConnectionRefusedError(f"nothing at {address}")
        connect(self, address)

    def refuse_login(settings, **options):
        """Stands in for SQL Server's driver, which keeps trying a closed port until its time limit."""
        raise RuntimeError(f"cannot log in with {settings}")

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(socket.socket, "connect", only_closed)
    monkeypatch.setattr("mssql_python.connect", refuse_login)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setitem(clouds.RETRIES, "max_retries", 0)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed}")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    for scheme in ("http", "https"):  # the stores' client does not use Python's sockets
        monkeypatch.setenv(f"{scheme}_proxy", f"http://127.0.0.1:{closed}")
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://127.0.0.1:{closed}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with held:
        yield closed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAULAGE_HOME", str(tmp_path / "home"))
    haulage.export([{"id": 1}], "intact")
    yield tmp_path
    secrets.known.clear()


def spelled(template, password, port):
    return template.format(
        raw=password,
        escaped=quote(password, safe=""),
        braced="{" + password.replace("}", "}}") + "}",
        libpq="'" + password.replace("\\", "\\\\").replace("'", "\\'") + "'",
        place=f"127.0.0.1:{port}",
        port=port,
    )


def run(*arguments):
    secrets.known.clear()  # as in a new process
    return cli.run(arguments)


def failure(call, *arguments, **options):
    secrets.known.clear()
    with pytest.raises(haulage.HaulageError) as caught:
        call(*arguments, **options)
    return "".join(traceback.format_exception(caught.value))


def assert_hidden(folder, capfd, *texts):
    files = [f"{path} {path.read_bytes() if path.is_file() else ''}" for path in folder.rglob("*")]
    lines = "\n".join([*capfd.readouterr(), *texts, *files]).lower().splitlines()
    assert [line for line in lines if any(end.lower() in line for end in ENDS)] == []


@pytest.mark.parametrize("template", LOCATIONS)
def test_a_location_that_cannot_be_reached(template, port, folder, capfd):
    for password in PASSWORDS:
        location = spelled(template, password, port)
        codes = [
            run("export", location, "out", "--json"),
            run("import", "intact", location),
            run("verify", "intact", "--against", location),
            run("verify", location),
            run("inspect", "intact", location),
        ]
        assert set(codes) <= {1, 2}
        assert_hidden(folder, capfd, failure(haulage.read, location), failure(haulage.inspect, location))
    assert run("jobs", "--json") == 0
    assert_hidden(folder, capfd)


@pytest.mark.parametrize("template", ["http://me:{raw}@{place}/", "http://{place}/query?api_key={escaped}"])
def test_a_graph_endpoint(template, port, folder, capfd):
    for password in PASSWORDS:
        location = spelled(template, password, port)
        assert run("export", "intact", "out", "--graph", location, "--json") == 1
        assert_hidden(folder, capfd, failure(haulage.export, "intact", "out", graph=location))


def google_account(password, endpoint):
    """With OAuth off, so that no token is fetched."""
    key = {"private_key": password, "private_key_id": password, "client_email": "me"}
    return json.dumps(key | {"gcs_base_url": endpoint, "disable_oauth": True})


def test_store_credentials(port, folder, capfd):
    """Each has a credential and an endpoint, so that none looks for a cloud's own."""
    endpoint = f"http://127.0.0.1:{port}"
    for password in PASSWORDS:
        account, azure = google_account(password, endpoint), {"account_name": "me", "endpoint": endpoint}
        for scheme, given in (
            ("s3", {"access_key_id": "me", "secret_access_key": password, "session_token": password}),
            ("s3", {"endpoint": spelled("http://me:{escaped}@{place}", password, port)}),
            ("s3", {"proxy_url": spelled("http://me:{escaped}@{place}", password, port)}),
            ("s3", {"secret_acess_key": password}),
            ("az", {"connection_string": f"AccountName=me;BlobEndpoint={endpoint};AccountKey={password}"}),
            ("az", azure | {"sas_key": spelled("sv=1&sig={escaped}", password, port)}),
            ("gs", {"base_url": endpoint, "service_account_key": account}),
            ("gs", {"base_url": endpoint, "service_account_key": account[:-1]}),
            ("gs", {"base_url": endpoint, "service_account_key": json.dumps(account)}),
            ("gs", {"base_url": endpoint, "service_account": account}),  # which takes a file's path
        ):
            url = f"{scheme}://bucket/out"
            written = failure(haulage.export, "intact", url, dest_credentials=given)
            assert_hidden(
                folder, capfd, written, failure(haulage.export, url, "out", source_credentials=given)
            )


def test_the_settings_of_a_copy_statement(port, folder, capfd):
    endpoint = f"http://127.0.0.1:{port}"
    for password in PASSWORDS:
        for adapter, settings in (
            ("s3", {"serviceEndpoint": endpoint, "accessKeyId": "me", "secretAccessKey": password}),
            ("gcs", {"endpoint": endpoint, "jsonCredentials": google_account(password, endpoint)}),
            ("azureblob", {"endpoint": endpoint, "accountName": "me", "accountKey": password}),
            ("localfs", {"secretAccessKey": password}),
        ):
            clause = f'{adapter} PATH("a") WITH {json.dumps({"format": "json", "container": "b"} | settings)}'
            codes = [
                run("copy", f"COPY data TO {clause}", "--source", "intact", "--json"),
                run("copy", f"COPY data FROM {clause}", "--source", "t.sqlite"),
                run("copy", "USE a;", f"COPY data TO {clause}"),  # as a shell splits it without quotes
            ]
            assert set(codes) <= {1, 2}
    assert_hidden(folder, capfd)


def test_a_cluster_and_its_exchange(port, folder, capfd, monkeypatch):
    monkeypatch.setattr("haulage.execution.cluster.CONNECT_SECONDS", 0.02)
    for password in PASSWORDS[:4]:
        exchange = spelled("s3://me:{raw}@bucket/x", password, port)
        for template in ("tcp://me:{raw}@{place}", "me:{raw}@{place}", "ws://{place}/?token={escaped}"):
            address = spelled(template, password, port)
            assert run("export", "intact", "out", "--cluster", address, "--exchange", exchange, "--json") in (
                1,
                2,
            )
            assert_hidden(folder, capfd, failure(haulage.export, "intact", "out", cluster=address))


@pytest.mark.parametrize(
    "words",
    [
        "--connection-string me:{escaped}@{place}",
        "--connection-string me:{raw}@{place}/db@",
        "--target postgresql://me:{raw}@{place}/db",
        "--host 127.0.0.1 --port {port} --username me --pass={raw}",
        "--host 127.0.0.1 --port {port} --username me --password {raw} --password {raw}2",
        "--host 127.0.0.1 --port {port} --auth-type oauth --oauth-token {raw}",
        "--host 127.0.0.1 --port {port} --auth-type saml --saml-token {raw}",
        "--host 127.0.0.1 --port {port} --auth-type cloud --cloud-api-key {raw} --base-path /x",
        "--host 127.0.0.1 --port {port} --auth-type certificate --certificate-file in.json --certificate-password {raw}",
        "--host 127.0.0.1 --port {port} --s3-secret-access-key={raw}",
        "--target t.sqlite --spark-prop fs.s3a.secret.key={raw}",
    ],
)
def test_the_options_of_flux(words, port, folder, capfd):
    (folder / "in.json").write_text('{"id": 1}')
    for password in PASSWORDS:
        arguments = [spelled(word, password, port) for word in words.split()]
        assert run("import-aggregate-json-files", "--path", "in.json", *arguments, "--json") in (1, 2)
    assert_hidden(folder, capfd)


def test_pipelines_specs_and_stray_arguments(port, folder, capfd):
    url = f"postgresql://me:%s@127.0.0.1:{port}/db"
    (folder / "a.yaml").write_text(f"variables: {{p: {{secret: true}}}}\nread: {url % '${p}'}\nwrite: out")
    read = f"""<sqlserver connection-string="{url % "{{ $!p }}"}"><query>SELECT 1</query></sqlserver>"""
    (folder / "a.xml").write_text(f"<pipeline><read>{read}</read><write><console /></write></pipeline>")
    (folder / "a.json").write_text(
        '{"type": "BatchExportSpec", "targetType": "t", "fileUrlOrEncodedPathPrefix": "t"}'
    )
    for password in PASSWORDS:
        codes = [
            run("run", "a.yaml", "--var", f"p={password}"),
            run("run", "a.xml", "--var", f"p={password}"),
            run("run", "a.yaml", "--var", "p", password),
            run("run", "a.json", "--var", f"database={url % password}"),
            run("export", "intact", "out", "--password", password),
            run("export", "intact", "out", f"-p{password}"),
            run(url % password),
            run("jobs", "status", url % password),
        ]
        assert set(codes) <= {1, 2}
    assert_hidden(folder, capfd)


@pytest.mark.parametrize("template", LOCATIONS[0:3:2])
def test_an_export_that_succeeds(template, pg, folder, capfd):
    role = f"role_{uuid.uuid4().hex}"
    pg.run(f"CREATE ROLE {role} LOGIN; CREATE TABLE t AS SELECT 1 AS id; GRANT SELECT ON t TO {role}")
    template = template.replace("me", role).replace("/db", f"/{pg.name}")
    for number, password in enumerate(PASSWORDS):
        pg.run(f"ALTER ROLE {role} PASSWORD $${password}$$")
        location, out = spelled(template, password, pg.server.rpartition(":")[2]), f"out{number}"
        assert run("export", location, out, "--json") == 0
        assert run("verify", out, "--against", location, "--json") == 0
        assert run("inspect", out) == 0
    assert os.listdir(folder / "home")
    assert_hidden(folder, capfd)


@pytest.mark.parametrize("location", ["postgresql://me@host:5432/db", "s3://bucket/a:b@c", "my token.csv"])
def test_a_location_without_a_secret_is_shown_whole(location):
    assert secrets.redact(location) == location


def test_a_client_that_cannot_connect_leaves_no_thread(port, folder, monkeypatch):
    monkeypatch.setattr("haulage.execution.cluster.CONNECT_SECONDS", 0.02)
    before = set(threading.enumerate())
    for scheme in ("tcp", "ws", "unknown"):
        with pytest.raises(haulage.HaulageError):
            haulage.export("intact", "out", cluster=f"{scheme}://127.0.0.1:{port}")
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - before]
