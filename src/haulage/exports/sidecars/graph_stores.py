"""The stores that hold a default graph: a SPARQL endpoint, or an Oxigraph folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx
import pyoxigraph as rdf

from haulage import progress
from haulage.errors import HaulageError
from haulage.execution.spill import new_name
from haulage.scope.patterns import TextSet
from haulage.secrets import redact, scrub

_TIMEOUT = httpx.Timeout(3600, connect=30)
_MOST_FILTERS = 200  # the server tries each on every triple


class GraphStore(Protocol):
    """A store's default graph, to read from or add to."""

    def check(self) -> None:
        """Raises unless the store can be reached."""

    def triples(self, subjects: TextSet | None) -> Iterator[rdf.Triple]:
        """Yields at least the triples of these subjects and of blank nodes, in one reading, so that labels agree."""

    def add(self, triples: Sequence[rdf.Triple]) -> None:
        """Adds all of the triples or none. Their blank nodes are new ones."""


class SparqlEndpoint(GraphStore):
    """A store behind a SPARQL endpoint.

    A server's root URL stands for its /query and /update, and /query implies the /update beside it.
    """

    def __init__(self, url: str, scratch: Path) -> None:
        self.shown, self.scratch = redact(url), scratch
        try:
            parts = urlsplit(url)
        except ValueError:
            raise HaulageError(f"--graph {self.shown} is not a valid URL") from None
        folder, _, name = (parts.path.rstrip("/") or "/query").rpartition("/")
        self.urls = {
            action: parts._replace(
                path=f"{folder}/{action if name in ('query', 'update') else name}"
            ).geturl()
            for action in ("query", "update")
        }

    def check(self) -> None:
        self._number("SELECT (1 AS ?n) WHERE {}")

    def triples(self, subjects: TextSet | None) -> Iterator[rdf.Triple]:
        pattern = f"WHERE {{ ?s ?p ?o {_filter(subjects)} }}"
        counting = f"SELECT (COUNT(*) AS ?n) {pattern}"
        expected, received = self._number(counting), 0
        query = f"CONSTRUCT {{ ?s ?p ?o }} {pattern}"
        reply, media_type = self._post("query", query, "application/n-triples, text/turtle;q=0.9")
        try:
            for quad in rdf.parse(path=reply, format=rdf.RdfFormat.from_media_type(media_type)):
                received += 1
                yield quad.triple
        except (SyntaxError, ValueError) as error:
            raise HaulageError(f"{self.shown} did not answer with valid RDF: {error}") from None
        reply.unlink()
        # Public endpoints cut a long result short without a word.
        if received < expected and received < self._number(counting):
            raise HaulageError(
                f"{self.shown} sent {received:,} of its {expected:,} triples; raise the server's limit on results"
            )

    def add(self, triples: Sequence[rdf.Triple]) -> None:
        lines = "".join(f"{triple} .\n" for triple in triples)
        self._post("update", f"INSERT DATA {{\n{lines}}}", "*/*")[0].unlink()

    def _number(self, query: str) -> int:
        reply, _ = self._post("query", query, "application/sparql-results+json")
        try:
            solutions: Any = rdf.parse_query_results(reply.read_bytes(), rdf.QueryResultsFormat.JSON)
            return int(next(solutions)["n"].value)
        except (SyntaxError, ValueError, TypeError, AttributeError, StopIteration):
            raise HaulageError(f"{self.shown} does not answer like a SPARQL endpoint") from None
        finally:
            reply.unlink()

    def _post(self, action: str, text: str, accept: str) -> tuple[Path, str]:
        """The reply, as a scratch file, and its media type."""
        headers = {"Content-Type": f"application/sparql-{action}", "Accept": accept}
        path, url = self.scratch / new_name(), self.urls[action]
        try:
            with httpx.stream("POST", url, content=text.encode(), headers=headers, timeout=_TIMEOUT) as reply:
                if not reply.is_success:
                    cause = " ".join(next(reply.iter_text(300), "").split())
                    raise HaulageError(scrub(f"{redact(url)} answered {reply.status_code}: {cause}"))
                with path.open("wb") as file:
                    for block in reply.iter_bytes():
                        file.write(block)
                        progress.advance(0)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = "it is not a valid URL" if isinstance(error, httpx.InvalidURL) else str(error)
            raise HaulageError(scrub(f"cannot reach the graph at {self.shown}: {cause}")) from None
        return path, reply.headers.get("content-type", "")


class OxigraphFolder(GraphStore):
    """An Oxigraph store on disk. One that is being loaded may be new, and the first write creates it."""

    def __init__(self, path: str, writing: bool) -> None:
        self.path, self.writing = Path(path), writing
        self._store: rdf.Store | None = None

    def check(self) -> None:
        is_new = not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir()))
        if not self._exists() and not (self.writing and is_new):
            raise HaulageError(f"--graph {redact(str(self.path))} is no http(s) URL and no Oxigraph folder")
        if self._exists():
            self._opened()

    def triples(self, subjects: TextSet | None) -> Iterator[rdf.Triple]:
        self.check()
        if self._exists():
            yield from (
                q.triple for q in self._opened().quads_for_pattern(None, None, None, rdf.DefaultGraph())
            )

    def add(self, triples: Sequence[rdf.Triple]) -> None:
        self._opened().load(rdf.serialize(triples, format=rdf.RdfFormat.N_TRIPLES), rdf.RdfFormat.N_TRIPLES)
        self._opened().flush()

    def _exists(self) -> bool:
        return (self.path / "CURRENT").is_file()

    def _opened(self) -> rdf.Store:
        try:
            if self._store is None:
                self._store = rdf.Store(self.path) if self.writing else rdf.Store.read_only(str(self.path))
        except OSError as error:
            raise HaulageError(
                f"{self.path}: {error}. If a server has it open, give the server's URL"
            ) from None
        return self._store


def _filter(subjects: TextSet | None) -> str:
    if not subjects or len(subjects.prefixes) + len(subjects.exact) > _MOST_FILTERS:
        return ""
    tests = [f"STRSTARTS(STR(?s), {rdf.Literal(prefix)})" for prefix in subjects.prefixes]
    tests += [f"STR(?s) = {rdf.Literal(text)}" for text in subjects.exact]
    # SPARQL decodes \u before it parses. No IRI has a backslash, so a test with one can only fail.
    return f"FILTER({' || '.join(['isBlank(?s)', *(test for test in tests if chr(92) not in test)])})"
