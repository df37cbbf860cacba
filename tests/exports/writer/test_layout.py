"""Partitions, order and caps, judged by DuckDB and pyarrow."""

import json
import os
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import haulage
from haulage.execution import spill
from haulage.execution.context import Context
from haulage.execution.sorting import sort
from haulage.exports.writer import scheduler
from haulage.exports.writer.shuffle import Shuffle

from support import duck, haul

RANDOM = np.random.default_rng(7)


@pytest.fixture(params=["by one worker", "shared out"])
def little_memory(monkeypatch, request):
    """Small buffers and parts, so that a few rows take every path that many would."""
    enter = Context.__enter__

    def with_small_buffers(context):
        context.buffer_bytes = 100_000
        return enter(context)

    monkeypatch.setattr(Context, "__enter__", with_small_buffers)
    monkeypatch.setattr(spill, "PART_BYTES", 300_000)
    monkeypatch.setattr(spill, "BATCH_BYTES", 50_000)
    monkeypatch.setattr(sort, "_FAN_IN", 4)
    if request.param == "shared out":
        monkeypatch.setattr(scheduler, "SHARE_COST", 200_000)


def files(folder):
    return sorted(path for path in folder.rglob("*.parquet") if path.is_file())


def values(path, name="id"):
    return pq.ParquetFile(path).read()[name].to_pylist()


def test_order_holds_within_and_across_a_partitions_files(tmp_path):
    rows = pa.table({"id": RANDOM.permutation(600_000)})
    haulage.export(rows, tmp_path / "out", path="{id % 3}", order_by="id", max_rows=70_000, workers=4)
    for key in range(3):
        assert [n for path in files(tmp_path / "out" / str(key)) for n in values(path)] == list(
            range(key, 600_000, 3)
        )


@pytest.mark.parametrize(
    "order", ["a, b DESC", "b NULLS FIRST, a DESC", "length(a) DESC, b, a", "b DESC NULLS FIRST"]
)
def test_a_partition_larger_than_memory_sorts_as_duckdb_does(tmp_path, little_memory, order):
    rows = pa.table(
        {
            "id": range(40_000),
            "a": RANDOM.choice(np.array(["", "B", "a", "é", "zz", None]), 40_000),
            "b": RANDOM.choice(np.array([-1.5, 0.0, 2.0, float("nan"), float("inf"), None]), 40_000).tolist(),
        }
    )
    pq.write_table(rows, tmp_path / "in.parquet", write_statistics=False)
    haulage.export(rows, tmp_path / "out.parquet", order_by=order)
    expected = duck(f"SELECT id FROM '{tmp_path}/in.parquet' ORDER BY {order}, id")
    assert values(tmp_path / "out.parquet") == [n for (n,) in expected]


@pytest.mark.parametrize("caps", [{}, {"max_rows": 7001}, {"files": 3}, {"max_bytes": 60_000}])
@pytest.mark.parametrize("order", [None, "id", "n DESC"])
def test_a_dominant_partition_keeps_its_order_and_caps_and_is_kept_by_an_update(
    tmp_path, little_memory, order, caps
):
    random = np.random.default_rng(1)
    keys = np.where(np.arange(40_000) < 9000, random.integers(0, 200, 40_000), 0)
    rows = pa.table({"id": range(40_000), "k": keys, "n": random.integers(0, 500, 40_000)})
    pq.write_table(rows, tmp_path / "in.pq")
    options = {"partition_by": "k = 0 AS big, k % 5 AS rest", "order_by": order, "workers": 1, **caps}
    haulage.export(rows, tmp_path / "out", **options)
    paths = [path for path in files(tmp_path) if "big=true" in str(path)]
    expected = duck(
        f"SELECT id FROM read_parquet('{tmp_path}/in.pq') WHERE k = 0 ORDER BY {order or 'id'}, id"
    )
    assert [n for path in paths for n in values(path)] == [n for (n,) in expected]
    assert (len(paths) > 1) == bool(caps)
    assert all(len(values(path)) <= caps.get("max_rows", 40_000) for path in paths)
    assert all(path.stat().st_size <= caps.get("max_bytes", 1 << 30) for path in paths)

    before = [path.stat().st_ino for path in paths]
    grown = pa.concat_tables([pa.table({"id": [-1] * 777, "k": [1] * 777, "n": [0] * 777}), rows])
    haulage.export(grown, tmp_path / "out", update=True, **options)
    assert [path.stat().st_ino for path in paths] == before


def test_columns_that_were_not_stored_come_back_a_little_at_a_time(tmp_path, little_memory, monkeypatch):
    made, restored = [], Shuffle.restored
    monkeypatch.setattr(Shuffle, "restored", lambda *given: made.append(restored(*given)) or made[-1])
    rows = pa.table({"id": range(5000), "site": ["s" * 500] * 5000, "unit": ["u" * 60] * 5000})
    haulage.export(rows, tmp_path / "out", partition_by="site", workers=1)
    assert [pq.ParquetFile(path).read() for path in files(tmp_path)] == [rows]
    assert max(each.nbytes for each in made) < 100_000


def test_skewed_partitions_lose_no_row(tmp_path, little_memory):
    rows = pa.table({"id": range(60_000), "k": RANDOM.zipf(1.6, 60_000).clip(0, 300).astype(str)})
    haulage.export(rows, tmp_path / "out", partition_by="k", order_by="id DESC")
    found = {path.parent.name[2:]: values(path) for path in files(tmp_path)}
    pq.write_table(rows, tmp_path / "in.pq")
    assert found == dict(
        duck(f"SELECT k, list(id ORDER BY id DESC) FROM read_parquet('{tmp_path}/in.pq') GROUP BY k")
    )


