"""Fronts that translate other languages into the job description."""
