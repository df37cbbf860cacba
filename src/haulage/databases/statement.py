"""The statement that reads a table, in standard SQL."""

from collections.abc import Sequence
from itertools import pairwise

from haulage.schema import Table
from haulage.sql.names import quote_all


def select_sql(table: Table, origin: str, where: str | None, limit: int | None = None) -> str:
    """Write the query that reads a table's columns from `origin`."""
    clauses = [f"SELECT {quote_all(table.names)} FROM {origin}"]
    if where:
        clauses.append(f"WHERE {where}\n")
    if limit is not None:
        clauses.append(f"LIMIT {limit}")
    return " ".join(clauses)


def ranges(subject: str, edges: Sequence[str]) -> Sequence[str | None]:
    """Write conditions that cut rows at these edges. They are open at both ends, so that no row falls outside."""
    if not edges:
        return [None]
    between = [f"{subject} >= {low} AND {subject} < {high}" for low, high in pairwise(edges)]
    return [f"{subject} < {edges[0]}", *between, f"{subject} >= {edges[-1]}"]
