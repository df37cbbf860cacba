"""What an input says of how its rows were chosen, once any SQL that it recorded has been vetted."""

from haulage.coverage import Coverage
from haulage.exports.reading.trust import require_harmless
from haulage.plan.table_plan import TablePlan
from haulage.selection import ReadPlan


def vetted_coverage(selected: ReadPlan, feed: TablePlan) -> Coverage:
    coverage = feed.coverage
    for condition in coverage.conditions:
        if condition.is_recorded:
            what = f"the filter of {feed.label}"
            require_harmless(condition.sql, condition.dialect, what, selected.read.trust_sql)
    return coverage
