"""Globs, and the values that a path holds: Hive folders and `{name:type}` fields."""

import fnmatch
import glob
import re
from urllib.parse import unquote

import pyarrow as pa

from haulage.errors import UsageError
from haulage.formats.reading.types.conversion import named_type

SPECIAL = re.compile(r"[*?\[{]")
_PIECE = re.compile(
    r"(?P<deep>\*\*/?)|\{(?P<name>[^{}:/]+):(?P<type>[^{}/]+)\}|\{(?P<choices>[^{}/]*,[^{}/]*)\}|\[[^/]+?\]|.",
    re.DOTALL,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Pattern:
    """Matches paths below a folder. A folder that it matches brings all the files in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.types: dict[str, pa.DataType] = {}
        self.glob = ""  # matches no fewer paths
        regex = ""
        for piece in _PIECE.finditer(text.strip("/")):
            if piece["name"]:
                if (name := piece["name"].strip()) in self.types:
                    raise UsageError(f"the path has the field {name!r} twice")
                self.types[name] = named_type(piece["type"])
                regex += "([^/]+)"
            elif piece["deep"]:
                regex += "(?:[^/]+/)*" if piece[0].endswith("/") else ".*"
            elif piece["choices"]:
                regex += f"(?:{'|'.join(map(re.escape, piece['choices'].split(',')))})"
            elif piece[0] == "/":
                regex += "/"
            else:
                regex += "[^/]*" if piece[0] == "*" else "(?!/)" + fnmatch.translate(piece[0])[:-2]
            if piece["name"] or piece["choices"] or piece[0] == "*":
                self.glob += "" if self.glob.endswith("*") else "*"
            else:
                self.glob += glob.escape("[") if piece[0] == "[" else piece[0]
        self._regex = re.compile(regex + "(?=/|$)", re.DOTALL)

    def match(self, path: str) -> tuple[dict[str, str | None], str] | None:
        """The fields' text, and what follows the match."""
        if not (found := self._regex.match(path)):
            return None
        return dict(zip(self.types, map(_decoded, found.groups()), strict=True)), path[found.end() :]


def hive_values(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): _decoded(value) for name, equals, value in pairs if name and equals}


def _decoded(value: str) -> str | None:
    try:
        return None if value == _HIVE_NULL else unquote(value, errors="strict")
    except UnicodeDecodeError:
        return value
