import pytest

from support.exports import Readings, place_for
from support.stores import bucket, s3  # noqa: F401


@pytest.fixture
def readings(tmp_path):
    return Readings(tmp_path / "plant.sqlite")


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path, monkeypatch):
    return place_for(request.param, tmp_path, monkeypatch)


@pytest.fixture(params=["disk", "s3", "gs", "az"])
def any_place(request, tmp_path, monkeypatch):
    return place_for(request.param, tmp_path, monkeypatch)
