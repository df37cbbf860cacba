"""Documents: `make` turns rows into them, `sinks` store them, and `marklogic` is a source and a target."""
