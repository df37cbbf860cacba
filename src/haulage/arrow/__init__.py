"""Whole Arrow columns at a time: as text, as JSON, as hashes and through SQL expressions."""
