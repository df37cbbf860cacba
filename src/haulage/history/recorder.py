"""Keeps a running job's record current, and carries out what other processes ask of it."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from haulage.errors import Cancelled, HaulageError
from haulage.history.record import JobRecord, JobStatus, State
from haulage.history.stored import encode_job
from haulage.job.credentials import options_in
from haulage.progress import Progress
from haulage.results import JobResult
from haulage.secrets import redact, scrub

CANCEL, WORKERS = "cancel", "workers"  # the files that hold requests
_TICK_SECONDS, _SAVE_SECONDS = 0.1, 0.5  # replacing a file makes some file systems flush
_GRACE_SECONDS = 1.0  # for the job to notice a cancellation by itself
_VERBS = {"dest": "export", "target": "import", "export": "verify"}


class JobRecorder(Progress):
    """Writes a job's progress to its record, and passes it on to the `watcher`.

    It takes over a locked record. Once the job has begun, a failure to write the record does not fail the
    job.
    """

    def __init__(self, record: JobRecord, job: Any, watcher: Progress | None, attempt: int = 1) -> None:
        self.record = record
        self.watcher = watcher or Progress()
        self.status = JobStatus(
            id=record.id,
            description=_describe(job),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            attempt=attempt,
            pid=os.getpid(),
            folder=os.getcwd(),
        )
        self._began = time.monotonic()
        self._new_urls: list[str] = []
        self._resize: Callable[[int], int] | None = None
        self._cancelled_at: float | None = None
        self._is_stopping = False
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        self._counting = threading.Lock()
        self._ended = threading.Event()
        if attempt == 1:
            record.save("job", encode_job(job))
        else:
            record.delete(CANCEL, WORKERS, "urls.jsonl", "result.json")
        self._save()
        self._ticker = threading.Thread(target=self._tick, name="haulage-record", daemon=True)
        self._ticker.start()

    def began(self, workers: int, resize: Callable[[int], int]) -> None:
        self.status.workers, self.status.workers_asked, self._resize = workers, None, resize
        self.watcher.began(workers, resize)

    def stage(self, label: str, rows: int | None) -> None:
        self._stop_if_cancelled()
        self.status.stage, self.status.rows, self.status.expected_rows = label, 0, rows
        self.watcher.stage(label, rows)

    def advance(self, rows: int) -> None:
        self._stop_if_cancelled()
        with self._counting:
            self.status.rows += rows
        self.watcher.advance(rows)

    def file_done(self, url: str) -> None:
        with self._counting:
            self._new_urls.append(url)
        self.watcher.file_done(url)

    def run(self, work: Callable[[Progress], JobResult]) -> JobResult:
        """Do the job's work, record how it ended, and unlock the record."""
        try:
            try:
                result = work(self)
            finally:
                self._is_stopping = True
                self._ended.set()
                self._ticker.join()
        except KeyboardInterrupt:
            self._end("cancelled", 1)
            if self._cancelled_at:
                raise self._cancellation() from None
            raise
        except BaseException as error:
            if isinstance(error, Cancelled):
                self._end("cancelled", 1)
            else:
                kind = "" if isinstance(error, HaulageError) else f"{type(error).__name__}: "
                self.status.errors.append(scrub(f"{kind}{error}"))
                self._end("failed", getattr(error, "exit_code", 1))
            raise
        else:
            with suppress(OSError, TypeError, UnicodeError):
                self._save_result(result)
            self._end("done", result.exit_code)
            return result
        finally:
            self.record.unlock()

    def _cancellation(self) -> Cancelled:
        return Cancelled(f"job {self.record.id} was cancelled; the same command finishes it")

    def _stop_if_cancelled(self) -> None:
        if self._cancelled_at:
            self._is_stopping = True
            raise self._cancellation()

    def _tick(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            with suppress(OSError):
                self._serve_requests()
                if time.monotonic() - self._began >= self.status.seconds + _SAVE_SECONDS:
                    self._save()

    def _serve_requests(self) -> None:
        if self.record.read(CANCEL) is not None:
            self._cancelled_at = self._cancelled_at or time.monotonic()
            if time.monotonic() > self._cancelled_at + _GRACE_SECONDS and not self._is_stopping:
                self._interrupt()
        asked = int(self.record.read(WORKERS) or 0)
        if asked and asked != self.status.workers_asked and self._resize:
            self.status.workers, self.status.workers_asked = self._resize(asked), asked
            self._save()

    def _interrupt(self) -> None:
        """Interrupt a job that waits on a server, as Ctrl-C would. A signal reaches only the main thread."""
        if not self._on_main_thread or os.name == "nt":
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is signal.default_int_handler and not self._is_stopping:
                self._is_stopping = True
                signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _save_result(self, result: JobResult) -> None:
        status = self.status
        status.stage, status.expected_rows = "", None
        status.rows = sum(rows for step in result.steps if isinstance(rows := getattr(step, "rows", 0), int))
        status.report = list(map(scrub, result.summary()))
        # The result also knows the files that were there already.
        tables = [table for step in result.steps for table in getattr(step, "tables", ())]
        if urls := [url for table in tables for url in getattr(table, "files", ()) if isinstance(url, str)]:
            self.record.delete("urls.jsonl")
            status.files_done, self._new_urls = 0, urls
        shown = result.steps[0] if len(result.steps) == 1 else result
        self.record.write("result.json", msgspec.json.encode(shown))

    def _end(self, state: State, exit_code: int) -> None:
        self.status.state, self.status.outcome = state, exit_code
        with suppress(OSError):
            self._save()

    def _save(self) -> None:
        with self._counting:
            urls, self._new_urls = self._new_urls, []
        if urls:
            self.record.add_urls(urls)
        self.status.files_done += len(urls)
        self.status.seconds = round(time.monotonic() - self._began, 3)
        self.record.save("status", vars(self.status).copy())


def _describe(job: Any) -> str:
    """Describe a job in one line, by its command and its locations."""
    places = [
        (name, redact(value) if isinstance(value, str) else f"<{type(value).__name__}>")
        for name, declared, value in options_in(job)
        if declared.is_location and name in ("source", "against", "loaded", *_VERBS)
    ]
    verbs = [_VERBS[name] for name, _ in places if name in _VERBS]
    return " ".join([verbs[0] if len(verbs) == 1 else "run", *dict.fromkeys(place for _, place in places)])
