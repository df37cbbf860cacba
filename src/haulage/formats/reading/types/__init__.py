"""The type that all of a column's values fit, and their conversion to it."""
