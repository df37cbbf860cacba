import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyoxigraph
import pytest
import rdflib
from rdflib.compare import isomorphic

import haulage
from haulage import HaulageError, UsageError
from haulage.exports.sidecars import graph as graph_module
from haulage.exports.sidecars.graph_stores import SparqlEndpoint

from support import free_port

SITES = "CREATE TABLE sites (id int PRIMARY KEY); INSERT INTO sites VALUES (1), (10)"
MINE = r"""
<urn:site:1/a> <urn:label> "quote \" brace } backslash \\u0022 \n é", "Hafen"@de ; <urn:size> 1.5, 7 ;
    <urn:list> (1 1 1 2) ; <urn:twin> [ <urn:n> 1 ], [ <urn:n> 1 ] ; <urn:ring> _:x .
_:x <urn:next> _:y . _:y <urn:next> _:x .
<urn:site:1/b> <urn:also> _:y .
"""
THEIRS = """<urn:site:10/a> <urn:label> "kestrel" ; <urn:part> [ <urn:label> "kestrel" ] . [] <urn:label> "kestrel" ."""
SCOPED = {"scope": "sites: id = 1", "graph_subject": "urn:site:{sites.id}/*"}


def parsed(turtle):
    return rdflib.Graph().parse(data=turtle, format="turtle")


def exported(export):
    return parsed((export.path / "graph/default.ttl").read_text())


@pytest.fixture
def source(sqlite, graphs):
    sqlite.run(SITES)
    graphs[0].put(MINE + THEIRS)
    graphs[0].put("<urn:site:1/a> <urn:in> <urn:ontology> .", "graph=urn:named")
    return sqlite


def test_the_default_graph_whole_or_by_subject(source, graphs):
    assert isomorphic(exported(source.export(graph=graphs[0].url)), parsed(MINE + THEIRS))
    assert isomorphic(exported(source.export(graph=f"{graphs[0].url}/query", **SCOPED)), parsed(MINE))


@pytest.mark.parametrize("options", [SCOPED, {}])
def test_a_second_load_adds_nothing(source, graphs, tmp_path, options):
    export = source.export(graph=graphs[0].url, **options)
    own = "<urn:site:2/a> <urn:twin> [ <urn:n> 1 ] ."
    graphs[1].put(own)
    size = len(exported(export))
    for dry_run, words in ((True, f"would add {size}"), (False, f"added {size}"), (False, "added 0")):
        result = haulage.import_(export.path, tmp_path / "new.db", graph=graphs[1].url, dry_run=dry_run)
        assert f"Graph: {words} triples to {graphs[1].url}" in result.summary()
    assert isomorphic(graphs[1].graph(), parsed(MINE + own + ("" if options else THEIRS)))
    assert haulage.verify(export.path, loaded=str(tmp_path / "new.db"), graph=graphs[1].url).ok


