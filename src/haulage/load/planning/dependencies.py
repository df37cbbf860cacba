"""What new tables need beside themselves: types, sequences and the parents of their foreign keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from haulage import schema
from haulage.databases.dialect import dialect_of
from haulage.databases.target import Target
from haulage.load.planning.ddl_mapper import DdlMapper
from haulage.load.planning.load_plan import LoadPlan, TableRequest
from haulage.load.planning.names import column_in
from haulage.schema import Catalog, Domain, ForeignKey, LeftOut, Table
from haulage.sql.definitions import object_names, qualified_names
from haulage.sql.names import split_label

ParentKey = tuple[ForeignKey, Table]  # with its parent


def needed_catalog(
    catalog: Catalog, requests: Sequence[TableRequest], adds_columns: bool, dialect: str
) -> Catalog:
    """Keep the tables whose definitions will be used, and what those name. Sequences get their new owners."""
    tables = tuple(r.named for r in requests if not r.existing or adds_columns)
    alike = [table for table in tables if table.dialect == dialect]
    used: set[tuple[str, ...]] = set()
    for table in alike:
        for column in table.columns:
            used |= _names_in(column.source_type, [column.default, column.generated], dialect)
        expressions = [check.sql for check in table.checks]
        expressions += [
            sql for index in table.indexes for sql in (index.where, *(t.sql for t in index.terms)) if sql
        ]
        used |= _names_in("", expressions, dialect)

    def is_used(name: str) -> bool:
        """Some catalogs add the database to a name in one place, and not in another."""
        parts = next(qualified_names(name, dialect), ())
        if dialect_of(dialect).definitions.spells_names_alike:
            return parts in used
        return any(other[-1:] == parts[-1:] for other in used)

    domains: list[Domain] = []
    for domain in reversed(catalog.domains):
        if is_used(domain.name):
            domains.insert(0, domain)
            used |= _names_in(domain.base_type, [domain.default, *(c.sql for c in domain.checks)], dialect)
    by_label = {request.given.label: request for request in requests}
    sequences, left_out = [], []
    for sequence in catalog.sequences:
        request = by_label.get(sequence.owner[0]) if sequence.owner else None
        if request and sequence.owner and sequence.owner[1] in request.given.names:
            name = request.named.names[request.given.names.index(sequence.owner[1])]
            table = request.existing or request.named
            owner = (table.label, column_in(table, name) or name)
            is_copy = (
                request.named in alike and request.named.name == request.given.name and not request.existing
            )
            sequences.append(
                replace(sequence, owner=owner) if is_copy else schema.Sequence("", sequence.last_value, owner)
            )
            if not (is_copy or request.existing) and (sequence.increment != 1 or sequence.cycle):
                left_out.append(
                    LeftOut("sequence's INCREMENT and CYCLE", ".".join(owner), "it counts up by 1")
                )
        elif alike and (not sequence.owner or is_used(sequence.name)):
            sequences.append(replace(sequence, owner=None))
    enums = tuple(enum for enum in catalog.enums if is_used(enum.name))
    return Catalog(tables, enums, tuple(domains), tuple(sequences), tuple(left_out))


def _names_in(type_name: str, expressions: Sequence[str | None], dialect: str) -> set[tuple[str, ...]]:
    """The names in a type and in expressions, but for those of columns."""
    names = set(qualified_names(type_name, dialect))
    return names.union(*(object_names(sql, dialect) for sql in expressions if sql))


def links_of(plans: Sequence[LoadPlan], ddl_mapper: DdlMapper, target: Target) -> dict[str, list[ParentKey]]:
    """List each table's foreign keys: those that it has, or those that a new one is to get."""
    by_input = {plan.request.given.label: plan for plan in plans}
    keys = {
        plan.table.label: [_retargeted(key, by_input, target) for key in plan.request.named.foreign_keys]
        if plan.is_new
        else list(plan.table.foreign_keys)
        for plan in plans
    }
    parents = {plan.table.label: plan.table for plan in plans}
    outside = sorted({key.parent for listed in keys.values() for key in listed} - parents.keys())
    described = target.catalog.describe([_table_named(label) for label in outside]) if outside else []
    parents |= {label: table for label, table in zip(outside, described, strict=True) if table}
    return {
        plan.table.label: ddl_mapper.foreign_keys(
            plan.table, keys[plan.table.label], parents, plan.request.given.dialect == target.dialect
        )
        if plan.is_new
        else [(key, parents[key.parent]) for key in keys[plan.table.label] if key.parent in parents]
        for plan in plans
    }


def parents_of(table: Table, target: Target) -> list[ParentKey]:
    """List the foreign keys of a table that is not loaded, each with its parent."""
    if not table.foreign_keys:
        return []
    parents = target.catalog.describe([_table_named(key.parent) for key in table.foreign_keys])
    return [(key, parent) for key, parent in zip(table.foreign_keys, parents, strict=True) if parent]


def _retargeted(key: ForeignKey, by_input: Mapping[str, LoadPlan], target: Target) -> ForeignKey:
    if not (parent := by_input.get(key.parent)):
        return replace(key, parent=target.catalog.placed(_table_named(key.parent)).label)
    names = dict(zip(parent.request.given.names, parent.request.named.names, strict=True))
    return replace(
        key, parent=parent.table.label, parent_columns=tuple(names.get(c, c) for c in key.parent_columns)
    )


def _table_named(label: str) -> Table:
    namespace, name = split_label(label)
    return Table(name, (), namespace)
