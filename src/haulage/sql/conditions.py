"""Joins conditions. Each one here can stand beside an AND as it is."""

from collections.abc import Iterable, Sequence

NEVER, ALWAYS = "1 = 0", "1 = 1"
_LONGEST_CHAIN = 50  # some parsers make of a chain of ORs a tree as deep as the chain is long


def any_of(conditions: Iterable[str]) -> str:
    """Join conditions with OR."""
    terms = [term for term in conditions if term != NEVER]
    if len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        return any_of(any_of(terms[start : start + _LONGEST_CHAIN]) for start in starts)
    if not terms:
        return NEVER
    return terms[0] if len(terms) == 1 else f"({' OR '.join(terms)})"


def each_of(*conditions: str | None) -> str:
    """Join conditions with AND."""
    terms = [term for term in conditions if term and term != ALWAYS]
    if NEVER in terms:
        return NEVER
    return " AND ".join(terms) or ALWAYS


def enclosed(users_sql: str) -> str:
    """Put a user's SQL in brackets. The line break ends any comment that it ends with."""
    return f"({users_sql}\n)"


def comparison(left: str, operator: str, right: Sequence[str]) -> str:
    """Compare a value with one other, or with a list if the operator is IN."""
    return f"{left} IN ({', '.join(right)})" if operator == "IN" else f"{left} {operator} {right[0]}"
