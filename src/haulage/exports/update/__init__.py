"""Brings an existing export up to date."""
