"""The rows that `sync` and `replace` may delete: only those that the input could have held."""

from haulage.coverage import Coverage
from haulage.databases.target import Target
from haulage.engine.load.plan import Plan
from haulage.engine.load.portable import portable_condition
from haulage.errors import DataError, HaulageError
from haulage.job.load import Load
from haulage.values.sql_text import all_of, mentioned, requoted

EVERYTHING = "1 = 1"


def deletable(coverage: Coverage, plan: Plan, load: Load, target: Target) -> str | None:
    """A condition on the target's table, or None if nothing may be deleted."""
    if coverage.is_incomplete:
        raise DataError(
            f"--mode {load.mode} would delete rows of {plan.table.label} that the source still has: "
            f"{coverage.unknown}. Use --mode upsert"
        )
    if plan.is_new or (coverage.is_borrowed and not load.delete_within):
        return None
    if load.delete_within:
        return all_of(load.delete_within)
    if coverage.unknown:
        raise _refusal(plan, load, coverage.unknown)
    if target.has_heirs(plan.table):
        raise _refusal(plan, load, "other tables inherit from it")
    request = plan.request
    changed = [old for old, new in zip(request.given.names, request.named.names, strict=True) if old != new]
    changed += [name.rpartition(".")[2] for name in (*load.set, *load.rename)]  # a subquery sees other tables
    conditions = []
    for condition in coverage.conditions:
        sql, dialect = condition.sql, condition.dialect
        if touched := mentioned(sql, [*changed, *request.constants]):
            raise _refusal(plan, load, f"its rows were chosen by {touched[0]}, which this load changes")
        restated = sql if dialect == target.dialect else portable_condition(sql, dialect, plan.table, target)
        if not restated:
            raise _refusal(
                plan, load, f"its rows were chosen by {sql}, which may mean other rows in the target"
            )
        # SQLite would take a "name" that the table lacks for a string.
        conditions.append(requoted(restated, "`") if target.dialect == "sqlite" else restated)
    for field in plan.fields:  # with --set owner=9, the input says nothing of other owners' rows
        if field.constant is not None:
            value = (
                "IS NULL"
                if field.constant.null_count
                else f"= {target.constant(field.constant, field.slot.column)}"
            )
            conditions.append(f"{target.quote(field.name)} {value}")
    return all_of(*conditions) or EVERYTHING


def unless(condition: str | None) -> str:
    """Unlike NOT, this holds where the condition is NULL."""
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END = 0" if condition else EVERYTHING


def _refusal(plan: Plan, load: Load, cause: str) -> HaulageError:
    return HaulageError(
        f"--mode {load.mode} cannot tell which rows of {plan.table.label} the input stands for: {cause}. "
        "State them with --delete-within, or use --mode upsert"
    )
