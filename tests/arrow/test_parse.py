"""`parse` undoes `to_text`, takes the usual other spellings, and changes no value."""

import datetime as dt
import random
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from haulage.arrow.parse import Unparsable, parse, parse_each, parse_json
from haulage.arrow.text import to_json, to_text
from haulage.schema import JSON, SCALAR_TYPES, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID

MONEY = pa.decimal128(5, 2)
TEXTS = ["", " ", "null", 'a "b"', "a\\", "\\u0041", "line\r\nbreak", "\x00\x1f", "é😀", "NaN", None]


def samples(kind):
    rng = np.random.default_rng(1)
    missing = rng.random(200) < 0.2
    if kind == TEXT:
        return pa.array(TEXTS)
    if kind == JSON:
        return pa.array(['{"a": 1.000000000000000000001}', '"x"', "[]", None], JSON)
    if kind == UUID:
        return pa.array([uuid.UUID(int=1).bytes, None, b"\xff" * 16], UUID)
    if kind == pa.binary():
        return pa.array([b"", None, b"\x00\xff", b"\\x"])
    if kind == pa.bool_():
        return pa.array([True, None, False])
    if pa.types.is_decimal(kind):
        draw = random.Random(1).randrange
        digits = [10**kind.precision - 1, 0, 1, *(draw(10 ** draw(kind.precision + 1)) for _ in range(50))]
        return pa.array([None, *(Decimal(f"{s}{n}e-{kind.scale}") for n in digits for s in "+-")], kind)
    bounds = {pa.date32(): 700_000, TIMESTAMP: 6 * 10**16, TIMESTAMPTZ: 6 * 10**16}  # back to the year 70
    high = bounds.get(kind, 2 ** (kind.bit_width - 1) - 1)
    low = -high
    if pa.types.is_time(kind):
        low, high = 0, 86_400 * (10**6 if kind == TIME else 10**9)
    return pa.array(rng.integers(low, high, 200, f"i{kind.byte_width}"), mask=missing).view(kind)


DECIMALS = [MONEY, pa.decimal128(38, 0), pa.decimal128(38, 38), pa.decimal128(38, 9), pa.decimal256(76, 40)]


@pytest.mark.parametrize("kind", [*SCALAR_TYPES.values(), *DECIMALS], ids=str)
def test_every_scalar_type_reads_back_from_text_and_json(kind):
    values = samples(kind)[1:]
    for back in (parse(to_text(values), kind), parse_json(to_json(values), kind)):
        back.validate(full=True)
        assert back.type == kind
        assert to_text(back) == to_text(values)
    assert parse(pa.array([], TEXT), kind).type == kind


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([[1, None], None, []], pa.list_(pa.int64())),
        ([TEXTS, None], pa.list_(TEXT)),
        ([[[float("inf")], None, []]], pa.list_(pa.list_(pa.float64()))),
        (
            [{"a": None, 'b"': b"\x01"}, None, {"a": Decimal("1.50")}],
            pa.struct({"a": MONEY, 'b"': pa.binary()}),
        ),
        ([[(1, "a"), (1, None)], None, []], pa.map_(pa.int32(), TEXT)),
        ([[{"at": dt.datetime(2020, 1, 2)}, None]], pa.list_(pa.struct({"at": TIMESTAMP}))),
    ],
)
def test_nested_values_read_back(values, kind):
    array = pa.array(values, kind)
    back = parse(to_text(array), kind)
    back.validate(full=True)
    assert back == array


@pytest.mark.parametrize(
    ("kind", "spellings", "value"),
    [
        (pa.bool_(), ["t", "TRUE", "Yes", " y ", "1"], True),
        (pa.bool_(), ["f", "False", "NO", "0"], False),
        (pa.int16(), ["120", "+120", "120.0", "120.", "1.2e2", " 0120 "], 120),
        (pa.uint8(), ["-0", "0.000", ".0", "0e5"], 0),
        (MONEY, ["-0.5", "-.5", "-0.500000", "-5E-1", "-0.5" + "0" * 60], Decimal("-0.50")),
        (pa.float64(), ["0.1", "0.10000000000000001", "1.000000000000000056e-01", " +.1"], 0.1),
        (pa.date32(), ["2020-01-02", "2020-01-02 00:00:00"], dt.date(2020, 1, 2)),
        (TIME, ["01:02", "1:02:00", "01:02:00.000000000"], dt.time(1, 2)),
        (
            TIMESTAMP,
            ["2020-01-02", "2020-01-02 00:00", "2020-01-02T00:00:00.0000000"],
            dt.datetime(2020, 1, 2),
        ),
        (
            TIMESTAMPTZ,
            ["2031-07-01T09:00+05:30", "2031-07-01 03:30:00 UTC", "2031-07-01 04:30:00 +0100"],
            dt.datetime(2031, 7, 1, 3, 30, tzinfo=dt.UTC),
        ),
        (UUID, ["A" * 32, "{AAAAAAAA-AAAA-AAAA-AAAA-AAAAAAAAAAAA}"], uuid.UUID("a" * 32)),
    ],
)
def test_other_spellings(kind, spellings, value):
    assert parse(pa.array(spellings), kind).to_pylist() == [value] * len(spellings)
    assert [parse(pa.array([one]), kind)[0].as_py() for one in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.int8(), "3", ["three", "128", "1.5", "0x10", "", "1e9999", "１"]),
        (pa.uint64(), "3", ["-1", str(2**64)]),
        (MONEY, "1", ["1.505", "1000", str(2**128), "1e-50", "NaN", "0." + "0" * 40 + "1"]),
        (pa.decimal128(38, 20), "1", ["9" * 19, "4" + "0" * 30]),
        (pa.float64(), "1", ["9007199254740993", "1e400", "1e-400", "0.12345678901234567890123", "nan(1)"]),
        (pa.float32(), "0.1", ["16777217", "1e39", "3.141592653589793"]),
        (pa.bool_(), "true", ["2", "maybe"]),
        (pa.date32(), "2020-02-29", ["2021-02-29", "01/02/2020", "2020-01-01 00:00:01", "infinity"]),
        (TIME, "23:59:59", ["24:00:00", "01:02:03.0000001", "01:02:03+01", "12"]),
        (TIMESTAMP, "2020-01-01", ["2020-01-01T00:00:00Z", "2020-01-01T00:00:00.0000001"]),
        (TIMESTAMPTZ, "2020-01-01T00:00Z", ["2020-01-01T00:00:00"]),
        (pa.timestamp("ns"), "2020-01-01", ["2300-01-01"]),
        (UUID, "a" * 32, ["a" * 31, "g" * 32, "a" * 36, "-" * 36]),
        (pa.binary(), "\\x00", ["00", "\\x0", "\\xzz"]),
        (JSON, "1", ["", "{", "1 2", "NaN"]),
        (pa.list_(pa.int8()), "[1]", ["[300]", "{}", "["]),
        (pa.struct({"a": TEXT}), "{}", ['{"b":1}']),
    ],
)
def test_what_does_not_fit_is_singled_out(kind, good, bad):
    values, mask = parse_each(pa.array([good, None, *bad, good]), kind)
    assert mask.tolist() == [False, False, *[True] * len(bad), False]
    assert values.is_valid().to_pylist() == [True, False, *[False] * len(bad), True]
    for value in bad:
        with pytest.raises(Unparsable) as raised:
            parse(pa.array([good, value]), kind)
        assert raised.value.position == 1
