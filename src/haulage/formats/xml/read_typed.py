"""Reads back the XML that Haulage writes, from an export or as a plain file that states its columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from haulage.arrow.json_tokens import from_pieces, from_texts
from haulage.formats.eiwm import write as eiwm
from haulage.formats.reading.base import Block, Needs
from haulage.formats.reading.declared import SelfDescribed, declared_columns
from haulage.formats.reading.streams import InputFile
from haulage.formats.reading.typed_reader import UNLIMITED
from haulage.formats.writing import markup
from haulage.formats.xml import write as xml
from haulage.formats.xml.read import Element, Parser, Xml
from haulage.formats.xml.runs import Run
from haulage.job.file_input import FileInput
from haulage.schema import Column

_PROLOG = rb"(?:\s++|<\?.*?\?>|<!--.*?-->)*+"
_ROOT = re.compile(_PROLOG + rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+""", re.DOTALL)
_SLICE = 4096


def special_format(file: InputFile, options: FileInput) -> str | None:
    """The format whose namespace the root element names."""
    root = _ROOT.match(next(Xml("xml", file, options).text_chunks(), b""))
    for name, namespace in {"haulage-xml": xml.NAMESPACE, "eiwm": eiwm.LIST_NAMESPACE}.items():
        if root and re.search(rf"""xmlns[:\w]*\s*=\s*["']{re.escape(namespace)}["']""".encode(), root[0]):
            return name
    return None


class XmlExport(SelfDescribed):
    def batches(self, span: Any) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _ in self.read(Xml("xml", self.file, UNLIMITED)))

    def read(self, reader: Xml) -> Iterator[tuple[pa.RecordBatch, Block]]:
        """Each batch, with a block that has its rows' lines and text."""
        tags = dict(zip(self.stored_names, xml.tags(list(self.stored_names)), strict=True))
        for rows in Parser(self.file, reader.options, ["", "*", "*"]).runs(reader.text_chunks(), flat=True):
            if isinstance(rows, Run):
                for name in rows.places.keys() - tags.values():
                    self._refuse(name, rows.lines[(rows.places[name] >= 0).argmax()])
                texts = [rows.cells(tags[name]).text for name in self.table.names]
                block = Block({}, rows.lines, rows.markup)
            else:
                columns = self._columns(rows, tags.values())
                texts = [from_texts(columns[tags[name]]) for name in self.table.names]
                block = Block({}, np.array([r.line for r in rows]), from_pieces([r.markup for r in rows]))
            yield self.parsed(texts, block.lines), block

    def _columns(self, rows: list[Element], tags: Iterable[str]) -> dict[str, list[str | None]]:
        columns: dict[str, list[str | None]] = {tag: [None] * len(rows) for tag in tags}
        for place, row in enumerate(rows):
            for name in row.attributes:
                self._refuse(name, row.line)
            for cell in row.children:
                values = columns.get(cell.name)
                if values is None or values[place] is not None or cell.children:
                    self._refuse(cell.name, cell.line)
                values[place] = markup.decode(cell.text) if "haulage:coded" in cell.attributes else cell.text
        return columns

    def _refuse(self, name: str, line: int) -> NoReturn:
        problem = f"<{name}> is repeated, or is not one of the columns that the file declares"
        raise self.file.error(line, f"{problem}; to read it as any XML, give --input-format xml")


class HaulageXml(Xml):
    declares = True

    def columns(self) -> Sequence[Column]:
        return self._declared

    @cached_property
    def _declared(self) -> tuple[Column, ...]:
        parser = Parser(self.file, self.options, [])
        slices = (c[start : start + _SLICE] for c in self.text_chunks() for start in range(0, len(c), _SLICE))
        root = next((found[0] for part in slices if (found := parser.feed(part) or parser.open)), None)
        return declared_columns(root.attributes.get("haulage:columns", "") if root else "", self.file, "xml")

    def blocks(self, span: None, needs: Needs) -> Iterator[Block]:
        written = XmlExport.declared(self.file, self._declared, needs)
        for batch, block in written.read(self):
            columns = dict(zip(written.table.names, batch.columns, strict=True))
            yield Block(columns, block.lines, block.raw if needs.raw else None)
