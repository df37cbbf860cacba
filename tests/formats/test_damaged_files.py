"""However a file is damaged, it is read or refused in Haulage's own words."""

import io
import random
import zipfile
from contextlib import suppress

import pytest

import haulage
from haulage.errors import HaulageError

from support.files import put, read_table

ROUNDS = 40
ROWS = [{"id": n, "name": f'é "{n}",\n', "price": n / 4, "tags": [n]} for n in range(12)]
INTRUDERS = [b"", b"\0", b"\xff", b'"', b"\\", b"\r", b"\n", b"<", b">", b"&", b"]", b"{", b",", b"9" * 30]


def damaged(data, chance):
    start = chance.randrange(len(data))
    return data[:start] + chance.choice(INTRUDERS) + data[start + chance.choice([0, 1, 1, 9, len(data)]) :]


def with_a_damaged_member(data, chance):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
        victim = chance.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), chance) if name == victim else old.read(name))
    return packed.getvalue()


@pytest.mark.parametrize("extension", ["csv", "json", "jsonl", "xml", "xlsx", "parquet", "csv.gz"])
def test_a_damaged_file_never_crashes_its_reader(tmp_path, extension):
    haulage.export(ROWS, sound := tmp_path / f"sound.{extension}")
    assert len(read_table(sound)) == len(ROWS)
    chance = random.Random(extension)
    for _ in range(ROUNDS):
        damage = chance.choice([damaged, with_a_damaged_member]) if extension == "xlsx" else damaged
        path = put(tmp_path, {f"t.{extension}": damage(sound.read_bytes(), chance)})
        with suppress(HaulageError):
            read_table(path, input_format=chance.choice([None, extension.removesuffix(".gz")]))
