"""Declares each option once. Flags, typed keywords, YAML, help and the JSON Schema all derive from it.

A group of options is a frozen dataclass, marked with `@options`, whose fields are made by `option()`.
A front collects values by name, and `build` checks and converts them into a group.
"""

import dataclasses
import functools
import os
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from haulage.errors import UsageError, unknown
from haulage.job.parsers import named_values, path_as_text, sql_list, whole_number
from haulage.secrets import MASK, PUBLIC_SETTING, redact, remember

T = TypeVar("T")
REQUIRED: Any = dataclasses.MISSING

# What an option's text stands for. It decides how a value is checked, and how a variable is put into it.
Kind = Literal[
    "plain",
    "location",  # a path, URL or connection string, which may hold credentials; or a Python object
    "path",  # a local file or folder
    "glob",  # files by name or wildcard, whose names may have any bytes
    "sql",  # SQL in the dialect of the group's database
    "sql_list",  # columns or DuckDB expressions, with commas or as a list
    "template",  # text with {expressions} in it
]

# A database as JDBC or libpq spells it, or a URL without its scheme.
_NOT_A_URL = r"(?s)jdbc:|(?=\w+=[^/ ]* +\w+=).*\b(?:host|dbname)=|(?!waypoint:)[\w.@-]{2,}:(?!//).*@[\w\[]"
_EXPECTED = {bool: "true or false", float: "a number", str: "text"}


class Option(typing.NamedTuple):
    """One option's declaration. `options_of` completes it with the name and type of its field."""

    default: Any
    help: str
    metavar: str | None  # stands for the value in the help, and means nothing else
    kind: Kind
    own_flags: tuple[str, ...] | None
    parse: Callable[[Any], Any] | None
    secret: bool
    name: str = ""
    type: Any = None  # without its "| None"

    @property
    def flags(self) -> tuple[str, ...]:
        """Its flags on the command line; none if it is only for Python and pipelines."""
        if self.own_flags is None:
            return ("--" + self.name.replace("_", "-"),)
        return self.own_flags

    @property
    def is_location(self) -> bool:
        """Whether it names a source or a destination, so that its value may hold credentials."""
        return self.kind == "location"


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
def options(cls: type[T]) -> type[T]:
    """Make a class a group of options. Groups combine by inheritance, so that users see one flat set."""
    # No repr, which would show credentials.
    return dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
def inherited_options(cls: type[T]) -> type[T]:
    """Make a class a group that is only inherited, which saves compiling its methods at every start."""
    return dataclasses.dataclass(frozen=True, kw_only=True, repr=False, init=False, eq=False)(cls)


