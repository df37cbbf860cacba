"""Reads exports as a source."""
