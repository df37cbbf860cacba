"""--target-table: deals one input's rows out to the tables that a template names."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage import progress
from haulage.arrow.arrays import index_array, to_numpy
from haulage.arrow.expressions import evaluate
from haulage.errors import DataError, UsageError
from haulage.execution.context import Context
from haulage.execution.partitioning.template import Placeholder, pieces
from haulage.execution.spill import Page, PageWriter, SpilledPart, new_name
from haulage.schema import Table
from haulage.source import PART_BYTES, Scan
from haulage.sql.names import literal, split_label

MOST_TABLES = 1000


def name_expression(template: str) -> tuple[str | None, str]:
    """The schema that the template begins with, if any, and SQL for the rest. A value's dot is only a dot."""
    namespace, template = _without_schema(template)
    try:
        return namespace, " || ".join(map(_piece_sql, pieces(template)))
    except UsageError as error:
        raise UsageError(str(error).replace("--path", "--target-table", 1)) from None


def name_ends(template: str) -> tuple[str, str]:
    """The text with which every name that the template gives begins, and ends."""
    parts = list(pieces(_without_schema(template)[1]))
    first, last = parts[0], parts[-1]
    return first if isinstance(first, str) else "", last if isinstance(last, str) and len(parts) > 1 else ""


def routed(scan: Scan, template: str, context: Context) -> list[tuple[Table, Scan, set[str]]]:
    """Each table's name and rows, with the columns in which they have values."""
    namespace, expression = name_expression(template)
    store, file_name = context.spill_store(), new_name()
    pages: dict[str, list[tuple[Page, int]]] = defaultdict(list)
    used: dict[str, set[str]] = defaultdict(set)
    with store.create(file_name) as file:
        writer = PageWriter(file)
        for batch in scan.batches():
            names = evaluate(batch, [expression])[0]
            if names.null_count or pc.any(pc.equal(names, "")).as_py():
                raise DataError(f"--target-table {template} gives no name for some row; use coalesce() in it")
            coded = names.dictionary_encode()
            codes = to_numpy(coded.indices, np.int32)
            grouped, counts = (
                batch.take(index_array(np.argsort(codes, kind="stable"))),
                np.bincount(codes).tolist(),
            )
            for name, count, end in zip(
                coded.dictionary.to_pylist(), counts, np.cumsum(counts).tolist(), strict=True
            ):
                rows: pa.RecordBatch = grouped.slice(end - count, count)
                pages[name].append((writer.write_rows(rows), count))
                used[name].update(n for n in rows.schema.names if rows.column(n).null_count < count)
            if len(pages) > MOST_TABLES:
                raise DataError(f"--target-table {template} names more than {MOST_TABLES:,} tables")
            progress.advance(len(batch))

    def scan_of(listed: list[tuple[Page, int]]) -> Scan:
        shares = np.cumsum([page[1] for page, _ in listed]) // PART_BYTES
        groups = [[listed[place] for place in np.flatnonzero(shares == share)] for share in np.unique(shares)]
        schema = scan.table.arrow_schema
        parts = [
            SpilledPart(store, file_name, schema, [p for p, _ in g], sum(n for _, n in g)) for g in groups
        ]
        return Scan(scan.table, parts, sum(part.rows for part in parts))

    return [
        (replace(scan.table, namespace=namespace, name=n), scan_of(pages[n]), used[n]) for n in sorted(pages)
    ]


def _without_schema(template: str) -> tuple[str | None, str]:
    if qualified := re.match(r'([^{}."]+|"(?:[^"]|"")*")\.', template):
        return split_label(qualified[1])[1], template[qualified.end() :]
    return None, template


def _piece_sql(piece: str | Placeholder) -> str:
    if isinstance(piece, str):
        return literal(piece)
    if piece.time_format:
        return f"strftime(({piece.expression}\n), {literal(piece.time_format)})"
    return f"CAST(({piece.expression}\n) AS VARCHAR)"
