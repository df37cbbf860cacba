"""For a target with no transaction: every document is judged before the first is written."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import boolean_array
from haulage.documents.sinks.result import DocumentsResult
from haulage.documents.table import Verdict
from haulage.execution.context import Context
from haulage.execution.spill import spill
from haulage.progress import advance
from haulage.schema import TEXT, Column
from haulage.source import Scan

VERDICT = "#verdict"
_TO_WRITE = ("inserted", "updated", "sent")


def pending(
    documents: Scan,
    judged: Iterable[tuple[pa.Table, Sequence[Verdict]]],
    result: DocumentsResult,
    context: Context,
) -> Scan:
    """The documents that are still to be written, each with its verdict. The others are counted."""

    def kept() -> Iterator[pa.Table]:
        for rows, verdicts in judged:
            wanted = np.isin(verdicts, () if context.runtime.dry_run else _TO_WRITE)
            result.add(verdict for verdict, is_wanted in zip(verdicts, wanted, strict=True) if not is_wanted)
            advance(len(rows) - int(wanted.sum()))
            yield rows.append_column(VERDICT, pa.array(verdicts, TEXT)).filter(boolean_array(wanted))

    context.progress.stage("checking documents", documents.rows)
    table = documents.table.widened([Column(VERDICT, TEXT, hidden=True)])
    parts = spill(kept(), table.arrow_schema, context.spill_store())
    context.progress.stage("writing documents", rows := sum(part.rows for part in parts))
    return Scan(table, parts, rows)
