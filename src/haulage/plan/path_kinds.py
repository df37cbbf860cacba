"""Reads rows once beforehand, to find the types of the paths into JSON that expressions compute with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from haulage import progress
from haulage.arrow.expressions import paths_needing_types
from haulage.arrow.json_sql.kinds import Kinds, PathKinds, kinds_at, kinds_column
from haulage.arrow.json_sql.uses import Use
from haulage.source import Part, Scan


def read_kinds(scan: Scan, expressions: Sequence[str], use: Use = "text") -> PathKinds:
    """Reads nothing if no path needs a type, as in comparisons. May raise `SchemaWidened`."""
    found = dict.fromkeys(paths_needing_types(scan.table.arrow_schema, expressions, use), Kinds())
    if found:
        for batch in scan.batches():
            progress.advance(0)
            for address in found:
                found[address] |= kinds_at(batch, address)
    return found


def with_kinds(scan: Scan, expressions: Sequence[str]) -> Scan:
    """With hidden columns that tell those types to whatever evaluates the expressions later."""
    columns = [kinds_column(*pair) for pair in read_kinds(scan, expressions).items()]
    if not columns:
        return scan
    table = replace(scan.table, columns=(*scan.table.columns, *columns))
    return replace(scan, table=table, parts=[_Padded(part, table.arrow_schema) for part in scan.parts])


@dataclass(frozen=True)
class _Padded:
    part: Part
    schema: pa.Schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.part.batches():
            nulls = [pa.nulls(len(batch), kind) for kind in self.schema.types[batch.num_columns :]]
            yield pa.RecordBatch.from_arrays([*batch.columns, *nulls], schema=self.schema)
