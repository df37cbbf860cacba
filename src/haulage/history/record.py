"""A job's record: a folder with its description, status and result.

Only the process that holds its lock writes there, except to leave a request.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from haulage.errors import HaulageError, UsageError
from haulage.results import Result, aligned, count

FORMAT_VERSION = 1
KEPT = 200  # records, besides those of running jobs
_ID = "????????-??????-" + "[0-9a-f]" * 8
_FILES_SHOWN = 5

State = Literal["running", "done", "failed", "cancelled", "dead"]


@dataclass(kw_only=True)
class JobStatus(Result):
    """Where a job stands: its `state`, its `stage`, the rows and files done so far, and any `errors`."""

    id: str
    state: State = "running"
    description: str
    started: str
    attempt: int = 1
    pid: int
    folder: str  # where its relative paths start
    stage: str = ""
    rows: int = 0  # of the stage or, once the job is done, of the job
    expected_rows: int | None = None
    workers: int | None = None
    workers_asked: int | None = None
    files_done: int = 0
    errors: list[str] = field(default_factory=list)
    outcome: int | None = None  # the job's own exit code
    report: list[str] = field(default_factory=list)  # what its command printed
    urls: list[str] = field(default_factory=list)  # of the files done, which stand there once the job is
    result: Any = None  # as its command's --json gives it

    def __str__(self) -> str:
        return "\n".join(self.summary())

    def summary(self) -> list[str]:
        expected = f" of about {self.expected_rows:,}" if self.expected_rows else ""
        facts = [
            ("job", self.description),
            ("started", f"{self.started}, ran {self.seconds:.1f} s"),
            ("stage", self.stage),
            ("rows", f"{self.rows:,}{expected}"),
            ("workers", str(self.workers or "")),
            ("files", f"{self.files_done:,}"),
            *(("file", url) for url in self.urls[:_FILES_SHOWN]),
        ]
        if len(self.urls) > _FILES_SHOWN:
            facts.append(("", f"and {len(self.urls) - _FILES_SHOWN:,} more: see --json"))
        facts += [("error", line) for error in self.errors for line in error.splitlines()]
        lines = [f"{self.id}: {self.state}", *aligned(fact for fact in facts if fact[1]), *self.report]
        if self.state not in ("running", "done"):
            lines.append(f"Finish it with the same command, or: haul jobs resume {self.id}")
        return lines


class FinalStatus(JobStatus):
    """The status that `haul jobs wait` gives, whose exit code is the job's own."""

    @property
    def exit_code(self) -> int:
        return 1 if self.outcome is None else self.outcome


@dataclass(kw_only=True)
class JobList(Result):
    """The result of `haul jobs list`."""

    jobs: list[JobStatus]  # the newest first, without their URLs and results

    def summary(self) -> list[str]:
        rows = [
            (job.id, job.state, count(job.rows, "row"), count(job.files_done, "file"), job.description)
            for job in self.jobs
        ]
        return aligned(rows, right=[2, 3]) or ["No jobs"]


def jobs_folder() -> Path:
    """Return the folder that holds the records: under $HAULAGE_HOME, or the platform's place for state."""
    if home := os.environ.get("HAULAGE_HOME"):
        return Path(home).absolute() / "jobs"
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_STATE_HOME", "~/Library/Application Support"),
    }.get(sys.platform, ("XDG_STATE_HOME", "~/.local/state"))
    return Path(os.environ.get(variable) or os.path.expanduser(usual)) / "haulage/jobs"


