import pytest

from support.mariadb import mariadb_server, new_mariadb  # noqa: F401
from support.targets import Mariadb, Postgres, Sqlite

ENGINES = {"postgres": Postgres, "mariadb": Mariadb, "sqlite": Sqlite}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def emptied_postgres(new_postgres):
    return new_postgres


@pytest.fixture
def database(request):
    """Call it with an engine's name, and any SQL to run first, for each new database."""

    def make(engine, sql=None):
        made = ENGINES[engine](request)
        if sql:
            made.run(sql)
        return made

    return make


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param
