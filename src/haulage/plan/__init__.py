"""Says which rows a job reads and what it does to them, as a plan of immutable nodes, and runs that plan.

`planner` and `steps` build the `nodes`, `executor` runs them, and `table_plan` is what the sinks see.
"""
