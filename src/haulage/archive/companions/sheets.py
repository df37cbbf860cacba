"""A second copy of a table's exported rows, for people to open in a spreadsheet."""

from haulage.archive.selection import Selected
from haulage.engine.read.feed import Feed
from haulage.engine.write.table import TableWrite
from haulage.engine.write.template import parse
from haulage.errors import UsageError
from haulage.job.scope import Spreadsheet
from haulage.job.write import Layout
from haulage.schema import match_table
from haulage.values.sql_text import mentioned, plain_column, split_alias, split_list

_FORMATS = {"csv": "csv-excel", "xlsx": "xlsx"}


def spreadsheet(path: str, sheet: Spreadsheet, selected: Selected) -> TableWrite:
    format = _FORMATS.get(path.rpartition(".")[2].lower())
    if not format or "{" in path:
        raise UsageError(f"the spreadsheet {path!r} needs a plain path that ends in .csv or .xlsx")
    feed = exported_feed(sheet.table, selected)
    refuse_excluded(sheet.columns or "", feed, f"the spreadsheet {path}")
    return TableWrite(reshaped(feed, sheet.columns, sheet.order_by), Layout(format=format), parse(path), "")


def exported_feed(table: str, selected: Selected) -> Feed:
    feeds = {feed.label: feed for feed in selected.feeds}
    feed = feeds[match_table(table, feeds)]
    if feed.selection.limit is not None:
        raise UsageError(f"a second reading of {feed.label} might pick other rows; drop --limit")
    return feed


def reshaped(feed: Feed, columns: str | None, order_by: str | None = None) -> Feed:
    """The same rows. A * stands for the columns that the export has."""
    own = {"columns": columns, "excluded": _withheld(feed), "nest": False, "schema": {}} if columns else {}
    return feed.reselected(order_by=order_by or feed.selection.order_by, **own)


def refuse_excluded(columns: str, feed: Feed, user: str) -> None:
    if names := mentioned(columns.replace("*", " "), _withheld(feed)):
        raise UsageError(f"{user} would show {feed.label}.{names[0]}, which is excluded")


def _withheld(feed: Feed) -> tuple[str, ...]:
    """The source's columns that the export does not hold as they are: an expression may be a mask."""
    names, selection = feed.stored.visible().names, feed.selection
    if not selection.columns:
        return selection.excluded
    shown: set[str | None] = set()
    for item in split_list(selection.columns):
        if item.startswith("*"):  # perhaps with EXCLUDE or REPLACE
            shown |= set(feed.table().visible().names) - set(mentioned(item[1:], names))
        else:
            shown.add(plain_column(split_alias(item)[0], names))
    return tuple(name for name in names if name not in shown or name in selection.excluded)
