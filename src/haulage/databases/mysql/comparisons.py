"""How MySQL and MariaDB compare values, and how they read the constants in a condition."""

import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from haulage.databases.dialect.comparisons import (
    EXACT,
    Comparisons,
    TextEquality,
    ValueKind,
    are_declared_alike,
)
from haulage.databases.dialect.conditions import ConditionRules, fits_column
from haulage.schema import Column, Table
from haulage.sql.tokens import Token

# These take two texts of printable ASCII for equal just if they differ in case. Some languages' do not.
_CASELESS = r"(utf8mb4|utf8mb3|utf8|latin1|ascii)_(general|unicode|unicode_520|swedish|0900|uca1400)(_nopad)?(_ai|_as)?_ci"
_INTEGER = r"(tiny|small|medium|big)?int(\(\d+\))?"
_TEXT = r"varchar\(\d+\)|(tiny|medium|long)?text"
_DOUBLE_DIGITS = 15  # a quoted number is compared as a double, which keeps so many
_FIRST_YEAR = 1901  # a smaller number is taken for an abbreviated YEAR


class MysqlComparisons(Comparisons):
    """Most collations ignore letter case, and spaces at the end."""

    ascii_test = "{} NOT REGEXP '[^ -~]'"
    views_hide_collations = False

    def kind(self, column: Column) -> ValueKind | None:
        if pa.types.is_floating(column.type) and "," in column.source_type:
            return None  # FLOAT(7,2) takes values that are near enough for equal
        return super().kind(column)

    def text_equality(self, column: Column) -> TextEquality | None:
        if not column.collation:
            return EXACT
        pads = "_nopad" not in column.collation and "_0900" not in column.collation
        if column.collation.endswith("_bin"):
            return TextEquality(pads)
        if re.fullmatch(_CASELESS, column.collation):
            return TextEquality(pads, folds_case=True, holds_for="ascii")
        return None

    def are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return are_declared_alike(_without_size(ours), _without_size(theirs))


class MysqlConditions(ConditionRules):
    """A server's sql_mode decides what some quotes and operators mean."""

    reads_year_first = True
    clock_words = None
    timeless_types = ("enum", "set")

    def reads_quoted_number(self, text: str, column: Column) -> bool:
        is_integer = pa.types.is_integer(column.type) and not column.source_type.startswith("bit")
        return is_integer and len(text) <= _DOUBLE_DIGITS and fits_column(text, column)

    def misreads_number(self, value: Decimal, column: Column) -> bool:
        return column.source_type.startswith("year") and value < _FIRST_YEAR

    def deciding_setting(self, token: Token, table: Table) -> str | None:
        is_string = token.kind == "string"
        may_be_name = token.text.startswith('"') and token.value.casefold() in map(str.casefold, table.names)
        if token.text == "||" or (is_string and (may_be_name or "\\" in token.text)):
            return "sql_mode"
        return None


def _without_size(column: Column) -> Column:
    if re.fullmatch(_TEXT, column.source_type):
        return replace(column, source_type="text")
    if re.fullmatch(_INTEGER, column.source_type):
        return replace(column, source_type="int")
    return column
