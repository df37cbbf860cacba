"""Reads an export's data file that is named among plain files, as the export's manifest describes it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from haulage.errors import UsageError
from haulage.formats.reading.base import Block, Needs, Reader
from haulage.formats.reading.found import Found, Recorded
from haulage.formats.reading.streams import InputFile
from haulage.formats.reading.typed_reader import restore_parts
from haulage.job.file_input import FileInput
from haulage.job.options import options_of
from haulage.schema import Column

_DELIMITED = ("csv", "csv-excel", "tsv")


def open_exported(found: Found, options: FileInput) -> Reader | None:
    """None if it is read as any plain file: Parquet describes itself, and JSON's own text may be asked for."""
    recorded = found.recorded
    if not recorded or recorded.options.format == "parquet":
        return None
    if recorded.options.format in ("json", "jsonl") and (options.raw_records or options.records):
        return None
    # Delimited text that wrote "" as NULL has lost that difference, but still needs its header setting.
    if not recorded.restorable and recorded.options.format not in _DELIMITED:
        return None
    return ExportedFile(found.file, options, recorded)


class ExportedFile(Reader):
    declares = True
    line_word = "row"

    def __init__(self, file: InputFile, options: FileInput, recorded: Recorded) -> None:
        super().__init__("export", file, options)
        self.recorded = recorded
        for name, value in self._stated().items():
            option = options_of(FileInput)[name]
            if getattr(options, name) not in (option.default, value):
                raise UsageError(
                    f"{option.flags[0]} is not how {file.url} was written. It is read as its export's manifest "
                    "says, so leave the option out; to read it in another way, copy it out of the export"
                )

    @property
    def takes(self) -> frozenset[str]:
        return frozenset(self._stated())

    def _stated(self) -> dict[str, Any]:
        """The reading options that the manifest settles. They may be given, if they agree."""
        written = self.recorded.options
        if written.format not in _DELIMITED:
            return {"encoding": "utf-8"}
        from haulage.formats.csv.write import Spelling

        spelling = Spelling.of(written)
        return {
            "encoding": written.output_encoding or "utf-8",
            "delimiter": spelling.delimiter,
            "input_quote": spelling.quote,
            "input_null": spelling.null,
            "header_rows": 0 if written.no_header else 1,
        }

    def with_options(self, **changes: Any) -> Self:
        return type(self)(self.file, replace(self.options, **changes), self.recorded)

    def columns(self) -> Sequence[Column]:
        return self.recorded.table.columns

    def blocks(self, span: Any, needs: Needs) -> Iterator[Block]:
        file, table, row = self.file, self.recorded.table, 1
        for part in restore_parts(
            file.store, file.path, file.size, table, table.names, self.recorded.options
        ):
            for batch in part.batches():
                columns = {name: batch.column(name) for name in table.names if needs.takes(name)}
                yield Block(columns, np.arange(row, row + len(batch)))
                row += len(batch)
