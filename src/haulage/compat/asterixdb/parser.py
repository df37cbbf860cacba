"""Parses SQL++ into a sqlglot tree in which each path is one node, and each LET is inlined."""

from typing import Any, ClassVar

import sqlglot
from sqlglot import TokenType, exp

from haulage.compat.syntax import Text, unescaped

_MOST_VARIABLES = 100
_MOST_NODES = 20_000  # in a query whose LETs have been inlined
_MOST_TRIES = 5000  # at reading a join; each one without ON doubles them
_SYNTAX = """
    Select From Where Group Having Order Ordered Limit Offset Join Table TableAlias Subquery With CTE Union Distinct
    Alias FieldPath Identifier Star Literal Null Boolean Paren Anonymous Case If Exists In Between Like Is Struct Array
    And Or Not EQ NEQ GT GTE LT LTE Add Sub Mul Div Mod Neg DPipe
""".split()  # noqa: SIM905
_LET = TokenType.PREWHERE  # which sqlglot, too, takes for the start of a clause
_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)


class FieldPath(exp.Expression, exp.Condition):
    """A path: `a.b[0].c`, `a.*` or just `a`."""

    arg_types: ClassVar[Any] = {"steps": True}

    @property
    def steps(self) -> list[str]:
        """Its names and indexes, in order."""
        return list(self.args["steps"])


class _SqlPlusPlus(sqlglot.Dialect):
    """The part of SQL++ that COPY takes, as a dialect of sqlglot's, which fixes the names of the inner classes."""

    class Tokenizer(sqlglot.Tokenizer):
        """Reads SQL++'s quotes, comments and keywords."""

        QUOTES: ClassVar[Any] = ["'", '"']
        IDENTIFIERS: ClassVar[Any] = ["`"]
        STRING_ESCAPES: ClassVar[Any] = ["\\"]
        COMMENTS: ClassVar[Any] = ["--", "//", ("/*", "*/")]
        KEYWORDS: ClassVar[Any] = sqlglot.Tokenizer.KEYWORDS | {
            **dict.fromkeys(("MISSING", "UNKNOWN"), TokenType.NULL),
            **dict.fromkeys(("LET", "LETTING"), _LET),
            "UNNEST": TokenType.JOIN,  # with a path where a join has a dataset
        }

    class Parser(sqlglot.Parser):
        """Adds objects, LET and SELECT VALUE, and leaves every function anonymous."""

        tries = 0
        FUNCTIONS: ClassVar[Any] = {}
        FUNCTION_PARSERS: ClassVar[Any] = {}
        PRIMARY_PARSERS: ClassVar[Any] = sqlglot.Parser.PRIMARY_PARSERS | {
            TokenType.L_BRACE: lambda self, _: self.object()
        }
        QUERY_MODIFIER_PARSERS: ClassVar[Any] = sqlglot.Parser.QUERY_MODIFIER_PARSERS | {
            _LET: lambda self: self._match(_LET) and ("let", self._parse_csv(self.variable))
        }

        def object(self) -> exp.Expr:
            """Parse the members of an object, after its opening brace."""
            members = self._parse_csv(lambda: self.named(self._parse_string(), TokenType.COLON))
            if not self._match(TokenType.R_BRACE):
                self.raise_error("expected }")
            return exp.Struct(expressions=members)

        def variable(self) -> exp.Expr:
            """Parse one `name = value` of a LET."""
            return self.named(self._parse_id_var(), TokenType.EQ)

        def named(self, name: exp.Expr | None, mark: TokenType) -> exp.Expr:
            """Parse the `mark` and the value that follow a name."""
            value = self._parse_disjunction() if name and self._match(mark) else None
            if not value:
                self.raise_error("expected a name and a value")
            return exp.Alias(this=value, alias=name)

        def _parse_join(self, *arguments: Any, **options: Any) -> Any:
            self.tries += 1
            if self.tries > _MOST_TRIES:
                raise RecursionError
            return super()._parse_join(*arguments, **options)

        def _parse_projections(self) -> Any:
            opens_value = self._next and self._next.token_type in (
                *_NAMES,
                TokenType.L_BRACE,
                TokenType.L_PAREN,
            )
            if opens_value and self._curr.token_type == TokenType.VAR and self._match_text_seq("VALUE"):
                return [exp.Anonymous(this="value", expressions=[self._parse_disjunction()])], None
            return super()._parse_projections()


