"""Runs a job that a file describes."""

import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from haulage.api.jobs import run_job
from haulage.errors import UsageError, explained
from haulage.job import Job, Runtime, Stream, Write
from haulage.job.options import build_each, to_plain
from haulage.job.parsers import named_values
from haulage.progress import Progress
from haulage.results import JobResult

# By extension; any other file is YAML. Each has `translate(data, file_name, variables) -> Job`.
_FRONTS = {".xml": "compat.aveva", ".json": "compat.c3"}
_LARGEST_FILE = 4 << 20

Variables = Mapping[str, object] | Sequence[str]


def run(
    pipeline: str | os.PathLike[str],
    variables: Variables = (),
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> JobResult:
    """Run YAML, gateway XML or a batch spec. The result's `steps` has what each write and load did.

    With `overwrite`, every write may replace its files.
    `options` are those of running, such as `workers` and `dry_run`. They override the file's.
    """
    job = pipeline_job(pipeline, variables, **options)
    if overwrite:
        job = replace(job, streams=tuple(map(_overwriting, job.streams)))
    return run_job(job, progress)


def pipeline_job(pipeline: str | os.PathLike[str], variables: Variables = (), **options: Any) -> Job:
    with explained():
        data = script_at(path := Path(pipeline), "pipeline")
        front = _FRONTS.get(path.suffix.lower(), "pipelines")
        job: Job = pkgutil.resolve_name(f"haulage.{front}:translate")(data, str(path), _as_texts(variables))
        (runtime,) = build_each(to_plain(job.runtime) | options, Runtime)
        return replace(job, runtime=runtime)


def script_at(path: Path, kind: str, largest: int = _LARGEST_FILE) -> bytes:
    """`-` is standard input, which keeps a script's credentials off the disk and the command line."""
    if str(path) != "-" and (not path.exists() or path.is_dir()):
        raise UsageError(f"there is no {kind} at {path}{', which is a folder' * path.is_dir()}")
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
        if len(data := file.read(largest + 1)) > largest:
            raise UsageError(f"{path} is larger than a {kind} may be ({largest >> 20} MiB)")
    return data


def _overwriting(stream: Stream) -> Stream:
    steps = (replace(step, overwrite=True) if isinstance(step, Write) else step for step in stream.steps)
    return replace(stream, steps=tuple(steps))


def _as_texts(variables: Variables) -> dict[str, str]:
    try:
        return {name: str(value) for name, value in named_values(variables).items()}
    except ValueError as error:
        raise UsageError(f"--var: {error}") from None
