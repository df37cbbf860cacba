"""Compares two bags of rows by content, in bounded memory, and names the rows that differ."""
