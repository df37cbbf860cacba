"""Parses gateway XML into elements and settings that know their line and column."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from xml.parsers import expat

from haulage.errors import UsageError, unknown

_DEEPEST = 20
_ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_CHARACTER = re.compile(r"&[^;]+;|.", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    """An attribute's value, or an element's text."""

    text: str
    file: str
    line: int
    column: int
    written: str = ""  # with its entities and line breaks, if that differs

    def place(self, position: int = 0) -> str:
        """Describe where one of its characters stands in the file."""
        before = "".join(_CHARACTER.findall(self.written)[:position]) or self.text[:position]
        line, column = _after(before, self.line, self.column)
        return f"{self.file}, line {line}, column {column}"

    def error(self, message: str, position: int = 0) -> UsageError:
        """Make an error that names the place of one of its characters."""
        return UsageError(message).at(self.place(position))

    @property
    def with_line_breaks(self) -> str:
        """The text with the line breaks that XML turned into spaces, since they end an expression's comments."""
        written = _CHARACTER.findall(self.written) or self.text
        return "".join("\n" if raw == "\n" else given for raw, given in zip(written, self.text, strict=True))


@dataclass
class GatewayElement:
    """An element of a gateway's pipeline, with its place in the file."""

    tag: str
    place: str
    attributes: dict[str, Setting]
    children: list["GatewayElement"] = field(default_factory=list)
    body: Setting | None = None

    def error(self, message: str) -> UsageError:
        """Make an error that names this element's place."""
        return UsageError(message).at(self.place)

    def allow(self, attributes: Collection[str] = (), children: Collection[str] = ()) -> None:
        """Refuse any other attribute or child than these, and any text.

        Every element may have a name, as a label.
        """
        for name, setting in self.attributes.items():
            if name not in attributes and name != "name":
                raise setting.error(unknown("attribute", name, attributes, f"<{self.tag}>"))
        for child in self.children:
            if child.tag not in children:
                raise child.error(unknown("element", child.tag, children, f"<{self.tag}>"))
        if self.body and self.body.text.strip() and self.tag != "query":
            raise self.error(f"<{self.tag}> takes no text, but has {self.body.text.strip()[:20]!r}")

    def required(self, name: str) -> Setting:
        """Return an attribute, refusing an element that lacks it."""
        if name not in self.attributes:
            raise self.error(f"<{self.tag}> needs the attribute {name}")
        return self.attributes[name]

    def each(self, tag: str) -> list["GatewayElement"]:
        """Return the children that have this tag."""
        return [child for child in self.children if child.tag == tag]

    def one_of(self, tags: Collection[str]) -> "GatewayElement":
        """Return the one child that has any of these tags, refusing none or several."""
        found = [child for child in self.children if child.tag in tags]
        if len(found) != 1:
            raise (found[1] if found else self).error(f"<{self.tag}> needs one <{'>, <'.join(tags)}>")
        return found[0]


def parse(data: bytes, file: str) -> GatewayElement:
    """Parse a pipeline and return its outer element.

    It uses expat directly, which gives columns as well as lines.
    """
    lines = _lines(data, file)
    parser = expat.ParserCreate()
    open_elements = [GatewayElement("", file, {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        line, column = parser.CurrentLineNumber, parser.CurrentColumnNumber + 1
        element = GatewayElement(tag, f"{file}, line {line}, column {column}", {})
        if len(open_elements) > _DEEPEST:
            raise element.error(f"elements are nested more than {_DEEPEST} deep")
        markup = _markup(lines, line, column)
        for name, text in attributes.items():
            match = next(match for match in _ATTRIBUTE.finditer(markup) if match[1] == name)
            group = 2 if match[2] is not None else 3
            position = _after(markup[: match.start(group)], line, column)
            if not name.startswith(("xmlns", "xsi:")):
                element.attributes[name] = Setting(text, file, *position, match[group])
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def characters(text: str) -> None:
        element = open_elements[-1]
        if element.body:
            element.body = Setting(element.body.text + text, file, element.body.line, element.body.column)
        elif text.strip():
            element.body = Setting(text, file, parser.CurrentLineNumber, parser.CurrentColumnNumber + 1)

    parser.StartElementHandler, parser.CharacterDataHandler = start, characters
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.Parse(data, True)
    return open_elements[0].children[0]


def _lines(data: bytes, file: str) -> list[str]:
    """Check that the document is well formed, and return its lines as written, decoded as it declares."""
    pieces: list[str] = []
    parser = expat.ParserCreate()

    def refuse(*_: object) -> None:
        raise UsageError(f"{file}, line {parser.CurrentLineNumber}: a pipeline takes no DOCTYPE")

    parser.DefaultHandler, parser.StartDoctypeDeclHandler = pieces.append, refuse
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise UsageError(f"{file}, line {error.lineno}, column {error.offset + 1}: {cause}") from None
    except (ValueError, LookupError) as error:
        raise UsageError(f"{file}: {error}; save it as UTF-8") from None
    return re.split(r"\r\n?|\n", "".join(pieces))


def _markup(lines: list[str], line: int, column: int) -> str:
    """Return the text from a start tag's < to the next <, which no attribute can hold."""
    first = lines[line - 1]
    taken = [first[column : first.find("<", column) + 1 or None]]
    while "<" not in taken[-1] and line + len(taken) <= len(lines):
        taken.append(lines[line - 1 + len(taken)])
    return "<" + "\n".join(taken).partition("<")[0]


def _after(text: str, line: int, column: int) -> tuple[int, int]:
    """Return the line and column that follow `text`, if it starts at the given ones."""
    breaks = text.count("\n")
    return line + breaks, len(text) - text.rfind("\n") if breaks else column + len(text)
