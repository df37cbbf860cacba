"""Reads XML with expat, which tells where each record's text lies and fetches nothing."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NoReturn
from xml.parsers import expat

import msgspec
import numpy as np

from haulage.arrow.json_tokens import from_utf8
from haulage.arrow.masks import only
from haulage.formats.reading.base import MAX_DEPTH, MAX_KEYS, Cells, FileReader, RecordBlock, WantedColumns
from haulage.formats.reading.streams import InputFile, chunks, contains_any, line_ends, unpacked
from haulage.formats.registry import FORMATS
from haulage.formats.xml.runs import OWN_TEXT, RecordRun, cut
from haulage.job.file_input import FileInput

_DECLARED = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_PROLOG = rb"(?:\s++|<\?.*?\?>|<!--.*?-->)*+"
_ROOT = re.compile(_PROLOG + rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+""", re.DOTALL)
_ROWS_IN_A_BLOCK = 2000
_GLANCE_BYTES = 16 << 10
_ELEMENT_BYTES = 256  # about what one takes in memory, however short its markup
_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_ENOUGH_ITEMS = 100  # this many records in a row show where the list is


class XmlElement(msgspec.Struct, gc=False):  # a tree has no cycles
    name: str
    attributes: dict[str, str]
    start: int
    line: int
    children: Sequence["XmlElement"] = ()  # most have none, and a list each keeps the collector busy
    text: str = ""
    markup: bytes = b""  # kept for records, and where text and elements mix

    @property
    def is_leaf(self) -> bool:
        return not self.children and not self.attributes


