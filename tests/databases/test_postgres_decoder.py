"""The block decoder must agree with a driver on any payload, wherever the blocks happen to end."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import haulage
from haulage.databases.postgres import wire
from haulage.databases.postgres.fields import PADDING, Block

from support.postgres import Database

TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=70)


def row_message(*fields):
    body = struct.pack(">H", len(fields)) + b"".join(struct.pack(">i", len(f)) + f for f in fields)
    return b"D" + struct.pack(">I", len(body) + 4) + body


def forged(columns):
    """Bytes that look like the very messages that carry them."""
    pieces = st.binary(max_size=9).map(lambda value: row_message(*[value] * columns))
    return st.lists(pieces | st.sampled_from([b"Z\0\0\0\5T", b"D\0\0\0", b"\0"]), max_size=6).map(b"".join)


COLUMNS = {
    "bytea": forged(8),
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "text": TEXT,
    "numeric(18,5)": st.decimals("-9999999999999.99999", "9999999999999.99999", places=5),
    "float8": st.floats(allow_nan=False),
    "timestamp": st.datetimes(),
    "text[]": st.lists(st.none() | TEXT, max_size=4),
    "uuid": st.uuids(),
}


@pytest.fixture(scope="module")
def database(postgres_server):
    made = Database(postgres_server)
    made.run(f"CREATE TABLE t ({', '.join(f'c{n} {kind}' for n, kind in enumerate(COLUMNS))})")
    yield made
    made.drop()


@given(
    rows=st.lists(st.tuples(*(st.none() | values for values in COLUMNS.values())), max_size=12),
    copies=st.sampled_from([1, 60]),
    block=st.integers(PADDING, 5000),
)
def test_rows_equal_the_drivers(database, rows, copies, block):
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute("TRUNCATE t")
        with cursor.copy("COPY t FROM STDIN") as copy:
            for row in rows * copies:
                copy.write_row(row)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_BLOCK_BYTES", "_LARGEST_BLOCK"):
            patch.setattr(wire, name, block * (copies // 6 + 1))
        read = haulage.read(database.url, table="t").read_all()
    assert [tuple(row.values()) for row in read.to_pylist()] == database.run("TABLE t")


@given(values=st.lists(forged(1), min_size=1, max_size=8), stale=st.binary(min_size=8, max_size=8))
def test_only_whole_real_rows_are_found_at_every_cut(values, stale):
    messages = [row_message(value) for value in values]
    stream, ends = b"".join(messages), np.cumsum([0, *map(len, messages)]).tolist()
    for cut in range(len(stream) + 1):
        for beyond in (stale, b"\0\0\1", b"\0\0\0\1"):  # what an earlier block left behind
            block = Block(np.frombuffer(stream[:cut] + beyond + bytes(PADDING), np.uint8))
            starts, used = wire.split_messages(block, cut, 1, {})
            assert [*starts.tolist(), used] == [end for end in ends if end <= cut]


def test_a_row_larger_than_any_block_and_notices_between_rows(pg):
    pg.run(
        "CREATE FUNCTION loud(n int) RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE INFO 'D'; RETURN n; END$$"
    )
    query = (
        "SELECT loud(n), repeat('D', CASE n WHEN 500 THEN 12000000 ELSE 3 END) FROM generate_series(1, 999) n"
    )
    rows = haulage.read(pg.url, query=query).read_all()
    assert rows["loud"].to_pylist() == list(range(1, 1000))
    assert sum(map(len, rows["repeat"].to_pylist())) == 12000000 + 998 * 3