def option(
    default: Any,
    help: str,
    metavar: str | None = None,
    *,
    kind: Kind = "plain",
    flags: tuple[str, ...] | None = None,
    parse: Callable[[Any], Any] | None = None,
    secret: bool = False,
) -> Any:
    """Declare an option, as a field of a group.

    Its flag is the field's name with dashes, unless `flags` gives others, or none. On the command line a tuple
    repeats, and a dict repeats as NAME=VALUE. `parse` converts a value in place of the field's type. It also
    gets the command line's text, but its parameter's annotation is the type of the Python keyword.
    """
    if kind == "sql_list":
        parse = sql_list
    metadata = {"option": Option(default, help, metavar, kind, flags, parse, secret)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@functools.cache
def options_of(group: Any) -> dict[str, Option]:
    """Return a group's options by name, those that it inherits included."""
    return {
        field.name: field.metadata["option"]._replace(name=field.name, type=_without_none(field.type))
        for field in dataclasses.fields(group)
    }


@functools.cache
def spellings(group: Any) -> dict[str, str]:
    """Map each accepted spelling to its option's name: `table` to `tables`, `order-by` to `order_by`."""
    return {
        spelling: item.name
        for item in options_of(group).values()
        for word in (item.name, *(flag[2:] for flag in item.flags if flag.startswith("--")))
        for spelling in (word, word.replace("-", "_"))
    }


def build(group: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Check and convert the values that a front collected, and make the group. None means "not given"."""
    declared = options_of(group)
    given = {spellings(group).get(name, name): value for name, value in values.items() if value is not None}
    if unknown_names := [name for name in given if name not in declared]:
        raise UsageError(unknown("option", unknown_names[0], declared))
    for item in declared.values():
        if item.default is REQUIRED and item.name not in given:
            raise UsageError(f"{group.__name__.lower()} needs {item.name!r}: {item.help}")
    return group(**{name: convert(declared[name], value) for name, value in given.items()})


def build_each(values: Mapping[str, Any], *groups: Any) -> list[Any]:
    """Build several groups from one flat set of values. Each takes those that it declares."""
    known = {name for group in groups for name in spellings(group)}
    if unknown_names := [name for name in values if name not in known]:
        raise UsageError(unknown("option", unknown_names[0], known))
    return [build(group, {n: v for n, v in values.items() if n in spellings(group)}) for group in groups]


def convert(item: Option, value: Any) -> Any:
    """Check one option's value, and convert it to the option's type."""
    if item.secret:
        _remember_secrets(item, value)
    label = item.flags[-1] if item.flags else item.name
    if item.kind in ("location", "path"):
        value = _checked_location(path_as_text(value), label)
    elif item.kind != "glob" and _has_undecodable_bytes(value):
        raise UsageError(f"{label} has bytes that are not UTF-8")
    try:
        return item.parse(value) if item.parse else _as_type(path_as_text(value), item.type)
    except (ValueError, TypeError) as error:
        shown = "" if item.secret else f" {redact(repr(value))}"
        raise UsageError(f"{label}{shown}: {error}") from None


def to_plain(group: Any) -> dict[str, Any]:
    """Return the options that differ from their defaults, as JSON values and without secrets."""
    group_class: Any = type(group)
    plain = {}
    for name, item in options_of(group_class).items():
        value = getattr(group, name)
        # A location may be any object, such as a data frame, for which != gives no plain answer.
        if value is not item.default and (item.is_location or value != item.default):
            plain[name] = _plain_value(item, value)
    return plain


def _without_none(hint: Any) -> Any:
    members = typing.get_args(hint)
    if typing.get_origin(hint) in (typing.Union, types.UnionType) and len(members) == 2:
        return members[0] if members[1] is type(None) else hint
    return hint


def _remember_secrets(item: Option, value: Any) -> None:
    settings = value if isinstance(value, Mapping) else {"": value}
    for name, secret in settings.items():
        if not (item.name.endswith("credentials") and PUBLIC_SETTING.search(name)):
            remember(str(secret))


def _has_undecodable_bytes(value: Any) -> bool:
    """Whether any text in a value has the surrogates that Python makes of bytes that are not UTF-8."""
    return r"\udc" in repr(value).replace(r"\\", "")


def _checked_location(value: Any, label: str) -> Any:
    """Refuse what would be mistaken for a path or a function. No message quotes the value."""
    if hasattr(type(value), "cursor") or hasattr(type(value), "raw_connection"):
        raise UsageError(
            f"{label} is a connection; give the database's URL or path, since each worker opens its own"
        )
    if not isinstance(value, str):
        return value
    if not value:  # as from an unset variable; it must not stand for the working folder
        raise UsageError(f"{label} is empty")
    if re.match(_NOT_A_URL, value) and not os.path.exists(value):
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
        return tuple(_as_type(path_as_text(item), members[0]) for item in items)
    if origin is dict:
        return {str(name): _as_type(item, members[1]) for name, item in named_values(value).items()}
    if origin is typing.Literal and value not in members:
        raise ValueError(unknown("value", str(value), members))
    if hint is str and type(value) in (int, float):
        return str(value)
    if hint is int:
        return whole_number(value)
    import msgspec  # here, since `haul --help` does not need it

    try:
        return msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"expected {_EXPECTED[hint]}" if hint in _EXPECTED else error) from None


def _plain_value(item: Option, value: Any) -> Any:
    if isinstance(value, Mapping) and not item.is_location:
        return {name: _plain_value(item, member) for name, member in value.items()}
    if item.secret:
        return MASK
    if item.is_location:
        if isinstance(value, tuple) and all(isinstance(member, str) for member in value):
            return [redact(member) for member in value]
        return redact(value) if isinstance(value, str) else f"<{type(value).__name__}>"
    if isinstance(value, tuple):
        return [_plain_value(item, member) for member in value]
    if dataclasses.is_dataclass(value):
        return to_plain(value)
    import msgspec  # here, since `haul --help` does not need it

    return msgspec.to_builtins(value)
