from support.scopes import db, graph_servers, graphs, postgres, sqlite  # noqa: F401
