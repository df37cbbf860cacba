"""Which of PostgreSQL's relations show the values of others: partitions, inheritance and views."""

from collections.abc import Callable, Container, Mapping

from haulage.databases.postgres.catalog import Relation
from haulage.databases.postgres.connection import BaseConnection
from haulage.source import Sharing

_DEFINITIONS = "SELECT oid, pg_get_viewdef(oid) FROM unnest($1::oid[]) oid"


def read_sharing(
    connection: BaseConnection,
    relations: Mapping[int, Relation],
    descendants: Callable[[Relation], set[int]],
    apart: Container[int],
    with_views: bool,
) -> Sharing:
    """`apart` are the tables whose rows are not read through their parents."""
    within: dict[str, list[str]] = {relation.label: [] for relation in relations.values()}
    parts = {}
    for relation in relations.values():
        below = descendants(relation) & relations.keys()
        for oid in below:
            within[relations[oid].label].append(relation.label)
        skipped = {oid for oid in below if oid in apart}
        skipped = skipped.union(*(descendants(relations[oid]) for oid in skipped))
        parts[relation.label] = [relations[oid].label for oid in sorted(below - skipped)]
    views = {}
    if with_views:
        oids = [oid for oid, relation in relations.items() if relation.kind in "vm"]
        views = {relations[oid].label: sql or "" for oid, sql in connection.fetch(_DEFINITIONS, oids)}
    return Sharing(within, parts, views)
