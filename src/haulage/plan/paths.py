"""Gives each dotted path through foreign keys (`maker.country.name`) a hidden column of that name.

Paths into a row's own nested and JSON values need none, unless --nest hides the column that they start at.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from haulage.errors import HaulageError
from haulage.plan.projection import UNSEEN, Projection
from haulage.schema import Column, ForeignKey, Table
from haulage.sql.lists import split_alias, without_comments
from haulage.sql.names import dotted_names, plain_column, quote, unquote
from haulage.sql.references import NameChain, name_chains
from haulage.sql.tokens import spliced


@dataclass(frozen=True)
class Reference:
    """The paths that go through one foreign key."""

    key: ForeignKey
    rests: tuple[tuple[str, str], ...]  # each path, and what of it follows the key


def foreign_key(table: Table, name: str) -> ForeignKey | None:
    """Find a foreign key by its column's name, by that name without `_id`, or by its parent's."""
    spellings: list[Callable[[ForeignKey], str]] = [
        lambda key: ",".join(key.columns),
        lambda key: re.sub(r"(?i)_?id$", "", ",".join(key.columns)),
        lambda key: key.parent.rpartition(".")[2],
    ]
    if plain_column(quote(name), table.names):  # a column's name means no other key
        del spellings[1:]
    for spell in spellings:
        found = [key for key in table.foreign_keys if spell(key).casefold() == name.casefold()]
        if len({(key.columns, key.parent) for key in found}) > 1:
            columns = " and ".join(",".join(key.columns) for key in found)
            raise HaulageError(f"{table.label} has several foreign keys to {name}; choose from {columns}")
        if found:
            return found[0]
    return None


def parents_used(table: Table, sql: Iterable[str | None], tables: Mapping[str, Table]) -> Iterator[str]:
    """The labels of the tables that paths lead to, as far as `tables` show the way."""
    for chain in (chain for text in sql if text for chain in name_chains(text)):
        steps = _steps(chain.names, table)
        current: Table | None = table
        while current and len(steps) > 1 and (key := foreign_key(current, steps.pop(0))):
            if not _own_column(key, steps):
                yield key.parent
            current = tables.get(key.parent)


class Paths:
    """The dotted paths in some expressions over a table, both along foreign keys and within a row."""

    def __init__(
        self,
        table: Table,
        sql: Iterable[str | None],
        tables: Callable[[], Sequence[Table]],
        after_nesting: Sequence[str] = (),
    ) -> None:
        """`after_nesting` are expressions that are evaluated once --nest has gathered the columns."""
        self.table, self._tables = table, tables
        self.local: dict[str, str] = {}  # the paths that stay in the row, each with its --columns item
        self.roots: set[str] = set()  # the columns at which paths start
        self._names: dict[tuple[str, ...], str] = {}  # of the column for each spelling of a path
        rests: dict[ForeignKey, dict[str, str]] = {}
        for text in filter(None, sql):
            if text not in table.names:
                for chain in name_chains(text):
                    self._add_reference(chain, rests)
        for text in after_nesting:
            for chain in name_chains(text):
                if chain.names not in self._names and (len(chain.names) == 1 or dotted_names(text)):
                    self._add_nested(chain.names)
        self.references = [Reference(key, tuple(paths.items())) for key, paths in rests.items()]

    def parent(self, key: ForeignKey) -> Table:
        """The table that a foreign key refers to."""
        if parent := next((table for table in self._tables() if table.label == key.parent), None):
            return parent
        raise HaulageError(
            f"a path leads to {key.parent}, which is not part of this read; name the path in --columns "
            "or --order-by too, and do not exclude that table"
        )

    def expanded(self, items: Sequence[str], nest: bool) -> tuple[list[str], set[str]]:
        """Spell out `maker.*` as a path for each column. Also returns the references that the paths pass.

        A nested reference always has its key, and a column that is taken whole needs no paths.
        """
        expanded: list[str] = []
        passed = set()
        wholes = self.table.visible().names if "*" in items else list(map(unquote, items))
        for item in items:
            whole = [c.names for c in name_chains(item) if item[c.start : c.end] == without_comments(item)]
            steps = _steps(whole[0], self.table) if whole else []
            table, paths = self.table, []
            for count, step in enumerate(steps[:-1], 1):
                if not (key := foreign_key(table, step)):
                    break
                passed.add(".".join(steps[:count]))
                paths += [[*steps[:count], name] for name in key.parent_columns if nest]
                if _own_column(key, steps[count:]):
                    break
                table = self.parent(key)
                if steps[count:] == ["*"]:
                    paths += [[*steps[:count], name] for name in table.visible().names]
            if nest and not paths and steps[1:] and steps[0] in wholes:
                continue
            if paths and steps[-1] != "*":
                paths.append(steps)
            quoted = dict.fromkeys(quote(".".join(path)) for path in paths)
            expanded += [path for path in quoted if path not in expanded] if paths else [item]
        return expanded, passed

    def rewritten(self, sql: str, table: Table) -> str:
        """Replace paths by their hidden columns. One that never has a value has no type either, so it becomes NULL."""
        if not self._names or sql in table.names:
            return sql
        changes = []
        for chain in name_chains(sql):
            if name := self._names.get(chain.names):
                is_whole = sql[chain.start : chain.end] == split_alias(sql)[0]
                is_void = table.column(name).source_type == UNSEEN and not is_whole
                changes.append((chain.start, chain.end, "NULL" if is_void else quote(name)))
        return spliced(sql, changes)

    def within_rows(self, table: Table, path_types: Mapping[str, Column]) -> Projection:
        """Adds the local paths to all of the table's columns."""
        shown = replace(table, columns=tuple(replace(column, hidden=False) for column in table.columns))
        return Projection(shown, ", ".join(["*", *self.local.values()]), path_types=path_types)

    def _add_reference(self, chain: NameChain, rests: dict[ForeignKey, dict[str, str]]) -> None:
        root, *rest = _steps(chain.names, self.table) or [""]
        if (
            not root
            or rest[-1:] == ["*"]
            or not (rest or chain.is_quoted)
            or not (key := foreign_key(self.table, root))
        ):
            return
        self._names[chain.names] = name = ".".join([root, *rest])
        self.roots.update(key.columns)
        if column := _own_column(key, rest or key.parent_columns):
            self.local[name] = f"{quote(column)} AS {quote(name)}"
        else:
            rests.setdefault(key, {})[name] = ".".join(rest)

    def _add_nested(self, names: Sequence[str]) -> None:
        steps = _steps(names, self.table)
        if len(steps) > 1 and (column := plain_column(quote(steps[0]), self.table.names)):
            name = ".".join(steps)
            self.roots.add(column)
            self.local[name] = f"{'.'.join(map(quote, steps))} AS {quote(name)}"


def _steps(names: Sequence[str], table: Table) -> list[str]:
    """Split a path into its steps. A column of the table has none, though its own name may have dots."""
    name = ".".join(names)
    return [] if plain_column(quote(name), table.names) else name.split(".")


def _own_column(key: ForeignKey, rest: Sequence[str]) -> str | None:
    """The foreign key's own column that holds a path's value, as `maker_id` holds `maker.id`."""
    pairs = zip(key.columns, key.parent_columns, strict=False)
    return next((ours for ours, theirs in pairs if [theirs.casefold()] == [s.casefold() for s in rest]), None)
