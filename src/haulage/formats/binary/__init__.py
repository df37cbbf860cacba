"""A file of raw bytes for each row."""
