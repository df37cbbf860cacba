"""Keeps the values of excluded and masked columns out of all that a job writes.

Whatever turns a column's values into output asks `Withheld`: --columns, layouts, sheet names, spreadsheets,
documents, a scope's patterns and messages, and the manifest's account of the schema and the selection.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise

from haulage.errors import HaulageError, UsageError
from haulage.job.read import Read
from haulage.plan.paths import parents_used
from haulage.plan.table_plan import TablePlan
from haulage.privacy.lineage import Origin, origins
from haulage.privacy.repeated import computed_from, same_in_view, shown_through
from haulage.schema import Catalog, Column, Table
from haulage.source import Shares, Sharing
from haulage.sql import Expr
from haulage.sql.definitions import default_formula
from haulage.sql.lists import split_alias, split_list
from haulage.sql.names import dotted_names, literal, plain_column, quote
from haulage.sql.references import mentioned


@dataclass(frozen=True)
class Withheld:
    """Each mapping has column names by table."""

    excluded: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allowed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # with --allow-secret
    refuse_secrets: Callable[[Iterable[Origin]], None] | None = None  # in a scope
    # The columns that may show an excluded one of another table, each with that one's full name.
    shared: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The tables that only show the rows of an excluded table, each with that one's label.
    mirrors: Mapping[str, str] = field(default_factory=dict)

    def with_masks(self, plans: Sequence[TablePlan]) -> "Withheld":
        """A copy in which the columns that these plans mask count as excluded, for a second reading of a table."""
        excluded = dict(self.excluded)
        for plan in plans:
            if names := [name for name in masked(plan) if name not in self.allowed.get(plan.label, ())]:
                excluded[plan.label] = (*excluded.get(plan.label, ()), *names)
        shared = {label: dict(origins) for label, origins in self.shared.items()}
        for plan in plans:
            for label, showing in _showing_masks(plan, plans).items():
                shared.setdefault(label, {}).update(showing)
        return replace(self, excluded=excluded, shared=shared)

    def check(self, shown: Sequence[Origin], user: str) -> None:
        """Refuses these columns if one is excluded, repeats one that is or, in a scope, looks like a secret."""
        for table, name in shown:
            if name in self.excluded.get(table.label, ()):
                raise UsageError(f"{table.label}.{name} is excluded, so take it out of {user} too")
            self._refuse_repeats(table, [name], self._repeats(table))
        if self.refuse_secrets:
            self.refuse_secrets(shown)

    def check_columns(self, feed: TablePlan, user: str = "--columns") -> None:
        """For the feed's list of columns, with its expressions, aliases and lookups."""
        if not (feed.selection.columns and (self.excluded or self.shared or self.refuse_secrets)):
            return
        repeats = self._repeats(feed.stored).keys() - set(feed.selection.excluded)
        shown = []
        for item in _items(feed):
            hidden = {(feed.label, name) for name in _hidden_by(item, repeats)}
            shown += [
                (table, name) for table, name in origins(feed, item) if (table.label, name) not in hidden
            ]
        self.check(shown, user)

    def check_expressions(self, feed: TablePlan, expressions: Sequence[str], user: str) -> None:
        """For what is evaluated beside the rows, and so may bring columns that the files do not hold."""
        if not expressions:
            return
        hidden = [column.name for column in feed.table(expressions).columns if column.hidden]
        used = dict.fromkeys(name for sql in expressions for name in mentioned(sql, hidden))
        shown = [each for name in used for each in _origins_of_hidden(feed, name)]
        self.check(shown, user)
        own = [name for table, name in shown if table.label == feed.label]
        self._refuse_repeats(feed.stored, own, computed_from(feed.stored, masked(feed)))
        # A path may use a column that --columns merely leaves out, except in what is handed over.
        barred = not_shown(feed) if self.refuse_secrets else masked(feed)
        for table, name in shown:
            if table.label == feed.label and name in barred and name not in self.allowed.get(feed.label, ()):
                raise UsageError(
                    f"{user} would show {feed.label}.{name}, which --columns masks or leaves out; "
                    "use a column that is exported"
                )

    def check_generated(self, feed: TablePlan, has_masks: bool = True) -> None:
        """A column that the database computes from a withheld one may well repeat it.

        Without `has_masks`, a column that --columns gives new values is only transformed, as in a load.
        """
        table = feed.stored
        if not any(column.generated or default_formula(table, column) for column in table.columns):
            return
        masks = masked(feed) if has_masks else []
        repeats = self._repeats(table, masks)
        self._check_shown(feed, repeats)
        for item in _items(feed):
            if repeats and not _hidden_by(item, [*masks, *repeats]):
                own = [name for origin, name in origins(feed, item) if origin.label == feed.label]
                self._refuse_repeats(table, own, repeats)

    def check_masks(self, feed: TablePlan, feeds: Sequence[TablePlan]) -> None:
        """A column that one of the `feeds` masks may show through a foreign key, or a path along one."""
        if not feed.selection.columns:
            return
        masks = {each.label: names for each in feeds if (names := masked(each))}
        if not masks:
            return
        referring = _showing_masks(feed, feeds)
        guard = replace(self, shared=referring)
        guard.check_shared(feed)
        for item in _items(feed):
            if _hidden_by(item, masks.get(feed.label, ())) and not item.startswith("*"):
                continue
            for table, name in _reached_as_it_is(feed, item):
                if name in masks.get(table.label, ()) and name not in self.allowed.get(table.label, ()):
                    raise UsageError(
                        f"{item} in --columns would show {table.label}.{name}, which is masked. Leave that out, "
                        f"mask it there too, or let it through with --allow-secret {table.label}.{name}"
                    )
                guard._refuse_repeats(table, [name], referring.get(table.label, {}))

    def check_shared(self, feed: TablePlan) -> None:
        """A view, or a parent that is read with its children's rows, may show another table's column."""
        self._check_shown(feed, self.shared.get(feed.label, {}))

    def derived_names(self, feeds: Iterable[TablePlan]) -> list[str]:
        """The names of the columns that repeat an excluded one."""
        return [name for feed in feeds for name in self._repeats(feed.stored)]

    def _repeats(self, table: Table, masks: Sequence[str] = ()) -> dict[str, str]:
        """The table's columns that may repeat a withheld one, each with that one's name."""
        shared = self.shared.get(table.label, {})
        computed = computed_from(table, [*self.excluded.get(table.label, ()), *masks, *shared])
        return {**shared, **{name: shared.get(origin, origin) for name, origin in computed.items()}}

    def _check_shown(self, feed: TablePlan, repeats: Mapping[str, str]) -> None:
        if repeats:
            hidden = not_shown(feed)
            shown = [name for name in feed.stored.visible().names if name not in hidden]
            self._refuse_repeats(feed.stored, shown, repeats)

    def _refuse_repeats(self, table: Table, shown: Iterable[str], repeats: Mapping[str, str]) -> None:
        allowed = self.allowed.get(table.label, ())
        if found := [name for name in shown if name in repeats and name not in allowed]:
            name = f"{table.label}.{found[0]}"
            how = "may show" if found[0] in self.shared.get(table.label, ()) else "is computed from"
            others = f". The same goes for {', '.join(found[1:])}" if found[1:] else ""
            raise UsageError(
                f"{name} {how} {repeats[found[0]]}, which is excluded or masked. "
                f"Leave it out too, or let it through with --allow-secret {name}{others}"
            )

    def listable(self, feeds: Iterable[TablePlan], times: Mapping[str, str]) -> set[str]:
        """The names of the withheld columns whose values a scope's or span's conditions might list.

        `times` are the time columns by table, which are only compared with the span's bounds.
        """
        names = [(label, name) for label, names in self.excluded.items() for name in names]
        names += [(feed.label, name) for feed in feeds for name in masked(feed)]
        return {name for label, name in names if times.get(label) != name}


