"""Joins conditions. Each one here can stand beside an AND as it is."""

from collections.abc import Iterable

NEVER, ALWAYS = "1 = 0", "1 = 1"
_LONGEST_CHAIN = 50  # SQLite parses a chain of ORs into a tree as deep as the chain is long


def any_of(conditions: Iterable[str]) -> str:
    terms = [term for term in conditions if term != NEVER]
    if len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        return any_of(any_of(terms[start : start + _LONGEST_CHAIN]) for start in starts)
    return f"({' OR '.join(terms)})" if len(terms) > 1 else next(iter(terms), NEVER)


def each_of(*conditions: str | None) -> str:
    terms = [term for term in conditions if term and term != ALWAYS]
    return NEVER if NEVER in terms else " AND ".join(terms) or ALWAYS


def enclosed(users_sql: str) -> str:
    """The line break ends any comment."""
    return f"({users_sql}\n)"
