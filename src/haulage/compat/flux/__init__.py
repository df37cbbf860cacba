"""MarkLogic Flux's import-aggregate-json-files: its flags, translated into a load of documents."""
