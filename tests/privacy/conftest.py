from support.scopes import db, either_form, postgres, sqlite  # noqa: F401
