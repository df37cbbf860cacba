"""Converts the rows of each table and sends them to the target, in chunks."""
