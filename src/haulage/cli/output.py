"""What the command shows: progress, a summary or JSON, and errors."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from haulage.progress import Progress
from haulage.secrets import scrub

if TYPE_CHECKING:
    from logging import LogRecord

    from haulage.results import Result

_BAR_DELAY_SECONDS = 0.4  # a shorter job needs no bar, nor the time that it takes to load


class Report:
    """Prints a command's result or error, as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.has_data_on_stdout = False  # if so, all else goes to standard error

    def show(self, result: "Result") -> None:
        """Print a result."""
        steps = getattr(result, "steps", [result])
        self.has_data_on_stdout = any(getattr(step, "dest", None) == "-" for step in steps)
        if text := _json(result) if self.as_json else "\n".join(map(_printable, result.summary())):
            self._print_result(text)

    def fail(self, message: str, exit_code: int) -> int:
        """Print an error, without any secret in it, and return its exit code."""
        message = scrub(message)
        with suppress(OSError):
            _print("\n".join(map(_printable, f"haul: {message}".split("\n"))), sys.stderr)
        if self.as_json:
            with suppress(OSError):
                self._print_result(_json({"error": message, "exit_code": exit_code}))
        return exit_code

    def _print_result(self, text: str) -> None:
        _print(text, sys.stderr if self.has_data_on_stdout else sys.stdout)


def discard_output(stream: TextIO) -> None:
    """Point a stream at the null device after a failed write, or the flush at exit would fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _print(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        discard_output(stream)
        error.filename = stream.name
        raise


def _json(value: object) -> str:
    """Encode a value as JSON in ASCII, which survives any console and a file name that is not UTF-8."""
    # Imported here, since `haul --help` needs neither.
    import json

    import msgspec

    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def _scrub_warning(record: "LogRecord") -> bool:
    record.msg, record.args = _printable(scrub(record.getMessage())), None
    return True


def _printable(line: str) -> str:
    """Escape control characters, so that no name or value can steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], line)


class _ProgressBar(Progress):
    """Collects a job's progress, which `draw` shows from a thread of its own."""

    def __init__(self) -> None:
        self.label, self.done, self.stages = "starting", 0, 0
        self.total: int | None = None
        self.finished = threading.Event()

    def stage(self, label: str, rows: int | None) -> None:
        self.label, self.total, self.done, self.stages = label, rows, 0, self.stages + 1

    def advance(self, rows: int) -> None:
        self.done += rows

    def draw(self) -> None:
        if self.finished.wait(_BAR_DELAY_SECONDS):
            return
        # Imported here, since a short job never shows a bar.
        from rich import progress as rich
        from rich.console import Console

        columns = (
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TextColumn("{task.completed:,} rows  {task.fields[rate]:,.0f}/s"),
            rich.TimeRemainingColumn(),
        )
        settings: dict[str, Any] = {"transient": True, "auto_refresh": False, "redirect_stdout": False}
        with rich.Progress(*columns, console=Console(stderr=True), **settings) as bar:
            shown = None
            while not self.finished.wait(0.1):
                if shown != self.stages:
                    for task in bar.task_ids:
                        bar.remove_task(task)
                    shown, task = self.stages, bar.add_task(_printable(self.label), total=self.total, rate=0)
                total = max(self.total, self.done) if self.total else self.total
                bar.update(task, completed=self.done, total=total, rate=bar.tasks[0].speed or 0, refresh=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show a running job's warnings and, on a terminal, its progress."""
    import logging  # here, since `haul --help` does not need it

    logging.getLogger("haulage").addFilter(_scrub_warning)
    bar = _ProgressBar()
    painter = threading.Thread(target=bar.draw if sys.stderr.isatty() else None, daemon=True)
    painter.start()
    try:
        yield bar
    finally:
        bar.finished.set()
        painter.join()
