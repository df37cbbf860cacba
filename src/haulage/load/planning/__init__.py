"""Plans a load: which table and column each value goes to, what must be created, and what may be deleted."""
