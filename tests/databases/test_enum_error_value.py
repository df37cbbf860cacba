"""The error value of a MySQL ENUM is not taken for the label ''."""

import pytest

import haulage
from haulage import HaulageError

from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401


@pytest.mark.parametrize("charset", ["utf8mb4", "latin1", "ascii", "sjis", "utf16", "binary"])
def test_it_is_refused_beside_an_empty_label(maria, tmp_path, charset):  # noqa: F811
    maria.run(f"CREATE TABLE t (id int PRIMARY KEY, e enum('', 'x') CHARACTER SET {charset})")
    maria.run("INSERT INTO t VALUES (1, ''), (2, 'x'), (3, NULL)")
    assert haulage.read(maria.url).read_all()["e"].to_pylist() == ["", "x", None]
    maria.run("INSERT IGNORE INTO t VALUES (4, 'bad')")
    with pytest.raises(HaulageError, match="column e holds the error value"):
        haulage.export(maria.url, tmp_path / "x")
    numbers = haulage.read(maria.url, query="SELECT e + 0 AS n FROM t ORDER BY id").read_all()
    assert numbers["n"].to_pylist() == [1, 2, None, 0]
