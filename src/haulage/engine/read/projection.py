"""A --columns list: plain columns, dotted paths and expressions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from haulage.errors import DataError, HaulageError, unknown
from haulage.schema import JSON, TEXT, Column, Table, match_name
from haulage.source import Misfit
from haulage.sql.references import referenced_columns
from haulage.values import json_paths
from haulage.values.arrays import no_rows, whole
from haulage.values.expressions import select
from haulage.values.sql_text import dotted_names, mentioned, plain_column, quote, split_alias, split_list
from haulage.values.text import to_json

UNSEEN = "json path"  # the source type of a path's column until a value has been met there


@dataclass(frozen=True)
class _Path:
    """A column, or something inside its structs and then inside its JSON."""

    column: str
    fields: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()


class Projection:
    def __init__(
        self,
        table: Table,
        sql: str | None,
        carried: Sequence[str] = (),
        settled: Mapping[str, Column] | None = None,
    ) -> None:
        """`carried` are expressions that later steps evaluate: what they use stays, as hidden columns.

        `settled` has the types that earlier `Misfit`s gave to paths.
        """
        self._stored = table
        self._outputs: list[tuple[Column, _Path | None]] = []  # None: the next result of `_computed`
        self._computed: list[str] = []
        self._seen: list[list[str]] = []  # the columns that each of `_computed` may use
        for item in split_list(sql) if sql else ["*"]:
            self._add(item)
        names = [column.name for column, _ in self._outputs]
        for name in {name for name in names if names.count(name) > 1}:
            raise HaulageError(f"--columns has {name!r} twice; give each its own name with AS")
        lost = set(table.visible().names) - {c.name for c, path in self._outputs if path == _Path(c.name)}
        for name in dict.fromkeys(
            name for expression in carried for name in mentioned(expression, table.names)
        ):
            if name not in names:
                self._outputs.append((replace(table.column(name), hidden=True), _Path(name)))
        self._outputs = [
            (replace(settled[column.name], hidden=column.hidden), path)
            if settled and column.name in settled and path and path.keys
            else (column, path)
            for column, path in self._outputs
        ]
        used = {path.column for _, path in self._outputs if path}
        used.update(name for item in self._computed for name in mentioned(item, table.visible().names))
        used.update(name for item in self._computed for name in table.names if quote(name) in item)
        self.input = replace(
            table, columns=tuple(c for c in table.columns if c.name in used) or table.columns[:1]
        )
        self.output = narrowed(replace(table, columns=tuple(column for column, _ in self._outputs)), lost)
        self.changes_nothing = [path for _, path in self._outputs] == [
            _Path(n) for n in self.input.names
        ] and (self.output.names == self.input.names)

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        computed = self._results(batch)
        arrays = [
            _follow(batch, path, column) if path else whole(next(computed)) for column, path in self._outputs
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.output.arrow_schema)

    def _results(self, batch: pa.RecordBatch) -> Iterator[pa.ChunkedArray]:
        """A `*` must not see hidden columns. Items that see the same ones share a query."""
        for seen, items in groupby(zip(self._seen, self._computed, strict=True), lambda pair: pair[0]):
            names = [name for name in seen if name in batch.schema.names]
            yield from select(batch.select(names or [0]), [item for _, item in items]).columns

    def _add(self, item: str) -> None:
        table = self._stored
        expression, alias = (item, None) if item in table.names else split_alias(item)
        if expression == "*":
            self._outputs += [(column, _Path(column.name)) for column in table.visible().columns]
        elif name := plain_column(expression, table.names):
            column = replace(table.column(name), hidden=False)
            self._outputs.append((replace(column, name=alias or name), _Path(name)))
        elif names := dotted_names(expression):
            if plain_column(quote(names[0]), table.names):
                self._add_path(alias or ".".join(names), table.column(names[0]), names[1:])
            elif len(names) > 1 or names[0].lower() not in (
                "true",
                "false",
                "null",
                "current_date",
                "current_timestamp",
            ):
                raise HaulageError(unknown("column", names[0], table.visible().names, table.label))
            else:
                self._add_computed(item)
        else:
            self._add_computed(item)

    def _add_computed(self, item: str) -> None:
        shown = [c.name for c in self._stored.columns if not c.hidden or quote(c.name) in item]
        self._computed.append(item)
        self._seen.append(shown)
        for field in select(no_rows(self._stored.arrow_schema).select(shown), [item]).schema:
            self._outputs.append((Column(field.name, field.type), None))

    def _add_path(self, name: str, root: Column, steps: list[str]) -> None:
        kind, fields = root.type, []
        while steps and pa.types.is_struct(kind):
            fields.append(match_name(steps.pop(0), kind.names, "field", name))
            kind = kind.field(fields[-1]).type
        if (
            steps
            and kind not in (JSON, TEXT)
            and not (pa.types.is_list(kind) and steps[0].lstrip("-").isdigit())
        ):
            raise HaulageError(f"cannot follow {name}: {root.name!r} is neither nested nor JSON")
        column = Column(name, TEXT, UNSEEN) if steps else Column(name, kind)
        self._outputs.append((column, _Path(root.name, tuple(fields), tuple(steps))))


def _follow(batch: pa.RecordBatch, path: _Path, column: Column) -> pa.Array:
    array = batch.column(path.column)
    for field in path.fields:
        array = pc.struct_field(array, [array.type.get_field_index(field)])
    if not path.keys:
        return array
    try:
        values = json_paths.extract(to_json(array) if pa.types.is_list(array.type) else array, path.keys)
    except msgspec.DecodeError as error:
        raise DataError(
            f"cannot follow {column.name}: a value of {path.column!r} is not JSON ({error})"
        ) from None
    so_far = None if column.source_type == UNSEEN else column.type
    if (kind := json_paths.narrowest_type(values, so_far)) != so_far:
        raise Misfit([Column(column.name, kind)], derived=True)
    return json_paths.as_type(values, column.type)


def narrowed(table: Table, lost: set[str]) -> Table:
    """Without the keys, checks, indexes and formulas that use any of the `lost` columns."""
    if not lost:
        return table

    def intact(names: Iterable[str | None] = (), *sql: str | None) -> bool:
        known = [*dict.fromkeys([*table.names, *lost])]
        used = [name for text in sql if text for name in referenced_columns(text, table.dialect, known)]
        return lost.isdisjoint([*names, *used])

    return replace(
        table,
        columns=tuple(c if intact((), c.generated) else replace(c, generated=None) for c in table.columns),
        primary_key=table.primary_key if table.primary_key and intact(table.primary_key.columns) else None,
        unique_keys=tuple(key for key in table.unique_keys if intact(key.columns)),
        foreign_keys=tuple(key for key in table.foreign_keys if intact(key.columns)),
        checks=tuple(check for check in table.checks if intact((), check.sql)),
        indexes=tuple(
            index
            for index in table.indexes
            if intact(
                [*index.include, *(t.column for t in index.terms)], index.where, *(t.sql for t in index.terms)
            )
        ),
    )
