"""Exports: choosing what goes in, describing it, publishing it whole, and checking it."""
