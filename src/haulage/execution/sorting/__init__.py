"""More rows than memory holds: setting them aside, ordering them and finding repeats."""
