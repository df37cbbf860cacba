"""A targetAction as a job's source or target."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from haulage import progress
from haulage.errors import HaulageError, UsageError
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.job import Read, Runtime
from haulage.plan.parts import in_order
from haulage.schema import JSON
from haulage.source import Scan
from haulage.sources import open_read
from haulage.sql.names import quote

BATCH = "#batch"
_IDS_PER_CALL = 10_000


@contextmanager
def chosen_ids(read: Read) -> Iterator[Scan]:
    """Read the ids of the selected rows, in order, as the first column.

    The source is closed before they are given, so that an action may write to it.
    """
    with Context(Runtime(workers=1)) as context:
        with open_read(read, context) as selected:
            (plan,) = selected.tables
            key = plan.stored.key_columns or ("id",)
            if len(key) > 1 or key[0] not in plan.stored.names:
                raise UsageError(f"{plan.label} needs a primary key of one column, or a column called id")
            ids = plan.reselected(columns=quote(key[0]), order_by=read.order_by or quote(key[0]))
            scan = ids.consume(lambda scan: spool(scan, context))
        yield in_order(scan, ids.selection.order_by, context)


def results(
    read: Read, call: Callable[[list[Any]], Any], files: int | None, most: int | None
) -> Iterator[Any]:
    """Call the action with each batch of ids, and yield its rows, each with the batch's number."""
    advance = progress.listener.get()  # the job's own, through which it is cancelled
    with chosen_ids(read) as scan:
        ids, total = (id for batch in scan.batches() for id in batch.column(0).to_pylist()), scan.rows or 0
        for number, size in enumerate(_batch_sizes(total, files, most)):
            advance(0)
            result = call(list(islice(ids, size)))
            if hasattr(result, "__arrow_c_stream__"):
                rows = pa.table(result)
                yield rows.append_column(BATCH, pa.repeat(number, len(rows)))
                continue
            for record in [result] if isinstance(result, Mapping) else result or ():
                if not isinstance(record, Mapping):
                    raise HaulageError(
                        "targetAction must return a dict, an iterable of dicts or an Arrow table"
                    )
                yield {**record, BATCH: number}


def _batch_sizes(total: int, files: int | None, most: int | None) -> list[int]:
    """Divide `total` ids evenly among `files`, or else into batches of `most`. No batch is empty."""
    if files:
        size, larger = divmod(total, files)
        return [size + 1 if number < larger else size for number in range(min(files, total))]
    size = most or _IDS_PER_CALL
    return [min(size, total - start) for start in range(0, total, size)]


def as_load_target(action: Callable[[list[dict[str, Any]]], Any]) -> Callable[[pa.RecordBatch], None]:
    """Wrap an action that takes a list of dicts as a function that takes an Arrow batch."""

    def target(batch: pa.RecordBatch) -> None:
        records = batch.to_pylist()
        for name in (field.name for field in batch.schema if field.type == JSON):
            for record in records:
                if record[name]:
                    record[name] = msgspec.json.decode(record[name])
        action(records)

    target.__name__ = getattr(action, "__name__", "targetAction")
    return target
