"""Runs a job: opens each stream's source, and applies its steps."""