@contextmanager
def withholding_errors(read: Read, derived: Sequence[str] = ()) -> Iterator[None]:
    """Replaces a message that may quote a value of a column which the read excludes, or replaces in --columns.

    `derived` are the names of the columns that repeat those.
    """
    try:
        yield
    except HaulageError as error:
        if error.quoted_from is None:
            raise
        names = [*derived, *(name.rpartition(".")[2] for name in read.exclude)]
        names += [name for rule in read.rules.values() for name in rule.exclude]
        tokens = Expr(read.columns or "").tokens
        read_names = {token.value for before, token in pairwise(tokens) if before.word != "as"}
        read_names.update(token.value for token in tokens[:1])
        names += [
            name.value
            for before, name in pairwise(tokens)
            if before.word == "as" and name.value in read_names
        ]
        in_source = [read.where, read.query, read.scope, *(rule.where for rule in read.rules.values())]
        sql = error.quoted_from or "\n".join(filter(None, in_source))
        if not (withheld := mentioned(sql, names)):
            raise
        raise HaulageError(
            f"cannot evaluate {' '.join(sql.split())[:400]} for some row. The reason is not shown, since it may "
            f"quote a value of {withheld[0]}, which is excluded or masked"
        ).at(error.place) from None


def not_shown(feed: TablePlan) -> tuple[str, ...]:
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


