"""Finds a dataset in the source: a table of a database, or a file or subfolder of a folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haulage.databases.dialect import dialect_of
from haulage.errors import UsageError, unknown
from haulage.job import Read, Runtime
from haulage.job.parsers import path_as_text
from haulage.pipelines.variables import sql_dialect

_SCHEMAS = "SELECT schema_name FROM information_schema.schemata"


@dataclass(frozen=True)
class Datasets:
    """The datasets of a source.

    A dataverse is a schema or subfolder if there is one of that name, and otherwise the source.
    """

    source: Any
    dataverse: str = ""

    @property
    def dialect(self) -> str:
        """The SQL dialect of the source."""
        return sql_dialect(self.source)

    def table_name(self, names: list[str]) -> list[str]:
        """Return the parts of a dataset's name in a database: its schema, if the dataverse is one, and its table."""
        dataverse = ".".join(names[:-1]) or self.dataverse
        if dataverse and dialect_of(self.dialect).default_schema:
            from haulage.runner.stream import read_stream  # here, since few statements name a dataverse

            listing = read_stream(Read(source=self.source, query=_SCHEMAS), Runtime())
            schemas = listing.read_all()[0].to_pylist()
            if alike := [name for name in schemas if name.casefold() == dataverse.casefold()]:
                return [dataverse if dataverse in alike else alike[0], names[-1]]
        return names[-1:]

    def read_options(self, names: list[str] | None, alias: str) -> dict[str, Any]:
        """Return the options that read a dataset or, with no `names`, a query's result.

        A dataset's own files are named, since a read of the folder would take all files of one shape as one
        table.
        """
        source = path_as_text(self.source)
        if source is None:
            raise UsageError("name the database or folder that holds the datasets, with --source")
        if not isinstance(source, str) or not os.path.isdir(source):
            return {"source": source, "tables": ".".join(self.table_name(names)) if names else alias}
        dataverse = ".".join((names or [])[:-1]) or self.dataverse
        folder = Path(source, dataverse)
        folder = folder if folder.is_dir() else Path(source)
        if not names or (folder / "SHA256SUMS").exists():
            return {"source": str(folder), "tables": names[-1] if names else alias}
        entries = sorted(folder.iterdir())
        found = [str(entry) for entry in entries if entry.name.partition(".")[0] == names[-1]]
        if not found and folder.resolve().name != names[-1]:
            if dataverse and folder == Path(source) and (known := [e.name for e in entries if e.is_dir()]):
                raise UsageError(f"{source} has no {names[-1]}, and {unknown('dataverse', dataverse, known)}")
            raise UsageError(
                unknown("dataset", names[-1], [e.name.partition(".")[0] for e in entries], str(folder))
            )
        return {"source": tuple(found) or str(folder), "tables": names[-1], "one_table": True}
