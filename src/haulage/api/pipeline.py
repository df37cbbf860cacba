"""Runs a job that a file describes."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from haulage.errors import UsageError, explained
from haulage.history.launch import run_job
from haulage.job import Job, Runtime, Stream, Write
from haulage.job.options import build_each, to_plain
from haulage.job.parsers import named_values
from haulage.pipelines.scripts import read_script
from haulage.progress import Progress
from haulage.results import JobResult

if TYPE_CHECKING:
    from haulage.job.locations import Location
    from haulage.keywords import RuntimeOptions

# The module for each extension, imported on use; any other file is YAML.
# Each has `translate(data, file_name, variables) -> Job`.
_FRONTS = {".xml": "compat.aveva", ".json": "compat.c3.spec_file"}
_LARGEST_FILE = 4 << 20

Variables = Mapping[str, object] | Sequence[str]


def run(
    pipeline: Location,
    variables: Variables = (),
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[RuntimeOptions],
) -> JobResult:
    """Run YAML, gateway XML or a batch spec. The result's `steps` has what each write and load did.

    With `overwrite`, every write may replace its files.
    `options` are those of running, such as `workers` and `dry_run`. They override the file's.
    """
    job = pipeline_job(pipeline, variables, **options)
    if overwrite:
        job = replace(job, streams=tuple(map(_overwriting, job.streams)))
    return run_job(job, progress)


def pipeline_job(pipeline: Location, variables: Variables = (), **options: Unpack[RuntimeOptions]) -> Job:
    """Build the job that a file describes. `options` override those of its runtime."""
    with explained():
        data = read_script(path := Path(pipeline), "pipeline", _LARGEST_FILE)
        front = _FRONTS.get(path.suffix.lower(), "pipelines")
        job: Job = pkgutil.resolve_name(f"haulage.{front}:translate")(data, str(path), _as_texts(variables))
        (runtime,) = build_each(to_plain(job.runtime) | dict(options), Runtime)
        return replace(job, runtime=runtime)


def _overwriting(stream: Stream) -> Stream:
    steps = (replace(step, overwrite=True) if isinstance(step, Write) else step for step in stream.steps)
    return replace(stream, steps=tuple(steps))


def _as_texts(variables: Variables) -> dict[str, str]:
    try:
        return {name: str(value) for name, value in named_values(variables).items()}
    except ValueError as error:
        raise UsageError(f"--var: {error}") from None
