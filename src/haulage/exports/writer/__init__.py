"""Writes tables as files.

`table` plans a list of file jobs (`jobs`), and `scheduler` runs them. Rows that must be partitioned, ordered
or counted first are spilled by `shuffle` and read back by `gather`. `files` encodes them, `joined` makes one
file from the work of several workers, and `journal` checkpoints the finished ones.
"""
