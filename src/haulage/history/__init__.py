"""Runs of jobs: their records on disk, and how other processes watch and steer them."""
