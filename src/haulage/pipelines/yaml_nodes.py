"""YAML as values that know their line. A scalar stays text until an option gives it a type: NO is Norway."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import yaml

from haulage.errors import UsageError, unknown

_STANDARD = "tag:yaml.org,2002:"
_MOST_VALUES, _DEEPEST = 200_000, 40  # with every alias expanded


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    place: str
    looks_like: str = "str"  # what YAML would make of it: int, float, bool...

    def error(self, message: str) -> UsageError:
        return UsageError(message).at(self.place)

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be one value")
        return self.value

    def items(self) -> list["Node"]:
        return self.value if isinstance(self.value, list) else [] if self.value is None else [self]

    def members(self, what: str, known: Collection[str] | None = None) -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping, of lines like `name: value`")
        for name, member in self.value.items():
            if known is not None and name not in known:
                raise member.error(unknown("key", name, known, what))
        return self.value


def parse(data: bytes, file: str) -> Node:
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


def _convert(node: yaml.Node, start: yaml.Node, file: str, budget: Iterator[int], depth: int) -> Node:
    """A mapping's value is placed at its key, which is `start`."""
    place = f"{file}, line {start.start_mark.line + 1}"
    if next(budget, None) is None or depth > _DEEPEST:
        raise UsageError(f"{place}: more than {_MOST_VALUES:,} values, or nested more than {_DEEPEST} deep")
    if not node.tag.startswith(_STANDARD) or "python" in node.tag:
        raise UsageError(f"{place}: the tag {node.tag} means nothing here; quote a value that starts with !")
    kind = node.tag.removeprefix(_STANDARD)
    if isinstance(node, yaml.ScalarNode):
        is_absent = kind == "null" and node.value in ("", "~", "null")  # NULL is SQL, or a file's spelling
        return Node(None if is_absent else node.value, place, kind)
    if isinstance(node, yaml.SequenceNode):
        return Node([_convert(item, item, file, budget, depth + 1) for item in node.value], place)
    inherited: dict[str, Node] = {}
    own: dict[str, Node] = {}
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
    return Node(inherited | own, place)
