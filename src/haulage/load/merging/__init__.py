"""Merges all staged tables in one transaction, and proves that it committed."""
