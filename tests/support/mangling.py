"""Makes an export's manifest hostile, one seeded change at a time, and puts it before every command that reads one."""

import copy
import hashlib
import json
import shutil
from pathlib import Path

import haulage

SCHEMA = """
CREATE TABLE sites (id int PRIMARY KEY, name text DEFAULT 'x' UNIQUE CHECK (name <> ''));
CREATE TABLE logs (id int PRIMARY KEY, site int REFERENCES sites, at timestamp, v numeric(6, 2));
CREATE INDEX by_time ON logs (at DESC, (id + 1)) WHERE v > 0;
INSERT INTO sites VALUES (1, 'a'), (2, 'b');
INSERT INTO logs VALUES (1, 1, '2020-01-01 00:00:00', 1.5), (2, 1, '2021-01-01 00:00:00', 2),
                        (3, 2, '2020-01-01 00:00:00', 3);
"""
JOB = {
    "scope": "sites: id = 1",
    "time_column": "at",
    "until": "2030",
    "rules": {"logs": {"order_by": "at", "where": "site = 1"}},
    "layouts": {"logs": {"path": "logs/{site}/{at:%Y}.csv"}},
    "indexes": True,
}
VALUES = [
    *(
        None,
        True,
        False,
        0,
        -1,
        2,
        1 << 63,
        1 << 70,
        1.5,
        [],
        {},
        [[]],
        [None],
        [""],
        ["id", "id"],
        ["none"],
        {"a": 1},
    ),
    *(
        "",
        " ",
        "\0",
        "\x1b[2J",
        "é" * 300,
        "{",
        "{id}",
        "{id:%",
        "..",
        "*",
        "'",
        '"',
        "(",
        "1) OR (1",
        "a, b",
        "9999",
    ),
    *("text", "json", "uuid", "date", "decimal(99,1)", "decimal(5,9)", {"list": "text"}, {"struct": {}}),
    *(
        "literal",
        "view",
        "query",
        "mysql",
        "tsql",
        "parquet",
        "jsonl",
        "xlsx",
        "xml",
        "gzip",
        "graph",
        "document",
    ),
]
KEYS = """
    where query columns filter order_by limit excluded exclude tables nest schema required since until spans run nodes
    hidden pinned inferred form near generated identity collation namespace kind traits restorable partition first last
    format compression delimiter path partition_by files owned stepped time_columns types prefixes unique include method
""".split()  # noqa: SIM905


def mangled(manifest, chance):
    """A copy in which a value is replaced, perhaps by another of its own, or a key is added or removed."""
    manifest = copy.deepcopy(manifest)
    places = list(_places(manifest))
    for node, name in chance.sample(places, chance.choice([1, 1, 2])):
        other, key = chance.choice(places)
        if not (_has(node, name) and _has(other, key)):
            continue
        value = copy.deepcopy(other[key] if chance.random() < 0.25 else chance.choice(VALUES))
        match chance.randrange(6):
            case 0:
                del node[name]
            case 1 | 2 if isinstance(node, dict):
                node[chance.choice(KEYS)] = value
            case 1:
                node.append(copy.deepcopy(node[name]))
            case _:
                node[name] = value
    return manifest


def seal(folder, manifest):
    """Writes it with a checksum that agrees, as a forger would."""
    text = json.dumps(manifest).encode()
    (folder / "manifest.json").write_bytes(text)
    lines = (folder / "SHA256SUMS").read_text().splitlines()
    own = f"{hashlib.sha256(text).hexdigest()}  manifest.json"
    (folder / "SHA256SUMS").write_text(
        "".join(f"{own if line[66:] == own[66:] else line}\n" for line in lines)
    )


def commands(out, source, target, job):
    """Each command by name. `target` makes an empty database."""

    def beside(name, copied=False):
        shutil.rmtree(place := Path(out).with_name(name), ignore_errors=True)
        return shutil.copytree(out, place) if copied else place

    span = {"since": "2020-06"} if "until" in job else {}
    return {
        "verify": lambda: haulage.verify(out, workers=1),
        "against": lambda: haulage.verify(out, against=source, workers=1),
        "loaded": lambda: haulage.verify(out, loaded=source, workers=1),
        "inspect": lambda: haulage.inspect(out, workers=1),
        "import": lambda: haulage.import_(out, target(), mode="sync", workers=1),
        "export": lambda: haulage.export(out, beside("copy"), workers=1),
        "again": lambda: haulage.export(source, out, workers=1, **job),
        "update": lambda: haulage.export(source, beside("old", True), update=True, workers=1, **job, **span),
    }


def _places(node):
    for name in list(node) if isinstance(node, dict) else range(len(node)):
        if name not in (
            "sha256",
            "bytes",
        ):  # a change to these is plain damage, and ends every command at once
            yield node, name
        if isinstance(node[name], dict | list):
            yield from _places(node[name])


def _has(node, name):
    return name in node if isinstance(node, dict) else name < len(node)
