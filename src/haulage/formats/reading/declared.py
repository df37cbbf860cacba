"""Plain files in which Haulage stated the columns. They are read as an export's files are."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec

from haulage.errors import DataError
from haulage.formats.reading.base import Needs
from haulage.formats.reading.streams import InputFile
from haulage.formats.reading.typed_reader import TypedReader
from haulage.job.file_output import FileOutput
from haulage.schema import Column, Table, type_from_spec, type_name


class SelfDescribed(TypedReader):
    @classmethod
    def declared(cls, file: InputFile, columns: Sequence[Column], needs: Needs) -> Self:
        wanted = Table("rows", tuple(column for column in columns if needs.takes(column.name)))
        return cls(file, wanted, tuple(column.name for column in columns), FileOutput())


def declared_columns(declaration: str, file: InputFile, general_format: str) -> tuple[Column, ...]:
    """Undoes `Format.declaration`."""
    try:
        specs = msgspec.json.decode(declaration, type=list[tuple[str, Any]])
        kinds = {name: type_from_spec(spec) for name, spec in specs}
    except (ValueError, OverflowError, RecursionError, msgspec.MsgspecError, DataError):
        problem = f"its list of columns is damaged; to do without it, give --input-format {general_format}"
        raise file.error(None, problem) from None
    return tuple(Column(name, kind, type_name(kind)) for name, kind in kinds.items())