def masked(feed: TablePlan) -> list[str]:
    """The source's columns whose names --columns gives to other values."""
    if not feed.selection.columns:
        return []
    written = {name.casefold() for name in feed.table().visible().names}
    return [name for name in not_shown(feed) if name.casefold() in written]


def _showing_masks(plan: TablePlan, plans: Sequence[TablePlan]) -> dict[str, dict[str, str]]:
    """By table, the columns within the plan's reach that may show one which `plans` mask, with its full name."""
    masks = {each.label: names for each in plans if (names := masked(each))}
    if not masks:
        return {}
    source = plan.ability(Shares)  # type: ignore[type-abstract]
    sharing = source.sharing() if source else Sharing({}, {}, {})
    # A view's own mask is on what it shows, and not on the tables that it reads.
    own = masks.pop(plan.label, []) if plan.label in sharing.views else []
    found = shown_through(masks, plan.catalog.tables, sharing)
    found.setdefault(plan.label, {}).update(same_in_view(plan.stored, own, sharing))
    return found


def without_withheld_types(catalog: Catalog, feeds: Iterable[TablePlan], tables: Sequence[Table]) -> Catalog:
    """Without the enums, domains and sequences that serve only columns which the written `tables` lack."""
    lost = {(feed.label, name): feed.stored.column(name) for feed in feeds for name in not_shown(feed)}
    kept = {(table.label, column.name): column for table in tables for column in table.columns}
    unused = types_of(lost.values(), catalog) - types_of(kept.values(), catalog)
    sequences = []
    for sequence in catalog.sequences:
        if sequence.owner:
            is_kept = sequence.owner in kept and sequence.owner not in lost
        else:
            is_kept = _draws_on(kept.values(), sequence.name) or not _draws_on(lost.values(), sequence.name)
        if is_kept:
            sequences.append(sequence)
    return replace(
        catalog,
        enums=tuple(enum for enum in catalog.enums if enum.name not in unused),
        domains=tuple(domain for domain in catalog.domains if domain.name not in unused),
        sequences=tuple(sequences),
    )


def types_of(columns: Iterable[Column], catalog: Catalog) -> set[str]:
    """The names of the columns' types, and of those that these are built on."""
    used = {column.source_type.rstrip("[]") for column in columns}
    for domain in reversed(catalog.domains):
        if domain.name in used:
            used.add(domain.base_type.rstrip("[]"))
    return used


def _items(feed: TablePlan) -> list[str]:
    return split_list(feed.selection.columns) if feed.selection.columns else []


def _reached_as_it_is(feed: TablePlan, item: str) -> list[Origin]:
    """The columns that an item shows, if it is only a path along foreign keys, as `boss.email` or `boss.*`."""
    path = split_alias(item)[0].strip()
    if path.endswith("*") and not path.startswith("*"):
        return origins(feed, item)
    steps = dotted_names(path)
    if not steps or not any(parents_used(feed.stored, [path], {})):
        # A path that ends at the parent's key is read from the foreign key itself.
        is_key = steps and len(steps) > 1 and steps[0] not in masked(feed)
        return origins(feed, item) if is_key else []
    named = {step.casefold() for step in steps[1:]}
    return [(table, name) for table, name in origins(feed, item) if name.casefold() in named]


def _hidden_by(item: str, names: Iterable[str]) -> list[str]:
    """Which of these columns an item of --columns masks (`md5(a) AS a`) or drops (`* EXCLUDE (a)`)."""
    tokens = Expr(item).tokens
    if not item.startswith("*"):
        return [name for name in names if name.casefold() == (split_alias(item)[1] or "").casefold()]
    found = {t.value.casefold() for before, t in pairwise(tokens) if before.word == "as" and t.depth <= 1}
    if len(tokens) > 1 and tokens[1].word == "exclude":
        end = next((at for at, t in enumerate(tokens) if t.word in ("replace", "rename")), len(tokens))
        used = {token.value.casefold() for token in tokens[end:]}
        found |= {token.value.casefold() for token in tokens[2:end]} - used
    return [name for name in names if name.casefold() in found]


def _draws_on(columns: Iterable[Column], sequence: str) -> bool:
    return any(literal(sequence) in (column.default or "") for column in columns)


def _origins_of_hidden(feed: TablePlan, name: str) -> list[Origin]:
    """A hidden column is one of the table's own, or else a path."""
    return [(feed.stored, name)] if name in feed.stored.names else origins(feed, quote(name))
