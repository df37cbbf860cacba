"""One table of a load, from when it is planned until it is merged."""

from dataclasses import dataclass, field

from haulage.load.convert_rows import Shaper
from haulage.load.plan import Plan
from haulage.load.rejects import Refuser
from haulage.load.result import TableCounts
from haulage.load.skip_unchanged import Held
from haulage.load.stage import Stage
from haulage.load.stager import Tally
from haulage.plan.origins import Origins
from haulage.source import Scan


@dataclass(frozen=True)
class Staged:
    plan: Plan
    scan: Scan
    shaper: Shaper
    refuser: Refuser
    origins: Origins
    is_append: bool
    keeps_order: bool  # its source gives its rows in an order of their own, as a file does
    within: str | None  # the rows that may be deleted, as a condition on the table
    owned: str | None  # the rows that the input stands for, if it may not take over any other
    claimed: str | None  # in a scope: the same among the input's own rows, some of which are only parents
    delete_limit: str | None = None  # the rows that --delete-when may delete, if not all
    is_shared: bool = False  # nothing ties its rows to the owner that --set names, so none is deleted
    stage: Stage | None = None  # None: there is nothing to merge
    tally: Tally = field(default_factory=Tally)
    held: Held | None = None  # the rows that were not staged, as the table had them

    @property
    def label(self) -> str:
        return self.plan.table.label

    @property
    def stages_rejected_keys(self) -> bool:
        """Where the last version of a key stands, an earlier one must not take the place of one that is rejected."""
        return bool(
            self.plan.key and self.plan.request.is_ordered and self.refuser.store and not self.is_append
        )

    @property
    def never_null(self) -> list[str]:
        return [name for name in self.plan.names if name not in self.tally.with_nulls]

    def first_counts(self) -> TableCounts:
        """As far as staging tells."""
        tally = self.tally
        counts = TableCounts(
            self.label, self.plan.is_new, tally.rows, unchanged=tally.held, rejected=tally.rejected
        )
        counts.inserted = tally.rows - tally.held - tally.rejected
        return counts
