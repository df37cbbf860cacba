"""Reads the file that describes a job, in whichever language."""

import sys
from contextlib import nullcontext
from pathlib import Path

from haulage.errors import UsageError


def read_script(path: Path, kind: str, largest: int) -> bytes:
    """Read a file of at most `largest` bytes, which messages call a `kind`.

    `-` is standard input, which keeps a script's credentials off the disk and the command line.
    """
    is_stdin = str(path) == "-"
    if not is_stdin and path.is_dir():
        raise UsageError(f"there is no {kind} at {path}, which is a folder")
    if not is_stdin and not path.exists():
        raise UsageError(f"there is no {kind} at {path}")
    with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file:
        data = file.read(largest + 1)
    if len(data) > largest:
        raise UsageError(f"{path} is larger than a {kind} may be ({largest >> 20} MiB)")
    return data