class XmlParser:
    """Builds each element that `steps` leads to. With no steps, that is the root."""

    def __init__(
        self, file: InputFile, options: FileInput, steps: list[str], exclusive: bool = False
    ) -> None:
        self.file, self.options, self.steps, self.exclusive = file, options, steps, exclusive
        self.path: list[str] = []
        self.open: list[XmlElement] = []
        self.texts: list[str] = []  # of the open elements
        self.text_starts: list[int] = []
        self.done: list[XmlElement] = []
        self.data, self.offset = bytearray(), 0  # the text that may still be needed
        self.characters = self.elements = 0  # in the open record, with its entities expanded
        self.most_elements = max(options.max_record_bytes, FileInput().max_record_bytes) // _ELEMENT_BYTES
        self.nils = {"xsi:nil"}
        self.entities = {"amp", "lt", "gt", "quot", "apos"}
        self.has_dtd = self.has_outside_dtd = False
        self.last: XmlElement | None = None  # the latest that was built
        self.expat = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        self._listen(True)
        parser.EntityDeclHandler = self._entity
        parser.SkippedEntityHandler = self._skipped
        parser.StartDoctypeDeclHandler = self._doctype

    def _listen(self, on: bool) -> None:
        self.expat.StartElementHandler = self._start if on else None
        self.expat.EndElementHandler = self._end if on else None
        self.expat.CharacterDataHandler = self._text if on else None

    def runs(
        self, byte_chunks: Iterable[bytes], flat: bool = False
    ) -> Iterator[list[XmlElement] | RecordRun]:
        """All the records. Most that follow one of their name are not built; with `flat`, nested ones are."""
        for chunk in byte_chunks:
            while chunk and not self.last:
                yield from self._built(chunk[:_GLANCE_BYTES])
                chunk = chunk[_GLANCE_BYTES:]
            if self.last and not self.has_dtd:
                name = self.last.name
                start = re.compile(b"<%s[\\s/>]" % re.escape(name.encode()))
                first, final = start.search(chunk), re.match(b"(?s).*(?=%s)" % start.pattern, chunk)
                if first and final:
                    head, middle = chunk[: first.start()].rstrip(), final[0].rstrip()
                    yield from self._built(head)
                    run = self._cut(middle[len(head) :], name, flat)
                    yield from [run] if run else []
                    chunk = chunk[len(middle if run else head) :]
            yield from self._built(chunk)
        yield from filter(None, [self.feed(b"")])

    def _built(self, chunk: bytes) -> Iterator[list[XmlElement]]:
        records = self.feed(chunk) if chunk else []
        for start in range(0, len(records), _ROWS_IN_A_BLOCK):
            yield records[start : start + _ROWS_IN_A_BLOCK]

    def _cut(self, text: bytes, name: str, flat: bool) -> RecordRun | None:
        last = self.last
        if not last or last.name != name or last.start + len(last.markup) != self.offset + len(self.data):
            return None
        run = cut(
            text, name, last.line + len(line_ends(last.markup)), self.options.max_record_bytes, self.nils
        )
        if not run or (flat and not run.is_flat):
            return None
        self._listen(False)
        self.feed(text)
        self._listen(True)
        return run

    def _refuse(self, problem: str) -> NoReturn:
        raise self.file.error(self.expat.CurrentLineNumber, problem)

    def feed(self, chunk: bytes) -> list[XmlElement]:
        """An empty chunk is the end."""
        self.data += chunk
        try:
            self.expat.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            hint = ""
            if self.data[self.expat.ErrorByteIndex - self.offset :][:1] >= b"\x80":
                hint = "; if the text is not UTF-8, name its character set with --encoding"
            raise self.file.error(error.lineno, f"bad XML: {expat.ErrorString(error.code)}{hint}") from None
        needed = self.open[0].start if self.open else max(self.expat.CurrentByteIndex, self.offset)
        del self.data[: needed - self.offset]
        self.offset = needed
        self._check_size(len(self.data))
        done, self.done = self.done, []
        return done

    def unfinished(self) -> list[XmlElement]:
        """The open elements, outermost first, with their text so far."""
        for element, (start, end) in zip(self.open, pairwise([*self.text_starts, None]), strict=True):
            element.text = "".join(self.texts[start:end])
        return self.open

    def _check_size(self, size: int) -> None:
        if size > self.options.max_record_bytes:
            line = self.open[0].line if self.open else self.expat.CurrentLineNumber
            raise self.file.too_long(line, self.options, "point to the records with --records")

    def _doctype(self, _: str, system_id: str | None, *__: Any) -> None:
        self.has_dtd, self.has_outside_dtd = True, system_id is not None

    def _skipped(self, name: str, *_: Any) -> None:
        self._refuse(f"&{name}; is defined outside the file, which is never fetched")

    def _entity(self, name: str, _: bool, value: str | None, *__: Any) -> None:
        if value is None:
            self._refuse(f"the entity {name!r} is outside the file, and is never fetched")
        if re.search(r"&(?!#|amp;|lt;|gt;|quot;|apos;)|<", value):
            self._refuse(f"the entity {name!r} holds markup or other entities, which are never expanded")
        self.entities.add(name)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self.path.append(name)
        if len(self.path) > MAX_DEPTH:
            self._refuse(f"elements are nested more than {MAX_DEPTH} deep")
        if self.has_outside_dtd and (tag := _TAG.match(self.data, self.expat.CurrentByteIndex - self.offset)):
            # In an attribute, expat would drop an unknown entity without a word.
            for entity in set(re.findall(r"&([^#;]+);", tag[0].decode())) - self.entities:
                self._skipped(entity)
        if attributes and _INSTANCE in attributes.values():
            self.nils |= {
                f"{k[6:]}:nil" for k, v in attributes.items() if v == _INSTANCE and k[:6] == "xmlns:"
            }
        if self.open or _leads_to(self.steps, self.path):
            self.elements += 1
            if self.elements > self.most_elements:
                problem = f"the record has over {self.most_elements:,} elements"
                hint = "point to the records with --records, or raise --max-record-bytes"
                raise self.file.error(self.open[0].line, f"{problem}; {hint}")
            if attributes:
                attributes = {
                    "xsi:nil" if k in self.nils else k: v
                    for k, v in attributes.items()
                    if k.partition(":")[0] != "xmlns" and not (k in self.nils and v in ("false", "0"))
                }
                self.characters += sum(map(len, attributes.values()))
                self._check_size(self.characters)
            element = XmlElement(name, attributes, self.expat.CurrentByteIndex, self.expat.CurrentLineNumber)
            if self.open and isinstance(siblings := self.open[-1].children, list):
                siblings.append(element)
            elif self.open:
                self.open[-1].children = [element]
            self.text_starts.append(len(self.texts))
            self.open.append(element)
        elif self.exclusive and not _leads_to(self.steps[: len(self.path) + 1], self.path):
            self._refuse(
                f"<{name}> is not like the records; to leave it out, and every other element beside them, "
                f"give --records {'/'.join(self.steps)}"
            )

    def _text(self, text: str) -> None:
        if self.open:
            self.texts.append(text)
            self.characters += len(text)
            if self.characters > self.options.max_record_bytes:
                self._check_size(self.characters)

    def _end(self, _: str) -> None:
        self.path.pop()
        if not self.open:
            return
        element, first = self.open[-1], self.text_starts.pop()
        element.text = "".join(self.texts[first:])
        del self.texts[first:]
        if len(self.open) == 1 or (element.children and element.text.strip()):
            start = element.start - self.offset
            tag = _TAG.match(self.data, start)
            if tag and not tag[0].endswith(b"/>"):
                tag = _TAG.match(self.data, self.expat.CurrentByteIndex - self.offset)
            element.markup = bytes(self.data[start : tag.end() if tag else start])
            self._check_size(len(element.markup))
        self.open.pop()
        if not self.open:
            self.done.append(element)
            self.last, self.characters, self.elements = element, 0, 0


