"""Gives each dotted path that a feed's expressions use a hidden column of that name.

A path leads through foreign keys (`maker.country.name`) or, if it is quoted whole, also into nested
and JSON values (`"meta.created"`), where it has the type of the values that it finds.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from haulage.engine.read.projection import UNSEEN, Projection
from haulage.errors import HaulageError
from haulage.schema import Column, ForeignKey, Table
from haulage.source import Part, Scan
from haulage.values.sql_text import (
    QUOTED,
    STRING,
    WORD,
    dotted_names,
    plain_column,
    quote,
    split_alias,
    unquote,
)

_NAME = rf"(?:{QUOTED}|(?>{WORD}))"  # never the start of a longer word
_PATH = re.compile(rf"{STRING}|(?i:\bAS\s+{_NAME})|({_NAME}(?:\.{_NAME})*+)(?!\s*\()")


@dataclass(frozen=True)
class Reference:
    """The paths that go through one foreign key."""

    key: ForeignKey
    rests: tuple[tuple[str, str], ...]  # each path, and what of it follows the key


def foreign_key(table: Table, name: str) -> ForeignKey | None:
    """A key goes by its column's name, by that name without `_id`, or by its parent's."""
    spellings: list[Callable[[ForeignKey], str]] = [
        lambda key: ",".join(key.columns),
        lambda key: re.sub(r"(?i)_?id$", "", ",".join(key.columns)),
        lambda key: key.parent.rpartition(".")[2],
    ]
    for spell in spellings[: 1 if plain_column(quote(name), table.names) else None]:
        found = [key for key in table.foreign_keys if spell(key).casefold() == name.casefold()]
        if len({(key.columns, key.parent) for key in found}) > 1:
            columns = " and ".join(",".join(key.columns) for key in found)
            raise HaulageError(f"{table.label} has several foreign keys to {name}; choose from {columns}")
        if found:
            return found[0]
    return None


def parents_used(table: Table, sql: Iterable[str | None], tables: Mapping[str, Table]) -> Iterator[str]:
    """The labels of the tables that paths lead to, as far as `tables` show the way."""
    for match in (match for text in sql if text for match in _PATH.finditer(text)):
        star = '."*"' * match.string.startswith(".*", match.end())
        steps = _steps(match[1] + star, table) if match[1] else []
        current: Table | None = table
        while current and len(steps) > 1 and (key := foreign_key(current, steps.pop(0))):
            if not _own_column(key, steps):
                yield key.parent
            current = tables.get(key.parent)


class Paths:
    def __init__(
        self, table: Table, sql: Iterable[str | None], tables: Callable[[], Sequence[Table]]
    ) -> None:
        self.table, self._tables = table, tables
        self.local: dict[str, str] = {}  # the paths that stay in the row, each with its --columns item
        self.roots: set[str] = set()  # the columns at which paths start
        self._names: dict[str, str] = {}  # of the column for each spelling of a path
        rests: dict[ForeignKey, dict[str, str]] = {}
        for text in filter(None, sql):
            for spelled in [] if text in table.names else _PATH.findall(text):
                if steps := _steps(spelled, table):
                    self._add(spelled, steps, rests)
        self.references = [Reference(key, tuple(paths.items())) for key, paths in rests.items()]

    def __bool__(self) -> bool:
        return bool(self._names)

    def parent(self, key: ForeignKey) -> Table:
        if parent := next((table for table in self._tables() if table.label == key.parent), None):
            return parent
        raise HaulageError(
            f"a path leads to {key.parent}, which is not part of this read; name the path in --columns "
            "or --order-by too, and do not exclude that table"
        )

    def expanded(self, items: Sequence[str], nest: bool) -> tuple[list[str], set[str]]:
        """With a path for each column of `maker.*`, and the references that the paths pass.

        A nested reference always has its key, and a column that is taken whole needs no paths.
        """
        expanded: list[str] = []
        passed = set()
        wholes = self.table.visible().names if "*" in items else list(map(unquote, items))
        for item in items:
            steps = _steps(re.sub(r"\.\*$", '."*"', item), self.table)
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
        """With columns for paths. One that never has a value has no type either, so it becomes NULL."""

        def column(match: re.Match[str]) -> str:
            if not (name := self._names.get(match[1])):
                return match[0]
            is_void = table.column(name).source_type == UNSEEN and match[0] != split_alias(sql)[0]
            return "NULL" if is_void else quote(name)

        return _PATH.sub(column, sql) if self and sql not in table.names else sql

    def within_rows(self, table: Table, settled: Mapping[str, Column]) -> Projection:
        """Adds the local paths to all of the table's columns."""
        shown = replace(table, columns=tuple(replace(column, hidden=False) for column in table.columns))
        return Projection(shown, ", ".join(["*", *self.local.values()]), settled=settled)

    def _add(self, spelled: str, steps: list[str], rests: dict[ForeignKey, dict[str, str]]) -> None:
        name, (root, *rest) = ".".join(steps), steps
        is_quoted_whole = len(dotted_names(spelled) or ()) == 1 and spelled.startswith('"')
        if (key := foreign_key(self.table, root)) and (rest or is_quoted_whole):
            self.roots.update(key.columns)
            if column := _own_column(key, rest or key.parent_columns):
                self.local[name] = f"{quote(column)} AS {quote(name)}"
            else:
                rests.setdefault(key, {})[name] = ".".join(rest)
        elif is_quoted_whole and (column := plain_column(quote(root), self.table.names)):
            self.roots.add(column)
            self.local[name] = f"{'.'.join(map(quote, steps))} AS {quote(name)}"
        else:
            return
        self._names[spelled] = name


def _steps(spelled: str, table: Table) -> list[str]:
    """None for a column of the table, whose own name may have dots."""
    name = ".".join(dotted_names(spelled) or ())
    return [] if not name or plain_column(quote(name), table.names) else name.split(".")


def _own_column(key: ForeignKey, rest: Sequence[str]) -> str | None:
    """`maker.id` is in the row itself."""
    pairs = zip(key.columns, key.parent_columns, strict=False)
    return next((ours for ours, theirs in pairs if [theirs.casefold()] == [s.casefold() for s in rest]), None)


def projected(scan: Scan, projection: Projection) -> Scan:
    return replace(scan, table=projection.output, parts=[_Projected(part, projection) for part in scan.parts])


@dataclass(frozen=True)
class _Projected:
    part: Part
    projection: Projection

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self.projection.apply, self.part.batches())