def parse(script: Text, start: int, end: int, prefix: str = "") -> exp.Query:
    """Parse a part of a script, with `prefix` before it. Positions in the tree are the script's."""
    sql, offset = prefix + script.text[start:end], start - len(prefix)
    try:
        tree = sqlglot.parse_one(sql, dialect=_SqlPlusPlus)
    except sqlglot.errors.SqlglotError as error:
        detail = (getattr(error, "errors", None) or [{}])[0]
        before = "".join(sql.splitlines(keepends=True)[: (detail.get("line") or 1) - 1])
        place = offset + len(before) + (detail.get("col") or 0) - len(detail.get("highlight") or "")
        raise script.error("Haulage cannot read this as SQL++", max(place, start)) from None
    selects = list(tree.find_all(exp.Select))
    if not isinstance(tree, exp.Query) or not all(select.expressions for select in selects):
        raise script.error("expected a SELECT", start)
    for node in tree.walk():
        if isinstance(node, exp.Literal) and node.is_string and "start" in node.meta:
            node.set("this", unescaped(sql[node.meta["start"] : node.meta["end"] + 1]))
        node.meta["start"] = node.meta["start"] + offset if "start" in node.meta else None
    tree.meta["start"] = start
    tree.transform(lambda node: _as_field(node, script), copy=False)
    for select in reversed(selects):
        _name_items(select, script)
        _inline_variables(select, script)
    for node in tree.walk():
        if type(node).__name__ not in _SYNTAX:
            raise script.error(f"{type(node).__name__.upper()} is not supported in COPY", position(node))
    return tree


def position(node: exp.Expr) -> int:
    """Return the position of a node's first token that has one, or else that of its parent."""
    starts: list[int] = [start for part in node.walk() if (start := part.meta.get("start")) is not None]
    if starts:
        return min(starts)
    return position(node.parent) if node.parent else 0


def function_name(node: exp.Expr | None) -> str:
    """Return a call's name in lower case and without underscores, or "" for any other node."""
    return node.name.lower().replace("_", "") if isinstance(node, exp.Anonymous) else ""


def _as_field(node: exp.Expr, script: Text) -> exp.Expr:
    def steps(part: exp.Expr) -> list[str]:
        match part:
            case exp.Column():
                return [name.name for name in part.parts]
            case exp.Dot() if isinstance(part.expression, exp.Identifier | exp.Star):
                return [*steps(part.this), part.name]
            case exp.Bracket() if len(part.expressions) == 1 and part.expressions[0].is_int:
                return [*steps(part.this), str(part.expressions[0].to_py())]
        raise script.error("only a field can have fields, and an index is a whole number", position(node))

    if not isinstance(node, exp.Column | exp.Dot | exp.Bracket) or isinstance(
        node.parent, exp.Table | exp.Dot
    ):
        return node
    field = FieldPath(steps=tuple(steps(node)))
    field.meta.update(start=position(node), is_item=isinstance(node, exp.Bracket))
    return field


def _name_items(select: exp.Select, script: Text) -> None:
    """Give each selected item its SQL++ name, and expand SELECT VALUE into the fields that it stands for."""
    items, origin, unnamed = select.expressions, select.args.get("from_"), 0
    if function_name(items[0]) == "value":
        value = next(iter(items[0].expressions), items[0]).unnest()
        if isinstance(value, exp.Struct):
            items = value.expressions
        elif isinstance(value, FieldPath) and origin and value.steps == [origin.this.alias_or_name]:
            items = [FieldPath(steps=(*value.steps, "*"))]
        else:
            message = 'SELECT VALUE takes the dataset\'s alias, or an object such as {"id": d.id}'
            raise script.error(message, position(value))
    named = []
    for item in items:
        name = item.steps[-1] if isinstance(item, FieldPath) and not item.meta.get("is_item") else None
        if name != "*" and not isinstance(item, exp.Alias | exp.Star):
            if not name:
                unnamed += 1
            item = exp.Alias(this=item, alias=exp.to_identifier(name or f"${unnamed}"))
            item.meta["is_bare"] = True
        named.append(item)
    select.set("expressions", named)


def _inline_variables(select: exp.Select, script: Text) -> None:
    """Replace each variable of a LET by its value. In ORDER BY, a result's own name comes first."""
    results = {item.alias for item in select.expressions}
    while variables := select.args.get("let"):
        variable, room = variables.pop(0), _MOST_NODES - len(list(select.walk()))
        size = len(list(variable.walk()))
        if len(variables) >= _MOST_VARIABLES:
            raise script.error(f"LET takes at most {_MOST_VARIABLES} variables", position(variable))
        for field in list(select.find_all(FieldPath)):
            first, *rest = field.steps
            is_result = first in results and not rest and isinstance(field.parent, exp.Ordered)
            if first != variable.alias or is_result:
                continue
            if (room := room - size) < 0:
                raise script.error("this query is too involved", position(variable))
            field.replace(_member(variable.this.copy(), rest, script))


def _member(value: exp.Expr, steps: list[str], script: Text) -> exp.Expr:
    if isinstance(value, FieldPath):
        value.set("steps", (*value.steps, *steps))
    elif steps:
        raise script.error(f"only a field can have fields, such as {steps[0]}", position(value))
    return exp.Paren(this=value) if isinstance(value, exp.Binary | exp.Unary | exp.Predicate) else value
