"""Brings an existing export up to date. `run.Update` is the way in.

An update of one span rests on two rules. A row lies in the span by its own time, or by that of the rows it belongs to.

- It removes no archived row outside the span. `splice` keeps them, and `removal` checks the written files.
- It changes none. `overwrites` ignores the source's version, and refuses where a key may have been reused.

The same files are written with and without --allow-removal. That option only turns off the refusal in `removal`.
"""
