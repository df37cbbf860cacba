"""A look at a source: its tables, columns, types, counts and first rows."""

from dataclasses import dataclass, field
from typing import Any

from haulage.arrow.text import to_text
from haulage.databases.dialect import dialect_of
from haulage.exports.manifest import to_builtins
from haulage.exports.recorded_source import HasManifest
from haulage.plan.table_plan import TablePlan
from haulage.results import Result, aligned, count
from haulage.schema import LeftOut, Table, type_name
from haulage.selection import ReadPlan, counted_rows
from haulage.source import Scan, left_out_lines

_FIRST_ROWS = 5
_EXACT_UP_TO = 1_000_000  # a database's larger tables are not counted, if it has an estimate
_CELL_WIDTH, _COLUMNS_SHOWN = 24, 10


@dataclass
class ColumnView:
    """A column, with its type as a manifest and as its source spell it."""

    name: str
    type: str
    source_type: str
    nullable: bool


@dataclass
class TableView:
    """A table, with its count and its first rows."""

    name: str
    rows: int
    rows_are_exact: bool
    key: list[str]
    columns: list[ColumnView]
    first_rows: list[list[str | None]]  # as text


@dataclass(kw_only=True)
class InspectResult(Result):
    """What `inspect` found. `manifest` is that of a source which is an export."""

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
            lines += aligned((c.name, c.type, c.source_type, _constraint(c, table)) for c in table.columns)
            if table.first_rows:
                rows: list[Any] = [[column.name for column in table.columns], *table.first_rows]
                lines += ["", *aligned(map(_cell, row[:_COLUMNS_SHOWN]) for row in rows)]
            lines.append("")
        return [*lines[:-1], *left_out_lines(self.left_out)] or ["No tables"]


def inspect(selected: ReadPlan) -> InspectResult:
    """Describe each of the tables that a read selects."""
    export = selected.ability(HasManifest)
    manifest = to_builtins(export.manifest) if export and export.is_one else None
    return InspectResult(
        tables=list(map(_view, selected.tables)), left_out=list(selected.catalog.left_out), manifest=manifest
    )


def _view(plan: TablePlan) -> TableView:
    selection, estimate = plan.selection, plan.estimate()
    is_known = plan.ability(HasManifest) and not (selection.where or selection.filter)
    is_exact = not (plan.source.filters and (estimate or 0) > _EXACT_UP_TO)
    if is_known or not is_exact:
        rows = estimate or 0
    else:
        plan.context.progress.stage(plan.label, estimate)
        # A server declares its types. Other types are settled only by reading every value.
        is_typed = plan.source.filters and dialect_of(plan.stored.dialect).definitions.enforces_types
        rows = counted_rows(plan) if is_typed else plan.consume(plan.count)
    table, first_rows = plan.reselected(limit=min(_FIRST_ROWS, rows)).consume(_as_text)
    columns = [ColumnView(c.name, type_name(c.type), c.source_type, c.nullable) for c in table.columns]
    key = list(table.primary_key.columns) if table.primary_key else []
    return TableView(table.label, rows, is_exact, key, columns, first_rows)


def _as_text(scan: Scan) -> tuple[Table, list[list[str | None]]]:
    table = scan.table.visible()
    columns = ([to_text(batch.column(name)).to_pylist() for name in table.names] for batch in scan.batches())
    return table, [list(row) for batch in columns for row in zip(*batch, strict=True)]


def _constraint(column: ColumnView, table: TableView) -> str:
    if column.name in table.key:
        return "key"
    return "" if column.nullable else "not null"


def _cell(value: str | None) -> str:
    text = "NULL" if value is None else " ".join(value[: 4 * _CELL_WIDTH].split())
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…"
