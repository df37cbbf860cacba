"""The sinks for documents: a table, a folder and MarkLogic."""
