"""Against the stand-in of support/marklogic.py, which the vendor's own client checks first."""

import json
import ssl
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import httpx
import pytest
import trustme
from marklogic import Client
from marklogic.documents import DefaultMetadata, Document

import haulage
from haulage.documents.marklogic import connection, multipart
from haulage.errors import DataError, HaulageError

from support.marklogic import PASSWORD, ROLE, TOKEN, USER, Refused

STAFF = {"permissions": f"{ROLE},read,{ROLE},update"}
BY_ID = {"uri_template": "/pump/{id}.json", **STAFF}
GRANTED = {ROLE: ["read", "update"]}


def pumps(number, **more):
    return [{"id": id, **more} for id in range(number)]


def vendor(server, scheme="http", **settings):
    client = Client(f"{scheme}://127.0.0.1:{server.port}", **(settings or {"digest": (USER, PASSWORD)}))
    client.trust_env = False
    return client


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    ca = trustme.CA()
    ca.folder = tmp_path_factory.mktemp("tls")
    ca.cert_pem.write_to_path(ca.folder / "ca.pem")
    ca.issue_cert("loader.test").private_key_and_cert_chain_pem.write_to_path(ca.folder / "client.pem")
    return ca


def serving(authority, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_OPTIONAL
    authority.issue_cert(name).configure_cert(context)
    authority.configure_trust(context)
    return context


@pytest.mark.parametrize("auth", ["digest", "basic"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_vendors_client_passes_against_the_stand_in(new_marklogic, authority, auth, scheme):
    server = new_marklogic(auth=auth, tls=serving(authority) if scheme == "https" else None)
    login = {
        "digest" if auth == "digest" else "auth": (USER, PASSWORD),
        "verify": str(authority.folder / "ca.pem"),
    }
    client = vendor(server, scheme, **login)
    parts = [
        DefaultMetadata(collections=["pumps"], permissions=GRANTED),
        Document("/p/1.json", {"id": 1}),
        Document("/p/2.xml", "<pump/>", permissions=GRANTED, metadata_values={"run": "7"}),
    ]
    assert client.documents.write(parts).status_code == 200
    first, second = client.documents.read(["/p/1.json", "/p/2.xml"], categories=["content", "metadata"])
    assert (first.content, first.collections, first.permissions) == ({"id": 1}, ["pumps"], GRANTED)
    assert (second.collections, second.metadata_values) == ([], {"run": "7"})
    assert [each.uri for each in client.documents.search(collections=["pumps"])] == ["/p/1.json"]
    assert client.documents.write(Document("/p/3.json", {"id": 3})).status_code == 500
    assert client.documents.write(Document("/p/3.json", "{", permissions=GRANTED)).status_code == 400


def test_the_vendors_client_reads_what_haulage_wrote(marklogic, lines):
    details = {"collections": "a,b c", "doc_metadata": {"run": "7"}, "doc_prop": {"origin": "plant"}}
    result = haulage.import_(lines(*pumps(25)), marklogic.url + "/plant", batch_size=10, **BY_ID, **details)
    assert (result.rows, result.inserted) == (25, 25)
    assert sorted(len(uris) for _, uris in marklogic.writes) == [5, 10, 10]
    assert marklogic.wasted_uploads == 0
    (pump,) = vendor(marklogic).documents.read("/pump/24.json", categories=["content", "metadata"])
    assert (pump.content, pump.collections, pump.permissions) == ({"id": 24}, ["a", "b c"], GRANTED)
    assert (pump.metadata_values, pump.properties) == ({"run": "7"}, {"origin": "plant"})


@pytest.mark.parametrize("auth", ["digest", "basic", "certificate", "oauth", "saml", "cloud"])
def test_each_way_in_over_tls(new_marklogic, authority, lines, auth):
    server = new_marklogic(auth=auth, tls=serving(authority), base_path="/ml/plant")
    settings = f"auth={auth}&ca={authority.folder}/ca.pem&base_path=/ml/plant&token={quote(TOKEN)}"
    settings += f"&cert={authority.folder}/client.pem" * (auth == "certificate")
    haulage.import_(lines(*pumps(2)), f"{server.url}?{settings}", **STAFF)
    assert sorted(server.json().values(), key=str) == pumps(2)


def test_an_expired_cloud_token_is_renewed(new_marklogic, authority, lines):
    server = new_marklogic(auth="cloud", tls=serving(authority))
    server.check = lambda *_: server.tokens.clear()
    url = f"marklogic://127.0.0.1:{server.port}?auth=cloud&ca={authority.folder}/ca.pem&token={TOKEN}"
    haulage.import_(lines(*pumps(3)), url, batch_size=1, thread_count=1, **STAFF)
    assert len(server.documents) == 3


def test_a_certificate_must_be_trusted_and_name_the_host(new_marklogic, authority, lines):
    server = new_marklogic(tls=serving(authority, "elsewhere.test"))
    trusting = f"{server.url}?ca={authority.folder}/ca.pem"
    for url in (f"{server.url}?tls=true", f"{server.url}?check_hostname=false", trusting):
        with pytest.raises(HaulageError, match="CERTIFICATE_VERIFY_FAILED"):
            haulage.import_(lines({}), url, **STAFF)
    assert haulage.import_(lines({}), f"{trusting}&check_hostname=false", **STAFF).inserted == 1


def test_a_wrong_password_is_explained_and_not_shown(marklogic, lines, monkeypatch):
    with pytest.raises(HaulageError, match="401.*check the user and password") as failure:
        haulage.import_(lines({}), f"marklogic://{USER}:wrong-one@127.0.0.1:{marklogic.port}", **STAFF)
    assert "wrong-one" not in str(failure.value)
    monkeypatch.setenv("MARKLOGIC_PASSWORD", PASSWORD)
    assert haulage.import_(lines({}), f"marklogic://{USER}@127.0.0.1:{marklogic.port}", **STAFF).inserted == 1
    assert "rd" not in haulage.import_(lines({}), marklogic.url, **STAFF).target


@pytest.mark.parametrize(
    ("end", "options", "message"),
    [
        ("?tsl=true", STAFF, "did you mean 'tls'"),
        ("?auth=oauth", STAFF, "needs a token"),
        ("?ca=absent.jks", STAFF, "must be a PEM file"),
        ("/other", STAFF, "XDMP-NOSUCHDB"),
        ("", {}, "XDMP-MUSTHAVEUPDATE.*--permissions"),
        ("", {"permissions": "nobody,update"}, "Role does not exist"),
        ("", {"mode": "sync"}, "use add, skip or upsert"),
        ("", {"mode": "replace"}, "use add, skip or upsert"),
        ("", {"mode": "append"}, "use add, skip or upsert"),
        ("", {"transform": "tidy"}, "--mode upsert"),
        ("", {"add_columns": True}, "--add-columns needs a table"),
    ],
)
def test_refusals(marklogic, lines, end, options, message):
    with pytest.raises(HaulageError, match=message):
        haulage.import_(lines(*pumps(4)), marklogic.url + end, **options)
    assert not marklogic.documents and len(marklogic.writes) <= 1


@pytest.mark.parametrize("last", ['{"id": 1, "x": 2}', '{"id": ', '{"name": "no id"}'])
def test_a_bad_last_record_means_nothing_is_written(marklogic, lines, last):
    with pytest.raises(DataError, match="line 301"):
        haulage.import_(lines(*pumps(300), last), marklogic.url, mode="upsert", batch_size=7, **BY_ID)
    assert not marklogic.writes


def test_modes(marklogic, lines):
    haulage.import_(lines('{"id":0,"v":1.50}', '{"id":1,"v":true}'), marklogic.url, **BY_ID)
    changed = lines('{"id":2}', '{"v":1.5,"id":0}', '{"id":1,"v":1}')
    with pytest.raises(DataError, match="already holds '/pump/1.json'.*--mode upsert"):
        haulage.import_(changed, marklogic.url, batch_size=1, **BY_ID)
    planned = haulage.import_(changed, marklogic.url, mode="skip", dry_run=True, **BY_ID)
    assert (planned.inserted, len(marklogic.writes)) == (1, 1)
    result = haulage.import_(changed, marklogic.url, mode="skip", **BY_ID)
    assert (result.inserted, result.unchanged, result.skipped) == (1, 1, 1)
    assert marklogic.json()["/pump/1.json"]["v"] is True
    assert haulage.import_(changed, marklogic.url, mode="upsert", **BY_ID).sent == 3
    assert marklogic.json()["/pump/1.json"]["v"] is not True
    with pytest.raises(DataError, match="other content or metadata"):
        haulage.import_(changed, marklogic.url, collections="new", **BY_ID)


@pytest.mark.parametrize("options", [{}, {"xml_root_name": "pump", "xml_namespace": "urn:plant"}])
def test_a_rerun_writes_nothing(marklogic, lines, options):
    source = lines(*pumps(200, note=None), *pumps(2, note=None))
    assert haulage.import_(source, marklogic.url, **STAFF, **options).inserted == 202
    assert haulage.import_(source, marklogic.url, **STAFF, **options).unchanged == 202
    assert (len(marklogic.documents), len(marklogic.writes)) == (202, 2)


def test_incremental_write_sends_only_changes(marklogic, lines):
    options = {"mode": "upsert", "incremental_write": True, "incremental_write_hash_name": "seen", **BY_ID}
    haulage.import_(lines(*pumps(3)), marklogic.url, **options)
    result = haulage.import_(lines(*pumps(2), {"id": 2, "new": 1}, {"id": 3}), marklogic.url, **options)
    assert (result.unchanged, result.updated, result.inserted) == (2, 1, 1)
    assert marklogic.writes[-1][1] == ["/pump/2.json", "/pump/3.json"]
    assert list(marklogic.documents["/pump/0.json"].metadata["metadataValues"]) == ["seen"]


def test_uris_stay_text_in_headers_and_queries(marklogic, lines):
    names = ['say "hi"', "back\\slash", "a; category=metadata", "Zoë 東京", "50% + a&b=c#d?"]
    source = lines(*({"id": name} for name in names))
    haulage.import_(source, marklogic.url, **BY_ID)
    assert marklogic.json() == {f"/pump/{name}.json": {"id": name} for name in names}
    assert haulage.import_(source, marklogic.url, **BY_ID).unchanged == len(names)


def test_requests_run_side_by_side(marklogic, lines):
    together = threading.Barrier(3, timeout=20)
    marklogic.intercept = lambda request: request.route == "POST /v1/documents" and together.wait() and None
    haulage.import_(lines(*pumps(6)), marklogic.url, batch_size=1, thread_count=3, **BY_ID)
    assert len(marklogic.documents) == 6


def refusing(*ids):
    def check(uri, stored):
        if json.loads(stored.content)["id"] in ids:
            raise Refused(500, "XDMP-RANGEINDEX", "Range index error")

    return check


def test_refused_documents_are_isolated_and_fail_the_job(marklogic, lines):
    marklogic.check = refusing(5, 40)
    with pytest.raises(HaulageError, match="refused 2 documents of 64.*/pump/5.json: XDMP-RANGEINDEX"):
        haulage.import_(lines(*pumps(64)), marklogic.url, **BY_ID)
    assert len(marklogic.documents) == 62 and len(marklogic.writes) < 30


def test_refused_documents_are_kept_on_request(marklogic, lines):
    marklogic.check = refusing(5, "../../x")
    source = lines(*pumps(9), {"id": "../../x"})
    result = haulage.import_(
        source, marklogic.url, failed_documents_path="failed", collections="a<b", **BY_ID
    )
    assert (result.inserted, result.rejected, result.exit_code) == (8, 2, 4)
    (path,) = Path("failed").iterdir()
    with zipfile.ZipFile(path) as archive:
        metadata, content, *others = archive.namelist()
        assert (metadata, json.loads(archive.read(content))) == ("/pump/5.json.JSON.metadata", {"id": 5})
        assert ElementTree.fromstring(archive.read(metadata)).findtext(".//{*}collection") == "a<b"
        assert b"RANGEINDEX" in archive.getinfo(content).comment
    assert others[1] == "/pump/%2E%2E/%2E%2E/x.json"


def test_refused_documents_go_to_rejects_with_their_lines(marklogic, lines):
    marklogic.check = refusing(5)
    assert haulage.import_(lines(*pumps(9)), marklogic.url, rejects="r.jsonl", **BY_ID).exit_code == 4
    reject = json.loads(Path("r.jsonl").read_text())
    assert reject["place"].endswith("in.jsonl, line 6") and "RANGEINDEX" in reject["reason"]
    assert (reject["row"]["uri"], reject["row"]["doc"]) == ("/pump/5.json", {"id": 5})
    marklogic.check = refusing()
    assert haulage.import_("in.jsonl", marklogic.url, rejects="r.jsonl", **BY_ID).inserted == 1
    assert not Path("r.jsonl").read_text()


def test_a_number_that_the_server_rounds_fails_the_job(marklogic, lines):
    """The stand-in keeps integers, and makes doubles of the rest."""
    kept = ['{"id":1,"n":9007199254740993,"x":0.30000000000000004}', '{"id":2,"code":"1.2.3.4.5.6.7.8.9"}']
    assert haulage.import_(lines(*kept), marklogic.url, **BY_ID).inserted == 2
    with pytest.raises(HaulageError, match="/pump/3.json: it is stored with a number rounded"):
        haulage.import_(lines(*kept, '{"id":3,"x":0.10000000000000000001}'), marklogic.url, **BY_ID)


@pytest.mark.parametrize(
    "part",
    [
        b'"\xb2"\r\n\r\n',
        b'"a"; category=metadata\r\n\r\n{"permissions":[{}]}',
        b'"a"; category=metadata\r\n\r\n[',
    ],
)
def test_a_garbled_answer_is_an_error(part):
    body = b"--B\r\nContent-Disposition: attachment; filename=" + part + b"\r\n--B--"
    headers = {"Content-Type": "multipart/mixed; boundary=B"}
    with pytest.raises(HaulageError, match="did not answer with whole documents"):
        multipart.decode(
            httpx.Response(200, headers=headers, content=body, request=httpx.Request("GET", "/"))
        )


def test_abort_on_write_failure_and_then_finish(marklogic, lines):
    marklogic.check = refusing(5)
    source, options = lines(*pumps(40)), {"batch_size": 4, "thread_count": 1, **BY_ID}
    with pytest.raises(HaulageError, match="RANGEINDEX.*the same command"):
        haulage.import_(source, marklogic.url, abort_on_write_failure=True, **options)
    assert 4 <= (written := len(marklogic.documents)) <= 8
    marklogic.check = refusing()
    assert haulage.import_(source, marklogic.url, **options).inserted == 40 - written


def test_a_busy_server_is_tried_again_even_if_it_had_committed(marklogic, lines, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0)
    statuses = [502, 503, 504]

    def intercept(request):
        if request.route == "POST /v1/documents" and statuses:
            request.proceed()
            return statuses.pop(), {"Retry-After": "0"}, b"<html>busy</html>"
        return None

    marklogic.intercept = intercept
    haulage.import_(lines(*pumps(3)), marklogic.url, **STAFF)
    assert (len(marklogic.writes), len(marklogic.documents)) == (4, 3)


@pytest.mark.parametrize(
    ("status", "tries", "message"), [(503, 8, "503: away"), (403, 1, "403"), (200, 1, "not confirm")]
)
def test_a_server_that_stays_away_fails_the_job(marklogic, lines, monkeypatch, status, tries, message):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0)
    monkeypatch.setattr(connection, "LEAST_SECONDS", 0)
    seen = []
    marklogic.intercept = lambda request: request.body and (seen.append(1) or (status, {}, b"away"))
    with pytest.raises(HaulageError, match=message):
        haulage.import_(lines(*pumps(3)), marklogic.url, **STAFF)
    assert len(seen) == tries


def test_a_collection_is_read_at_one_moment(marklogic):
    for number in range(130):
        marklogic.put(
            f"/p/{number:03}.json", b'{"n": %d}' % number, collections=["pumps" if number else "valves"]
        )
    marklogic.intercept = lambda _: marklogic.put(
        f"/a/{len(marklogic.versions)}.json", b"{}", collections=["late"]
    )
    assert haulage.read(marklogic.url, table="pumps", columns="doc.n").read_all()["doc.n"].to_pylist() == [
        *range(1, 130)
    ]
    uris = haulage.read(marklogic.url).read_all()["uri"].to_pylist()
    assert len(set(uris)) == len(uris) > 130
    with pytest.raises(HaulageError, match="no document in the collection 'pmups'"):
        haulage.inspect(marklogic.url, table="pmups")
    counted = haulage.read(marklogic.url, query="SELECT count(*) AS n FROM documents WHERE uri LIKE '/p/%'")
    assert counted.read_all().to_pylist() == [{"n": 130}]


def test_a_moment_that_is_gone_fails_the_read(marklogic):
    marklogic.put("/a.json", b"{}")
    marklogic.intercept = lambda request: setattr(marklogic, "oldest", 9 * ("timestamp" in request.query))
    with pytest.raises(HaulageError, match="merge timestamp"):
        haulage.export(marklogic.url, "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("stop", ["direct", "export", "stop.sqlite"])
@pytest.mark.parametrize(
    "late",
    [
        (),
        ("/z.xml", b'<?xml version="1.0" encoding="UTF-8"?>\n<a/>', "application/xml"),
        ("/z.png", b"\x89\xff", "image/png"),
    ],
)
def test_documents_travel_between_servers_with_their_metadata(new_marklogic, stop, late):
    old, new = new_marklogic(), new_marklogic()
    granted = [{"role-name": ROLE, "capabilities": ["read", "update"]}]
    for number in range(25):
        details = {"collections": [f"c{number % 2}"], "quality": number, "metadataValues": {"k": "v"}}
        old.put(
            f"/é/{number}.json"[2 * (number > 0) :], b'{"n": %d}' % number, permissions=granted, **details
        )
    if late:
        old.put(*late, permissions=granted)
    if stop == "export":
        haulage.export(old.url, stop)
    elif stop != "direct":
        haulage.import_(old.url, stop, documents=True)
    haulage.import_(old.url if stop == "direct" else stop, new.url)
    assert new.documents == old.documents
