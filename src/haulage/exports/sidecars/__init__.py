"""Sidecars: an export's files that hold no table. They are its graph, indexes, documents, spreadsheets and schema."""
