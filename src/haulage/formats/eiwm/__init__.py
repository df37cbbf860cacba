"""AVEVA's EIWM XML."""
