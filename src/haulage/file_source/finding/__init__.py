"""Which files a source names, and which tables they make."""
