"""The statements that build a table, and the types and sequences that it needs."""

from collections.abc import Iterator, Sequence

from haulage import schema
from haulage.databases.target import Target
from haulage.schema import Check, Column, Domain, Key, Table
from haulage.values.sql_text import literal, quote, quote_all


def bare_columns(target: Target, table: Table) -> str:
    return ", ".join(
        target.column_sql(column)
        + ("" if column.nullable else " NOT NULL")
        + (f" GENERATED ALWAYS AS ({column.generated}\n) STORED" if column.generated else "")
        for column in table.columns
    )


def completion(target: Target, table: Table, taken: set[str], first: list[str]) -> Iterator[str]:
    """What makes a whole table of a bare one. The server names each index whose own name is `taken`."""
    name = target.name(table)
    keys = [(table.primary_key, "PRIMARY KEY")] if table.primary_key else []
    keys += [
        (key, "UNIQUE" if key.nulls_distinct else "UNIQUE NULLS NOT DISTINCT") for key in table.unique_keys
    ]
    changes = first + [change for column in table.columns for change in _column_changes(column)]
    changes += [f"ADD {_key_sql(target, key, kind, taken)}" for key, kind in keys]
    changes += [f"ADD {check_sql(target, check)}" for check in table.checks if check.validated]
    if changes:
        yield f"ALTER TABLE {name} {', '.join(changes)}"
    for index in table.indexes:
        yield target.index_sql(table, index, None if index.name in taken else index.name)
    if table.comment:
        yield f"COMMENT ON TABLE {name} IS {literal(table.comment)}"
    for column in table.columns:
        if column.comment:
            yield f"COMMENT ON COLUMN {name}.{quote(column.name)} IS {literal(column.comment)}"


def check_sql(target: Target, check: Check) -> str:
    return target.constraint_sql(check.name, f"CHECK ({check.sql}\n)")


def enum_sql(enum: schema.Enum) -> str:
    return f"CREATE TYPE {enum.name} AS ENUM ({', '.join(map(literal, enum.labels))})"


def domain_sql(target: Target, domain: Domain) -> str:
    """Without the checks that were never validated, which the rows may break."""
    words = [f"CREATE DOMAIN {domain.name} AS {domain.base_type}"]
    words += [f"DEFAULT ({domain.default}\n)"] if domain.default else []
    words += [] if domain.nullable else ["NOT NULL"]
    return " ".join([*words, *(check_sql(target, check) for check in domain.checks if check.validated)])


def sequence_options(sequence: schema.Sequence) -> str:
    bounds = (("MINVALUE", sequence.minimum), ("MAXVALUE", sequence.maximum))
    words = [f"INCREMENT {sequence.increment:d}", *(f"{w} {n:d}" for w, n in bounds if n is not None)]
    return " ".join([*words, f"START {sequence.start:d}", "CYCLE" if sequence.cycle else "NO CYCLE"])


def owned_by(sequences: Sequence[schema.Sequence], table: Table, column: Column) -> schema.Sequence | None:
    return next((each for each in sequences if each.owner == (table.label, column.name)), None)


def _column_changes(column: Column) -> Iterator[str]:
    if column.identity:
        when = "ALWAYS" if column.identity == "always" else "BY DEFAULT"
        yield f"ALTER {quote(column.name)} ADD GENERATED {when} AS IDENTITY"
    elif column.default:
        yield f"ALTER {quote(column.name)} SET DEFAULT ({column.default}\n)"


def _key_sql(target: Target, key: Key, kind: str, taken: set[str]) -> str:
    name = None if key.name in taken else key.name
    return target.constraint_sql(name, f"{kind} ({quote_all(key.columns)})", key.deferrable)
