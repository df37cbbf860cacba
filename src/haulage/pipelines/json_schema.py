"""The JSON Schema of a pipeline, for editors, made from the options' declarations."""

import dataclasses
import inspect
import typing
from typing import Any

from haulage.job import STEPS, Read, Runtime
from haulage.job.options import REQUIRED, Option, options_of, spellings
from haulage.job.parsers import not_negative, positive
from haulage.pipelines import main_option
from haulage.pipelines.variables import VariableDeclaration

Schema = dict[str, Any]

_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number"}


def json_schema() -> Schema:
    """Build the schema that `haul run --schema` prints."""
    groups: dict[str, Schema] = {}
    step = _mapping({kind: _group(group, groups) for kind, group in STEPS.items()})
    stream = {
        "read": _group(Read, groups),
        "from": _one_or_many({"type": "string"})
        | {"description": "Earlier streams, whose rows come in turn."},
        "steps": {"type": "array", "items": step | {"minProperties": 1, "maxProperties": 1}},
        "write": _group(STEPS["write"], groups),
        "load": _group(STEPS["load"], groups),
    }
    own = {key: {"$ref": f"#/$defs/Stream/properties/{key}"} for key in stream if key != "from"}
    pipeline = {
        "variables": {"type": "object", "additionalProperties": _group(VariableDeclaration, groups)},
        "runtime": _group(Runtime, groups),
        "streams": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Stream"}, "minProperties": 1},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Haulage pipeline",
        **_mapping(pipeline | own),
        **_either("read", "streams"),
        "$defs": {"Stream": _mapping(stream) | _either("read", "from"), **groups},
    }


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _either(*keys: str) -> Schema:
    return {"oneOf": [{"required": [key]} for key in keys]}


def _one_or_many(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _group(group: Any, groups: dict[str, Schema]) -> Schema:
    """Define a group in `groups`, and return its schema: its options by name, or the bare value of its main one."""
    name, declared, main = group.__name__, options_of(group), main_option(group)
    described = {"description": inspect.cleandoc(group.__doc__)}
    if typing.get_origin(main.type) is dict:
        return {"type": "object", "additionalProperties": _SCALAR, **described}
    if name not in groups:
        properties = {
            spelling: _option(declared[option], groups)
            if spelling == option
            else {"$ref": f"#/$defs/{name}/properties/{option}"}
            for spelling, option in spellings(group).items()
        }
        required = [item.name for item in declared.values() if item.default is REQUIRED]
        groups[name] = _mapping(properties) | ({"required": required} if required else {})
    bare = _one_or_many(_SCALAR) if typing.get_origin(main.type) is tuple or _takes_a_list(main) else _SCALAR
    return {"anyOf": [{"$ref": f"#/$defs/{name}"}, bare], **described}


def _takes_a_list(item: Option) -> bool:
    return item.kind == "sql_list" or item.type is Any


def _option(item: Option, groups: dict[str, Schema]) -> Schema:
    if _takes_a_list(item):
        schema = _one_or_many(_SCALAR)
    else:  # a parser takes other spellings too, such as 128MB for a number
        is_spelled = item.parse not in (None, positive, not_negative) and item.type in _JSON_TYPES
        schema = _SCALAR if is_spelled else _typed(item.type, groups)
    schema = {"description": item.help, **schema}
    if item.default is not REQUIRED and item.default:
        schema["default"] = item.default
    return schema


def _typed(hint: Any, groups: dict[str, Schema]) -> Schema:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        return _group(hint, groups)
    if origin is tuple:
        return _one_or_many(_typed(members[0], groups))
    if origin is dict:
        mapping = {"type": "object", "additionalProperties": _typed(members[1], groups)}
        return {"anyOf": [mapping, _one_or_many({"type": "string", "pattern": "="})]}
    if origin is typing.Literal:
        return {"anyOf": [{"enum": list(members)}, _VARIABLE]}
    if hint in _JSON_TYPES:
        return {"anyOf": [{"type": _JSON_TYPES[hint]}, _VARIABLE]}
    return {} if hint is Any else _SCALAR
