"""Parses YAML into nodes that know their line.

A scalar stays text until an option gives it a type, so that `NO` can be Norway and not false.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import yaml

from haulage.errors import UsageError, unknown

_STANDARD = "tag:yaml.org,2002:"
_MOST_VALUES, _DEEPEST = 200_000, 40  # with every alias expanded


@dataclass(frozen=True)
class YamlNode:
    """A scalar, a list, a mapping or null, with its place in the file."""

    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    place: str
    looks_like: str = "str"  # what YAML would make of it: int, float, bool...

    def error(self, message: str) -> UsageError:
        """Make an error that names this node's place."""
        return UsageError(message).at(self.place)

    def text(self, what: str) -> str:
        """Return the scalar, or refuse the node, which the message calls `what`."""
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be one value")
        return self.value

    def items(self) -> list["YamlNode"]:
        """Return the node as a list: one value is a list of itself, and null is empty."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def members(self, what: str, known: Collection[str] | None = None) -> dict[str, "YamlNode"]:
        """Return the mapping, refusing any other node, and any key that is not `known`."""
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping, of lines like `name: value`")
        for name, member in self.value.items():
            if known is not None and name not in known:
                raise member.error(unknown("key", name, known, what))
        return self.value


def parse(data: bytes, file: str) -> YamlNode:
    """Parse a YAML document, refusing one that is too large or too deep."""
    try:
        root = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # Not the library's own message, which quotes the line and any password on it.
        mark = error.problem_mark or error.context_mark
        place = f"{file}, line {mark.line + 1}, column {mark.column + 1}" if mark else file
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise UsageError(f"{place}: {cause}. Quote a value that starts with a quote or a brace") from None
    except yaml.YAMLError:
        raise UsageError(f"{file} is not text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise UsageError(f"{file} is nested more than {_DEEPEST} deep") from None
    if root is None:
        raise UsageError(f"{file} is empty")
    return _convert(root, root, file, iter(range(_MOST_VALUES)), 0)


def _convert(node: yaml.Node, start: yaml.Node, file: str, budget: Iterator[int], depth: int) -> YamlNode:
    """Convert one of PyYAML's nodes. It is placed at `start`, which for a mapping's value is its key."""
    place = f"{file}, line {start.start_mark.line + 1}"
    if next(budget, None) is None or depth > _DEEPEST:
        raise UsageError(f"{place}: more than {_MOST_VALUES:,} values, or nested more than {_DEEPEST} deep")
    if not node.tag.startswith(_STANDARD) or "python" in node.tag:
        raise UsageError(f"{place}: the tag {node.tag} means nothing here; quote a value that starts with !")
    kind = node.tag.removeprefix(_STANDARD)
    if isinstance(node, yaml.ScalarNode):
        is_absent = kind == "null" and node.value in ("", "~", "null")  # NULL is SQL, or a file's spelling
        return YamlNode(None if is_absent else node.value, place, kind)
    if isinstance(node, yaml.SequenceNode):
        return YamlNode([_convert(item, item, file, budget, depth + 1) for item in node.value], place)
    inherited: dict[str, YamlNode] = {}
    own: dict[str, YamlNode] = {}
    for key, value in node.value:
        member = _convert(value, key, file, budget, depth + 1)
        if not isinstance(key, yaml.ScalarNode):
            raise member.error("a key must be plain text; quote a value that starts with a brace")
        if key.value in own:
            raise member.error(f"{key.value!r} is given twice")
        if key.tag == f"{_STANDARD}merge":
            for base in member.items():
                inherited = base.members("what << merges") | inherited
        else:
            own[key.value] = member
    return YamlNode(inherited | own, place)
