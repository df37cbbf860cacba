"""A second copy of a table's exported rows, for people to open in a spreadsheet."""

from haulage.errors import UsageError
from haulage.execution.partitioning.template import parse
from haulage.exports.writer.table import TableWrite
from haulage.job.scope import Spreadsheet
from haulage.job.write import Layout
from haulage.plan.table_plan import TablePlan
from haulage.privacy.withheld import Withheld, not_shown
from haulage.schema import match_table
from haulage.selection import ReadPlan
from haulage.sql.references import mentioned

_FORMATS = {"csv": "csv-excel", "xlsx": "xlsx"}


def spreadsheet(path: str, sheet: Spreadsheet, selected: ReadPlan) -> TableWrite:
    format = _FORMATS.get(path.rpartition(".")[2].lower())
    if not format or "{" in path:
        raise UsageError(f"the spreadsheet {path!r} needs a plain path that ends in .csv or .xlsx")
    feed = exported_feed(sheet.table, selected)
    if sheet.columns:
        refuse_withheld(sheet.columns, feed, selected, f"the spreadsheet {path}")
    return TableWrite(reshaped(feed, sheet.columns, sheet.order_by), Layout(format=format), parse(path), "")


def exported_feed(table: str, selected: ReadPlan) -> TablePlan:
    feeds = {feed.label: feed for feed in selected.tables}
    feed = feeds[match_table(table, feeds)]
    if feed.selection.limit is not None:
        raise UsageError(f"a second reading of {feed.label} might pick other rows; drop --limit")
    return feed


def reshaped(feed: TablePlan, columns: str | None, order_by: str | None = None) -> TablePlan:
    """The same rows. A * stands for the columns that the export has."""
    own = {"columns": columns, "excluded": not_shown(feed), "nest": False, "schema": {}} if columns else {}
    return feed.reselected(order_by=order_by or feed.selection.order_by, **own)


def refuse_withheld(columns: str, feed: TablePlan, selected: ReadPlan, user: str) -> None:
    """A second reading of a table may show only the columns that the export holds as they are."""
    withheld, second = not_shown(feed), reshaped(feed, columns)
    if names := mentioned(columns.replace("*", " "), withheld):
        raise UsageError(f"{user} would show {feed.label}.{names[0]}, which is excluded")
    own = Withheld({feed.label: withheld} if withheld else {})
    for rules in (own, selected.withheld.with_masks(selected.tables)):
        rules.check_columns(second, user)
