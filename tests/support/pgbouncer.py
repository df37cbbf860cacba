"""A private PgBouncer in front of a test's database."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support import free_port, unavailable

INSTALL_HINT = "PgBouncer is not installed: apt-get install pgbouncer, or brew install pgbouncer"


@contextmanager
def pooled(database, mode="transaction", size=5, processes=1, **settings):
    """Yields the database's URL through the pool. Several `processes` share one port."""
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if not program:
        unavailable(INSTALL_HINT)
    port = free_port()
    settings |= {"pool_mode": mode, "default_pool_size": size, "listen_port": port, "so_reuseport": 1}
    lines = [
        "[databases]",
        f"* = host=127.0.0.1 port={urlsplit(database.url).port} user=postgres",
        "[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any",
        *(f"{name} = {value}" for name, value in settings.items()),
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "pool.ini").write_text("\n".join(lines) + "\n")
        user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        for _ in range(processes):
            pool = subprocess.Popen([program, "-q", folder / "pool.ini"], user=user, cwd=folder)
            stack.callback(pool.wait)
            stack.callback(pool.kill)
        while not _is_listening(port):
            assert pool.poll() is None
            time.sleep(0.02)
        yield f"postgresql://postgres@127.0.0.1:{port}/{database.name}"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
