"""--target-table gives each table just its rows, in their order."""

import pyarrow as pa
import pytest

from haulage.execution.context import Context
from haulage.execution.spill import spill
from haulage.job import Runtime
from haulage.load import route
from haulage.schema import Column, Table
from haulage.source import Scan


@pytest.mark.parametrize("part_bytes", [500, 1 << 26])
def test_rows_and_used_columns_go_to_the_tables_that_they_name(monkeypatch, part_bytes):
    monkeypatch.setattr(route, "PART_BYTES", part_bytes)
    table = Table("t", (Column("id", pa.int64()), Column("kind", pa.string()), Column("note", pa.string())))
    rows = [
        {"id": n, "kind": "c" if n >= 600 else "ab"[n % 5 == 0], "note": "x" if n == 305 else None}
        for n in range(900)
    ]
    with Context(Runtime(workers=1)) as context:
        loads = (
            pa.Table.from_pylist(rows[start : start + 300], table.arrow_schema) for start in (0, 300, 600)
        )
        parts = [part for load in loads for part in spill([load], table.arrow_schema, context.spill_store())]
        routed = route.routed(Scan(table, parts), "s.to_{kind}", context)
        assert [each.label for each, _, _ in routed] == ["s.to_a", "s.to_b", "s.to_c"]
        assert [used for _, _, used in routed] == [{"id", "kind"}, {"id", "kind", "note"}, {"id", "kind"}]
        for kind, (_, scan, _) in zip("abc", routed, strict=True):
            own = [row for row in rows if row["kind"] == kind]
            assert [row for batch in scan.batches() for row in batch.to_pylist()] == own
            assert (scan.rows, len(scan.parts) > 1) == (len(own), part_bytes == 500)
