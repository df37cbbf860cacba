"""What every store promises."""

import pickle
import random

import pytest

from haulage.storage import open_store

from support.stores import new_bucket

LARGE = random.Random(1).randbytes(1 << 20) * 11 + b"end"


@pytest.fixture(params=["disk", "s3", "gs", "az"])
def place(request, tmp_path, monkeypatch):
    """A store, and a way to see its files without Haulage."""
    monkeypatch.setenv("HAULAGE_PART_SIZE", "5MiB")
    if request.param == "disk":
        root = tmp_path / "a folder"
        return open_store(str(root)), lambda: {
            path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
        }
    bucket = new_bucket(request.param, monkeypatch)
    bucket.put("a folder too/neighbour", b"x")
    return open_store(f"{bucket.url}/a folder/"), lambda: bucket.files("a folder/")


def write(store, path, data):
    with store.create(path) as file:
        file.write(data)


def test_names_are_stored_as_they_are_written(place):
    store, seen = place
    names = ["k=in%2Fout/p.csv", "a b+c&d/é ü~(1)#.csv", "100%", "deep/er/still/x", "empty"]
    files = {name: b"" if name == "empty" else name.encode() for name in names}
    for name, data in files.items():
        write(store, name, data)
    assert seen() == files
    assert dict(store.list()) == {name: len(data) for name, data in files.items()}
    for name, data in files.items():
        with store.open(name) as file:
            assert file.read() == data
        assert store.url(name).endswith(f"/a folder/{name}")
        store.delete(name)
    assert seen() == {}


def test_a_folder_lists_only_what_is_below_it(place):
    store, _ = place
    for name in ("a/1", "a/b/2", "ab/3"):
        write(store, name, b"12")
    assert sorted(store.list("a")) == [("a/1", 2), ("a/b/2", 2)]
    assert list(store.list("none")) == list(store.list("a/1")) == []


def test_a_large_file_comes_back_whole_and_by_range(place):
    store, seen = place
    with store.create("large") as file:
        for start in range(0, len(LARGE), 3_000_001):
            file.write(memoryview(LARGE)[start : start + 3_000_001])
    assert seen() == {"large": LARGE}
    with store.open("large") as file:
        assert (file.seek(-3, 2), file.read(), file.read()) == (len(LARGE) - 3, b"end", b"")
        for start, length in [(5, 10), (9_000_000, 300_000), (0, 9_000_000), (len(LARGE) + 5, 1)]:
            file.seek(start)
            assert file.read(length) == LARGE[start : start + length]


@pytest.mark.parametrize("size", [10, 6 << 20])
def test_a_failed_write_leaves_no_file(place, size):
    store, seen = place
    with pytest.raises(KeyboardInterrupt), store.create("file") as file:
        file.write(LARGE[:size])
        raise KeyboardInterrupt
    assert seen() == {}


def test_a_missing_file(place):
    store, _ = place
    with pytest.raises(FileNotFoundError) as raised:
        store.open("nothing")
    assert str(raised.value.filename) == store.url("nothing")
    store.delete("nothing")


def test_a_store_works_after_pickling(place):
    store, seen = place
    write(store, "file", b"old")
    write(pickle.loads(pickle.dumps(store)), "file", b"new")
    assert seen() == {"file": b"new"}
