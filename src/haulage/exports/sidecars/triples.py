"""Chooses and compares triples.

A blank node has no name that two stores share. So triples are compared in components: either one triple with no
blank node, or all the triples that blank nodes connect. A component's hash does not depend on the labels of its
blank nodes.
"""

import functools
import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyoxigraph as rdf

from haulage import progress
from haulage.errors import HaulageError
from haulage.execution.spill import new_name
from haulage.exports.sidecars.graph_stores import GraphStore
from haulage.scope.patterns import TextSet

MOST_BLANK_TRIPLES = 2_000_000  # these are held in memory
_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
}
_STRING, _ANY = rdf.NamedNode(_PREFIXES["xsd"] + "string"), rdf.NamedNode("urn:any")
Component = Sequence[rdf.Triple]


def write_turtle(triples: Iterable[rdf.Triple], path: Path) -> None:
    """Writes triples to a Turtle file."""
    rdf.serialize(triples, path, rdf.RdfFormat.TURTLE, prefixes=_PREFIXES)


def read_turtle(file: BinaryIO) -> Iterator[rdf.Triple]:
    """Yields the triples of a Turtle file."""
    return (quad.triple for quad in rdf.parse(file, rdf.RdfFormat.TURTLE))


def about(triples: Iterable[rdf.Triple], subjects: TextSet | None) -> Iterator[rdf.Triple]:
    """Yields the triples of these subjects, and of the blank nodes that they lead to."""
    blank: dict[rdf.BlankNode, list[rdf.Triple]] = defaultdict(list)
    reached: list[rdf.BlankNode] = []
    held = 0
    for triple in _cancellable(triples):
        if subjects is None:
            yield triple
        elif isinstance(subject := triple.subject, rdf.BlankNode):
            blank[subject].append(triple)
            _check_limit(held := held + 1)
        elif isinstance(subject, rdf.NamedNode) and subjects.matches(subject.value):
            reached += _blanks(triple.object)
            yield triple
    while reached:
        for triple in blank.pop(reached.pop(), ()):
            reached += _blanks(triple.object)
            yield triple


