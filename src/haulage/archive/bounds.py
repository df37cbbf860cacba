"""What an input says of how its rows were chosen, once any SQL that it recorded has been vetted."""

from haulage.archive.selection import Selected
from haulage.archive.trust import require_harmless
from haulage.coverage import Coverage
from haulage.engine.read.feed import Feed


def vetted_coverage(selected: Selected, feed: Feed) -> Coverage:
    coverage = feed.coverage
    for condition in coverage.conditions:
        if condition.is_recorded:
            what = f"the filter of {feed.label}"
            require_harmless(condition.sql, condition.dialect, what, selected.read.trust_sql)
    return coverage