def _leads_to(steps: list[str], path: list[str]) -> bool:
    """Steps match the end of a path; a first step of "" is the document. Prefixes may be left off."""
    tail = ["", *path][-len(steps) :] if steps else []
    return len(tail) == len(steps) and all(
        step in (name, name.rpartition(":")[2]) or (step == "*" and name)
        for step, name in zip(steps, tail, strict=True)
    )


class XmlReader(FileReader):
    has_raw = True

    @property
    def takes(self) -> frozenset[str]:
        return frozenset(["encoding"])

    @property
    def is_one_document(self) -> bool:
        return self.name == "xml"

    def more_specific_format(self) -> str | None:
        if self.options.records or not (root := _ROOT.match(next(self.text_chunks(), b""))):
            return None
        declared = re.findall(rb"""xmlns[:\w]*\s*=\s*["']([^"']+)["']""", root[0])
        return next((name for name, spec in FORMATS.items() if spec.xml_namespace.encode() in declared), None)

    def may_have_columns(self, names: Collection[str]) -> bool:
        # In a more specific format, a column's name need not be an element's or an attribute's.
        if self.name != "xml" or not all(name.isascii() and name.isidentifier() for name in names):
            return True
        return contains_any(self.text_chunks(), [name.lower().encode() for name in names])

    def text_chunks(self) -> Iterator[bytes]:
        """An XML file names its own character set."""
        options = self.options
        if not options.encoding:
            head = next(unpacked(self.file, options), b"")
            declared = _DECLARED.match(head)
            name = declared[1].decode() if declared else "utf-16" if head[:2] in b"\xff\xfe\xff" else "utf-8"
            try:
                options = replace(options, encoding=codecs.lookup(name).name)
                "".encode(name)
            except LookupError:
                raise self.file.error(1, f"unknown character set {name!r}; give --encoding") from None
        return chunks(self.file, options)

    @cached_property
    def _steps(self) -> list[str] | None:
        """Where the records are, going by the start of the file. None if it is empty."""
        pointer = (self.options.records or "").strip("/")
        if not (head := next(self.text_chunks(), b"")).strip():
            return None
        steps = pointer.split("/") if pointer else ["", "*"]
        parser, found = XmlParser(self.file, self.options, steps), []
        for start in range(0, len(head), _GLANCE_BYTES):
            found += parser.feed(head[start : start + _GLANCE_BYTES])
            if len(found) > 1 or any(map(_is_long_list, parser.unfinished()[:1])):
                break
        found += parser.unfinished()[:1]
        if len(found) != 1:
            return steps
        element = found[0]
        steps = steps if pointer else ["", element.name]
        if not pointer and not element.children and not element.text.strip() and not parser.open:
            return [*steps, "*"] if element.is_leaf else steps
        while (name := _repeated_child(element, is_root=steps == ["", element.name])) is not None:
            steps = [*steps, name]
            if len(element.children) > 1:
                break
            element = element.children[0]
        if not pointer and len(steps) == 2:
            # A root too large to see whole is no record if a list is under way inside it.
            for depth, inner in enumerate(parser.open, 1):
                if name := _repeated_child(inner, is_root=False):
                    return ["", *parser.path[:depth], name]
        return steps

    def blocks(self, split: None, needs: WantedColumns) -> Iterator[RecordBlock]:
        if self._steps is None:
            return
        parser = XmlParser(self.file, self.options, self._steps, exclusive=not self.options.records)
        for records in parser.runs(self.text_chunks()):
            yield (
                _run_block(records, needs) if isinstance(records, RecordRun) else self._block(records, needs)
            )
        if self.options.records and not parser.last:
            raise self.file.error(None, f"--records: there is no element {self.options.records}")

    def _block(self, records: list[XmlElement], needs: WantedColumns) -> RecordBlock:
        rows = [] if needs.no_columns else list(map(_row, records))
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(names) > MAX_KEYS:
            raise self.file.error(records[0].line, f"the records from here on have over {MAX_KEYS:,} names")
        columns = {name: cells_from([row.get(name) for row in rows]) for name in names if needs.takes(name)}
        raw = from_utf8([record.markup for record in records]) if needs.raw else None
        return RecordBlock(columns, np.array([record.line for record in records]), raw)


