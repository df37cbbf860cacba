"""Builds the text of a filter, as C3 AI's Filter does."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from haulage.errors import UsageError


def _field(name: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*|\[[0-9]+\])*", name):
        raise UsageError(f"{name!r} is no field or dotted path")
    return name


def _value(value: Any) -> str:
    match value:
        case None | bool() | str():
            return json.dumps(value, ensure_ascii=False)
        case int() | float() | Decimal() if Decimal(value).is_finite():
            return str(value)
        case date():
            return f"dateTime({_value(value.isoformat())})"
        case list() | tuple() | set():
            return f"[{', '.join(map(_value, value))}]"
    raise UsageError(f"a filter cannot hold {value!r}")


def _test(template: str) -> Callable[["FilterBuilder", str, Any], "FilterBuilder"]:
    return lambda self, field, value: self._then(template.format(_field(field), _value(value)))


@dataclass(frozen=True)
class FilterBuilder:
    """Builds a batch spec's filter, in which a value stays a value: `Filter.eq("site", name).and_().gt("kw", 5)`."""

    text: str = ""

    eq, ne = _test("{} == {}"), _test("{} != {}")
    lt, le, gt, ge = _test("{} < {}"), _test("{} <= {}"), _test("{} > {}"), _test("{} >= {}")
    contains, intersects = _test("contains({}, {})"), _test("intersects({}, {})")
    startsWith, endsWith = _test("startsWith({}, {})"), _test("endsWith({}, {})")

    def __str__(self) -> str:
        return self.text

    def __call__(self) -> "FilterBuilder":
        """So that a chain may begin with `Filter()` too."""
        return self

    def exists(self, field: str) -> "FilterBuilder":
        return self._then(f"exists({_field(field)})")

    def paren(self, inner: "FilterBuilder | str") -> "FilterBuilder":
        return self._then(f"({inner})")

    def not_(self, inner: "FilterBuilder | str") -> "FilterBuilder":
        return self._then(f"!({inner})")

    def and_(self, other: "FilterBuilder | str | None" = None) -> "FilterBuilder":
        return FilterBuilder(f"{self.text} && {'' if other is None else f'({other})'}")

    def or_(self, other: "FilterBuilder | str | None" = None) -> "FilterBuilder":
        return FilterBuilder(f"{self.text} || {'' if other is None else f'({other})'}")

    def _then(self, term: str) -> "FilterBuilder":
        is_open = not self.text or self.text.endswith(" ")
        return FilterBuilder((self if is_open else self.and_()).text + term)


Filter = FilterBuilder()