class StoredTriples:
    """A scratch copy of a store's component hashes, against which an export's triples are matched."""

    def __init__(self, graph: GraphStore, subjects: TextSet | None, scratch: Path) -> None:
        self.graph, self.subjects, self.path = graph, subjects, scratch / new_name()

    def __enter__(self) -> Self:
        self._held = sqlite3.connect(self.path)
        self._held.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE held "
            "(shape BLOB PRIMARY KEY, example, triples, copies DEFAULT 1, matched DEFAULT 0) WITHOUT ROWID"
        )
        components = _components(about(self.graph.triples(self.subjects), self.subjects))
        self._held.executemany(
            "INSERT INTO held (shape, example, triples) VALUES (?1, ?2, ?3) "
            "ON CONFLICT DO UPDATE SET copies = copies + ?4",
            (
                (shape, _example(component), len(component), has_blanks)
                for shape, component, has_blanks in components
            ),
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()
        self.path.unlink()

    def lacking(self, triples: Iterable[rdf.Triple]) -> Iterator[Component]:
        """Yields the components that the store lacks. Equal ones count separately only if they have blank nodes."""
        tick = "UPDATE held SET matched = matched + 1 WHERE shape = ? AND (matched < copies OR NOT ?)"
        for shape, component, has_blanks in _components(_cancellable(triples)):
            if not self._held.execute(tick, (shape, has_blanks)).rowcount:
                yield component

    def unmatched(self) -> Iterator[tuple[int, str]]:
        """After `lacking`, yields the size of each component that only the store has, and one of its triples."""
        return self._held.execute(
            "SELECT triples * (copies - matched), example FROM held WHERE matched < copies"
        )


def count_triples(components: Iterable[Component | tuple[int, str]], most: int) -> tuple[int, list[str]]:
    """Counts the components' triples, and returns up to `most` examples."""
    total, examples = 0, list[str]()
    for component in components:
        size, example = component if isinstance(component, tuple) else (len(component), _example(component))
        total += size
        if len(examples) < most:
            examples.append(example)
    return total, examples


def _example(component: Component) -> str:
    return str(component[0])[:300]


def _cancellable(triples: Iterable[rdf.Triple]) -> Iterator[rdf.Triple]:
    for number, triple in enumerate(triples):
        if not number % 4096:
            progress.advance(0)
        yield triple


def _components(triples: Iterable[rdf.Triple]) -> Iterator[tuple[bytes, Component, bool]]:
    """Yields each component's hash, its triples, and whether it has blank nodes."""
    touching: dict[rdf.BlankNode, list[rdf.Triple]] = defaultdict(list)
    held = 0
    for triple in triples:
        if nodes := _blanks(triple):
            _check_limit(held := held + 1)
            for node in nodes:
                touching[node].append(triple)
        else:
            yield _hash([str(_by_value(triple))]), [triple], False
    while touching:
        component: dict[rdf.Triple, None] = {}
        pending = [next(reversed(touching))]
        while pending:
            for triple in touching.pop(pending.pop(), ()):
                component[triple] = None
                pending += _blanks(triple)
        yield _component_hash(set(map(_by_value, component))), list(component), True


def _component_hash(triples: set[rdf.Triple]) -> bytes:
    """Hashes a component. Trees, which nearly all are, are hashed here: the library takes cubic time over a list."""
    lines: dict[Any, list[str]] = defaultdict(list)
    children: dict[Any, list[rdf.Triple]] = defaultdict(list)
    for triple in triples:
        ends = [end for end in (triple.subject, triple.object) if isinstance(end, rdf.BlankNode)]
        if len(ends) != len(_blanks(triple)):
            return _canonical_hash(triples)
        if len(ends) == 2:
            children[triple.subject].append(triple)
        elif isinstance(triple.subject, rdf.BlankNode):
            lines[triple.subject].append(f"_ {triple.predicate} {triple.object}")
        else:
            lines[triple.object].append(f"{triple.subject} {triple.predicate} _")
    below = [triple.object for edges in children.values() for triple in edges]
    order = list({*lines, *children} - set(below))
    if len(order) != 1 or len(set(below)) < len(below):
        return _canonical_hash(triples)
    for node in order:
        order += [triple.object for triple in children[node]]
    hashes: dict[Any, bytes] = {}
    for node in reversed(order):
        edges = (f"_ {triple.predicate} {hashes[triple.object].hex()}_" for triple in children[node])
        hashes[node] = _hash([*lines[node], *edges])
    return hashes[order[0]]


def _canonical_hash(triples: Iterable[rdf.Triple]) -> bytes:
    dataset = rdf.Dataset(rdf.Quad(triple.subject, triple.predicate, triple.object) for triple in triples)
    dataset.canonicalize(rdf.CanonicalizationAlgorithm.RDFC_1_0)
    return _hash(map(str, dataset))


def _hash(lines: Iterable[str]) -> bytes:
    return hashlib.blake2b("\n".join(sorted(lines)).encode(), digest_size=16).digest()


def _blanks(term: Any) -> list[rdf.BlankNode]:
    if isinstance(term, rdf.Triple):
        return _blanks(term.subject) + _blanks(term.object)
    return [term] if isinstance(term, rdf.BlankNode) else []


def _by_value(triple: rdf.Triple) -> rdf.Triple:
    value = triple.object
    if isinstance(value, rdf.Triple):
        return rdf.Triple(triple.subject, triple.predicate, _by_value(value))
    if isinstance(value, rdf.Literal) and not value.language and value.datatype != _STRING:
        return rdf.Triple(triple.subject, triple.predicate, _stored(value))
    return triple


@functools.lru_cache(4096)
def _stored(literal: rdf.Literal) -> Any:
    """The literal as Oxigraph stores it. A store may keep 01 as 1, so both sides are normalized that way."""
    store = rdf.Store()
    store.add(rdf.Quad(_ANY, _ANY, literal))
    return next(iter(store)).object


def _check_limit(held: int) -> None:
    if held > MOST_BLANK_TRIPLES:
        raise HaulageError(
            f"the graph has more than the limit of {MOST_BLANK_TRIPLES:,} triples with blank nodes"
        )
