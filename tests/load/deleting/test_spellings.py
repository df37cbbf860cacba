"""A filter whose meaning a server's settings decide does not limit a delete in another server."""

import pytest

from haulage import HaulageError, import_

COLUMNS = {
    "postgres": "d date, at timestamptz, span interval, price money, code text, days daterange, id2 uuid, meta jsonb",
    "mariadb": "d date, at datetime, code varchar(20)",
}
DOUBTFUL = {
    "postgres": [
        "d >= '01/02/2024'",
        "d IN ('2024-03-01', '1.2.24')",
        "d >= DATE '01-02-2024'",
        "d + 1 > coalesce(NULL, '01/02/2024'::date)",
        "extract(year FROM d) >= extract(month FROM DATE '01/02/2024')",
        "d >= $$01/02/2024$$",
        "d >= E'01/02/2024'",
        "d = ANY ('{01/02/2024}')",
        "days = '[01/02/2024,01/03/2024)'",
        "at >= '2024-02-01 10:00 IST'",
        "at AT TIME ZONE 'IST' >= '2024-02-01'",
        "date_trunc('day', at, 'IST') >= '2024-02-01'",
        "code::date >= '2024-02-01'",
        "date(code) >= '2024-02-01'",
        "(meta ->> 'on')::date >= '2024-02-01'",
        "span > '-1 2:03:04'",
        "span > INTERVAL '-1 2:03:04'",
        "price > '$1,000'",
        "to_char(d, 'TMMonth') = 'March'",
    ],
    "mariadb": ["d >= '01/02/24'", "at >= '24-2-1'", "date_format(d, '%M') = 'March'"],
}
PLAIN = {
    "postgres": [
        "d >= '2024-02-01' AND code <> '01/02/2024'",
        "at + interval '1 day' >= '2024-02-01 10:00:00+05:30'",
        "date_trunc('month', at) = '2024-03-01'",
        "at::date = '2024-03-01' AND date(at) = DATE '2024-03-01'",
        "at AT TIME ZONE 'Europe/Paris' >= '2024-02-01'",
        "to_char(d, 'YYYY-MM HH24') = '2024-03 00'",
        "extract(month FROM d) = 3 AND coalesce(meta ->> 'k1', 'x1') = 'x1'",
        "d = ANY ('{2024-03-01}') AND (span IS NULL OR span > '2 hours')",
        "d >= to_date('01/02/2024', 'DD/MM/YYYY') OR id2 = '00000000-0000-0000-0000-000000000001'",
    ],
    "mariadb": [
        "d >= '2024-02-01' AND code <> '1/2/24'",
        "date_format(at, '%Y-%m') = '2024-03'",
        "date(at) > '2024-02-01' - INTERVAL 1 DAY",
    ],
}


@pytest.fixture(params=COLUMNS)
def pair(request, database):
    sql = f"CREATE TABLE t (id integer PRIMARY KEY, {COLUMNS[request.param]})"
    source, target = database(request.param, sql), database(request.param, sql)
    rows = "(1, '2024-01-15', '2024-01-15', '2024-01-15'), (2, '2024-03-01', '2024-03-01', '2024-03-01')"
    source.run(f"INSERT INTO t (id, d, at, code) VALUES {rows}")
    import_(source.url, target.url)
    return request.param, source, target


def test_a_doubtful_spelling_is_refused(pair):
    engine, source, target = pair
    for where in DOUBTFUL[engine]:
        with pytest.raises(HaulageError, match="server's settings.*--delete-within"):
            import_(source.url, target.url, mode="sync", where=f"id = 2 OR {where}")
            pytest.fail(where)
    assert len(target.rows("t", "id")) == 2


def test_a_plain_spelling_limits_the_delete(pair):
    engine, source, target = pair
    for where in PLAIN[engine]:
        target.run("INSERT INTO t (id, d, at, code) VALUES (3, '2024-03-01', '2024-03-01', 'x')")
        assert import_(source.url, target.url, mode="sync", where=where).deleted == 1, where
        assert target.rows("t", "id") == [(1,), (2,)]
