"""Loads rows into a database: they are converted and staged in chunks, then merged in one transaction.

`loader` runs a load through its stages, each of which is a folder:

- `planning`: which table and column each value goes to. It uses `conditions` to restate the source's SQL.
- `staging`: converts the rows and sends them, by the strategy that `strategy` chooses for each table.
- `merging`: decides under the lock what the mode does to each row, writes, checks the counts and commits.
"""
