"""Spreadsheets: second copies of a table's exported rows, for people to open."""

from haulage.errors import UsageError
from haulage.execution.partitioning.template import parse
from haulage.exports.writer.table import TableWrite
from haulage.job.scope import Spreadsheet
from haulage.job.write import Layout
from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import not_shown
from haulage.privacy.withheld import Withheld
from haulage.selection import ReadPlan
from haulage.sql.names import match_table
from haulage.sql.references import mentioned

_FORMATS = {"csv": "csv-excel", "xlsx": "xlsx"}


def spreadsheet(path: str, sheet: Spreadsheet, selected: ReadPlan) -> TableWrite:
    """Checks a spreadsheet's options, and returns the write that makes it."""
    format = _FORMATS.get(path.rpartition(".")[2].lower())
    if not format or "{" in path:
        raise UsageError(f"the spreadsheet {path!r} needs a plain path that ends in .csv or .xlsx")
    plan = exported_plan(sheet.table, selected)
    if sheet.columns:
        refuse_withheld(sheet.columns, plan, selected, f"the spreadsheet {path}")
    return TableWrite(
        second_reading(plan, sheet.columns, sheet.order_by), Layout(format=format), parse(path), ""
    )


def exported_plan(table: str, selected: ReadPlan) -> TablePlan:
    """The plan of an exported table, if it would give the same rows when it is read again."""
    plans = {plan.label: plan for plan in selected.tables}
    plan = plans[match_table(table, plans)]
    if plan.selection.limit is not None:
        raise UsageError(f"a second reading of {plan.label} might pick other rows; drop --limit")
    return plan


def second_reading(plan: TablePlan, columns: str | None, order_by: str | None = None) -> TablePlan:
    """A plan of the same rows with other columns. A * stands for the columns that the export has."""
    own = {"columns": columns, "excluded": not_shown(plan), "nest": False, "schema": {}} if columns else {}
    return plan.reselected(order_by=order_by or plan.selection.order_by, **own)


def refuse_withheld(columns: str, plan: TablePlan, selected: ReadPlan, user: str) -> None:
    """Refuses a second reading that shows a column which the export does not hold unchanged.

    `user` names the sidecar, for the message.
    """
    withheld, second = not_shown(plan), second_reading(plan, columns)
    if names := mentioned(columns.replace("*", " "), withheld):
        raise UsageError(f"{user} would show {plan.label}.{names[0]}, which is excluded")
    own = Withheld({plan.label: withheld} if withheld else {})
    for rules in (own, selected.withheld.with_masks(selected.tables)):
        rules.check_columns(second, user)
