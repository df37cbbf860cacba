"""Translates C3 AI's filters, orders and includes into DuckDB SQL."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import lark

from haulage.compat.syntax import LONGEST_SQL, Text, sql_as_text, translate_call, unescaped
from haulage.errors import UsageError
from haulage.sql.names import literal, quote

_GRAMMAR = r"""
    start: choice ("," choice)*
    ?choice: either | either "?" choice ":" choice -> choice
    ?either: both | either "||" both -> either
    ?both: comparison | both "&&" comparison -> both
    ?comparison: sum | sum COMPARISON sum -> comparison
    ?sum: product | sum SIGN product -> arithmetic
    ?product: unary | product FACTOR unary -> arithmetic
    ?unary: chain | "!" unary -> negated | SIGN unary -> signed
    ?chain: atom | chain "." NAME -> member | chain "[" NUMBER "]" -> item | chain "." "(" choice ")" -> matching
    ?atom: STRING -> string | NUMBER -> number | NAME -> name | "(" choice ")"
        | NAME "(" choice ("," choice)* ")" -> call | "[" (choice ("," choice)*)? "]" -> array
    COMPARISON: /[=!<>]=|[<>]/
    SIGN: /[+-]/
    FACTOR: /[*\/%]/
    NAME: /[^\W\d]\w*/
    NUMBER: /[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?/
    STRING: /'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"/s
    %ignore /\s+/
"""
_DEEPEST = 200
_TYPES = {"number": "DECIMAL(38, 12)", "time": "TIMESTAMPTZ", "truth": "BOOLEAN"}


@dataclass(frozen=True)
class _TypedSql:
    """A translated expression, with what is known of its type. Its properties convert it to other types."""

    code: str
    # A field has whatever type its column has. An item is JSON from inside a collection.
    kind: Literal["field", "item", "items", "text", "number", "time", "truth", "null", "other"]
    path: tuple[str, ...] = ()
    members: tuple["_TypedSql", ...] | None = None  # of a list that is written out

    @property
    def text(self) -> str:
        if self.kind == "item":
            return f"({self.code} ->> '$')"
        if self.kind == "field":
            return sql_as_text(self.code)
        if self.kind == "number" and re.fullmatch("0|[1-9][0-9]*", self.code):
            return literal(self.code)
        return self.code if self.kind == "text" else f"CAST({self.code} AS TEXT)"

    @property
    def truth(self) -> str:
        return f"(len({self.code}) > 0)" if self.kind == "items" else self.cast_like(_TypedSql("", "truth"))

    @property
    def items(self) -> str:
        """A list of JSON values. One value stands for a list of itself."""
        if self.kind == "items":
            return self.code
        json = f"TRY_CAST({self.code} AS JSON)"
        return f"CASE WHEN json_type({json}) = 'ARRAY' THEN CAST({json} AS JSON[]) ELSE [to_json({self.code})] END"

    @property
    def scalar(self) -> str:
        """The SQL for a comparison or a sort, in which the engine reads JSON as the scalar that it holds."""
        return f"CAST({self.code} AS JSON)" if self.kind == "item" else self.code

    def compared_with(self, other: "_TypedSql") -> str:
        """Return the SQL for this side of a comparison."""
        return self.cast_like(other) if other.kind == "time" else self.scalar

    def cast_like(self, other: "_TypedSql") -> str:
        """Return the SQL cast to the other's type, where that needs a cast."""
        if self.kind == "item" and other.kind in _TYPES:
            return f"CAST({self.text} AS {_TYPES[other.kind]})"
        if other.kind == "time":  # JSON and SQLite hold times as text
            return f"CAST({self.code} AS TIMESTAMPTZ)"
        return self.text if self.kind == "item" else self.code


def _intersects(left: _TypedSql, right: _TypedSql) -> _TypedSql:
    def texts(value: _TypedSql) -> str:
        if value.members is not None:
            return f"CAST([{', '.join(member.text for member in value.members)}] AS TEXT[])"
        return f"list_transform({value.items}, lambda one: one ->> '$')"

    value, listed = (right, left) if left.members else (left, right)
    overlap = f"list_has_any({texts(value)}, {texts(listed)})"
    if not listed.members or value.kind != "field":
        return _TypedSql(overlap, "truth")
    # For one value, IN is far quicker than comparing lists.
    is_in = f"coalesce({value.text} IN ({', '.join(member.text for member in listed.members)}), false)"
    return _TypedSql(
        f"CASE WHEN json_type(TRY_CAST({value.code} AS JSON)) = 'ARRAY' THEN {overlap} ELSE {is_in} END",
        "truth",
    )


_FUNCTIONS: dict[str, Callable[..., _TypedSql]] = {
    "contains": lambda a, b: _TypedSql(f"contains({a.text}, {b.text})", "truth"),
    "startsWith": lambda a, b: _TypedSql(f"starts_with({a.text}, {b.text})", "truth"),
    "endsWith": lambda a, b: _TypedSql(f"ends_with({a.text}, {b.text})", "truth"),
    "lowerCase": lambda a: _TypedSql(f"lower({a.text})", "text"),
    "upperCase": lambda a: _TypedSql(f"upper({a.text})", "text"),
    "trim": lambda a: _TypedSql(f"trim({a.text})", "text"),
    "dateTime": lambda a: _TypedSql(f"CAST({a.text} AS TIMESTAMPTZ)", "time"),
    "exists": lambda a: _TypedSql(a.truth if a.kind == "items" else f"({a.text} IS NOT NULL)", "truth"),
    "intersects": _intersects,
}


def condition(filter: str) -> str:
    """Translate a spec's `filter` into a condition."""
    text = Text(filter, "filter")
    first, *others = text.parse(_GRAMMAR).children
    if others:
        raise text.error("join conditions with && or ||", others[0].meta.start_pos)  # type: ignore[union-attr]
    return _translated(text, first).truth


def ordering(order: str) -> str:
    """Translate a spec's `order` into the terms of an ORDER BY."""
    text, terms = Text(order, "order"), []
    term: Any
    for term in text.parse(_GRAMMAR).children:
        direction = term.children[0] if term.data == "call" and len(term.children) == 2 else None
        subject = _translated(text, term.children[1] if direction in ("ascending", "descending") else term)
        terms.append(f"{subject.scalar} DESC" if direction == "descending" else subject.scalar)
    return ", ".join(terms)


def columns(include: str, name: str) -> list[str]:
    """Translate the include in the field `name` into a list of columns.

    `this` is all of an object's own fields.
    """
    items = []
    for found in re.finditer(r"(?:^|,)\s*([^,]*)", include):
        if not re.fullmatch(r"\w[\w ]*(\.\w[\w ]*)*", path := found[1].strip()):
            raise Text(include, name).error(
                "expected a field or a dotted path, such as maker.name", found.start(1)
            )
        *steps, last = path.split(".")
        items.append(".".join([*map(quote, steps), "*"]) if last == "this" else quote(path))
    if "*" in items:  # which has the plain fields already
        items = [item for item in items if item == "*" or "." in item]
    return list(dict.fromkeys(items))


def _translated(text: Text, tree: Any, subject: _TypedSql | None = None, depth: int = 0) -> _TypedSql:
    """Translate a parse tree. Inside `list.(...)`, names are fields of the `subject`."""
    if depth > _DEEPEST:
        raise text.error(
            f"this is more than {_DEEPEST} operations deep; for a list, use intersects", tree.meta.start_pos
        )
    inner = _TypedSql(f"item{depth}", "item")
    parts = [
        _translated(text, part, inner if tree.data == "matching" and place else subject, depth + 1)
        if isinstance(part, lark.Tree)
        else part
        for place, part in enumerate(tree.children)
    ]
    try:
        sql = _node([str(tree.data), *parts], subject, inner)
    except UsageError as error:
        raise text.error(str(error), tree.meta.start_pos) from None
    if len(sql.code) > LONGEST_SQL:
        raise text.error("this expression is too involved", tree.meta.start_pos)
    return sql


def _node(node: list[Any], subject: _TypedSql | None, inner: _TypedSql) -> _TypedSql:
    match node:
        case "string", token:
            return _TypedSql(literal(unescaped(token)), "text")
        case "number", token:
            return _TypedSql(str(token), "number")
        case "name", ("null" | "true" | "false") as word:
            return _TypedSql(str(word), "null" if word == "null" else "truth")
        case "name", name:
            return _member(subject or _TypedSql("", "field"), name)
        case "member", value, name:
            return _member(value, name)
        case "item", value, number if number.isdigit():
            return _TypedSql(f"({value.items})[{number} + 1]", "item")
        case "matching", value, test:
            return _TypedSql(
                f"list_filter({value.items}, lambda {inner.code}: {inner.code} IS NOT NULL AND {test.truth})",
                "items",
            )
        case "array", *members:
            return _TypedSql(
                f"[{', '.join(f'to_json({m.code})' for m in members)}]", "items", members=tuple(members)
            )
        case "call", name, *values:
            return translate_call(_FUNCTIONS, name, values)
        case "comparison", left, operator, right if "items" not in (left.kind, right.kind):
            spelled = {"==": "IS NOT DISTINCT FROM", "!=": "IS DISTINCT FROM"}.get(operator, operator)
            return _TypedSql(f"({left.compared_with(right)} {spelled} {right.compared_with(left)})", "truth")
        case "arithmetic", left, "+", right if "text" in (left.kind, right.kind):
            return _TypedSql(f"({left.text} || {right.text})", "text")
        case "arithmetic", left, operator, right:
            number = _TypedSql("", "number")
            return _TypedSql(f"({left.cast_like(number)} {operator} {right.cast_like(number)})", "number")
        case "signed", sign, value:
            return _TypedSql(f"({sign} {value.cast_like(_TypedSql('', 'number'))})", "number")
        case "negated", value:
            return _TypedSql(f"({value.truth} IS NOT TRUE)", "truth")
        case ("either" | "both") as rule, left, right:
            return _TypedSql(f"({left.truth} {'OR' if rule == 'either' else 'AND'} {right.truth})", "truth")
        case "choice", test, then, otherwise:
            code = f"CASE WHEN {test.truth} THEN {then.cast_like(otherwise)} ELSE {otherwise.cast_like(then)} END"
            return _TypedSql(code, then.kind if then.kind in ("text", *_TYPES) else "other")
    raise UsageError("a collection takes a whole number as its index, and is compared with intersects")


def _member(value: _TypedSql, name: str) -> _TypedSql:
    if value.kind == "field":
        return replace(value, code=quote(".".join(path := (*value.path, str(name)))), path=path)
    key = literal(f'$."{name}"')
    if value.kind == "item":
        return _TypedSql(f"({value.code} -> {key})", "item")
    if value.kind == "items":
        return _TypedSql(f"list_transform({value.code}, lambda one: one -> {key})", "items")
    raise UsageError(f"only a field can have a field, such as {name}")
