"""Reads SQL, as tokens or as a tree. Nothing else in Haulage searches or rewrites the text of SQL."""

from haulage.sql.expr import Expr

__all__ = ["Expr"]
