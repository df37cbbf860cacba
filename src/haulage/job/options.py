"""Declares each option once. Flags, keywords, YAML, help and the JSON Schema all derive from it."""

import dataclasses
import functools
import os
import re
import types
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from haulage.errors import UsageError, unknown
from haulage.secrets import MASK, PUBLIC_SETTING, redact, remember

T = TypeVar("T")
REQUIRED: Any = dataclasses.MISSING
_LARGEST = 2**63 - 1
# As JDBC and libpq spell a database, and a URL without its scheme.
_NO_URL = re.compile(
    r"jdbc:|(?=\w+=[^/ ]* +\w+=).*\b(?:host|dbname)=|(?!waypoint:)[\w.@-]{2,}:(?!//).*@[\w\[]", re.DOTALL
)
_EXPECTED = {bool: "true or false", float: "a number", str: "text"}


class _Group:
    """What a frozen dataclass would compile for each group, at a cost that every command would pay."""

    def __init__(self: Any, **values: Any) -> None:
        for name, field in self.__dataclass_fields__.items():
            default = field.default if field.default_factory is REQUIRED else field.default_factory()
            vars(self)[name] = value = values.pop(name, default)
            if value is REQUIRED:
                raise TypeError(f"{type(self).__name__} needs {name!r}")
        for name in values:
            raise TypeError(unknown("option", name, self.__dataclass_fields__, type(self).__name__))
        if hasattr(self, "__post_init__"):
            self.__post_init__()

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _values(other) == _values(self)

    def __hash__(self) -> int:
        return hash(_values(self))


def _values(group: Any) -> tuple[Any, ...]:
    return tuple(getattr(group, name) for name in group.__dataclass_fields__)


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
def options(cls: type[T]) -> type[T]:
    """Marks a group of options. Groups combine by inheritance, so that users see one flat set."""
    for method in ("__init__", "__setattr__", "__eq__", "__hash__"):
        setattr(cls, method, getattr(_Group, method))
    return dataclasses.dataclass(kw_only=True, init=False, eq=False, repr=False)(cls)


class Declaration(typing.NamedTuple):
    help: str
    metavar: str | None
    flags: tuple[str, ...] | None  # None: the field's name with dashes. Empty: not on the command line.
    parse: Callable[[Any], Any] | None
    secret: bool
    location: bool  # a URL or connection string that may hold credentials, or a Python object


