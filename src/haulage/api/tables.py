"""The functions that take a source's tables: export, import_, verify, inspect and read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from haulage.errors import UsageError, explained
from haulage.history.launch import run_job
from haulage.job import Load, Read, Runtime, Write, single_step_job
from haulage.job.options import build_each
from haulage.job.verify import Verification, Verify
from haulage.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa

    from haulage.exports.result import ExportResult
    from haulage.job.locations import Location, SourceLike, TargetLike
    from haulage.keywords import ExportOptions, ImportOptions, ReadOptions, VerifyOptions
    from haulage.load.import_result import ImportResult
    from haulage.runner.inspect import InspectResult
    from haulage.verification.result import VerifyResult


def export(
    source: SourceLike, dest: Location, *, progress: Progress | None = None, **options: Unpack[ExportOptions]
) -> ExportResult:
    """Write a source's tables as an export folder, as loose files or as one file.

    `source` is a database URL, files, an export, an Arrow stream, an iterable of dicts, or a
    function that returns either of the last two.
    """
    job = single_step_job(Write, {"source": source, "dest": dest, **options})
    result: ExportResult = run_job(job, progress).steps[0]
    return result


def import_(
    source: SourceLike,
    target: TargetLike,
    *,
    progress: Progress | None = None,
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Load a source's tables into a database, so that a second run adds nothing."""
    job = single_step_job(Load, {"source": source, "target": target, **options})
    result: ImportResult = run_job(job, progress).steps[0]
    return result


def verify(
    export: Location, *, progress: Progress | None = None, **options: Unpack[VerifyOptions]
) -> VerifyResult:
    """Check an export's files and, with `against=` or `loaded=`, its rows. See the result's `ok`."""
    job = Verification(*build_each({"export": export, **options}, Verify, Runtime))
    result: VerifyResult = run_job(job, progress).steps[0]
    return result


def inspect(
    source: SourceLike, *, progress: Progress | None = None, **options: Unpack[ReadOptions]
) -> InspectResult:
    """Describe a source's tables, with their counts and first rows."""
    # Imported here, so that each function loads only the code that it needs.
    from haulage.execution.context import Context
    from haulage.runner.inspect import inspect
    from haulage.sources import open_read

    read, runtime = _read_options(source, options)
    with (
        explained(),
        Context(runtime, progress) as context,
        open_read(read, context, glance=True) as selected,
    ):
        return inspect(selected)


def read(source: SourceLike, **options: Unpack[ReadOptions]) -> pa.RecordBatchReader:
    """Read one table of a source as an Arrow stream, which pandas, Polars and DuckDB all take."""
    from haulage.runner.stream import read_stream  # here, to keep start-up quick

    with explained():
        return read_stream(*_read_options(source, options))


def _read_options(source: SourceLike, options: ReadOptions) -> tuple[Read, Runtime]:
    read, runtime = build_each({"source": source, **options}, Read, Runtime)
    if runtime.detach:
        raise UsageError("--detach is for jobs that write or verify")
    return read, runtime
