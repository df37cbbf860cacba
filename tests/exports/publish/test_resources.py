"""Memory, open files and file sizes stay within bounds."""

import subprocess
import sys
import threading

import haulage

from support import HAUL
from support.exports import Place

# A child inherits its parent's peak, so a small process in between does the measuring.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_bytes(*arguments):
    command = [sys.executable, "-c", PEAK, HAUL, *arguments, "--workers", "1"]
    peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return peak * (1 if sys.platform == "darwin" else 1024)


def numbered(readings, count, columns):
    readings.run(
        f"CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1}) "
        f"SELECT {columns} FROM n"
    )


def test_many_partitions_on_a_store_fit_the_memory_target(readings, s3):
    numbered(readings, 2000, "i, i % 400 AS k")
    assert peak_bytes("export", readings.path, f"{s3.url}/out", "-t", "t", "--partition-by", "k") < 226e6
    assert len(s3.keys("out/t/")) == 400


def test_a_large_file_is_streamed(readings, s3):
    numbered(readings, 1200, "randomblob(100000) AS data")
    assert peak_bytes("export", readings.path, f"{s3.url}/t.parquet", "-t", "t") < 226e6
    assert s3.client.head_object(Bucket=s3.name, Key="t.parquet")["ContentLength"] > 120e6


def test_small_files_are_sent_side_by_side(readings, s3, tmp_path):
    all_three = threading.Barrier(3, timeout=20)

    def wait(request, proceed):
        if request.path.endswith(".parquet"):
            all_three.wait()
        return proceed()

    s3.server.intercept = wait
    haulage.export(readings.path, f"{s3.url}/out", table="readings", partition_by="site", workers=1)
    assert Place(tmp_path, s3).rows() == readings.rows()
