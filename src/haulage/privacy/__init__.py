"""Keeps the values of excluded and masked columns out of everything that a job writes."""
