"""Brings an existing export up to date. `run.Update` is the way in.

An update of one span rests on one invariant. Without --allow-removal it removes no archived row but one that
lies inside the span, by its own time or by that of the rows it belongs to. `splice` keeps the others, and
`removal` checks the written files, and refuses the update if one of them would be lost all the same.
"""
