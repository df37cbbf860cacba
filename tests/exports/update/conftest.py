import pytest

from support.exports import Readings, place_for
from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401
from support.span_updates import run
from support.stores import bucket, s3  # noqa: F401


@pytest.fixture
def readings(tmp_path):
    return Readings(tmp_path / "plant.sqlite")


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path, monkeypatch):
    return place_for(request.param, tmp_path, monkeypatch)


@pytest.fixture
def disk(tmp_path):
    return place_for("disk", tmp_path, None)


@pytest.fixture
def lite(tmp_path):
    """An empty SQLite database."""
    source = Readings(tmp_path / "in.sqlite")
    run(source, "DROP TABLE readings; DROP TABLE sites")
    source.url = source.path
    return source


@pytest.fixture(params=["disk", "s3", "gs", "az"])
def any_place(request, tmp_path, monkeypatch):
    return place_for(request.param, tmp_path, monkeypatch)
