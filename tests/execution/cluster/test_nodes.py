"""Each worker's relative paths start in a folder of its own, which stands for its own disk."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

import haulage
from haulage.errors import HaulageError, UsageError
from haulage.exports.publish import nodes
from haulage.progress import Progress

from support import duck

# Wide enough that several tasks share the writing.
LAYOUT = {"columns": "id, repeat(site, 200) AS filler", "partition_by": "id % 10 AS bin", "order_by": "id"}


class Disks:
    def __init__(self, cluster):
        self.name = uuid.uuid4().hex
        self.url = f"localhost://./{self.name}/out"
        self.folders = {worker: cluster.folder / worker / self.name / "out" for worker in cluster.workers}
        self.pattern = f"{cluster.folder}/w*/{self.name}/out/**/*.parquet"

    def totals(self):
        return duck(f"SELECT count(*), count(DISTINCT id) FROM '{self.pattern}'")

    def leftovers(self):
        return [path for out in self.folders.values() for path in out.parent.glob("*") if path != out]


@pytest.fixture
def disks(cluster):
    return Disks(cluster)


def test_each_worker_keeps_its_partitions_and_the_manifest_says_which(cluster, readings, disks):
    assert haulage.export(readings.url, disks.url, **LAYOUT, cluster=cluster.address).files == 10
    assert disks.totals() == [(20000, 20000)] and not disks.leftovers() and not os.listdir()
    (text,) = {(folder / "manifest.json").read_text() for folder in disks.folders.values()}
    held = {tuple(node["workers"]): node["paths"] for node in json.loads(text)["nodes"]}
    for worker, folder in disks.folders.items():
        assert (
            held[worker,] == sorted(str(path.relative_to(folder)) for path in folder.rglob("*.parquet")) != []
        )
        subprocess.run(
            ["sha256sum", "--quiet", "-c", "--ignore-missing", "SHA256SUMS"], cwd=folder, check=True
        )
        shutil.copytree(folder, "together", dirs_exist_ok=True)
    assert haulage.verify("together", against=readings.url).ok

    lost = next(disks.folders["w1"].rglob("*.parquet"))
    lost.unlink()
    (damage,) = haulage.verify(disks.url, cluster=cluster.client).damage
    assert (damage.path, damage.problem) == (str(lost.relative_to(disks.folders["w1"])), "missing")


def test_it_is_read_in_place_and_never_replaced(cluster, readings, disks):
    export = [readings.url, disks.url]
    haulage.export(*export, cluster=cluster.client)
    assert haulage.export(*export, cluster=cluster.client).status == "current"
    assert haulage.export(disks.url, "fetched.csv", cluster=cluster.client).rows == 20000
    for mode in ("overwrite", "update", "loose"):
        with pytest.raises(UsageError, match="disks"):
            haulage.export(*export, cluster=cluster.client, **{mode: True})
    with pytest.raises(UsageError, match="needs --cluster"):
        haulage.export(*export)
    assert disks.totals() == [(20000, 20000)] and not disks.leftovers()


def test_workers_that_share_a_disk_are_one_node(cluster):
    haulage.export(
        [{"id": n} for n in range(9)], f"localhost://{Path.cwd()}/out", files=3, cluster=cluster.client
    )
    (node,) = json.loads(Path("out/manifest.json").read_text())["nodes"]
    assert (node["workers"], len(node["paths"])) == (["w0", "w1"], 3)
    assert haulage.verify("out").ok and os.listdir() == ["out"]


def test_a_file_that_is_not_haulages_is_left_alone(cluster, disks):
    disks.folders["w1"].mkdir(parents=True)
    (disks.folders["w1"] / "notes.txt").write_text("mine")
    with pytest.raises(HaulageError, match="notes.txt"):
        haulage.export([{"id": 1}], disks.url, cluster=cluster.client)
    assert os.listdir(disks.folders["w1"]) == ["notes.txt"] and not disks.folders["w0"].exists()


def test_nothing_appears_if_a_file_is_lost_or_a_second_job_comes(cluster, readings, disks):
    second = []

    class Sabotage(Progress):
        def file_done(self, url):
            for path in cluster.folder.glob(f"w*/{disks.name}/out.partial/new-*/readings/*"):
                path.unlink()
            second.append(haulage.start("export", readings.url, disks.url, cluster=cluster.address).wait())

    with pytest.raises(HaulageError, match="taken readings/part-00000.parquet with it"):
        haulage.export(readings.url, disks.url, cluster=cluster.client, progress=Sabotage())
    assert "another job is writing" in second[0].errors[0]
    assert not any(map(Path.exists, disks.folders.values())) and not disks.leftovers()


def test_the_next_run_finishes_renames_that_were_cut_short(cluster, readings, disks, monkeypatch):
    on_workers = nodes.on_workers

    def cut_short(function, *arguments, only=None):
        result = on_workers(function, *arguments, only=only[:1] if function is nodes._finish else only)
        if function is nodes._finish:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(nodes, "on_workers", cut_short)
        haulage.export(readings.url, disks.url, **LAYOUT, cluster=cluster.client)
    assert sum(map(Path.exists, disks.folders.values())) == 1
    assert haulage.export(readings.url, disks.url, **LAYOUT, cluster=cluster.client).status == "current"
    assert disks.totals() == [(20000, 20000)] and not disks.leftovers()
