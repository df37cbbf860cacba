"""Evaluates SQL expressions over batches, in a DuckDB that can reach no file and no network."""

import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from haulage.errors import HaulageError, UsageError, unknown
from haulage.schema import JSON, UUID
from haulage.sql import Expr
from haulage.sql.references import column_references
from haulage.sql.tokens import spliced
from haulage.values.arrays import no_rows, whole
from haulage.values.json_comparisons import comparing_scalars
from haulage.values.normal import normal_array, normal_type
from haulage.values.parse import parse
from haulage.values.sql_text import (
    case_twins,
    mentioned,
    plain_column,
    quote,
)

_per_thread = threading.local()
_TWIN = "\u2063"  # an invisible mark that tells "A" from "a" for DuckDB
_AS_CONDITION = re.compile(r"CAST\(\((.*)\n\) AS BOOLEAN\)", re.DOTALL)
_LONGEST_SHOWN = 400


def connect(**settings: Any) -> Any:
    """A DuckDB with the settings that all of Haulage's share. File access is off unless asked for."""
    import duckdb  # a tenth of a second and 40 MB, which plain columns never need

    shared = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_access": False,
        "python_enable_replacements": False,
        "threads": 1,
    }
    connection = duckdb.connect(config=shared | settings)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def evaluate(rows: pa.RecordBatch | pa.Table, expressions: Sequence[str]) -> list[pa.Array]:
    """One array per expression. A plain column is passed through untouched."""
    columns = [plain_column(expression, rows.schema.names) for expression in expressions]
    computed = [expression for expression, column in zip(expressions, columns, strict=True) if not column]
    arrays = select(rows, computed).columns if computed else []
    if len(arrays) != len(computed):
        raise UsageError(f"each of {_shortened(', '.join(computed))} must give one value")
    results = iter(arrays)
    return [whole(rows.column(column) if column else next(results)) for column in columns]


def result_types(schema: pa.Schema, expressions: Sequence[str]) -> list[pa.DataType]:
    """Also finds a bad expression before any row is read."""
    return [array.type for array in evaluate(no_rows(schema), expressions)]


def keep_matching(rows: pa.RecordBatch, condition: str) -> pa.RecordBatch:
    return rows.filter(evaluate(rows, [f"CAST(({condition}\n) AS BOOLEAN)"])[0])


def select(rows: pa.RecordBatch | pa.Table, items: Sequence[str]) -> pa.Table:
    """A SELECT list over the rows, which must give one row for each of them."""
    import duckdb

    if not hasattr(_per_thread, "connection"):
        _per_thread.connection = connect()
    names = rows.schema.names
    used = list(dict.fromkeys(name for item in items for name in mentioned(item, names))) or names[:1]
    table = pa.Table.from_batches([rows]) if isinstance(rows, pa.RecordBatch) else rows
    twins = {name: name + _TWIN * number for number, name in enumerate(case_twins(used), 1)}
    table = table.select(used)
    sql = comparing_scalars("\n, ".join(items) + "\n", table.schema)
    if twins:
        table, sql = table.rename_columns(twins), _with_twins_marked(sql, twins)
    try:
        if not len(rows):
            _refuse_whole_table_expressions(items)
        relation = _per_thread.connection.from_arrow(table).project(sql)
        result = from_duckdb(relation.to_arrow_table(1 << 20), relation.types)
    except duckdb.Error as error:
        for item in items if len(items) > 1 else ():  # to name the one that is wrong
            select(rows, [item])
        raise HaulageError(_explain(str(error), items, names)) from None
    if len(result) != len(rows):
        raise HaulageError(f"{', '.join(items)} does not give one value per row; use --query for that")
    return result.rename_columns([n.replace(_TWIN, "") for n in result.schema.names]) if twins else result


def _with_twins_marked(sql: str, twins: Mapping[str, str]) -> str:
    names = [token for token in column_references(sql, "duckdb") if token.value in twins]
    return spliced(sql, [(name.start, name.end, quote(twins[name.value])) for name in names])


def from_duckdb(result: pa.Table, duckdb_types: Sequence[Any]) -> pa.Table:
    """A DuckDB result in normal types. DuckDB hands over JSON and UUIDs as plain text."""
    arrays = []
    for name, column, duckdb_type in zip(result.schema.names, result.columns, duckdb_types, strict=True):
        array = whole(column)
        if str(duckdb_type) == "UUID":
            arrays.append(parse(array, UUID))
        else:
            arrays.append(normal_array(array, _with_json(normal_type(array.type, name), duckdb_type)))
    return pa.Table.from_arrays(arrays, result.schema.names)


def _with_json(kind: pa.DataType, duckdb_type: Any) -> pa.DataType:
    if "JSON" not in str(duckdb_type):
        return kind
    if pa.types.is_struct(kind):
        members = zip(kind, duckdb_type.children, strict=True)
        return pa.struct({field.name: _with_json(field.type, member) for field, (_, member) in members})
    if pa.types.is_list(kind):
        return pa.list_(_with_json(kind.value_type, duckdb_type.children[0][1]))
    return JSON if str(duckdb_type) == "JSON" else kind


def _refuse_whole_table_expressions(items: Sequence[str]) -> None:
    """A window would see only its own batch, and unnest would move values to other rows."""
    for item in items:
        if Expr(item).has_window:
            raise HaulageError(f"{item} looks at other rows; use --query for that")
        if Expr(item).calls("unnest", "unlist", "regexp_split_to_table"):
            raise HaulageError(f"{item} does not give one value per row; use --query for that")


def _explain(message: str, items: Sequence[str], names: Sequence[str]) -> str:
    if missing := re.search(r'Referenced (?:column|table) "?([^"\n]+?)"? (?:was )?not found', message):
        return unknown("column", missing[1], names)
    shown = ", ".join(match[1] if (match := _AS_CONDITION.fullmatch(item)) else item for item in items)
    return f"cannot evaluate {_shortened(shown)}: {_shortened(message.splitlines()[0])}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
