"""However the scheduler bundles or splits the jobs, the files hold the same rows and are kept alike."""

import json
import sqlite3

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import haulage
from haulage.execution import spill
from haulage.execution.context import Context
from haulage.exports.writer import gather, joined, scheduler
from haulage.storage.local import LocalStore

from support import duck

COUNT = 12_000
RANDOM = np.random.default_rng(3)
ROWS = pa.table(
    {
        "id": range(COUNT),
        "k": np.where(RANDOM.random(COUNT) < 0.8, 0, RANDOM.integers(1, 9, COUNT)),
        "n": RANDOM.permutation(COUNT),
        "unit": ["m"] * COUNT,
    }
)
LAYOUTS = [
    {"partition_by": "k"},
    {"partition_by": "k", "order_by": "n"},
    {"partition_by": "k", "order_by": "id", "max_rows": 1700},
    {"order_by": "n DESC", "files": 7},
]


class Shapes:
    """Forces the scheduler's choices on small inputs, and records what it then did."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.seen = monkeypatch, set()
        self._watch(scheduler, "_write_bundle", lambda jobs: "bundled" if len(jobs) > 1 else "alone")
        self._watch(scheduler, "_split", lambda job, context: "split")
        self._watch(gather, "_load", lambda group: "read together" if len(group) > 1 else None)
        self._watch(joined, "_join", lambda *arguments: "joined")

    def force(self, shape):
        if shape == "alone":
            self.monkeypatch.setattr(scheduler, "PART_BYTES", 1)
            self.monkeypatch.setattr(scheduler, "_LEAST_TASK_COST", 1)
        if shape == "split":
            self.monkeypatch.setattr(scheduler, "SHARE_COST", 70_000)
            self.monkeypatch.setattr(spill, "PART_BYTES", 50_000)
            self.monkeypatch.setattr(spill, "BATCH_BYTES", 20_000)
        self.seen.clear()

    def _watch(self, module, name, describe):
        original = getattr(module, name)

        def watched(*arguments):
            self.seen.add(describe(*arguments))
            return original(*arguments)

        self.monkeypatch.setattr(module, name, watched)


@pytest.fixture
def shapes(monkeypatch):
    return Shapes(monkeypatch)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.csv")}


def listed(folder):
    """The manifest's files, without the digests, which depend on how a file was shared out."""
    (table,) = json.loads((folder / "manifest.json").read_text())["tables"]
    return [file | {"content": None} for file in table["files"]]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("shape", ["alone", "split"])
def test_each_shape_writes_the_files_that_the_plain_one_does(tmp_path, shapes, shape, layout):
    haulage.export(ROWS, tmp_path / "plain", format="csv", workers=1, **layout)
    assert "split" not in shapes.seen
    assert ({"bundled", "read together"} <= shapes.seen) == ("partition_by" in layout)
    shapes.force(shape)
    haulage.export(ROWS, tmp_path / "forced", format="csv", workers=1, **layout)
    assert shape in shapes.seen
    assert ("joined" in shapes.seen) == (shape == "split" and not {"max_rows", "files"} & layout.keys())
    assert contents(tmp_path / "forced") == contents(tmp_path / "plain")
    assert listed(tmp_path / "forced") == listed(tmp_path / "plain")
    assert duck(f"SELECT count(DISTINCT id), count(*) FROM '{tmp_path}/forced/**/*.csv'") == [(COUNT, COUNT)]


