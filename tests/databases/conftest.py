import pytest

from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401


@pytest.fixture
def csv(tmp_path):
    def write(*lines):
        (tmp_path / "items.csv").write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / "items.csv"

    return write
