"""Adds the parent rows that the selected rows need. It only ever goes up."""

from collections import deque
from collections.abc import Mapping, Sequence

from haulage.scope.ownership import Ownership
from haulage.scope.rows import Link, Rows, RowSet
from haulage.sql.conditions import ALWAYS, each_of


class Parents:
    """`taken` is what each table gives of itself. `links` are the foreign keys that the export keeps."""

    def __init__(
        self, rows: Rows, taken: Mapping[str, str], links: Sequence[Link], owner: Ownership | None
    ) -> None:
        self.rows, self.taken, self.links, self.owner = rows, taken, links, owner
        self.needed_by: dict[str, str] = {}  # the tables that are in only as parents
        self.adding: list[Link] = []  # the keys that brought rows
        self.severed: list[Link] = []  # those that refer to rows which must stay out
        self._sets = {label: RowSet(rows, label, [condition]) for label, condition in taken.items()}
        self._add_tables()
        self._add_rows()
        self.conditions = {label: rows.condition for label, rows in self._sets.items()}

    def _add_tables(self) -> None:
        """Also those of which no row is needed, so that every scope has the same tables and keys."""
        pending = deque(self._sets)
        while pending:
            child = pending.popleft()
            for link in self.links:
                if link.child == child and link.parent not in self._sets:
                    self._sets[link.parent] = RowSet(self.rows, link.parent)
                    self.needed_by[link.parent] = child
                    pending.append(link.parent)

    def _add_rows(self) -> None:
        pending = deque((label, condition, {label}) for label, condition in self.taken.items())
        while pending:
            label, added, below = pending.popleft()
            for link in self.links:
                if link.child != label or self._has_its_parents(link, added):
                    continue
                needed = self.rows.parents(link, added)
                barred = self._barred(link, needed)
                if barred:
                    needed = each_of(needed, self.rows.sql.lacking(barred))
                    self.severed += [link] * (link not in self.severed)
                must_list = bool(barred) or link.parent in below  # `barred` names other owners' keys
                if new := self._sets[link.parent].add_matching(link.key.parent_columns, needed, must_list):
                    self.adding += [link] * (link not in self.adding)
                    pending.append((link.parent, new, below | {link.parent}))

    def _has_its_parents(self, link: Link, added: str) -> bool:
        """Whether that is certain without asking, which spares a scan of the largest tables."""
        taken, owner = self.taken.get(link.parent), self.owner
        if taken == ALWAYS:
            return True
        is_own = owner and added == self.taken.get(link.child) and owner.is_only_way_in(link)
        return bool(owner and is_own and taken == owner.mine[link.parent])

    def _barred(self, link: Link, needed: str) -> str | None:
        """The parent's rows that are another owner's, if any is needed."""
        owner = self.owner
        if not owner or link.parent not in owner.mine or owner.rules[link.child].shared == "bring":
            return None
        if not self.rows.named(link.parent, each_of(needed, self.rows.sql.lacking(owner.mine[link.parent]))):
            return None
        others = owner.others(link.parent)
        return others if self.rows.named(link.parent, each_of(needed, others)) else None
