"""Starts and tunes the processes that Haulage owns: the command and its workers.

A library user's is left alone.
"""

import atexit
import ctypes
import gc
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_OBJECTS_BETWEEN_COLLECTIONS, _IMPORT_SECONDS = 20_000, 0.5
_TRIM_ABOVE, _TRIM_AFTER_GROWTH, _TRIM_SECONDS = 180 << 20, 16 << 20, 0.05


class _NoPandas:
    """An import hook that hides pandas, which pyarrow would import just to see whether a list is a Series."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Haulage does not use pandas", name=name)


def launch(module: str, **settings: Any) -> "Popen[bytes]":
    """Start another Python that runs the module's `serve()`, with pipes to its input and from its output."""
    import subprocess  # here, to keep start-up quick

    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {module} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # Ctrl-C is for this process, which decides what becomes of that one
        **settings,
    )


def tune_process() -> None:
    """Set up garbage collection and the allocator for a quick start and a small heap.

    Call it before numpy or pyarrow is imported.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage, and at the exit there is no point in looking for any.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.disable()
    after_importing = threading.Timer(_IMPORT_SECONDS, gc.enable)
    after_importing.daemon = True
    after_importing.start()
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _NoPandas())
    if sys.platform == "linux" and hasattr(glibc := ctypes.CDLL(None), "malloc_trim"):
        # One heap for Arrow and numpy, which keeps what a batch frees for the next instead of faulting it in again.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        glibc.mallopt(_M_TRIM_THRESHOLD, 24 << 20)
        glibc.mallopt(_M_MMAP_THRESHOLD, 12 << 20)
        glibc.mallopt(_M_ARENA_MAX, 1)
        threading.Thread(
            target=_trim_heap_forever, args=(glibc.malloc_trim,), name="haulage-trim", daemon=True
        ).start()


def _trim_heap_forever(trim: Callable[[int], int]) -> None:
    """Return free heap pages to the system as the process grows, since long-lived small blocks fragment the heap."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    ceiling = _TRIM_ABOVE
    while True:
        time.sleep(_TRIM_SECONDS)
        with suppress(OSError):
            if resident() > ceiling:
                trim(0)
                ceiling = max(_TRIM_ABOVE, resident() + _TRIM_AFTER_GROWTH)
