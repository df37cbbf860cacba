"""The gateway's operators and functions, each as the DuckDB SQL that does the same."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["text", "number", "truth", "list", "column"]  # a column's type is not known here


@dataclass(frozen=True)
class Sql:
    code: str
    kind: Kind = "text"

    @property
    def text(self) -> str:
        if self.kind == "list":
            return f"array_to_string({self.code}, ',')"
        return self.code if self.kind == "text" else f"CAST({self.code} AS VARCHAR)"

    @property
    def filled(self) -> str:
        """The gateway's comparisons make no difference between null and empty."""
        return f"coalesce({self.text}, '')"

    @property
    def truth(self) -> str:
        return self.code if self.kind == "truth" else f"coalesce(TRY_CAST({self.text} AS BOOLEAN), false)"

    @property
    def count(self) -> str:
        return f"CAST({self.code} AS INTEGER)"


def equals(left: Sql, right: Sql) -> Sql:
    if "number" in (left.kind, right.kind):  # a decimal tells long ids apart, and a double tiny numbers
        tests = [
            f"TRY_CAST({left.text} AS {kind}) = TRY_CAST({right.text} AS {kind})"
            for kind in ("DECIMAL(38, 10)", "DOUBLE")
        ]
        return Sql(f"coalesce({' AND '.join(tests)}, {left.filled} = {right.filled})", "truth")
    return Sql(f"({left.filled} = {right.filled})", "truth")


def contains(whole: Sql, part: Sql) -> Sql:
    if whole.kind == "list":
        return Sql(f"list_contains({whole.code}, {part.filled})", "truth")
    return Sql(f"contains({whole.filled}, {part.filled})", "truth")


def negated(value: Sql) -> Sql:
    return Sql(f"(NOT {value.truth})", "truth")


def choice(condition: Sql, then: Sql, otherwise: Sql) -> Sql:
    if then.kind == otherwise.kind != "column":
        return Sql(f"CASE WHEN {condition.truth} THEN {then.code} ELSE {otherwise.code} END", then.kind)
    return Sql(f"CASE WHEN {condition.truth} THEN {then.text} ELSE {otherwise.text} END")


def collect(*values: Sql) -> Sql:
    """One flat list of text, without nulls."""
    lists = ", ".join(value.code if value.kind == "list" else f"[{value.text}]" for value in values)
    return Sql(f"list_filter(flatten(CAST([{lists}] AS VARCHAR[][])), lambda _v: _v IS NOT NULL)", "list")


def concat(*values: Sql) -> Sql:
    texts = (f"array_to_string({v.code}, '')" if v.kind == "list" else v.text for v in values)
    return Sql(f"concat('', {', '.join(texts)})" if values else "''")


def _fallback(first: Sql, *rest: Sql) -> Sql:
    if any(value.kind == "list" for value in (first, *rest)):
        return Sql(f"list_filter({collect(first, *rest).code}, lambda _v: _v <> '')[1]")
    values = [f"nullif({value.text}, '')" for value in (first, *rest)]
    return Sql(f"coalesce({', '.join(values)}, {(first, *rest)[-1].text})")


def _translate(value: Sql, key: Sql, result: Sql, *rest: Sql) -> Sql:
    pairs = [(key, result), *zip(rest[::2], rest[1::2], strict=False)]
    cases = " ".join(f"WHEN {equals(value, key).code} THEN {result.text}" for key, result in pairs)
    return Sql(f"CASE {cases} ELSE {(rest[-1] if len(rest) % 2 else value).text} END")


def _in_list(value: Sql, first: Sql, *rest: Sql) -> Sql:
    tests = (contains(v, value) if v.kind == "list" else equals(value, v) for v in (first, *rest))
    return Sql(f"({' OR '.join(test.code for test in tests)})", "truth")


def _extreme(which: str) -> Callable[..., Sql]:
    """By number if every value is one, and otherwise as text."""

    def function(*values: Sql) -> Sql:
        numbers = "list_transform(_all, lambda _v: TRY_CAST(_v AS DOUBLE))"
        by_number = f"_all[list_position({numbers}, list_{which}({numbers}))]"
        either = f"CASE WHEN list_count({numbers}) = len(_all) THEN {by_number} ELSE list_{which}(_all) END"
        return Sql(f"list_transform([{collect(*values).code}], lambda _all: {either})[1]")

    return function


def _substring(value: Sql, start: Sql, length: Sql | None = None) -> Sql:
    rest = f", greatest({length.count}, 0)" if length else ""
    return Sql(f"substring({value.text}, greatest({start.count}, 1){rest})")


def _each_run(value: Sql, pattern: str, change: str) -> Sql:
    runs = f"regexp_extract_all({value.text}, '{pattern}')"
    return Sql(f"list_reduce(list_transform({runs}, lambda _v: {change}), lambda _a, _b: _a || _b, '')")


def _pad_numbers(value: Sql, width: Sql) -> Sql:
    padded = f"lpad(_v, CAST(greatest({width.count}, length(_v)) AS INTEGER), '0')"
    return _each_run(value, r"\d+|\D+", f"CASE WHEN _v[1] BETWEEN '0' AND '9' THEN {padded} ELSE _v END")


def _of_text(template: str, kind: Kind = "text") -> Callable[[Sql], Sql]:
    return lambda value: Sql(template.format(value.text), kind)


_IS_EMPTY = _of_text("(coalesce({}, '') = '')", "truth")
FUNCTIONS: dict[str, Callable[..., Sql]] = {
    "coalesce": _fallback,
    "fallback": _fallback,
    "concat": concat,
    "join": lambda separator, *values: Sql(f"array_to_string({collect(*values).code}, {separator.filled})"),
    "map": _translate,
    "translate": _translate,
    "inList": _in_list,
    "collect": collect,
    "minValue": _extreme("min"),
    "maxValue": _extreme("max"),
    "firstValue": lambda *values: Sql(f"{collect(*values).code}[1]"),
    "lastValue": lambda *values: Sql(f"{collect(*values).code}[-1]"),
    "countValues": lambda *values: Sql(f"len({collect(*values).code})", "number"),
    "isSet": _of_text("(coalesce({}, '') <> '')", "truth"),
    "isUnset": _IS_EMPTY,
    "isEmpty": _IS_EMPTY,
    "isTrue": lambda value: Sql(value.truth, "truth"),
    "isFalse": _of_text("(TRY_CAST(coalesce(nullif({}, ''), 'false') AS BOOLEAN) IS FALSE)", "truth"),
    "toLower": _of_text("lower({})"),
    "toUpper": _of_text("upper({})"),
    "toTitleCase": lambda value: _each_run(value, r"\S+|\s+", "upper(_v[1]) || lower(_v[2:])"),
    "trim": _of_text(r"regexp_replace({}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')"),
    "sanitise": _of_text(r"trim(regexp_replace({}, '[\s\pZ]+', ' ', 'g'))"),
    "left": lambda value, length: Sql(f"left({value.text}, greatest({length.count}, 0))"),
    "length": _of_text("length(coalesce({}, ''))", "number"),
    "substring": _substring,
    "leadingDigits": _of_text(r"regexp_extract({}, '^\d*')"),
    "trailingDigits": _of_text(r"regexp_extract({}, '\d*$')"),
    "leadingLetters": _of_text(r"regexp_extract({}, '^\pL*')"),
    "trailingLetters": _of_text(r"regexp_extract({}, '\pL*$')"),
    "fixAvevaNetId": _of_text("translate({}, '{{}}', '()')"),
    "padNumbers": _pad_numbers,
}
