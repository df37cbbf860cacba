"""Reads back the XML that Haulage writes, from an export or as a plain file that states its columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from haulage.arrow.json_tokens import from_texts, from_utf8
from haulage.formats.reading.base import RecordBlock, WantedColumns
from haulage.formats.reading.typed_reader import UNLIMITED, TypedReader, declared_columns
from haulage.formats.writing import markup
from haulage.formats.xml import write as xml
from haulage.formats.xml.parser import XmlElement, XmlParser
from haulage.formats.xml.read import XmlReader
from haulage.formats.xml.runs import RecordRun
from haulage.schema import Column

_SLICE = 4096


class XmlTypedReader(TypedReader):
    """Parses each row's elements as their columns' types, and refuses any other element."""

    def batches(self, split: Any) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _ in self.read(XmlReader("xml", self.file, UNLIMITED)))

    def read(self, reader: XmlReader) -> Iterator[tuple[pa.RecordBatch, RecordBlock]]:
        """Yields each batch, with a block that has its rows' lines and text."""
        tags = dict(zip(self.stored_names, xml.tags(list(self.stored_names)), strict=True))
        for rows in XmlParser(self.file, reader.options, ["", "*", "*"]).runs(
            reader.text_chunks(), flat=True
        ):
            if isinstance(rows, RecordRun):
                for name in rows.places.keys() - tags.values():
                    self._refuse(name, rows.lines[(rows.places[name] >= 0).argmax()])
                texts = [rows.cells(tags[name]).text for name in self.table.names]
                block = RecordBlock({}, rows.lines, rows.markup)
            else:
                columns = self._columns(rows, tags.values())
                texts = [from_texts(columns[tags[name]]) for name in self.table.names]
                block = RecordBlock({}, np.array([r.line for r in rows]), from_utf8([r.markup for r in rows]))
            yield self.parsed(texts, block.lines), block

    def _columns(self, rows: list[XmlElement], tags: Iterable[str]) -> dict[str, list[str | None]]:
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


class HaulageXmlReader(XmlReader):
    """Reads a plain XML file that Haulage wrote, in the types that its root element states."""

    has_schema = True

    def columns(self) -> Sequence[Column]:
        return self._declared

    @cached_property
    def _declared(self) -> tuple[Column, ...]:
        parser = XmlParser(self.file, self.options, [])
        slices = (c[start : start + _SLICE] for c in self.text_chunks() for start in range(0, len(c), _SLICE))
        root = next((found[0] for part in slices if (found := parser.feed(part) or parser.open)), None)
        return declared_columns(root.attributes.get("haulage:columns", "") if root else "", self.file, "xml")

    def blocks(self, split: None, needs: WantedColumns) -> Iterator[RecordBlock]:
        written = XmlTypedReader.declared(self.file, self._declared, needs)
        for batch, block in written.read(self):
            columns = dict(zip(written.table.names, batch.columns, strict=True))
            yield RecordBlock(columns, block.lines, block.raw if needs.raw else None)
