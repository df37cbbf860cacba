"""Damaged text gives each parser's result or a clear error. For a longer search: FUZZ_ROUNDS=5000 FUZZ_SEED=2.

Text that could name a store or a server is only translated, and never run.
"""

import os
import random
import re
import shutil
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pyarrow as pa
import pytest

import haulage
from haulage import pipelines as pipeline
from haulage.compat import aveva as gateway
from haulage.compat.asterixdb.api import copy_jobs
from haulage.compat.c3 import expressions
from haulage.compat.c3 import spec_file as batch

from support import ROOT

TABLE = pa.table(
    {"a": [1, None], "A": ["x", ".."], "j": ['{"k": [1]}', None], "l": [[1], []], "t": ["2024-01-02"] * 2}
)
ODD = [*"\"'`\\()[]{},.:;*-/%$#@é\0\n", "\\ud800", "9" * 30, "1e999", "--", "/*", "null", "0", "''", '""']
JSON = 'WITH {"format": "json"}'


def read(**options):
    return haulage.read(TABLE, workers=1, **options).read_all()


def export(option, text):
    """All the rows, or none."""
    shutil.rmtree("out", ignore_errors=True)
    try:
        haulage.export(TABLE, "out", workers=1, **{option: text})
    except haulage.HaulageError:
        assert not Path("out").exists()
        raise
    return haulage.verify("out", against=TABLE)


def exported(option):
    def check(text):
        result = export(option, text)
        assert (result.ok, result.rows) == (True, 2)

    return check


def copy_query(text):
    for source in ("t.jsonl", "t.sqlite"):
        with suppress(haulage.HaulageError):
            haulage.copy(f'COPY ({text}) q TO localfs PATH("out") {JSON}', source, overwrite=True, workers=1)


def gateway_expression(text):
    pin = f"<pin><metadata name='m' value={quoteattr(text)} /></pin>"
    read = "<read><file file='t.csv'><text /></file></read>"
    sort, write = "<sort key='{{ $[this.m] }}' />", "<write><file file='out.csv'><text /></file></write>"
    Path("job.xml").write_text(
        f"<pipeline><variable name='v' value='x' />{read}{pin}{sort}{write}</pipeline>"
    )
    assert haulage.run("job.xml", overwrite=True, workers=1).steps[0].rows == 2


def with_variables(text):
    quoted = "'" + text.replace("'", "''") + "'"
    variables = "variables: {v: x, n: 2, s: {default: a + 1, type: sql}}"
    for job in (
        "read: {source: %s}\nwrite: o",
        "read: {source: t.db, where: %s}\nwrite: o",
        "read: t\nwrite: {dest: o, path: %s}",
    ):
        with suppress(haulage.HaulageError):
            pipeline.translate(f"{variables}\n{job % quoted}".encode(), "job.yaml", {"v": "'}{\\@;"})


def example(pattern):
    return [path.read_text() for path in sorted((ROOT / "examples").glob(pattern))]


