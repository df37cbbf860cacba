"""Rules files out by what their paths say, before any is opened."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from sqlglot import exp

from haulage.sql import Expr
from haulage.sql.clock import volatile
from haulage.values.arrays import Numbers
from haulage.values.expressions import evaluate
from haulage.values.masks import as_mask


def may_match(paths: pa.Table, where: str | None, query: str | None) -> Numbers:
    """For each row of path values, whether its file may hold a row that is wanted."""
    tree = Expr(query or where or "").tree  # if there is none, every file is read
    condition = _where_of(tree) if query and tree else tree
    terms = [] if condition is None else list(_terms(condition.unnest()))
    names = {name.casefold() for name in paths.schema.names}
    usable = [f"({term.sql('duckdb')})" for term in terms if _is_about(term, names)]
    if not usable:
        return np.ones(len(paths), bool)
    return as_mask(evaluate(paths, [f"CAST({' AND '.join(usable)} AS BOOLEAN)"])[0])


def _where_of(tree: exp.Expr) -> exp.Expr | None:
    """The condition of a query that plainly reads one table once."""
    where, tables = tree.args.get("where"), list(tree.find_all(exp.Table))
    if not where or len(tables) != 1 or len(list(tree.find_all(exp.Select))) != 1 or tree.args.get("joins"):
        return None
    if tables[0].alias_column_names or tree.find(exp.Pivot, exp.TableSample):
        return None
    return where.this  # type: ignore[no-any-return]


def _terms(condition: exp.Expr) -> list[exp.Expr]:
    if isinstance(condition, exp.And):
        return [*_terms(condition.left.unnest()), *_terms(condition.right.unnest())]
    return [condition]


def _is_about(term: exp.Expr, names: Collection[str]) -> bool:
    columns = list(term.find_all(exp.Column))
    plain = all(column.name.casefold() in names and not column.table for column in columns)
    is_fixed = not term.find(exp.Select, exp.Anonymous) and not volatile(term.sql("duckdb"), "duckdb")
    return bool(columns) and plain and is_fixed
