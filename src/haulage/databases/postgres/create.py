"""The statements that build a table, and the types and sequences that it needs."""

from collections.abc import Iterator, Sequence

from haulage.databases.postgres import sequences
from haulage.databases.postgres.connection import DEFAULT_SCHEMA
from haulage.databases.target import Target
from haulage.schema import Catalog, Check, Column, Domain, Key, Table
from haulage.sql.names import literal, quote, quote_all


def bare_columns(target: Target, table: Table) -> str:
    return ", ".join(
        target.column_sql(column)
        + ("" if column.nullable else " NOT NULL")
        + (f" GENERATED ALWAYS AS ({column.generated}\n) STORED" if column.generated else "")
        for column in table.columns
    )


def completion(target: Target, table: Table, taken: set[str], first: Sequence[str]) -> Iterator[str]:
    """What makes a whole table of a bare one. The server names each index whose own name is `taken`."""
    name = target.name(table)
    keys = [(table.primary_key, "PRIMARY KEY")] if table.primary_key else []
    keys += [
        (key, "UNIQUE" if key.nulls_distinct else "UNIQUE NULLS NOT DISTINCT") for key in table.unique_keys
    ]
    changes = [*first, *(change for column in table.columns for change in _column_changes(column))]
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


def create_missing(target: Target, tables: Sequence[Table], catalog: Catalog) -> list[str]:
    """The schemas, types and sequences of new tables. Returns SQL that undoes it."""
    plain = {(t.label, c.name) for t in tables for c in t.columns if not c.identity}
    counters = [each for each in catalog.sequences if each.name and (not each.owner or each.owner in plain)]
    wanted = [("TYPE", e.name, f"AS ENUM ({', '.join(map(literal, e.labels))})") for e in catalog.enums]
    wanted += [("SEQUENCE", s.name, f"AS {s.type} {sequences.options_sql(s)}") for s in counters]
    wanted += [("DOMAIN", domain.name, _domain_sql(target, domain)) for domain in catalog.domains]
    names = [target.value(f"SELECT parse_ident({literal(name)})") for _, name, _ in wanted]
    spaces = {table.namespace or DEFAULT_SCHEMA for table in tables}
    spaces.update(parts[0] for parts in names if len(parts) > 1)
    undo: list[str] = []
    for kind, name, body in [("SCHEMA", quote(name), "") for name in sorted(spaces)] + wanted:
        finder = {"SCHEMA": "to_regnamespace", "SEQUENCE": "to_regclass"}.get(kind, "to_regtype")
        if target.value(f"SELECT {finder}({literal(name)}) IS NULL"):
            target.execute(f"CREATE {kind} {name} {body}")
            undo.insert(0, f"DROP {kind} {name}")
    for counter in counters:
        is_new = f"DROP SEQUENCE {counter.name}" in undo
        if is_new and counter.last_value is not None:
            sequences.advance(target, counter.name, [counter.last_value])
    return undo


def _domain_sql(target: Target, domain: Domain) -> str:
    """Without the checks that were never validated, which the rows may break."""
    words = [f"AS {domain.base_type}"]
    words += [f"DEFAULT ({domain.default}\n)"] if domain.default else []
    words += [] if domain.nullable else ["NOT NULL"]
    return " ".join([*words, *(check_sql(target, check) for check in domain.checks if check.validated)])


def _column_changes(column: Column) -> Iterator[str]:
    if column.identity:
        when = "ALWAYS" if column.identity == "always" else "BY DEFAULT"
        yield f"ALTER {quote(column.name)} ADD GENERATED {when} AS IDENTITY"
    elif column.default:
        yield f"ALTER {quote(column.name)} SET DEFAULT ({column.default}\n)"


def _key_sql(target: Target, key: Key, kind: str, taken: set[str]) -> str:
    name = None if key.name in taken else key.name
    return target.constraint_sql(name, f"{kind} ({quote_all(key.columns)})", key.deferrable)
