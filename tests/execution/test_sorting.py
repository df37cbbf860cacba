"""The sort in memory, and the external sort."""

import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haulage.execution.sorting import sort
from haulage.execution.sorting.ordering import Ordering
from haulage.schema import Column, Table
from haulage.storage.local import LocalStore


@given(
    st.lists(
        st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3) | st.integers(2**62, 2**62 + 3), min_size=1
    ),
    st.booleans(),
)
def test_integers_of_any_range_sort_stably(numbers, descending):
    rows = pa.table({"n": pa.array(numbers, pa.int64())})
    ordering = Ordering("n DESC" if descending else "n", Table("t", (Column("n", pa.int64()),)))
    expected = sorted(range(len(numbers)), key=numbers.__getitem__, reverse=descending)
    assert ordering.positions(rows).to_pylist() == expected


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("long", "size"), [(8, 5000), (1, 40_000)])
def test_a_sorts_memory_is_flat_when_it_brings_the_long_values_together(tmp_path, long, size, nested):
    texts = ["x" * size] * long + [""] * (200 - long)
    load = pa.record_batch({"n": range(200), "text": [[{"a": text}] for text in texts] if nested else texts})
    table = Table("t", tuple(Column(field.name, field.type) for field in load.schema))
    sorter = sort.Sorter(Ordering("n", table), LocalStore(tmp_path), 100_000)
    runs = [run for _ in range(20) for run in sorter.runs([load])]
    tracemalloc.start()  # which sees the pages that are read, and not Arrow's copies
    try:
        found = [n for rows in sorter.merged(runs).batches() for n in rows["n"].to_pylist()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == [n for n in range(200) for _ in range(20)]
    assert peak < 500_000  # all long values together are 800,000 bytes
