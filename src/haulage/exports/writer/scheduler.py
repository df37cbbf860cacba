"""Runs file jobs on all workers: it bundles the small jobs into tasks, and splits the large ones."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate, pairwise

from haulage.execution.context import Context
from haulage.exports.data_file import DataFile
from haulage.exports.writer.gather import PartitionRows, load_neighbours_together
from haulage.exports.writer.jobs import FileJob, write_job
from haulage.exports.writer.joined import write_joined
from haulage.exports.writer.journal import PendingFile
from haulage.source import PART_BYTES, SchemaWidened, sharing_connections

# A job's cost is the time that it takes, in bytes of rows.
_FILE_COST = 64 << 10  # of making one file
# A guess for rows that nobody has counted. It caps a task at 64 tables, since one transaction locks them all.
_SOURCE_COST = 1 << 20
_LEAST_TASK_COST = 1 << 20
# These two do not depend on the number of workers, since how a file is shared out is part of its digest.
SHARE_COST = 32 << 20
_LARGE_FRACTION = 8

# A job's files. Or else a value needed a wider type, and the job's table must start again.
Outcome = list[DataFile] | SchemaWidened


def run_jobs(jobs: Sequence[FileJob], context: Context) -> Generator[tuple[FileJob, Outcome], None, None]:
    """Write the jobs, which share one journal, and yield each with its outcome. A split job comes in parts."""
    costs = [_cost(job) for job in jobs]
    # A job above this would keep one worker busy long after the others had finished.
    most = max(SHARE_COST, sum(costs) // _LARGE_FRACTION)
    small: list[FileJob] = []
    large: list[FileJob] = []
    for job, cost in zip(jobs, costs, strict=True):
        if job.is_spilled and cost > most:
            large.append(job)
        else:
            small.append(job)
    yield from _run(small, sum(costs), context)
    for job in large:
        with _split(job, context) as smaller:
            yield from _run(smaller, _cost(job), context)


def can_bundle(job: FileJob, context: Context) -> bool:
    """Whether any worker may do the whole job, and so other jobs too in the same task."""
    if _needs_joining(job) or job.local:
        return False
    return job.is_spilled or not context.is_distributed  # the cluster's workers may not reach the source


def _needs_joining(job: FileJob) -> bool:
    """Whether its shares are encoded first and joined later: if it has several, or may equal an earlier file."""
    return len(job.shares) > 1 or (bool(job.partition.earlier) and not job.is_spilled)


def _cost(job: FileJob) -> int:
    """Estimate the time that a job takes."""
    if not job.is_spilled:
        return _SOURCE_COST
    if job.file_rows:
        return int(sum(job.file_rows) * job.partition.row_bytes) + _FILE_COST * len(job.file_rows)
    files = job.writer.layout.files or job.writer.planned_files(job.partition) + 1
    return job.partition.bytes + _FILE_COST * files


def _run(jobs: Sequence[FileJob], total_cost: int, context: Context) -> Iterator[tuple[FileJob, Outcome]]:
    """Run jobs that need no more splitting: first the bundles, and then each of the others in turn."""
    bundles = _bundle([job for job in jobs if can_bundle(job, context)], total_cost, context)
    with closing(context.run(partial(_write_bundle, bundle) for bundle in bundles)) as results:
        for bundle, outcomes in zip(bundles, results, strict=True):
            yield from zip(bundle, outcomes, strict=True)
    for job in jobs:
        if _needs_joining(job):
            yield job, write_joined(job, context)
        elif not can_bundle(job, context):
            yield job, _write_bundle([job])[0]


def _bundle(jobs: Sequence[FileJob], total_cost: int, context: Context) -> list[list[FileJob]]:
    """Group neighbouring jobs into tasks of about equal cost, the costliest first."""
    # Many tasks end more evenly, but each one that reads the source has to connect to it.
    tasks_per_worker = 8 if all(job.is_spilled for job in jobs) else 4
    capacity = total_cost // (tasks_per_worker * context.workers.count)
    capacity = max(_LEAST_TASK_COST, min(PART_BYTES, capacity))
    bundles: list[list[FileJob]] = []
    filled = 0
    for job in jobs:
        cost = _cost(job)
        if not bundles or filled + cost > capacity:
            bundles.append([])
            filled = 0
        bundles[-1].append(job)
        filled += cost
    return sorted(bundles, key=lambda bundle: sum(map(_cost, bundle)), reverse=True)


@contextmanager
def _split(job: FileJob, context: Context) -> Iterator[list[FileJob]]:
    """Sort a large partition on all workers, and give jobs for ranges of its rows."""
    (rows,), partition, layout = job.shares, job.partition, job.writer.layout
    assert isinstance(rows, PartitionRows)
    # A power of two, so that the same rows are cut alike though their size is an estimate.
    share_rows = 1 << (partition.rows * SHARE_COST // max(partition.bytes, 1) // 2).bit_length()
    shares = _ranges(partition.rows, share_rows)
    with rows.sorted_in_parallel(shares, context) as rows_between:
        if not layout.is_capped:  # one file, of many shares
            yield [job._replace(shares=[rows_between(start, end) for start, end in shares])]
            return
        file_rows = job.writer.file_rows(partition)
        starts = list(accumulate(file_rows, initial=0))
        files_per_job = max(len(file_rows) * SHARE_COST // _cost(job) // 2, 1)
        if layout.max_bytes:  # each file's start depends on all before it
            files_per_job = len(file_rows)
        yield [
            job._replace(
                shares=[rows_between(starts[first], starts[end])],
                first_number=first,
                file_rows=file_rows[first:end],
            )
            for first, end in _ranges(len(file_rows), files_per_job)
        ]


def _ranges(count: int, step: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, count, step), count]))


def _write_bundle(jobs: Sequence[FileJob]) -> list[Outcome]:
    """Write jobs of one share each. One whose types must widen does not stop the others."""
    outcomes: list[Outcome] = []

    def pending_files() -> Iterator[PendingFile]:
        parts = load_neighbours_together(job.shares[0] for job in jobs)
        for job in jobs:
            files = []
            try:
                for pending in write_job(job, next(parts)):
                    files.append(pending.file)
                    yield pending
                outcomes.append(files)
            except SchemaWidened as widened:
                outcomes.append(widened.with_traceback(None))

    with sharing_connections():
        jobs[0].writer.journal.commit_files(pending_files())
    return outcomes
