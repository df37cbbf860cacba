"""Exports and plain files: writing, describing, publishing and updating them, and reading an export back."""
