"""Makes comparisons and sorts go by the values of the columns that are held as text, or refuses them."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

from haulage.arrow.held_text import (
    HeldType,
    HeldTypes,
    duckdb_moment,
    label_place,
    money_digits,
    no_order,
    span_seconds,
)
from haulage.errors import UsageError
from haulage.sql.duckdb_tree import DuckdbParser, Node, arguments, constant, with_arguments

_TEXT = "CAST(a AS VARCHAR)"
# MySQL's zero date comes before all others. `rest` has the nanoseconds.
_MOMENT = (
    f"CASE WHEN a IS NOT NULL THEN struct_pack(near := CAST(CASE WHEN {_TEXT} LIKE '0000-00-00%' "
    f"THEN '-infinity' ELSE {duckdb_moment(_TEXT)} END AS TIMESTAMPTZ), "
    rf"rest := rtrim(regexp_extract({_TEXT}, '\.\d{{6}}(\d+)', 1), '0')) END"
)
_KEYS = {
    "number": f"haulage_number_key({_TEXT})",
    "money": f"haulage_number_key({money_digits(_TEXT)})",
    "moment": _MOMENT,
    "span": span_seconds(_TEXT),
}
_EQUALITY = re.compile(r"COMPARE_(EQUAL|NOTEQUAL|(NOT_)?IN|(NOT_)?DISTINCT_FROM)")
_CHOOSES = re.compile(
    r"if|ifnull|nullif|min|max|greatest|least|any_value|arbitrary|first|last|lag|lead|(first|last|nth)_value"
)
_CHOOSES_FIRST = re.compile(r"arg_?(min|max)(_null)?|(min|max)_by")
_HOLDS = re.compile(
    r"row|list|map|unnest|element_at|(list|array|struct|map)_(?!length|contains|has|position|indexof|unique|count)\w+"
)
_ORDERS = re.compile(
    r"min|max|median|quantile\w*|(list|array)_(min|max|median|aggr\w*|(reverse_)?sort|grade_up)"
)


class ByValue:
    """Rewrites one query. A column is known by its name, or by an alias that the query gives it."""

    def __init__(self, parser: DuckdbParser, held: HeldTypes) -> None:
        self._parser, self._sql = parser, parser.expression
        self._held = {name.casefold(): kind for name, kind in held}

    def query(self, node: Node) -> Node:
        """Rewrites a query, with those inside it."""
        self._note_aliases(node)
        rewritten: Node = self._rewritten(node, [])
        return rewritten

    def carried(self, node: Node) -> str | None:
        """Returns the name of the held column whose text an expression may give as it is."""
        if path := self._path(node):
            return path if path in self._held else None
        branches: Sequence[Node] = []
        if node["class"] == "CASE":
            branches = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        elif node["type"] == "OPERATOR_COALESCE":
            branches = node["children"]
        elif node["class"] == "SUBQUERY" and node["subquery_type"] == "SCALAR":
            branches = _items(node["subquery"]["node"])
        elif _CHOOSES_FIRST.fullmatch(_function(node)):
            branches = arguments(node)[:1]
        elif _CHOOSES.fullmatch(_function(node)):
            branches = arguments(node)
        return self._first_carried(branches)

    def passed_on(self, node: Node) -> HeldType | None:
        """Returns what an expression's result stands for, if it may be or contain a held column's text."""
        if name := self.carried(node):
            return self._held[name]
        return HeldType("unordered") if self._enclosed(node) else None

    def results(self, query: Node) -> dict[str, HeldType | None]:
        """Returns `passed_on` for a query's results, by their names in folded case."""
        self._note_aliases(query)
        found: dict[str, HeldType | None] = {}
        for item in _items(query):
            if item["class"] == "STAR":
                found = self._held | found
                for replaced in item.get("replace_list", ()):
                    found[replaced["key"].casefold()] = self.passed_on(replaced["value"])
            else:
                name = item["alias"] or item.get("column_names", [""])[-1]
                found[(name or self._parser.expression_sql(item)).casefold()] = self.passed_on(item)
        return found

    def _path(self, node: Node) -> str | None:
        """The name of the column that an expression is, or of the member of a nested one that it picks."""
        if node["class"] == "COLUMN_REF":
            names: list[str] = [name.casefold() for name in node["column_names"]]
            for place, name in enumerate(names):  # a table's name may come first
                if self._held.get(name) == HeldType("nested"):
                    return reduce(self._member, names[place + 1 :], name)
            return ".".join(names) if ".".join(names) in self._held else names[-1]
        if node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
            whole, key = node["children"]
        elif _function(node) in ("struct_extract", "map_extract_value") and len(arguments(node)) == 2:
            whole, key = arguments(node)
        else:
            return None
        parent = self._path(whole) or ""
        kind, text = constant(key) or ("", "")
        is_known = kind == "STRING" or f"{parent}.*" in self._held
        if is_known and self._held.get(parent) == HeldType("nested"):
            return self._member(parent, text.casefold())
        return None

    def _member(self, parent: str, key: str) -> str:
        return f"{parent}.*" if f"{parent}.*" in self._held else f"{parent}.{key}"

    def _first_carried(self, nodes: Sequence[Node]) -> str | None:
        return next(filter(None, map(self.carried, nodes)), None)

    def _enclosed(self, node: Node) -> str | None:
        """The held column whose text an expression may have inside a list or a struct, or take out of one."""
        if self._path(node):
            return None
        if _HOLDS.fullmatch(_function(node)):
            inner = arguments(node)
        elif node["type"] in ("ARRAY_CONSTRUCTOR", "ARRAY_EXTRACT", "STRUCT_EXTRACT"):
            inner = node["children"]
        else:
            return None
        return self._first_carried(inner) or next(filter(None, map(self._enclosed, inner)), None)

    def _note_aliases(self, value: object) -> None:
        if isinstance(value, list):
            for each in value:
                self._note_aliases(each)
        elif isinstance(value, dict):
            self._note_aliases(list(value.values()))
            for item in value.get("select_list", ()):
                if item["alias"] and (name := self.carried(item)):
                    for path, kind in list(self._held.items()):
                        if path == name or path.startswith(f"{name}."):
                            self._held.setdefault(item["alias"].casefold() + path[len(name) :], kind)

    def _rewritten(self, value: Any, items: Sequence[Node]) -> Any:
        """Rewrites any part of a tree. `items` are those of the query that it belongs to."""
        if isinstance(value, list):
            return [self._rewritten(each, items) for each in value]
        if not isinstance(value, dict):
            return value
        items = _items(value) or items
        node = {key: self._rewritten(each, items) for key, each in value.items()}
        if "null_order" in node:
            return node | {"expression": self._sort_key(node["expression"], items)}
        return (
            self._expression(node) | {"alias": node["alias"]} if "class" in node and "alias" in node else node
        )

    def _sort_key(self, term: Node, items: Sequence[Node]) -> Node:
        kind, text = constant(term) or ("", "")
        has_star = any(item["class"] == "STAR" for item in items)
        if term["class"] == "STAR" or (kind == "INTEGER" and has_star):
            if name := min(self._held) if has_star else self._first_carried(items):
                raise no_order(name, "unless ORDER BY names its columns")
        elif kind == "INTEGER" and 0 < int(text) <= len(items) and self.carried(items[int(text) - 1]):
            term = items[int(text) - 1]
        return self._keys([term])[0]

    def _expression(self, node: Node) -> Node:
        is_equality = bool(_EQUALITY.fullmatch(node.get("comparison_type") or node["type"]))
        if node["class"] in ("COMPARISON", "BETWEEN"):
            places = ("left", "right") if node["class"] == "COMPARISON" else ("input", "lower", "upper")
            keys = self._keys([node[place] for place in places], is_equality)
            return node | dict(zip(places, keys, strict=True))
        if node["class"] == "OPERATOR" and is_equality:
            return node | {"children": self._keys(node["children"], is_equality)}
        if node["class"] == "SUBQUERY" and node.get("child"):
            name = self._first_carried([node["child"], *_items(node["subquery"]["node"])])
            if name and not is_equality:
                raise no_order(name, "in ANY or ALL")
        return self._call(node) if _function(node) else node

    def _call(self, node: Node) -> Node:
        function, values = _function(node), arguments(node)
        if function in ("min", "max") and len(values) == 1 and self.carried(values[0]):
            call = self._sql(f"arg_{function}(a, b)", a=values[0], b=self._keys(values)[0])
            return node | {key: call[key] for key in ("function_name", "qualified_name", "arguments")}
        if _CHOOSES_FIRST.fullmatch(function) and len(values) > 1:
            return with_arguments(node, [values[0], *self._keys(values[1:2]), *values[2:]])
        if function == "nullif" and len(values) == 2 and self._first_carried(values):
            ours, theirs = self._keys(values, is_equality=True)
            return self._sql("CASE WHEN b = c THEN NULL ELSE a END", a=values[0], b=ours, c=theirs)
        if function in ("greatest", "least") or _ORDERS.fullmatch(function):
            name = self._first_carried(values) or next(filter(None, map(self._enclosed, values)), None)
            if name:
                raise no_order(name, f"in {function}()")
        return node

    def _keys(self, operands: Sequence[Node], is_equality: bool = False) -> list[Node]:
        """Brings the operands of one comparison to a form that has their values' order."""
        for name in filter(None, map(self._enclosed, operands)):
            if not (is_equality and self._held[name].kind in ("enum", "unordered")):
                raise no_order(name, "inside a list or a struct")
        if not (carried := self._first_carried(operands)):
            return list(operands)
        kind, labels = self._held[carried]
        if is_equality and kind in ("enum", "unordered"):
            return list(operands)
        if kind in ("unordered", "nested"):
            raise no_order(carried, "in a comparison or a sort")
        if kind == "span" and any((constant(each) or "_")[0] in ("INTEGER", "NUMERIC") for each in operands):
            raise UsageError(f"{carried} is compared with a number; give that a unit, as in INTERVAL 3 DAY")
        template = label_place(_TEXT, labels) if kind == "enum" else _KEYS[kind]
        return [self._key(template, operand) for operand in operands]

    def _key(self, template: str, operand: Node) -> Node:
        """A template uses its operand many times, so one that takes work is computed once, for a lambda."""
        if operand["class"] in ("COLUMN_REF", "CONSTANT"):
            return self._sql(template, a=operand)
        once = f"list_transform([b], lambda a: {template})[1]"
        return self._sql(once, a=self._parser.column("haulage_value"), b=operand)


def _function(node: Node) -> str:
    return str(node["function_name"]).lower() if node["class"] in ("FUNCTION", "WINDOW") else ""


def _items(query: Node) -> list[Node]:
    """The select items of a query, or of the first part of a union."""
    if query.get("type") == "SET_OPERATION_NODE":
        return _items(query["children"][0])
    return list(query.get("select_list", ()))