@pytest.mark.parametrize("layout", [{}, *LAYOUTS], ids=str)
@pytest.mark.parametrize("shape", ["bundled", "alone", "split"])
def test_each_shape_keeps_just_the_files_that_are_unchanged_and_undamaged(tmp_path, shapes, shape, layout):
    shapes.force(shape)
    out, options = tmp_path / "out", {"format": "csv", "workers": 1, **layout}
    files = haulage.export(ROWS, out, **options).files
    assert haulage.export(ROWS, out, update=True, **options).kept == files

    row = ROWS["k"].to_pylist().index(0)
    changed = ROWS.set_column(3, "unit", pa.array(["m"] * row + ["s"] + ["m"] * (COUNT - row - 1)))
    assert haulage.export(changed, out, update=True, **options).kept == files - 1
    haulage.export(changed, tmp_path / "fresh", **options)
    assert contents(out) == contents(tmp_path / "fresh")

    largest = max(out.rglob("*.csv"), key=lambda path: path.stat().st_size)
    largest.write_text(largest.read_text().replace(",m", ",x", 1))
    assert haulage.export(changed, out, update=True, allow_removal=True, **options).kept == files - 1
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_source_of_many_parts_is_joined_into_the_file_that_one_stream_makes(
    pg, tmp_path, shapes, monkeypatch
):
    pg.run("CREATE TABLE t AS SELECT generate_series(1, 20000) AS n; ANALYZE t")
    haulage.export(pg.url, tmp_path / "stream", format="csv", workers=1)
    assert "joined" not in shapes.seen
    monkeypatch.setattr("haulage.databases.postgres.split.PART_BYTES", 64 << 10)
    haulage.export(pg.url, tmp_path / "joined", format="csv", workers=1)
    assert "joined" in shapes.seen
    assert list(contents(tmp_path / "joined").values()) == [
        "n\n" + "".join(f"{n}\n" for n in range(1, 20001))
    ]
    assert listed(tmp_path / "joined") == listed(tmp_path / "stream")


def test_a_bundled_table_whose_type_must_widen_starts_again_alone(pg, tmp_path, shapes):
    for number in range(12):
        value = "'infinity'" if number == 4 else "'2020-01-01'"
        pg.run(f"CREATE TABLE t{number:02} AS SELECT {number} AS n, {value}::date AS day")
    result = haulage.export(pg.url, tmp_path / "out", workers=1)
    assert "bundled" in shapes.seen
    assert [table.name for table in result.tables] == [f"t{number:02}" for number in range(12)]
    for number, table in enumerate(result.tables):
        (row,) = pq.read_table(table.files[0]).to_pylist()
        assert (row["n"], str(row["day"])) == (number, "infinity" if number == 4 else "2020-01-01")


@pytest.mark.parametrize("layout", [{}, *LAYOUTS], ids=str)
def test_no_shape_leaves_spilled_rows_behind(tmp_path, shapes, monkeypatch, layout):
    with sqlite3.connect(tmp_path / "in.sqlite") as database:
        database.execute("CREATE TABLE t (id INTEGER, k INTEGER, n INTEGER, unit TEXT)")
        database.executemany(
            "INSERT INTO t VALUES (?, ?, ?, ?)", zip(*ROWS.to_pydict().values(), strict=True)
        )
    database.close()
    left, leave = [], Context.__exit__

    def look_then_leave(context, *failure):
        left.extend(path for path, _ in LocalStore(context.scratch).list() if "/" in path)
        return leave(context, *failure)

    monkeypatch.setattr(Context, "__exit__", look_then_leave)
    shapes.force("split")
    assert haulage.export(tmp_path / "in.sqlite", tmp_path / "out", workers=1, **layout).rows == COUNT
    assert left == []


@pytest.mark.parametrize("order_by", [None, "id"])
@pytest.mark.parametrize(
    ("sheet_by", "sheets"), [("doc.n + doc.m", ["19", "120"]), ("greatest(doc.n, doc.m)", ["10", "100"])]
)
def test_json_paths_mean_the_same_in_a_small_table_as_in_a_shuffled_one(
    pg, tmp_path, order_by, sheet_by, sheets
):
    pg.run(
        """CREATE TABLE t (id int, doc jsonb);
        INSERT INTO t VALUES (1, '{"n": 9, "m": 10}'), (2, '{"n": 100, "m": 20}')"""
    )
    haulage.export(pg.url, tmp_path / "out.xlsx", sheet_by=sheet_by, order_by=order_by)
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").sheetnames == sheets