def option(
    default: Any,
    help: str,
    metavar: str | None = None,
    *,
    flags: tuple[str, ...] | None = None,
    parse: Callable[[Any], Any] | None = None,
    secret: bool = False,
    location: bool = False,
) -> Any:
    """A tuple option repeats on the command line; a dict option repeats as NAME=VALUE."""
    metadata = {"declaration": Declaration(help, metavar, flags, parse, secret, location)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Option(typing.NamedTuple):
    name: str
    type: Any  # without its "| None"
    default: Any
    declared: Declaration

    @property
    def flags(self) -> tuple[str, ...]:
        return ("--" + self.name.replace("_", "-"),) if self.declared.flags is None else self.declared.flags


@functools.cache
def options_of(group: Any) -> dict[str, Option]:
    return {
        field.name: Option(
            field.name,
            _without_none(field.type),
            field.default if field.default_factory is REQUIRED else {},
            field.metadata["declaration"],
        )
        for field in dataclasses.fields(group)
    }


def build(group: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Check and convert what a front collected. None means "not given"."""
    declared = options_of(group)
    given = {spellings(group).get(name, name): value for name, value in values.items() if value is not None}
    for name in given.keys() - declared.keys():
        raise UsageError(unknown("option", name, declared))
    for item in declared.values():
        if item.default is REQUIRED and item.name not in given:
            raise UsageError(f"{group.__name__.lower()} needs {item.name!r}: {item.declared.help}")
    return group(**{name: convert(declared[name], value) for name, value in given.items()})


def build_each(values: Mapping[str, Any], *groups: Any) -> list[Any]:
    """Deal one flat set of options out to the groups that declare them."""
    known = {name for group in groups for name in spellings(group)}
    for name in values.keys() - known:
        raise UsageError(unknown("option", name, known))
    return [build(group, {n: v for n, v in values.items() if n in spellings(group)}) for group in groups]


def to_plain(group: Any) -> dict[str, Any]:
    """The options that differ from their defaults, as JSON values and without secrets."""
    kind: Any = type(group)
    return {
        name: _plain(item, value)
        for name, item in options_of(kind).items()
        if (value := getattr(group, name)) is not item.default
        and (item.declared.location or value != item.default)
    }


def size(value: int | str) -> int:
    """Bytes from `500000`, `4MB` (powers of 1000) or `1.5GiB` (powers of 1024)."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip(), re.IGNORECASE)
    if not match:
        raise ValueError("expected a size such as 500MB or 2GiB")
    power = " kmgt".index((match[2] or " ").lower())
    return positive(int(float(match[1]) * (1024 if match[3] else 1000) ** power))


def whole_number(value: Any, least: int = -_LARGEST) -> int:
    try:
        number = Decimal(str(value))
        if number != number.to_integral_value():
            raise ArithmeticError
    except ArithmeticError:
        raise ValueError("expected a whole number") from None
    if number < least:
        raise ValueError(f"must be at least {least}" if least else "cannot be negative")
    if number > _LARGEST:
        raise ValueError("is too large")
    return int(number)


def not_negative(value: int | str) -> int:
    return whole_number(value, least=0)


def positive(value: int | str) -> int:
    return whole_number(value, least=1)


def truth(value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return value.lower() == "true"


def sql_list(value: str | list[str] | tuple[str, ...]) -> str:
    """A comma-separated SQL list, which Python and YAML may also give item by item."""
    return value if isinstance(value, str) else ", ".join(value)


def location(value: Any) -> Any:
    """A path object as text; anything else as it is."""
    return value.__fspath__() if hasattr(value, "__fspath__") else value


@functools.cache
def spellings(group: Any) -> dict[str, str]:
    """An option also goes by its flag's name: `table` for `tables`, `order-by` for `order_by`."""
    return {
        spelling: item.name
        for item in options_of(group).values()
        for word in (item.name, *(flag[2:] for flag in item.flags if flag.startswith("--")))
        for spelling in (word, word.replace("-", "_"))
    }


def _without_none(hint: Any) -> Any:
    members = typing.get_args(hint)
    if typing.get_origin(hint) in (typing.Union, types.UnionType) and len(members) == 2:
        return members[0] if members[1] is type(None) else hint
    return hint


def convert(item: Option, value: Any) -> Any:
    if item.declared.secret:
        for name, secret in value.items() if isinstance(value, Mapping) else [("", value)]:
            if not (item.name.endswith("credentials") and PUBLIC_SETTING.search(name)):
                remember(str(secret))
    label = item.flags[-1] if item.flags else item.name
    if item.declared.location or item.declared.metavar in ("FILE", "DIR"):
        value = _place(location(value), label)
    elif item.declared.metavar != "PATH" and r"\udc" in repr(value).replace(r"\\", ""):
        raise UsageError(f"{label} has bytes that are not UTF-8")  # which Python keeps as such surrogates
    try:
        return item.declared.parse(value) if item.declared.parse else _as_type(location(value), item.type)
    except (ValueError, TypeError) as error:
        shown = "" if item.declared.secret else f" {redact(repr(value))}"
        raise UsageError(f"{label}{shown}: {error}") from None


def _place(value: Any, label: str) -> Any:
    """Refuses what would pass for a path, or a function, and is none. A message shows none of it."""
    if hasattr(type(value), "cursor") or hasattr(type(value), "raw_connection"):
        raise UsageError(
            f"{label} is a connection; give the database's URL or path, since each worker opens its own"
        )
    if not isinstance(value, str):
        return value
    if not value:  # as from an unset variable; it must not stand for the working folder
        raise UsageError(f"{label} is empty")
    if _NO_URL.match(value) and not os.path.exists(value):
        raise UsageError(
            f"{label} is neither a path nor a URL; write it as in postgresql://user@host:5432/database"
        )
    return os.path.expanduser(value) if value.startswith("~/") else value


def _as_type(value: Any, hint: Any) -> Any:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return value if isinstance(value, hint) else build(hint, dict(value))
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_as_type(location(item), members[0]) for item in items)
    if origin is dict:
        return {str(name): _as_type(item, members[1]) for name, item in named_values(value).items()}
    if origin is typing.Literal and value not in members:
        raise ValueError(unknown("value", str(value), members))
    if hint is str and type(value) in (int, float):
        return str(value)
    try:
        return whole_number(value) if hint is int else msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"expected {_EXPECTED[hint]}" if hint in _EXPECTED else error) from None


def named_values(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    texts = [value] if isinstance(value, str) else value
    if not all("=" in text for text in texts):
        raise ValueError("expected NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


def _plain(item: Option, value: Any) -> Any:
    if isinstance(value, Mapping) and not item.declared.location:
        return {name: _plain(item, member) for name, member in value.items()}
    if item.declared.secret:
        return MASK
    if item.declared.location:
        if isinstance(value, tuple) and all(isinstance(member, str) for member in value):
            return [redact(member) for member in value]
        return redact(value) if isinstance(value, str) else f"<{type(value).__name__}>"
    if isinstance(value, tuple):
        return [_plain(item, member) for member in value]
    return to_plain(value) if dataclasses.is_dataclass(value) else msgspec.to_builtins(value)
