"""What the fronts with a grammar of their own share: places in a text, parsing with them, strings and calls."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import lark

from haulage.errors import UsageError, unknown

T = TypeVar("T")
LONGEST_SQL = 500_000  # of one expression, whose translation may repeat its parts


@functools.cache
def parser_of(grammar: str) -> lark.Lark:
    """Compile a Lark grammar, once."""
    return lark.Lark(grammar, parser="lalr", propagate_positions=True)


@dataclass(frozen=True)
class Text:
    """A script or an expression, with the name that messages call it by."""

    text: str
    name: str

    @classmethod
    def decoded(cls, data: bytes, name: str) -> Self:
        """Decode a file's bytes as UTF-8."""
        try:
            return cls(data.decode("utf-8-sig"), name)
        except UnicodeDecodeError:
            raise UsageError(f"{name} is not text in UTF-8") from None

    def place(self, position: int | None) -> str:
        """Describe a character's position as a name, a line and a column."""
        before = self.text[: position or 0]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return f"{self.name}, line {line}, column {column}"

    def error(self, message: str, position: int | None) -> UsageError:
        """Make an error that names a position."""
        return UsageError(message).at(self.place(position))

    def parse(self, grammar: str) -> lark.Tree[lark.Token]:
        """Parse the text. An error quotes none of it, since it may hold a secret."""
        parser = parser_of(grammar)
        try:
            return parser.parse(self.text)
        except lark.UnexpectedInput as error:
            names = getattr(error, "accepts", None) or getattr(error, "allowed", None) or ()
            patterns = {terminal.name: terminal.pattern for terminal in parser.terminals}
            expected = sorted(
                patterns[name].value if patterns[name].type == "str" else f"a {name.strip('_').lower()}"
                for name in names
                if name in patterns and name not in parser.ignore_tokens
            )
            is_end = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
            message = f"expected {' or '.join(expected) or 'the end'}"
            if is_end:
                raise self.error(f"it ends too soon; {message}", len(self.text.rstrip())) from None
            raise self.error(message, error.pos_in_stream) from None


def unescaped(string: str) -> str:
    """Decode a quoted string with JSON's escapes, in which a single quote may be escaped too.

    Other backslashes stay.
    """
    escapes = r"""(?:\\u[0-9a-fA-F]{4})+|\\[bfnrt/"\\]|\\(')"""
    return re.sub(escapes, lambda escape: escape[1] or json.loads(f'"{escape[0]}"'), string[1:-1])


def sql_as_text(value: str) -> str:
    """Cast a value of any type to text, in DuckDB's SQL. A JSON string loses its quotes."""
    return f"CAST({value} AS TEXT)"


def translate_call(functions: Mapping[str, Callable[..., T]], name: str, values: Sequence[object]) -> T:
    """Translate a call to one of `functions`, whose name may be in any letter case."""
    function = next((f for known, f in functions.items() if known.lower() == name.lower()), None)
    if not function:
        raise UsageError(unknown("function", str(name), functions))
    signature = inspect.signature(function)
    try:
        signature.bind_partial(*values)
    except TypeError:
        raise UsageError(f"{name} is given too many values: {len(values)}") from None
    try:
        signature.bind(*values)
    except TypeError:
        raise UsageError(f"{name} is given too few values: {len(values)}") from None
    return function(*values)
