"""The fronts for other systems' users. Each folder translates one system's language into jobs.

A front's public functions are in its `api.py`, and its subcommand is in its `command.py`.
"""
