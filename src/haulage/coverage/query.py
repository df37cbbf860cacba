"""Which rows a query or a view stands for. Only a plain SELECT from one table stands for that table's."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from haulage.coverage import LIMITED, Coverage, mixed
from haulage.coverage.terms import ROW_TERMS, term_of, tree_of
from haulage.sql.syntax import OWN_DIALECT, syntax_of

# What the table or view of a name stands for. The name comes in its parts, as ("sales", "orders").
CoverageByName = Callable[[tuple[str, ...]], Coverage]

CHOSEN = "a query or a view chose its rows"
_LIMITS = ("limit", "fetch", "offset", "tablesample")
_SELECT_LIST_TERMS = ROW_TERMS | {"alias", "currentdate", "currenttimestamp", "now"}


def query_coverage(sql: str, dialect: str, lookup: CoverageByName) -> Coverage:
    """Return which rows a query or a CREATE VIEW stands for."""
    tree = tree_of(sql, dialect)
    if tree is None:
        return Coverage(CHOSEN)
    if tree.key != "create":
        return _of_query(tree, dialect, lookup)
    if tree.expression is None:
        return Coverage(CHOSEN)
    coverage = _of_query(tree.expression, dialect, lookup)
    has_own_names = tree.this.key == "schema"
    return coverage.forgotten(CHOSEN) if has_own_names and coverage.computed else coverage


def _of_query(query: Any, dialect: str, lookup: CoverageByName) -> Coverage:
    # A limit in a WHERE's subquery is only a part of that condition.
    nodes = list(query.walk(prune=lambda node: node.key == "where"))
    if any(node.key in _LIMITS for node in nodes):
        return LIMITED
    if (coverage := _of_plain_select(query, dialect, lookup)) is not None:
        return coverage
    tables = (node for node in query.walk() if node.key == "table")
    return mixed((lookup(name) for table in tables if (name := _name(table, dialect))), CHOSEN)


def _of_plain_select(query: Any, dialect: str, lookup: CoverageByName) -> Coverage | None:
    """Return what a query stands for, or None unless it gives one row for each row of one table."""
    if query.key == "subquery" and _has_only(query, ("this", "alias")) and not query.alias_column_names:
        return _of_plain_select(query.this, dialect, lookup)
    if query.key != "select" or not query.args.get("from_"):
        return None
    clauses = ["expressions", "from_", "order"]
    distinct = query.args.get("distinct")
    if dialect == OWN_DIALECT and distinct and _has_only(distinct, ()):  # a database may take 'a' for 'A'
        clauses.append("distinct")
    if not _has_only(query, clauses):
        return None
    order = query.args.get("order")
    sort_keys = [term.this for term in order.expressions] if order else []
    if not all(_is_star(item) or _is_scalar(item) for item in (*query.expressions, *sort_keys)):
        return None
    origin = query.args["from_"].this
    if origin.key != "table":
        inner = _of_plain_select(origin, dialect, lookup)
    elif _has_only(origin, ("this", "db", "catalog", "alias")) and not origin.alias_column_names:
        name = _name(origin, dialect)
        inner = lookup(name) if name else None
    else:
        inner = None
    return _projected(inner, query.expressions, origin.alias_or_name) if inner else None


def _projected(inner: Coverage, items: list[Any], origin: str) -> Coverage | None:
    """Return what `inner` stands for after a select list. `origin` is what the list calls its table."""
    was_computed = {name.casefold() for name in inner.computed}
    chosen_by = {column.name.casefold() for condition in inner.conditions for column in condition.columns}
    kept: set[str] = set()
    computed: list[str] = []
    for item in items:
        value = item.unalias()
        is_own = value.key == "column" and value.table.casefold() in ("", origin.casefold())
        if _is_star(item) and (is_own or item.key == "star"):
            kept |= chosen_by - {node.name.casefold() for node in item.walk()}  # less those after EXCLUDE
            computed += inner.computed
        elif is_own and value.name.casefold() not in was_computed:
            if value.name.casefold() == item.alias_or_name.casefold():
                kept.add(value.name.casefold())
        elif item.key == "alias" or is_own:
            computed.append(item.alias_or_name)
        else:
            return None  # the engine chooses its name
    return replace(inner, computed=tuple(computed), resolved=()).changing(chosen_by - kept)


def _is_star(item: Any) -> bool:
    """`*` or `t.*`, perhaps with EXCLUDE, but with no REPLACE or the like."""
    star = item.this if item.key == "column" else item
    return star.key == "star" and _has_only(star, ("except_",))


def _is_scalar(item: Any) -> bool:
    """Whether it gives one value for each row. An unknown function may be an aggregate, or return a set."""
    return all(term_of(node) in _SELECT_LIST_TERMS for node in item.walk())


def _has_only(node: Any, clauses: Collection[str]) -> bool:
    return all(name in clauses for name, value in node.args.items() if value)


def _name(table: Any, dialect: str) -> tuple[str, ...] | None:
    """Return the parts of a table's name, or None for a table function."""
    if not table.parts or any(part.key != "identifier" for part in table.parts):
        return None
    folds_case = syntax_of(dialect).grammar.folds_names_to_lower
    return tuple(part.name.lower() if folds_case and not part.quoted else part.name for part in table.parts)
