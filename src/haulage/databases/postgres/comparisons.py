"""How PostgreSQL compares values, and how it reads the constants in a condition."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from haulage.databases.dialect.comparisons import (
    EXACT,
    PADDED,
    Comparisons,
    Fetch,
    TextEquality,
    ValueKind,
    kind_of,
)
from haulage.databases.dialect.conditions import ConditionRules
from haulage.schema import TEXT, Column
from haulage.sql.names import literal

_TEXT = r"text|name|character varying(\(\d+\))?"
_PADDED = r"bpchar|character\(\d+\)"
_INTEGERS = ("smallint", "integer", "bigint")
# As `ColumnTypes` spells a collation, or by the names that initdb gives.
_DETERMINISTIC = r"deterministic .*|default|C|POSIX|ucs_basic|unicode|pg_c_utf8|(C|[a-z]{2,3}_[A-Z]{2})(\.[\w-]+)?|.*-x-icu"
_TURKISH = r"\b(tr|az)(\b|_)"  # where I is not the capital of i
# Through JSON, since the columns that hold a locale differ between versions.
_COLLATION = """CASE WHEN collname = 'default' THEN (
    SELECT concat_ws(' ', 'deterministic', d ->> 'datlocprovider', d ->> 'datcollate', d ->> 'datctype',
                     d ->> 'daticulocale', d ->> 'datlocale', d ->> 'daticurules')
    FROM pg_database, to_jsonb(pg_database) d WHERE datname = current_database()
) ELSE (
    SELECT concat_ws(' ', CASE WHEN k ->> 'collisdeterministic' = 'false' THEN 'nondeterministic' ELSE 'deterministic' END,
                     k ->> 'collprovider', k ->> 'collcollate', k ->> 'collctype',
                     k ->> 'colliculocale', k ->> 'colllocale', k ->> 'collicurules')
    FROM to_jsonb(pg_collation) k
) END"""
_COLLATIONS = f"SELECT DISTINCT {_COLLATION} FROM pg_collation WHERE collname = {{}}"
_NAMED_TYPES = """
SELECT format('%I.%I', nspname, typname), format_type(t.oid, NULL), format_type(nullif(typbasetype, 0), typtypmod),
       (SELECT collname::text FROM pg_collation WHERE oid = typcollation),
       (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
        FROM pg_enum WHERE enumtypid = t.oid)
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE typtype IN ('d', 'e')
"""


class ColumnTypes:
    """Spells out domains, enums and collations, so that two databases' columns can be compared."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._collations: dict[str, str] = {}

    def resolved(self, column: Column) -> Column:
        """Return the column with the base type and the collation that it really compares by."""
        source_type, collation = column.source_type, column.collation
        while source_type in self._named:
            base_type, own_collation, labels = self._named[source_type]
            source_type, collation = base_type or _enum(labels or ""), collation or own_collation
        described = self._described(collation or "default")
        return Column(
            column.name, column.type, source_type, form=column.form, near=column.near, collation=described
        )

    @cached_property
    def _named(self) -> dict[str, Any]:
        """Map each spelling of a domain's or an enum's name to its base type, collation and labels."""
        rows = [tuple(row) for row in self._fetch(_NAMED_TYPES)]
        return {name: row[2:] for row in rows for name in row[:2]}

    def _described(self, collation: str) -> str:
        """Describe a collation by its locale. Several schemas may each have one of the name."""
        if collation not in self._collations:
            found = sorted(row[0] for row in self._fetch(_COLLATIONS.format(literal(collation))))
            self._collations[collation] = found[-1] if found else collation  # any nondeterministic one
        return self._collations[collation]


class PostgresComparisons(Comparisons):
    """Text is equal only to the same text, unless its collation is nondeterministic or its type is citext."""

    lowers_only_ascii = True
    ascii_test = "{} !~ '[^ -~]'"
    has_lenient_keys = False
    views_hide_collations = False
    lenient_types = ("bpchar", "citext")

    def resolved(self, columns: Sequence[Column], fetch: Fetch) -> list[Column]:
        return list(map(ColumnTypes(fetch).resolved, columns))

    def kind(self, column: Column) -> ValueKind | None:
        if column.source_type.rpartition(".")[2] == "citext":
            return "text"
        if column.form == "native":
            return kind_of(column.type)
        return kind_of(column.near) if column.near else None

    def text_equality(self, column: Column) -> TextEquality | None:
        if not _is_deterministic(column):
            return None
        if column.form != "native":  # citext
            is_turkish = re.search(_TURKISH, column.collation or "")
            return None if is_turkish else TextEquality(folds_case=True, holds_for="ascii")
        if self.pads_values(column):
            return PADDED
        if re.fullmatch(_TEXT, column.source_type) or column.source_type.startswith("enum("):
            return EXACT
        return TextEquality(holds_for="unpadded")  # an enum, or a domain, which may be over char(n)

    def is_lenient(self, column: Column) -> bool:
        return super().is_lenient(column) or (column.type == TEXT and "citext" in column.source_type)

    def pads_values(self, column: Column) -> bool:
        return bool(re.fullmatch(_PADDED, column.source_type))

    def are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        if _family(ours) != _family(theirs):
            return False
        if by_locale and self.kind(ours) in ("text", None):  # with no collation, it is the database's own
            return bool(ours.collation) and ours.collation == theirs.collation
        return ours.collation == theirs.collation or (_is_deterministic(ours) and _is_deterministic(theirs))


class PostgresConditions(ConditionRules):
    """A string takes the type of what it is compared with, and loses nothing by that."""

    reads_truth_words = True
    keeps_decimal_casts = True
    keeps_text_casts = True
    keeps_microseconds = True
    reads_zones = True
    reads_iso_instants = True
    setting_types = ("money",)
    timeless_types = ("jsonb", "bytea", "inet", "cidr", "macaddr8?", "(int[48]|num)(multi)?range", "enum")

    def reads_quoted_number(self, text: str, column: Column) -> bool:
        return True

    def is_own_type(self, type_name: str, column: Column) -> bool:
        is_padded = type_name == "bpchar" and column.source_type.startswith("character(")
        return is_padded or super().is_own_type(type_name, column)


def _family(column: Column) -> str:
    if re.fullmatch(_TEXT, column.source_type):
        return "text"
    return "integer" if column.source_type in _INTEGERS else column.source_type


def _is_deterministic(column: Column) -> bool:
    return bool(re.fullmatch(_DETERMINISTIC, column.collation or "default"))


def _enum(labels: str) -> str:
    """Name an enum by a digest of its labels, since it may have many and a manifest records this."""
    return f"enum({hashlib.sha256(labels.encode()).hexdigest()[:16]})"
