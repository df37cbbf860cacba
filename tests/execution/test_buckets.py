"""A bucket gives back just its rows, in the order in which they came, however the pages were cut."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from haulage.execution import buckets
from haulage.execution.buckets import BucketSpill, bucket_writer
from haulage.storage.local import LocalStore

SCHEMA = pa.schema({"id": pa.int64(), "turns": pa.string(), "same": pa.string()})
NUMBERS = np.array([2**64 - 1, 7, 0, 2**63, 3, 5], np.uint64)  # the last gets no rows


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.fixture(params=[(1, 200), (600, 1000), (1 << 15, 1 << 20)], ids=["cut", "mixed", "shared"])
def spilled(request, tmp_path, monkeypatch):
    """A spill of three files, one of them empty, and the rows that each bucket was given."""
    monkeypatch.setattr(buckets, "SMALL_PAGE", request.param[0])
    monkeypatch.setattr(buckets, "LARGE_PAGE", request.param[1])
    random, spills, start = np.random.default_rng(0), [], 0
    expected = {number: [] for number in NUMBERS.tolist()}
    for buffers in ([["a"], ["b", None]], [], [[None], ["a"]]):
        with bucket_writer(LocalStore(tmp_path), SCHEMA) as writer:
            for turns in buffers:
                rows = pa.table([range(start, start + 200), turns * (200 // len(turns)), ["x"] * 200], SCHEMA)
                places = random.choice(5, 200, p=[0.02, 0.7, 0.08, 0.1, 0.1])
                counts, _ = writer.add(rows, places, NUMBERS)
                assert counts.tolist() == [np.count_nonzero(places == place) for place in range(6)]
                for row, place in zip(rows.to_pylist(), places, strict=True):
                    expected[int(NUMBERS[place])].append(row)
                start += 200
        spills.append(writer.spill())
    return pickle.loads(pickle.dumps(BucketSpill.concatenate(spills))), expected


def test_each_bucket_has_its_rows_in_order(spilled):
    spill, expected = spilled
    for number, rows in expected.items():
        assert rows_of(spill.batches(number)) == rows
        assert rows_of(spill.narrowed(number, number).batches(number)) == rows
        assert spill.bucket(number).rows == len(rows)


def test_any_range_of_a_bucket_is_read_alone(spilled):
    spill, expected = spilled
    for number in (7, 3):
        bucket, rows = spill.bucket(number), expected[number]
        for start in range(0, len(rows), 13):
            for end in (start + 1, min(start + 40, len(rows)), len(rows)):
                assert rows_of(bucket.between(start, end).batches()) == rows[start:end]


def test_a_range_of_buckets_says_whose_each_row_is(spilled):
    spill, expected = spilled
    found = {3: [], 7: []}
    for batch, (numbers, counts) in spill.read(1, 7):
        for number, row in zip(numbers.repeat(counts.astype(int)).tolist(), batch.to_pylist(), strict=True):
            found[number].append(row)
    assert found == {3: expected[3], 7: expected[7]}


def test_only_a_column_with_one_value_in_every_buffer_can_be_left_out(spilled):
    spill, expected = spilled
    assert spill.constants == {"same": "x"}
    assert [row | spill.constants for row in rows_of(spill.without_constants().batches(7))] == expected[7]


def test_deleting_a_spill_leaves_no_file(spilled, tmp_path):
    spilled[0].delete()
    assert list(tmp_path.iterdir()) == []
