"""Runs a job: opens each stream's source, plans its steps, and picks a sink for each write or load."""
