"""A look at a source: its tables, columns, types, counts and first rows."""

from dataclasses import dataclass, field, replace
from typing import Any

from haulage.arrow.text import to_text
from haulage.databases.dialect import dialect_of
from haulage.exports.manifest import to_builtins
from haulage.exports.reading.source import ExportSource
from haulage.exports.result import left_out_lines
from haulage.plan.table_plan import TablePlan
from haulage.results import Result, aligned, count
from haulage.schema import LeftOut, Table, type_name
from haulage.selection import ReadPlan, counted_rows
from haulage.source import Scan

_FIRST_ROWS = 5
_EXACT_UP_TO = 1_000_000  # a database's larger tables are not counted, if it has an estimate
_CELL_WIDTH, _COLUMNS_SHOWN = 24, 10


@dataclass
class ColumnView:
    name: str
    type: str
    source_type: str
    nullable: bool


@dataclass
class TableView:
    name: str
    rows: int
    rows_are_exact: bool
    key: list[str]
    columns: list[ColumnView]
    first_rows: list[list[str | None]]  # as text


@dataclass(kw_only=True)
class InspectResult(Result):
    tables: list[TableView]
    left_out: list[LeftOut] = field(default_factory=list)
    manifest: dict[str, Any] | None = None

    def summary(self) -> list[str]:
        lines = []
        if manifest := self.manifest:
            files = sum(len(table["files"]) for table in manifest["tables"])
            lines += [f"An export of {count(files, 'data file')}, made {manifest['created']}"]
            facts = {
                **manifest["job"].get("read", {}),
                **manifest["job"].get("write", {}),
                **manifest["snapshot"],
            }
            lines += [*aligned((name, str(value)) for name, value in facts.items()), ""]
        for table in self.tables:
            lines.append(
                f"{table.name}: {'' if table.rows_are_exact else 'about '}{count(table.rows, 'row')}"
            )
            lines += aligned(
                (
                    c.name,
                    c.type,
                    c.source_type,
                    "key" if c.name in table.key else "" if c.nullable else "not null",
                )
                for c in table.columns
            )
            if table.first_rows:
                rows: list[Any] = [[column.name for column in table.columns], *table.first_rows]
                lines += ["", *aligned(map(_cell, row[:_COLUMNS_SHOWN]) for row in rows)]
            lines.append("")
        return [*lines[:-1], *left_out_lines(self.left_out)] or ["No tables"]


def inspect(selected: ReadPlan) -> InspectResult:
    source = selected.source
    manifest = to_builtins(source.manifest) if isinstance(source, ExportSource) and source.is_one else None
    return InspectResult(
        tables=list(map(_view, selected.tables)), left_out=list(selected.catalog.left_out), manifest=manifest
    )


def _view(feed: TablePlan) -> TableView:
    selection, estimate = feed.selection, feed.estimate()
    is_known = isinstance(feed.source, ExportSource) and not (selection.where or selection.filter)
    is_exact = not (feed.source.filters and (estimate or 0) > _EXACT_UP_TO)
    if is_known or not is_exact:
        rows = estimate or 0
    else:
        feed.context.progress.stage(feed.label, estimate)
        # A server declares its types. Other types are settled only by reading every value.
        is_typed = feed.source.filters and dialect_of(feed.stored.dialect).definitions.enforces_types
        rows = counted_rows(feed) if is_typed else feed.consume(feed.count)
    feed.selection = replace(selection, limit=min(_FIRST_ROWS, rows))
    table, first_rows = feed.consume(_as_text)
    columns = [ColumnView(c.name, type_name(c.type), c.source_type, c.nullable) for c in table.columns]
    key = list(table.primary_key.columns) if table.primary_key else []
    return TableView(table.label, rows, is_exact, key, columns, first_rows)


def _as_text(scan: Scan) -> tuple[Table, list[list[str | None]]]:
    table = scan.table.visible()
    columns = ([to_text(batch.column(name)).to_pylist() for name in table.names] for batch in scan.batches())
    return table, [list(row) for batch in columns for row in zip(*batch, strict=True)]


def _cell(value: str | None) -> str:
    text = "NULL" if value is None else " ".join(value[: 4 * _CELL_WIDTH].split())
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…"
