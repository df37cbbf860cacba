"""Assigns each row to a partition, and each partition to a path."""