class JobRecord:
    """One job's folder.

    Its lock ends with its process, however that ends, which is how a dead job is known.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self._lock = FileLock(path / "lock", mode=0o600, thread_local=False)

    @classmethod
    def create(cls) -> "JobRecord":
        """Make a new record, and lock it. Ids sort by time, to about a millisecond."""
        now, folder = datetime.now(UTC), jobs_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / f"{now:%Y%m%d-%H%M%S}-{now.microsecond >> 8:03x}{os.urandom(3).hex()[:5]}"
        path.mkdir(0o700)
        record = cls(path)
        record.lock()
        return record

    @classmethod
    def find(cls, name: str) -> "JobRecord":
        """Find a record by its id, or by an end of it that no other has."""
        found = [path for path in record_paths() if path.name.endswith(name) and name]
        if len(found) != 1:
            raise UsageError(f"{'more than one' if found else 'no'} job has the id {name!r}; see haul jobs")
        return cls(found[0])

    def lock(self, seconds: float = 0) -> bool:
        """Try for the lock for up to `seconds`, and return whether it was taken."""
        try:
            self._lock.acquire(timeout=seconds)
        except Timeout:
            return False
        return True

    def unlock(self) -> None:
        """Release the lock."""
        self._lock.release()

    def write(self, name: str, content: bytes) -> None:
        """Replace a file atomically. It is not synced, since no result depends on a record."""
        temporary = self.path / f"{name}.{os.urandom(4).hex()}"
        with open(temporary, "wb", opener=_open_private) as file:
            file.write(content)
        os.replace(temporary, self.path / name)

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def delete(self, *names: str) -> None:
        """Delete those of these files that exist."""
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def add_urls(self, urls: list[str]) -> None:
        """Append to the list of the files that the job has written."""
        with open(self.path / "urls.jsonl", "a", opener=_open_private) as file:
            file.writelines(f"{json.dumps(url)}\n" for url in urls)

    def save(self, name: str, content: Any) -> None:
        """Write JSON values as NAME.json, with the format's version."""
        self.write(f"{name}.json", json.dumps({"format_version": FORMAT_VERSION, name: content}).encode())

    def load(self, name: str) -> Any:
        """Read what `save` wrote, refusing a damaged file or another version."""
        try:
            content = json.loads(self.read(f"{name}.json") or b"")
            if (version := content["format_version"]) == FORMAT_VERSION:
                return content[name]
        except (ValueError, KeyError, TypeError):
            raise HaulageError(f"the record of job {self.id} is damaged: {self.path / name}.json") from None
        raise HaulageError(
            f"the record of job {self.id} has format version {version}; this Haulage reads {FORMAT_VERSION}"
        )

    def status(self, with_details: bool = True) -> JobStatus:
        """Read the status, and mark the job as dead if its process is gone.

        The details are its URLs and result.
        """
        status = JobStatus(**self.load("status"))
        if status.state == "running" and self.lock():
            try:
                status = JobStatus(**self.load("status"))  # it may have ended just now
                if status.state == "running":
                    status.state = "dead"
                    status.errors.append(f"its process ({status.pid}) ended without finishing")
                    with suppress(OSError):
                        self.save("status", vars(status))
            finally:
                self.unlock()
        if with_details:
            whole_lines = (self.read("urls.jsonl") or b"").split(b"\n")[:-1]
            status.urls = list(map(json.loads, whole_lines))
            status.result = json.loads(self.read("result.json") or b"null")
        return status


def record_paths() -> list[Path]:
    """List the records' folders, the newest first."""
    return sorted(jobs_folder().glob(_ID), key=lambda path: path.name, reverse=True)


def list_jobs() -> JobList:
    """List the status of every job whose record can be read."""
    jobs = []
    for path in record_paths():
        with suppress(HaulageError, OSError):  # just begun, just pruned, or of another version
            jobs.append(JobRecord(path).status(with_details=False))
    return JobList(jobs=jobs)


def prune() -> None:
    """Delete the oldest records beyond `KEPT`.

    It lets some pile up first, so that most jobs pay only for a count.
    """
    if len(os.listdir(jobs_folder())) > KEPT + KEPT // 20:
        for record in map(JobRecord, record_paths()[KEPT:]):
            if record.lock():
                record.unlock()
                shutil.rmtree(record.path, ignore_errors=True)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
