"""Runs exports that are meant to fail or be killed, each in a fork, which spares starting Python.

Reads one request per line. Answers with the fork's process id, and then with how it ended.
"""

import errno
import itertools
import json
import os
import resource
import signal
import sys
import traceback

import haulage
from haulage.errors import HaulageError
from haulage.exports.publish import objects
from haulage.exports.writer import journal

DISK_CALLS = {"open", "os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "os.scandir", "os.chmod"}


def watch_disk(folder, fault, step, log):
    """Has the `fault` at that call on the folder, counting from 0."""
    numbers = itertools.count()  # syncs come from several threads, and each must get a number of its own

    def call(name, path):
        number = next(numbers)
        os.write(log, f"{name} {path}\n".encode())
        if fault == "kill" and number == step:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault in ("fail", "full") and number == step:
            code = errno.ENOSPC if fault == "full" else errno.EIO
            raise OSError(code, os.strerror(code), str(path))
        if fault == "outage" and number >= step:
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))

    def hook(event, arguments):
        if event in DISK_CALLS and str(arguments[0]).startswith(folder):
            call(event, arguments[0])

    def fsync(descriptor):
        call("fsync", os.fstat(descriptor).st_ino)

    sys.addaudithook(hook)
    os.fsync = fsync


def run(
    source,
    dest,
    options,
    environment,
    log,
    folder=None,
    fault=None,
    step=None,
    file_limit=None,
    in_turn=False,
):
    os.environ.update(environment)
    journal.CHECKPOINT_SECONDS = 0  # so that the calls do not depend on the clock
    if in_turn:
        objects.UPLOADS = 1
    if folder:
        watch_disk(folder, fault, step, os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        haulage.export(source, dest, **options)
    except HaulageError:
        return 1
    except BaseException:
        traceback.print_exc()
        return 70
    return 0


for line in sys.stdin:
    if not (child := os.fork()):
        os._exit(run(**json.loads(line)))
    print(child, flush=True)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    print("ended", flush=True)
    sys.stdin.readline()  # until then its id cannot be another process's
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
