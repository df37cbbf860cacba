"""An existing table takes a file's own text, and not what the file's inferred types would make of it."""

from dataclasses import replace
from itertools import pairwise

import pyarrow as pa

from haulage.arrow.parse import is_number
from haulage.job.file_input import AS_WRITTEN
from haulage.load.plan import Plan
from haulage.plan.table_plan import TablePlan
from haulage.schema import TEXT, Column, Table
from haulage.sql import Expr
from haulage.sql.lists import order_terms, split_alias, split_list
from haulage.sql.names import plain_column
from haulage.sql.references import mentioned

_ORDER_OPERATORS = ("<", "<=", ">", ">=")


def wanted_as_text(feed: TablePlan, plan: Plan, delete_when: str | None) -> list[Column]:
    """The columns to widen the feed with.

    A column that an expression uses keeps its inferred type. If it goes to a column of text, it gets a hidden twin.
    If it was inferred as text, but is sorted or compared as a number or a time of the table, it takes that type.
    """
    stored, chosen = feed.stored, feed.selection
    copies, computed = _listed_columns(feed)
    expressions = filter(None, (chosen.where, chosen.filter, chosen.order_by, delete_when, *computed))
    used = {name for sql in expressions for name in mentioned(sql, [*stored.names, *copies])}
    ranked = _ranked_names(feed, delete_when)
    sources = [copies.get(field.given.name, field.given.name) for field in plan.fields]
    added, wanted = {column.name for column in plan.added}, []
    for field, source in zip(plan.fields, sources, strict=True):
        held = field.slot.column
        if not (field.given.inferred and held.source_type) or field.name in added:
            continue
        if source not in stored.names or stored.column(source).type != field.given.type:
            continue
        if used.isdisjoint([source, field.given.name]) and sources.count(source) == 1:
            wanted.append(
                replace(stored.column(source), type=TEXT, form="text", near=held.type, inferred=False)
            )
            continue
        if held.type == TEXT and AS_WRITTEN + source not in stored.names:
            wanted.append(_twin(source))
        kind = (held.near or TEXT) if held.type == TEXT else held.type
        is_ranked = not ranked.isdisjoint([source.casefold(), field.given.name.casefold()])
        if is_ranked and field.given.type == TEXT and (is_number(kind) or pa.types.is_temporal(kind)):
            wanted.append(replace(stored.column(source), type=kind, source_type=""))
    return wanted


def all_twins(feed: TablePlan) -> list[Column]:
    """For rows that are read before their tables are known."""
    return [_twin(column.name) for column in feed.stored.columns if column.inferred and column.type != TEXT]


def twins_in(scanned: Table, feed: TablePlan) -> dict[str, Column]:
    """The twin of each of the scan's columns that has one."""
    copies, _ = _listed_columns(feed)
    names = {c.name: AS_WRITTEN + copies.get(c.name, c.name) for c in scanned.columns if c.inferred}
    return {name: scanned.column(twin) for name, twin in names.items() if twin in scanned.names}


def _ranked_names(feed: TablePlan, delete_when: str | None) -> set[str]:
    """The folded names that are sorted by, or that stand beside <, > or BETWEEN. As text, 9 would come after 10."""
    chosen, names = feed.selection, set()
    for term in order_terms(chosen.order_by):
        tokens = Expr(term.expression).tokens
        if len(tokens) == 1:
            names.add(tokens[0].value.casefold())
    for sql in filter(None, (chosen.where, chosen.filter, delete_when)):
        for left, right in pairwise(token for token in Expr(sql).tokens if token.word != "not"):
            if left.is_name and (right.text in _ORDER_OPERATORS or right.word == "between"):
                names.add(left.value.casefold())
            if right.is_name and left.text in _ORDER_OPERATORS:
                names.add(right.value.casefold())
    return names


def _twin(name: str) -> Column:
    return Column(AS_WRITTEN + name, TEXT, form="text", near=TEXT, hidden=True)


def _listed_columns(feed: TablePlan) -> tuple[dict[str, str], list[str]]:
    """Of --columns: each result that only copies a column, with that column's name; and the other items."""
    copies, computed = {}, []
    for item in split_list(feed.selection.columns or "*"):
        expression, alias = (item, None) if item in feed.stored.names else split_alias(item)
        if name := plain_column(expression, feed.stored.names):
            copies[alias or name] = name
        elif item != "*":
            computed.append(item)
    return copies, computed