def test_file_names_sort_in_row_order_and_the_manifest_has_their_spans(tmp_path):
    haulage.export(pa.table({"id": range(23, -1, -1)}), tmp_path / "out", order_by="id", max_rows=2)
    assert [values(path) for path in files(tmp_path)] == [[n, n + 1] for n in range(0, 24, 2)]
    last = json.loads((tmp_path / "out/manifest.json").read_text())["tables"][0]["files"][-1]
    assert (last["first"], last["last"]) == (["22"], ["23"])


@pytest.mark.parametrize(("order", "first"), [("secret", []), ("id, lower(secret), n", ["1"])])
def test_an_excluded_column_that_orders_the_rows_stays_out_of_the_manifest(tmp_path, order, first):
    rows = pa.table({"id": [1, 1], "n": [1, 2], "secret": ["swordfish", "hunter2"]})
    out = tmp_path / "out"
    haulage.export(rows, out, table="t", exclude="t.secret", order_by=order, partition_by="id", indexes=True)
    assert [values(path, "n") for path in files(out)] == [[2, 1]]
    assert not any(b"hunter2" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    (file,) = json.loads((out / "manifest.json").read_text())["tables"][0]["files"]
    assert file.get("first", []) == first
    assert haulage.verify(out).ok


def test_parquet_is_ordered_by_dates_that_have_no_text(tmp_path):
    haulage.export(pa.table({"day": pa.array([3_000_000, 0], pa.date32())}), tmp_path / "out", order_by="day")
    assert pq.read_table(files(tmp_path)[0])["day"].cast(pa.int32()).to_pylist() == [0, 3_000_000]


def test_a_cap_splits_only_the_large_partition(tmp_path):
    haulage.export(pa.table({"k": ["a"] * 25 + ["b"] * 2}), tmp_path / "out", partition_by="k", max_rows=10)
    assert [len(values(path, "k")) for path in files(tmp_path)] == [10, 10, 5, 2]


@pytest.mark.parametrize(("rows", "count"), [(100_001, 37), (3, 5)])
def test_files_are_even_in_order_and_never_empty(tmp_path, little_memory, rows, count):
    haulage.export(pa.table({"id": range(rows)}), tmp_path / "out", files=count)
    written = [values(path) for path in files(tmp_path)]
    assert len(written) == min(rows, count)
    assert max(map(len, written)) - min(map(len, written)) <= 1
    assert [n for file in written for n in file] == list(range(rows))


@pytest.mark.parametrize("options", [{}, {"format": "csv"}, {"format": "json", "compression": "gzip"}])
def test_no_file_exceeds_the_size_cap(tmp_path, options):
    rows = pa.table({"text": [RANDOM.bytes(int(size)).hex() for size in RANDOM.integers(1, 600, 10_000)]})
    result = haulage.export(rows, tmp_path / "out", max_bytes="400kB", workers=4, **options)
    sizes = [os.path.getsize(path) for path in result.tables[0].files]
    assert 200_000 < min(sizes[:-1]) <= max(sizes) <= 400_000
    assert haulage.verify(tmp_path / "out", against=rows).ok


def test_a_row_too_large_for_the_cap_is_refused(tmp_path):
    with pytest.raises(haulage.DataError, match="raise --max-bytes"):
        haulage.export(pa.table({"text": ["x" * 5000]}), tmp_path / "out", format="csv", max_bytes=1000)


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz", "out.jsonl.zst", "out.json"])
def test_one_file_joined_from_many_workers_has_every_row_in_order(tmp_path, little_memory, name):
    rows = pa.table({"id": range(400_001), "kind": ["a"] * 400_001})
    assert haulage.export(rows, tmp_path / name, workers=2).rows == 400_001
    assert duck(f"FROM '{tmp_path / name}'") == [(n, "a") for n in range(400_001)]
    assert duck(f"SELECT id FROM '{tmp_path / name}' WHERE id = 399999") == [(399999,)]


def test_many_interleaved_keys_under_a_cap_on_open_files(tmp_path):
    pq.write_table(pa.table({"k": list(range(3000)) * 3}), tmp_path / "in.parquet", row_group_size=1000)
    done = haul(
        *("export", tmp_path / "in.parquet", tmp_path / "out", "--partition-by", "k", "--format", "csv"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert done.returncode == 0, done.stderr
    written = list((tmp_path / "out").rglob("*.csv"))
    assert len(written) == 3000
    assert all(path.read_text().split() == ["k", *[path.parent.name[2:]] * 3] for path in written)


def test_an_empty_table_is_one_file_with_its_columns(tmp_path):
    empty = pa.table({"id": pa.array([], pa.int64())})
    haulage.export(empty, tmp_path / "plain", order_by="id")
    assert [values(path) for path in files(tmp_path)] == [[]]
    assert haulage.export(empty, tmp_path / "split", partition_by="id").files == 0


def test_columns_that_are_alike_for_a_stretch_keep_their_values(tmp_path, little_memory):
    stretch = [["a"] * 9000, [None] * 9000, ["b"] * 9000, ["c", None] * 4500]
    rows = pa.table(
        {
            "id": range(36_000),
            "turns": [value for values in stretch for value in values],
            "same": ["x"] * 36_000,
            "none": pa.nulls(36_000, pa.list_(pa.int64())),
        }
    )
    haulage.export(rows, tmp_path / "out", path="{id % 2}", order_by="same, turns DESC, id")
    by_hand = rows.sort_by([("turns", "descending"), ("id", "ascending")]).to_pylist()
    for key, path in enumerate(files(tmp_path)):
        assert pq.ParquetFile(path).read().to_pylist() == [row for row in by_hand if row["id"] % 2 == key]
