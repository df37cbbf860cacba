"""Says whether a view's SQL shows only the columns that it names, or selects with a plain `*`.

The constructs that do are listed. Any other may show every column of the tables that the view reads.
"""

from sqlglot import exp

_QUERIES = (
    exp.Select, exp.SetOperation, exp.Subquery, exp.With, exp.CTE, exp.From, exp.Where, exp.Group, exp.Having,
    exp.Qualify, exp.Order, exp.Ordered, exp.Limit, exp.Offset, exp.Fetch, exp.LimitOptions, exp.Distinct,
    exp.Rollup, exp.Cube, exp.GroupingSets, exp.Window, exp.WindowSpec, exp.Filter, exp.WithinGroup,
)  # fmt: skip
_VALUES = (
    exp.Column, exp.Alias, exp.Literal, exp.Null, exp.Boolean, exp.HexString, exp.BitString, exp.ByteString,
    exp.National, exp.Introducer, exp.Var, exp.Interval, exp.DataType, exp.DataTypeParam, exp.AtTimeZone,
    exp.Tuple, exp.Bracket, exp.Slice, exp.JSONPathPart, exp.JSONPath, exp.JSONKeyValue, exp.IgnoreNulls,
    exp.Unary, exp.Binary, exp.Predicate, exp.Func,
)  # fmt: skip
_PASS_ON_UNNAMED = (exp.Columns, exp.Unnest, exp.Lateral)  # which sqlglot may count as functions


def is_understood(part: exp.Expr) -> bool:
    """Whether every construct in a query, or in one part of it, is known to show only what it names."""
    root = part.root()
    relations = {table.name.casefold() for table in root.find_all(exp.Table)}
    relations |= {alias.name.casefold() for alias in root.find_all(exp.TableAlias)}
    return all(_is_known(node, relations) for node in part.walk())


def names_in(part: exp.Expr) -> list[str]:
    """List the names that may be columns: also `p` in `p.field`, and `s` in `s.upper()`."""
    return [name.name for name in part.find_all(exp.Identifier) if name.arg_key != "alias"]


def _is_known(node: exp.Expr, relations: set[str]) -> bool:
    if isinstance(node, exp.Identifier):
        return not _is_whole_row(node, relations)
    if isinstance(node, exp.Star):
        return _is_plain_star(node, relations)
    if isinstance(node, exp.Table):  # and not a function
        return isinstance(node.this, exp.Identifier)
    if isinstance(node, exp.TableAlias):  # `t AS q (a, b)` renames columns
        return not node.columns
    if isinstance(node, exp.Join):  # a natural join gives one table's values to the other's columns
        return node.method != "NATURAL"
    return isinstance(node, (*_QUERIES, *_VALUES)) and not isinstance(node, _PASS_ON_UNNAMED)


def _is_whole_row(name: exp.Identifier, relations: set[str]) -> bool:
    """Whether a table's name stands as a value, as in `to_json(t)`."""
    place = name.parent
    if name.name.casefold() not in relations or name.arg_key == "alias":
        return False
    if isinstance(place, exp.Column):
        return name.arg_key == "this" and place.table.casefold() not in relations
    return not isinstance(place, exp.Table | exp.TableAlias)


def _is_plain_star(star: exp.Star, relations: set[str]) -> bool:
    """Whether it is `count(*)`, or selects a table's columns under their own names."""
    if any(value for key, value in star.args.items() if key not in ("except", "except_")):
        return False
    place = star.parent
    if isinstance(place, exp.Column):
        return place.table.casefold() in relations and isinstance(place.parent, exp.Select)
    return isinstance(place, exp.Select | exp.Count)
