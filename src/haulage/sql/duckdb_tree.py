"""DuckDB's own syntax tree, for SQL that Haulage changes and DuckDB then runs.

sqlglot would not do for that: it cannot read all of DuckDB's SQL, and respells some of what it reads.
"""

import json
from collections.abc import Callable
from typing import Any

Node = dict[str, Any]  # as json_serialize_sql gives it


class DuckdbParser:
    """Turns SQL into trees and back, on one DuckDB connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._templates: dict[str, Node] = {}

    def parse(self, sql: str) -> Node | None:
        """Parse one SELECT. Return None for anything else, on which DuckDB will report when it runs."""
        result = json.loads(self._call("json_serialize_sql", sql))
        if result["error"] or len(result["statements"]) != 1:
            return None
        node: Node = result["statements"][0]["node"]
        return node

    def sql(self, query: Node) -> str:
        """Write a SELECT's tree as SQL."""
        statement = {"node": query, "named_param_map": []}
        return self._call("json_deserialize_sql", json.dumps({"error": False, "statements": [statement]}))

    def expression_sql(self, node: Node) -> str:
        """Write an expression's tree as SQL."""
        return self.sql(self.template("SELECT 1") | {"select_list": [node]}).removeprefix("SELECT ")

    def template(self, sql: str) -> Node:
        """Parse a SELECT of Haulage's own. The tree is shared, so must not be changed."""
        if sql not in self._templates:
            node = self.parse(sql)
            assert node, sql
            self._templates[sql] = node
        return self._templates[sql]

    def expression(self, template: str, **values: Node | str) -> Node:
        """Parse a template, and put a node or a string constant in place of each name that is given."""

        def filled(node: Node) -> Node:
            if node["class"] != "COLUMN_REF":
                return map_expressions(node, filled)
            value = values[node["column_names"][0]]
            if isinstance(value, str):
                return self.expression("''") | {"literal": {"kind": "STRING", "text": value}}
            return value | {"alias": ""}

        return filled(self.template(f"SELECT {template}")["select_list"][0])

    def column(self, *names: str) -> Node:
        """Make a reference to a column, or to a field of one."""
        reference: Node = self.template("SELECT a")["select_list"][0]
        return reference | {"column_names": list(names)}

    def _call(self, function: str, text: str) -> str:
        quoted = text.replace("'", "''")  # a parameter would make DuckDB import pandas
        return str(self._connection.sql(f"SELECT {function}('{quoted}')").fetchall()[0][0])


def map_expressions(node: Node, change: Callable[[Node], Node]) -> Node:
    """Copy any node, with `change` applied to each of the nearest expressions inside it."""

    def mapped(value: Any) -> Any:
        if isinstance(value, list):
            return [mapped(item) for item in value]
        if not isinstance(value, dict):
            return value
        return change(value) if "class" in value else map_expressions(value, change)

    return {key: mapped(value) for key, value in node.items()}


def constant(node: Node) -> tuple[str, str] | None:
    """The kind and text of a constant. The kinds are STRING, INTEGER, NUMERIC, BOOLEAN and NULL_LITERAL."""
    if node["class"] != "CONSTANT":
        return None
    return node["literal"]["kind"], node["literal"].get("text", "")


def arguments(call: Node) -> list[Node]:
    """List a call's arguments."""
    return [argument["expression"] for argument in call["arguments"]]


def with_arguments(call: Node, values: list[Node]) -> Node:
    """Copy a call with other arguments."""
    pairs = zip(call["arguments"], values, strict=True)
    return call | {"arguments": [argument | {"expression": value} for argument, value in pairs]}


def cast_type(cast: Node) -> str:
    """The name of a cast's type in lower case, such as "integer" or "list"."""
    return str(cast["type_expr"]["type_name"]).lower()