def test_a_load_that_was_cut_short_is_finished(source, graphs, tmp_path, monkeypatch):
    export = source.export(graph=graphs[0].url, **SCOPED)
    monkeypatch.setattr(graph_module, "_TRIPLES_PER_WRITE", 1)
    add = SparqlEndpoint.add

    def add_then_fail(self, triples):
        add(self, triples)
        raise HaulageError("the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr(SparqlEndpoint, "add", add_then_fail)
        for _ in range(7):
            with pytest.raises(HaulageError, match="lost"):
                haulage.import_(export.path, tmp_path / "new.db", graph=graphs[1].url)
    haulage.import_(export.path, tmp_path / "new.db", graph=graphs[1].url)
    assert isomorphic(graphs[1].graph(), parsed(MINE))


def test_verify_compares_inside_blank_nodes_and_inside_the_scope(source, graphs):
    url = graphs[0].url
    export = source.export(graph=url, **SCOPED)
    assert "was not compared" in haulage.verify(export.path, against=source.url).summary()[-1]
    graphs[0].update("INSERT DATA { <urn:site:10/b> <urn:n> 1 }")
    assert haulage.verify(export.path, against=source.url, graph=url).ok
    assert haulage.export(source.url, export.path, graph=url, **SCOPED).status == "current"
    graphs[0].update("DELETE { ?s ?p 2 } INSERT { ?s ?p 3 } WHERE { ?s ?p 2 }")
    report = haulage.verify(export.path, graph=url)
    assert report.exit_code == 3
    assert [line.split(",")[0] for line in report.graph] == [
        "9 triples only in the export",
        "9 triples only in the store",
    ]
    with pytest.raises(HaulageError, match="has changed since"):
        haulage.export(source.url, export.path, graph=url, **SCOPED)


def test_oxigraph_folders(sqlite, tmp_path):
    sqlite.run(SITES)
    store = pyoxigraph.Store(tmp_path / "store")
    store.load(MINE + THEIRS + f"<urn:site:1/long> <urn:list> ({' 0' * 2000}) .", pyoxigraph.RdfFormat.TURTLE)
    del store
    export = sqlite.export(graph=tmp_path / "store", **SCOPED)
    for _ in range(2):
        haulage.import_(export.path, tmp_path / "new.db", graph=tmp_path / "new-store")
    assert len(pyoxigraph.Store.read_only(str(tmp_path / "new-store"))) == len(parsed(MINE)) + 4001
    assert haulage.verify(export.path, graph=tmp_path / "new-store").ok


@pytest.fixture
def other_endpoint():
    """Stands in for a server that keeps a literal's spelling, and that may cut a result short."""

    class Handler(BaseHTTPRequestHandler):
        count = 1

        def do_POST(self):
            is_count = b"SELECT" in self.rfile.read(int(self.headers["Content-Length"]))
            row = f'{{"n": {{"type": "literal", "value": "{self.count}"}}}}'
            number = f'{{"head": {{"vars": ["n"]}}, "results": {{"bindings": [{row}]}}}}'
            triple = '<urn:a> <urn:n> "01"^^<http://www.w3.org/2001/XMLSchema#integer> .'
            self.send_response(200)
            self.send_header("Content-Type", "text/turtle; charset=utf-8")
            self.end_headers()
            self.wfile.write((number if is_count else triple).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/sparql", Handler
        server.shutdown()


def test_literals_are_kept_as_spelled_and_compared_by_value(sqlite, graphs, other_endpoint, tmp_path):
    sqlite.run(SITES)
    export = sqlite.export(graph=other_endpoint[0])
    assert "01" in (export.path / "graph/default.ttl").read_text().splitlines()[-1]
    haulage.import_(export.path, tmp_path / "new.db", graph=graphs[1].url)
    assert haulage.verify(export.path, graph=graphs[1].url).ok


def test_a_result_that_was_cut_short_is_refused(sqlite, other_endpoint):
    sqlite.run(SITES)
    other_endpoint[1].count = 2
    with pytest.raises(HaulageError, match="sent 1 of its 2 triples"):
        sqlite.export(graph=other_endpoint[0])


def test_refusals(source, graphs, tmp_path):
    url = graphs[0].url
    with pytest.raises(UsageError, match="--graph-subject"):
        source.export("sites: id = 1", graph=url)
    with pytest.raises(HaulageError, match="also fits 'urn:site:10'"):
        source.export("sites: id = 1", graph=url, graph_subject="urn:site:{sites.id}*")
    with pytest.raises(HaulageError, match="no subject in .* fits urn:sight:1/"):
        source.export("sites: id = 1", graph=url, graph_subject="urn:sight:{sites.id}/*")
    with pytest.raises(HaulageError, match="answered 404"):
        source.export(graph=f"{url}/nothing")
    with pytest.raises(HaulageError, match="no Oxigraph folder"):
        source.export(graph=tmp_path)
    with pytest.raises(UsageError, match="only an export folder"):
        haulage.export(source.url, tmp_path / "sites.csv", graph=url)
    with pytest.raises(HaulageError, match="holds no graph"):
        haulage.import_(source.export().path, tmp_path / "new.db", graph=url)
    with pytest.raises(HaulageError, match="cannot reach the graph"):
        haulage.import_(
            source.export(graph=url).path, tmp_path / "new.db", graph=f"http://127.0.0.1:{free_port()}"
        )
    assert not (tmp_path / "new.db").exists()


def test_a_copy_of_an_export_says_that_it_lacks_the_graph(source, graphs):
    source.url = str(source.export(graph=graphs[0].url).path)
    assert "Not included (graph): all" in source.export().result.summary()


def test_a_password_in_the_url_is_not_recorded(source, graphs):
    export = source.export(graph=graphs[0].url.replace("//", "//reader:open-sesame@"))
    assert "open-sesame" not in export.description()
