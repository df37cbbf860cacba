"""Fits the schema of an export that is updated by span to its kept rows, so that it still restores.

The source checked its schema against the rows that it has now. Kept rows may be older than a constraint,
and a new row may reuse the unique value of one that was purged. So the export records only what both are
known to meet, and any change that is not understood here is refused.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from haulage.databases.dialect import dialect_of
from haulage.databases.dialect.definitions import DefinitionRules
from haulage.errors import DataError
from haulage.exports.manifest import Manifest
from haulage.exports.update.extent import ELSEWHERE
from haulage.privacy.definitions import types_of
from haulage.schema import Check, Column, Domain, ForeignKey, Index, Key, LeftOut, Sequence, Table
from haulage.sql.syntax import OWN_DIALECT

Columns = tuple[str, ...]
_REASON = "rows that were kept from earlier updates may not meet it"


def unique_columns(table: Table) -> Iterator[Columns]:
    """Yields the columns of each unique key and index. Expressions and prefixes are left out, so there may be none."""
    yield from (key.columns for key in table.unique_keys)
    yield from (_columns(index) for index in table.indexes if index.unique)


def fit_schema(manifest: Manifest, earlier: Manifest, repeated: Mapping[str, Collection[Columns]]) -> None:
    """Takes out of the manifest, and lists as left out, each constraint that kept rows may not meet.

    `repeated` has each table that holds kept rows, and its `unique_columns` that no longer are.
    """
    before = {entry.name: entry.definition for entry in earlier.tables}
    for entry in manifest.tables:
        table = entry.definition
        if entry.name in repeated:
            table = _fitted(table, before[entry.name], repeated[entry.name])
        # A foreign key needs a parent's key that is still unique.
        links = (key for key in table.foreign_keys if key.parent_columns not in repeated.get(key.parent, ()))
        table = replace(table, foreign_keys=tuple(links))
        _list_lost(manifest, entry.name, _constraints(entry.definition), _constraints(table))
        entry.definition = table
    labels = {enum.name: enum.labels for enum in earlier.enums}
    manifest.enums = tuple(
        replace(enum, labels=tuple(dict.fromkeys([*enum.labels, *labels.get(enum.name, ())])))
        for enum in manifest.enums
    )
    used = types_of((column for label in repeated for column in before[label].columns), earlier.catalog)
    old_domains = {domain.name: domain for domain in earlier.domains if domain.name in used}
    dialect = next((table.dialect for table in before.values() if table.dialect != OWN_DIALECT), OWN_DIALECT)
    domains = []
    for domain in manifest.domains:
        fitted = _fitted_domain(domain, old_domains.get(domain.name, domain), dialect_of(dialect).definitions)
        _list_lost(manifest, domain.name, _domain_constraints(domain), _domain_constraints(fitted))
        domains.append(fitted)
    manifest.domains = tuple(domains)
    described = {enum.name for enum in manifest.enums} | {domain.name for domain in domains}
    if unknown := (used & {*labels, *old_domains}) - described:
        raise _changed(f"the type {min(unknown)}")
    counters = {(each.name, each.owner): each for each in earlier.sequences}
    manifest.sequences = tuple(
        _further(each, counters.get((each.name, each.owner), each)) for each in manifest.sequences
    )


def has_gone_back(sequence: Sequence, old: Sequence) -> bool:
    """Whether a sequence is behind where it was."""
    if old.last_value is None:
        return False
    return sequence.last_value is None or (sequence.last_value - old.last_value) * sequence.increment < 0


def _further(sequence: Sequence, old: Sequence) -> Sequence:
    """The further of a sequence's two positions, so that a restored one hands out no kept row's key."""
    return old if has_gone_back(sequence, old) else sequence


def _changed(what: str) -> DataError:
    return DataError(f"{what} has changed since the export, so the kept rows might not restore; {ELSEWHERE}")


def _list_lost(manifest: Manifest, owner: str, before: list[str], after: list[str]) -> None:
    lost = [name for name in before if name not in after]
    manifest.left_out += tuple(LeftOut("constraint", f"{owner}: {name}", _REASON) for name in lost)


def _fitted(table: Table, old: Table, repeated: Collection[Columns]) -> Table:
    """The table with only the constraints that the kept rows were held to as well."""
    rules = dialect_of(table.dialect).definitions
    if traits := (set(table.traits) ^ set(old.traits)) - rules.counter_traits:
        raise _changed(f"{table.label} ({', '.join(sorted(traits))})")
    is_same_key = table.key_columns == old.key_columns
    needs_key = table.traits or (rules.identity_needs_key and any(c.identity for c in table.columns))
    if table.primary_key and needs_key and not is_same_key:
        raise _changed(f"the primary key of {table.label}")
    unique = {old.key_columns, *(key.columns for key in old.unique_keys)}
    unique |= {_columns(index) for index in old.indexes if index.unique and _is_plain(index)}
    unique -= {(), *repeated}
    return replace(
        table,
        columns=tuple(_fitted_column(column, old.column(column.name), table) for column in table.columns),
        primary_key=table.primary_key if is_same_key else None,
        unique_keys=tuple(key for key in table.unique_keys if key.columns in unique and _nulls_fit(key, old)),
        foreign_keys=tuple(_shared_links(table.foreign_keys, old.foreign_keys)),
        checks=_shared_checks(table.checks, old.checks),
        indexes=tuple(_fitted_indexes(table, old, unique, repeated)),
    )


def _fitted_column(column: Column, old: Column, table: Table) -> Column:
    name = f"{table.label}.{column.name}"
    source_type = dialect_of(table.dialect).definitions.wider_type(old.source_type, column.source_type)
    if source_type is None:
        raise _changed(f"the type of {name} ({old.source_type}, now {column.source_type})")
    if column.collation != old.collation:
        raise _changed(f"the collation of {name}")
    # Built on the old column, so that only what is named here comes from the source.
    return replace(
        old,
        type=column.type,
        form=column.form,
        near=column.near,
        ordered_as=column.ordered_as,
        source_type=source_type,
        nullable=column.nullable or old.nullable,
        generated=column.generated if column.generated == old.generated else None,
        default=column.default,
        identity=column.identity,
        comment=column.comment,
        partial=column.partial or old.partial,
    )


def _nulls_fit(key: Key, old: Table) -> bool:
    """Whether the kept rows have no more NULLs in the key than it allows."""
    return key.nulls_distinct or any(k.columns == key.columns and not k.nulls_distinct for k in old.keys)


def _shared_links(keys: tuple[ForeignKey, ...], old: tuple[ForeignKey, ...]) -> Iterator[ForeignKey]:
    by_ends = {(key.columns, key.parent, key.parent_columns): key for key in old}
    for key in keys:
        if before := by_ends.get((key.columns, key.parent, key.parent_columns)):
            validated, match_full = key.validated and before.validated, key.match_full and before.match_full
            yield replace(key, validated=validated, match_full=match_full)


def _shared_checks(checks: tuple[Check, ...], old: tuple[Check, ...]) -> tuple[Check, ...]:
    validated = {check.sql: check.validated for check in old}
    return tuple(replace(c, validated=c.validated and validated[c.sql]) for c in checks if c.sql in validated)


def _fitted_indexes(
    table: Table, old: Table, unique: Collection[Columns], repeated: Collection[Columns]
) -> Iterator[Index]:
    """`unique` are the columns that are unique in all rows, kept and new."""
    for index in table.indexes:
        same = [each for each in old.indexes if (each.terms, each.where) == (index.terms, index.where)]
        if not same and (index.where or any(term.sql for term in index.terms)):
            continue  # its SQL may fail on a kept row
        was_unique = any(each.unique for each in same) and _columns(index) not in repeated
        is_implied = _is_plain(index) and _columns(index) in unique
        yield replace(index, unique=index.unique and (was_unique or is_implied))


def _fitted_domain(domain: Domain, old: Domain, rules: DefinitionRules) -> Domain:
    base_type = rules.wider_type(old.base_type, domain.base_type)
    if base_type is None:
        raise _changed(f"the domain {domain.name}")
    checks = _shared_checks(domain.checks, old.checks)
    return replace(domain, base_type=base_type, nullable=domain.nullable or old.nullable, checks=checks)


def _constraints(table: Table) -> list[str]:
    return [
        *(f"{column.name} NOT NULL" for column in table.columns if not column.nullable),
        *(f"{column.name} GENERATED" for column in table.columns if column.generated),
        *(f"UNIQUE ({', '.join(key.columns)})" for key in table.keys),
        *(f"UNIQUE INDEX {index.name}" if index.unique else f"INDEX {index.name}" for index in table.indexes),
        *(f"FOREIGN KEY ({', '.join(key.columns)})" for key in table.foreign_keys),
        *(f"CHECK {check.name or check.sql}" for check in table.checks),
    ]


def _domain_constraints(domain: Domain) -> list[str]:
    checks = [f"CHECK {check.name or check.sql}" for check in domain.checks]
    return checks if domain.nullable else ["NOT NULL", *checks]


def _is_plain(index: Index) -> bool:
    """Whether it compares the whole columns of all rows, as a key does."""
    return not index.where and not any(t.sql or t.operator_class or t.collation for t in index.terms)


def _columns(index: Index) -> Columns:
    return tuple(term.column for term in index.terms if term.column and not term.operator_class)