def _run_block(records: RecordRun, needs: WantedColumns) -> RecordBlock:
    columns: dict[str, Any] = {name: records.cells(name) for name in records.places if needs.takes(name)}
    return RecordBlock(columns, records.lines, records.markup if needs.raw else None)


def _is_long_list(element: XmlElement) -> bool:
    return len(element.children) > _ENOUGH_ITEMS and bool(_repeated_child(element, is_root=False))


def _repeated_child(element: XmlElement, is_root: bool) -> str | None:
    """The name of the element's items, if it is a list of records and not a record itself."""
    counts = Counter(child.name for child in element.children)
    if not counts or element.text.strip() or (element.attributes and not is_root):
        return None
    name, count = counts.most_common(1)[0]
    are_records = not all(child.is_leaf for child in element.children if child.name == name)
    if len(counts) == 1:
        return name if are_records + is_root + (count > 1) >= 2 else None
    return name if is_root and count > 1 and are_records else None


def _row(record: XmlElement) -> dict[str, Any]:
    value = _value(record)
    if not isinstance(value, dict):
        return {record.name: value} if value else {}
    return {
        record.name if key == OWN_TEXT and record.name not in value else key: v for key, v in value.items()
    }


def _value(element: XmlElement) -> Any:
    """Text, or an object of attributes and children, in which those of one name are a list."""
    if not (element.children or element.attributes):
        return element.text
    if element.attributes.get("xsi:nil") in ("true", "1") and all(
        name.endswith((":nil", ":type")) for name in element.attributes
    ):
        return None
    groups: dict[str, list[Any]] = {}
    if not element.children:
        groups = {OWN_TEXT: [element.text]} if element.text else {}
    elif element.text.strip():  # only the markup itself keeps the order of words and elements
        inside = _TAG.sub(b"", element.markup, count=1).rpartition(b"</")[0].decode()
        if not element.attributes:
            return inside
        groups = {OWN_TEXT: [inside]}
    else:
        for child in element.children:
            groups.setdefault(child.name, []).append(_value(child))
    members = {f"@{name}" if name in groups else name: text for name, text in element.attributes.items()}
    return members | {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def cells_from(values: list[Any]) -> Cells:
    nested = np.array([isinstance(value, dict | list) for value in values])
    text = from_utf8([v.encode() if isinstance(v, str) else msgspec.json.encode(v) for v in values])
    return Cells(only(text, np.array([value is not None for value in values])), nested=nested)
