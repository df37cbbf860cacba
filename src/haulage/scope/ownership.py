"""Which rows belong to the scope: its root rows, what rules pick, and all that refers to those."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from haulage.errors import HaulageError, UsageError
from haulage.job.scope import Rule
from haulage.schema import ForeignKey
from haulage.scope.patterns import Pattern, Texts, united
from haulage.scope.rows import Link, Rows, RowSet
from haulage.sql.clock import chance
from haulage.sql.conditions import NEVER, any_of, each_of, enclosed


class Ownership:
    """`mine` has a condition for each table that can hold the scope's own rows, and `why` the reason."""

    def __init__(self, rows: Rows, root: str, condition: str, rules: Mapping[str, Rule]) -> None:
        self.rows, self.sql, self.root = rows, rows.sql, root
        self.rules = defaultdict(Rule, rules)
        if self.rules[root].picks_rows or self.rules[root].whole:
            raise UsageError(f"--scope picks the rows of {root}, so its rule has no where, match or whole")
        for sql in filter(None, [condition, *(rule.where for rule in rules.values())]):
            if name := chance(sql, self.sql.name):
                raise UsageError(
                    f"with {name}, each table would get another owner's rows; name the rows by key"
                )
        self._seeds = {root: enclosed(condition)}
        if not rows.named(root, self._seeds[root]):
            raise HaulageError(f"the scope is empty: no row of {root} matches {condition}")
        self._owning = [link for link in rows.links if self._may_own(link)]
        self._down = [link for link in self._owning if self._is_followed(link)]
        ruled = [label for label, rule in rules.items() if rule.picks_rows]
        seeded = {root: "the scope's root"} | dict.fromkeys(ruled, "picked by its rule")
        reached = self._reached(seeded)
        self.why = {label: seeded.get(label) or self._belonging(label, reached) for label in reached}
        self._owning = [link for link in self._owning if link.parent in self.why]
        self._matches = {
            label: {
                rows.tables[label].column(name).name: [self._pattern(text) for text in texts]
                for name, texts in rules[label].match.items()
            }
            for label in ruled
        }
        self._ruled = self._in_order_of_need(ruled)
        self._only: dict[str, str] = {}  # what `shared: drop` leaves of a table
        self.matched: dict[str, list[str]] = {}  # by column: the patterns, filled in
        self._settle()

    def others(self, label: str) -> str:
        """The rows that are another owner's alone. Only for questions: it names their keys."""
        return each_of(self._theirs[label], self.sql.lacking(self.mine[label]))

    def is_only_way_in(self, link: Link) -> bool:
        """Then each of the child's own rows has one of the parent's own as its parent."""
        ways = [other for other in self._down if other.child == link.child and other.parent in self.why]
        return ways == [link] and link.child not in self._seeds

    def filled(self, texts: Iterable[str]) -> Texts:
        patterns = [self._pattern(text) for text in texts]
        self._require_own(patterns)
        return self._filled(patterns)

    def _may_own(self, link: Link) -> bool:
        rule = self.rules[link.child]
        if rule.owned_by is None:
            return not rule.whole
        table = self.rows.tables[link.child]
        named = {table.column(name).name for name in rule.owned_by if name != "none" or name in table.names}
        keys = [*table.foreign_keys, *(each.key for each in self.rows.links if each.child == link.child)]
        for name in named - {name for key in keys for name in key.columns}:
            raise HaulageError(f"the rule for {link.child} is owned_by {name}, which is in no foreign key")
        return not named.isdisjoint(link.key.columns)

    def _is_followed(self, link: Link) -> bool:
        """A root row is in the scope only if it matches, and a rule that picks rows stands in for the keys."""
        rule = self.rules[link.child]
        return link.child != self.root and (not rule.picks_rows or rule.owned_by is not None)

    def _reached(self, starts: Iterable[str]) -> list[str]:
        reached = list(starts)
        for parent in reached:
            below = {link.child: None for link in self._down if link.parent == parent}
            reached += [child for child in below if child not in reached]
        return reached

    def _belonging(self, label: str, reached: Sequence[str]) -> str:
        ways = [link for link in self._down if link.child == label and link.parent in reached]
        return "belongs to " + " or ".join(f"{way.parent} by {', '.join(way.key.columns)}" for way in ways)

    def _pattern(self, text: str) -> Pattern:
        pattern = Pattern(text, self.rows)
        if pattern.table and pattern.table not in self.why:
            raise HaulageError(
                f"the pattern {text} takes values from {pattern.table}, which the scope does not own"
            )
        return pattern

    def _patterns_of(self, label: str) -> list[Pattern]:
        return [pattern for patterns in self._matches[label].values() for pattern in patterns]

    def _in_order_of_need(self, ruled: Sequence[str]) -> list[str]:
        """A pattern is filled only when no other rule can add to the rows that fill it."""
        pending, ordered = [label for label in ruled if self._matches[label]], []
        while pending:
            unsettled = self._reached(pending)
            ready = [t for t in pending if not any(p.table in unsettled for p in self._patterns_of(t))]
            if not ready:
                raise UsageError(
                    f"the patterns of {', '.join(pending)} depend on rows that they pick themselves"
                )
            ordered += ready
            pending = [label for label in pending if label not in ready]
        return [*(label for label in ruled if label not in ordered), *ordered]

    def _settle(self) -> None:
        """Dropping a shared row can leave another with a parent that is no longer the scope's."""
        while True:
            sets = {label: RowSet(self.rows, label) for label in self.why}
            for label in (self.root, *self._ruled):
                if label != self.root:
                    self._seeds[label] = self._picked(label)
                self._descend(sets, label, self._seeds[label], self._only)
                self.mine = {t: each_of(rows.condition, self._only.get(t)) for t, rows in sets.items()}
            self.__dict__.pop("_theirs", None)
            dropping = [label for label in self.why if self.rules[label].shared == "drop"]
            if not any([self._drop_shared(label) for label in dropping]):  # noqa: C419 (each must run)
                break
        if self.root in self._only and not self.rows.named(self.root, self.mine[self.root]):
            raise HaulageError(
                f"the scope is empty: the rule for {self.root} drops every row that it matches"
            )
        for label in self._ruled:
            self._require_own(self._patterns_of(label))
        for label in self.why:
            if not self.rules[label].shared:
                self._refuse_needed_by_others(label)
        for label in self.why:
            if not self.rules[label].shared:
                self._refuse_shared(label)

    def _picked(self, label: str) -> str:
        where = self.rules[label].where
        if where:  # alone first: inside a subquery, a misspelled column could mean the outer table's
            self.rows.read(label, self.rows.tables[label].names[:1], where, lambda s: list(s.batches()), 1)
        matching = (self._matching(label, *entry) for entry in self._matches[label].items())
        return each_of(where and enclosed(where), *matching)

    def _matching(self, label: str, name: str, patterns: Sequence[Pattern]) -> str:
        column = self.rows.tables[label].column(name)
        terms = [
            self.rows.children(
                Link(label, ForeignKey((name,), p.table, (p.column.name,))), self.mine[p.table]
            )
            for p in patterns
            if p.column and p.is_key_for(column)
        ]
        if patterns := [pattern for pattern in patterns if not pattern.is_key_for(column)]:
            texts = self._filled(patterns)
            self.matched[f"{label}.{name}"] = texts.spelled()
            terms += [self.sql.starts_with(column, texts.prefixes), self.sql.equals(column, texts.exact)]
        return any_of(terms)

    def _filled(self, patterns: Sequence[Pattern]) -> Texts:
        texts = united(pattern.filled(self.mine.get(pattern.table, NEVER)) for pattern in patterns)
        if not texts.spelled():
            raise HaulageError(
                f"the scope owns nothing by the pattern {patterns[0].text}: "
                f"none of its rows of {patterns[0].table} has a value there"
            )
        return texts

    def _require_own(self, patterns: Iterable[Pattern]) -> None:
        for pattern in patterns:
            if pattern.table and self.rules[pattern.table].shared not in ("keep", "bring"):
                pattern.require_own(self.mine[pattern.table])

    def _descend(self, sets: Mapping[str, RowSet], start: str, seed: str, only: Mapping[str, str]) -> None:
        """Breadth first, so that a table's shortest way to the root is the one that its condition shows."""
        sets[start].terms.append(seed)
        pending = deque([(start, seed, {start})])
        while pending:
            label, added, above = pending.popleft()
            added = each_of(added, only.get(label))
            for link in (link for link in self._down if link.parent == label):
                children, columns = sets[link.child], link.key.columns
                if (keys := self.rows.parent_keys(link, added)) is not None:
                    new = children.add_keys(columns, keys)
                elif not children.terms and not any(children.listed.values()):
                    new = self.rows.children_by_subquery(link, added)
                    children.terms.append(new)
                else:
                    term = self.rows.children_by_subquery(link, added)
                    new = children.add_matching(columns, term, must_list=link.child in above)
                if new:
                    pending.append((link.child, new, above | {link.child}))

    @cached_property
    def _theirs(self) -> dict[str, str]:
        """All that the other root rows own. Worked out only if some row refers to one that is not mine."""
        sets = {label: RowSet(self.rows, label) for label in self.why}
        for label, seed in self._seeds.items():
            self._descend(sets, label, self.sql.lacking(seed), {})
        return {label: rows.condition for label, rows in sets.items()}

    def _crossings(self, label: str) -> Iterable[tuple[Link, str]]:
        """For each key by which they could: the table's own rows that refer to another owner's."""
        for link in self._owning:
            if link.child == label and not self.is_only_way_in(link):
                strays = each_of(self.mine[label], self.sql.present(link.key.columns), self._astray(link))
                if self.rows.named(label, strays):
                    yield link, each_of(strays, self.rows.children(link, self._theirs[link.parent]))

    def _astray(self, link: Link) -> str:
        return self.sql.lacking(self.rows.children(link, self.mine[link.parent]))

    def _refuse_shared(self, label: str) -> None:
        for link, shared in self._crossings(label):
            if self.rules[label].picks_rows:  # the rule has decided the rows that are partly mine
                shared = each_of(shared, *(self._astray(way) for way in self._owning if way.child == label))
            if named := self.rows.named(label, shared):
                columns = ", ".join(link.key.columns)
                raise HaulageError(
                    f"{label} has rows that also belong to another owner: {named}, whose {columns} refers to "
                    f"a row of {link.parent} outside the scope. Decide with --rule {label}.shared=keep (take "
                    "them), =drop (leave them out) or =bring (take them, and the rows that they refer to), or "
                    f"name the keys that say who owns a row with --rule {label}.owned_by=COL"
                )

    def _needed_by_others(self, label: str) -> str:
        """My rows that other root rows hang from, such as the company whose head office is my site."""
        if label == self.root:
            return NEVER
        below = self._reached([label])  # every way up from the root to this table lies among these
        needed, pending = [], [(self.root, self.sql.lacking(self._seeds[self.root]), {self.root})]
        while pending:
            child, rows, seen = pending.pop()
            for link in self.rows.links:
                if link.child == child and link.parent in below and link.parent not in seen:
                    parents = self.rows.parents(link, rows)
                    if link.parent == label:
                        needed.append(parents)
                    else:
                        pending.append((link.parent, parents, seen | {link.parent}))
        return each_of(self.mine[label], any_of(needed))

    def _refuse_needed_by_others(self, label: str) -> None:
        if not self.rules[label].picks_rows and (
            named := self.rows.named(label, self._needed_by_others(label))
        ):
            raise HaulageError(
                f"{label} has rows that also belong to another owner: {named}, which rows of {self.root} outside "
                f"the scope refer to. Take them only as parents with --rule {label}.owned_by=none, or with all "
                f"that belongs to them with --rule {label}.shared=keep"
            )

    def _drop_shared(self, label: str) -> bool:
        """The new condition names what stays, so that no other owner's key is recorded."""
        before = self._only.get(label)
        for link, shared in self._crossings(label):
            if self.rows.named(label, shared):
                columns, astray = link.key.columns, self._astray(link)
                unowned = self.rows.keys(
                    label, columns, each_of(self.mine[label], astray, self.sql.lacking(shared))
                )
                allowed = [self.sql.lacking(self.sql.present(columns)), self.sql.among(columns, unowned)]
                allowed.append(self.rows.children(link, self.mine[link.parent]))
                self._only[label] = each_of(self._only.get(label), any_of(allowed))
        if self.rows.named(label, needed := self._needed_by_others(label)):
            columns = next(link.key.parent_columns for link in self.rows.links if link.parent == label)
            dropped = self.sql.among(columns, self.rows.keys(label, columns, needed))
            self._only[label] = each_of(self._only.get(label), self.sql.lacking(dropped))
        return self._only.get(label) != before