# Each parser, how many rounds are quick, and sound texts to damage.
PARSERS = {
    "COPY": (lambda text: copy_jobs(text, "t.sqlite"), 300, [
        *example("copy/*.sqlpp"),
        'COPY t TO localfs PATH("o", to_string(p) || "x") OVER (PARTITION BY t.a + 1 p ORDER BY t DESC) '
        f'TYPE({{a: [int]}}) {JSON}',
        'COPY INTO t AS (a int NOT UNKNOWN) FROM localfs PATH("o/{y:int}") WITH {"format": "csv", "header": true}',
    ]),
    "SQL++": (copy_query, 40, [
        'SELECT VALUE {"n": d, "o": [x.l[0], "s"]} FROM t x LET d = x.a * 2 '
        'WHERE x.t LIKE "2%" AND d IN [2] ORDER BY d LIMIT 2',
        "SELECT x.a, count(*) n FROM t x LEFT UNNEST x.l i JOIN t y ON y.a = to_bigint(i) GROUP BY x.a HAVING count(*) > 0",
        'WITH w AS (SELECT * FROM t) SELECT CASE WHEN a IS MISSING THEN -1 ELSE a / 2 END c FROM w '
        'UNION ALL SELECT get_year(t) FROM t',
    ]),
    "batch filter": (lambda text: read(filter=expressions.condition(text)), 150, [
        "!(j.k[0] >= -1.5) && intersects(l.(x == null), ['p', 2]) ? trim(t) + 'x' == A : exists(a)",
        "dateTime(t) > '2024-01-01' || a % 2 == 1",
    ]),
    "batch order": (lambda text: read(order_by=expressions.ordering(text)), 60, ["descending(j.k[0]), a + 1, t"]),
    "batch spec": (
        lambda text: batch.translate(text.encode(), "spec.json", {"database": "farm.sqlite"}), 150,
        example("turbines/export-*.json"),
    ),
    "gateway expression": (gateway_expression, 60, [
        "x{{ if @a equals 1 or not $v.inList(['x', 2.5]) then @[t].substring(1, 4).padNumbers(9) else $[index] }}",
        "{{ '-'.join(@t.left(2), maxValue(@a, 3)).map('x', 'y', 'z') /* c */ }}{{ $v.toUpper }}",
    ]),
    "gateway XML": (lambda text: gateway.translate(text.encode(), "job.xml", {}), 150, example("pipelines/gateway/*.xml")),
    "YAML": (lambda text: pipeline.translate(text.encode(), "job.yaml", {}), 150, example("**/*.yaml")),
    "variables": (with_variables, 100, [
        "a = ${v} AND \"${v}\" LIKE 'x${n}%' OR ${s} > t_${n} -- $${", "{a || ${v}:%Y}/{{${v}}}.csv",
        "Server=${v};PWD=${v};", "postgresql://me:${v}@${v}/db?x=${n}",
    ]),
    "--columns": (exported("columns"), 30, ['a, "A" AS b, j.k, "l.0", a + 1 AS c', "* EXCLUDE (a), [t] AS u"]),
    "--order-by": (exported("order_by"), 30, ['a DESC NULLS FIRST, j.k, lower("A")']),
    "--partition-by": (exported("partition_by"), 30, ["a, lower(t) AS u"]),
    "--path": (exported("path"), 30, ["x/{l}/{t::DATE:%Y/%m}-{a + 1}{{.csv", "{t:2024-*}/{j.k}"]),
}  # fmt: skip


@pytest.fixture(autouse=True)
def datasets(examples):
    for file in ("t.jsonl", "t.csv"):
        haulage.export(TABLE, file, columns="a, j, l, t")
    haulage.import_("t.jsonl", "t.sqlite")


def damaged(seeds, chance):
    seeds = [re.findall(r"\w+|\s+|.", seed) for seed in seeds]
    words = [word for seed in seeds for word in seed]
    while True:
        text = list(chance.choice(seeds))
        for _ in range(chance.randint(1, 2)):
            place, added = chance.randrange(len(text) + 1), chance.choice([words, words, ODD])
            text[place : place + chance.choice([0, 1, 1, 2, 5])] = chance.choices(
                added, k=chance.choice([0, 1, 1, 2])
            )
        yield "".join(text)


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_text_gives_a_result_or_a_clear_error(name):
    parser, rounds, seeds = PARSERS[name]
    texts, faults = damaged(seeds, random.Random(os.environ.get("FUZZ_SEED", "1"))), {}
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", rounds))):
        try:
            parser(text := next(texts))
        except haulage.HaulageError:
            pass
        except Exception as error:
            faults.setdefault(repr(error)[:60], text)
    assert not faults


def doubling(line):
    return "".join(line.format(number + 1, number) for number in range(40))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("--order-by", "a, j.k,--b", "must give one value"),
        ("--order-by", "*", "must give one value"),
        ("--columns", "/* " * 50_000, "cannot evaluate"),
        ("--columns", "a" + " " * 200_000 + "+", "cannot evaluate"),
        ("COPY", "COPY (" + "/* " * 50_000, "column 7: expected"),
        ("COPY", f"COPY (SELECT a FROM t {'JOIN t ' * 40}) q TO localfs PATH() {JSON}", "line 1"),
        ("COPY", f"COPY (SELECT v40 FROM t LET v0 = a{doubling(', v{0} = v{1} + v{1}')}) q TO localfs PATH() {JSON}",
         "too involved"),
        ("YAML", "variables:\n v0: a\n" + doubling(" v{0}: ${{v{1}}}${{v{1}}}\n"), "line 24: with its variables"),
        ("gateway XML", "<pipeline><variable name='v0' value='a'/>"
         + doubling("<variable name='v{0}' value='{{{{$v{1}}}}}{{{{$v{1}}}}}'/>") + "</pipeline>", "too involved"),
    ],
    ids=range(9),
)  # fmt: skip
def test_what_once_crashed_or_never_ended(name, text, message):
    with pytest.raises(haulage.HaulageError, match=message):
        PARSERS[name][0](text)


def test_a_result_may_have_the_name_of_a_path():
    assert read(columns='"A" "l.0"').to_pydict() == {"l.0": ["x", ".."]}
