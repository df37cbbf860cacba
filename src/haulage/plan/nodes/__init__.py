"""The nodes of a plan. Each is immutable, and knows its schema, its coverage and whether it repeats."""
