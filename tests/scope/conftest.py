from support.scopes import db, either_form, graph_servers, graphs, postgres, sqlite  # noqa: F401
