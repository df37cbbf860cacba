"""The old home of `haulage.sql.clock`."""

from haulage.sql.clock import as_at, chance, volatile

__all__ = ["as_at", "chance", "volatile"]
