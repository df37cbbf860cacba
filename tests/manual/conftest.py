from support.mariadb import mariadb_server, new_mariadb  # noqa: F401
