"""Finds a column's type that holds both an export's kept rows and the source's new ones."""

import math
import re

from haulage.sql.tokens import tokenize

# In these, a larger size holds all that a smaller one does, unchanged.
_SIZED = re.compile(
    r"(n?varchar|character varying|varbinary|timestamp|datetime2?|time) ?\((\d+|max)\)(.*)", re.IGNORECASE
)
_MYSQL_TEXTS = ("varchar", "text", "mediumtext", "longtext")  # from small to large


def wider_type(old: str, new: str, dialect: str) -> str | None:
    """Both are spelled as the source's DDL does. None if no such type is known."""
    if old == new or dialect == "duckdb":  # a file's values need only fit their Arrow type
        return new
    if dialect == "mysql" and old.startswith("enum(") and new.startswith("enum("):
        labels = dict.fromkeys([*_labels(new), *_labels(old)])
        has_twins = len({label.casefold() for label in labels}) < len(labels)
        return None if has_twins else f"enum({','.join(labels)})"
    if dialect == "mysql" and old.startswith("set(") and new.startswith("set("):
        # A set's value lists its labels in the order of the type.
        return new if _labels(new)[: len(_labels(old))] == _labels(old) else None
    (old_family, old_size), (new_family, new_size) = _sized(old, dialect), _sized(new, dialect)
    if old_family == new_family:
        return new if new_size >= old_size else old
    if dialect == "mysql" and old_family in _MYSQL_TEXTS and new_family in _MYSQL_TEXTS:
        return new if _MYSQL_TEXTS.index(new_family) > _MYSQL_TEXTS.index(old_family) else None
    return None


def _labels(source_type: str) -> list[str]:
    """As SQL literals."""
    return [token.text for token in tokenize(source_type, "mysql") if token.kind == "string"]


def _sized(source_type: str, dialect: str) -> tuple[str, float]:
    """The type without its size, and that size. A type that is not known to have one is a family of its own."""
    if dialect == "postgres" and source_type in ("text", "character varying"):
        return "character varying", math.inf
    if found := _SIZED.fullmatch(source_type):
        return (found[1] + found[3]).lower(), int(found[2]) if found[2].isdigit() else math.inf
    return source_type if source_type in _MYSQL_TEXTS else f"only {source_type}", math.inf
