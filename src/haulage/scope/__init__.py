"""Turns a scope and a span of time into one condition for each table, in the source's own SQL."""
