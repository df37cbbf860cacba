"""Rows of a database's catalog."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any


def grouped(rows: Iterable[Sequence[Any]]) -> dict[Any, list[Any]]:
    """Group the rest of each row by its first value, exactly: a server may compare names without regard to case."""
    groups = defaultdict(list)
    for first, *rest in rows:
        groups[first].append(rest)
    return groups
