"""A digest decides whether a file is kept, so it must see every change and nothing else."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haulage.arrow.digest import OrderedDigest

TEXT = st.text("ab", max_size=2)
NUMBER = st.integers(0, 1)
KINDS = [
    (pa.string(), TEXT),
    (pa.json_(), TEXT),
    (pa.bool_(), st.booleans()),
    (pa.float64(), st.sampled_from([0.0, -0.0, float("nan")])),
    (pa.decimal128(30, 0), NUMBER),
    (pa.list_(pa.string()), st.lists(st.none() | TEXT, max_size=2)),
    (pa.map_(pa.string(), pa.int8()), st.lists(st.tuples(TEXT, st.none() | NUMBER), max_size=2)),
    (
        pa.struct({"a": pa.int8(), "b": pa.int8()}),
        st.fixed_dictionaries(dict.fromkeys("ab", st.none() | NUMBER)),
    ),
]


def digest(array, cut=0):
    result, rows = OrderedDigest(b""), pa.table([array], ["c"])
    result.add(rows.slice(0, cut))
    result.add(rows.slice(min(cut, len(rows))))
    return result.text()


@pytest.mark.parametrize(("kind", "values"), KINDS, ids=[str(kind) for kind, _ in KINDS])
@given(data=st.data())
def test_digests_agree_exactly_when_rows_do(kind, values, data):
    columns = data.draw(st.lists(st.lists(st.none() | values, max_size=3), min_size=2, max_size=8))
    digests = {
        (repr(pa.array(c, kind).to_pylist()), digest(pa.array(c, kind), cut))
        for c in columns
        for cut in (0, 1, 2)
    }
    assert len(digests) == len({rows for rows, _ in digests}) == len({text for _, text in digests})


def test_what_lies_under_a_null_does_not_count():
    def null_over(number):
        return pa.Array.from_buffers(pa.int8(), 2, [pa.py_buffer(b"\x01"), pa.py_buffer(bytes([7, number]))])

    assert digest(null_over(1)) == digest(null_over(2))
