"""How a job runs. Nothing here changes its result."""

from typing import Any

from haulage.errors import UsageError
from haulage.job.options import option, options
from haulage.job.parsers import positive, size


@options
class Runtime:
    """The options for running a job: workers, memory and scratch space."""

    dry_run: bool = option(False, "Show what would be done, and change nothing.")
    workers: int | None = option(
        None, "Tasks at once (default: the cores, up to 8; on a cluster its threads, up to 32).", "N",
        parse=positive,
    )  # fmt: skip
    memory: int | None = option(
        None, "Memory for all workers together (default: 226MB each).", "SIZE", parse=size
    )
    temp_dir: str | None = option(None, "Where to keep spilled rows.", "DIR", kind="path")
    detach: bool = option(False, "Return at once, and run in the background. See haul jobs.")
    cluster: Any = option(
        None, "Run on the workers of this Dask scheduler: tcp://host:8786.", "ADDRESS",
        kind="location",
    )  # fmt: skip
    exchange: str | None = option(
        None, "A store URL or shared folder for rows in transit on a cluster (default: by the destination).",
        "URL", kind="location",
    )  # fmt: skip

    def __post_init__(self) -> None:
        if self.exchange and self.cluster is None:
            raise UsageError("--exchange goes with --cluster; on one machine, use --temp-dir")
