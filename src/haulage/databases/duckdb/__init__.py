"""DuckDB's database files, as a source and a target."""
