"""Orders more rows than memory holds, and finds those that share a key."""
