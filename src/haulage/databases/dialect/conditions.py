"""How a database reads the constants in a condition. This decides whether another can pick the same rows."""

from decimal import Decimal

import pyarrow as pa

from haulage.arrow.parse import parse_each
from haulage.schema import Column, Table
from haulage.sql.tokens import Token


class ConditionRules:
    """Says which constants have one sure meaning. The defaults accept only the plainest.

    A dialect that has these rules also vouches for its `Comparisons`.
    """

    # Numbers
    reads_truth_words = False  # 't' and 'false' are booleans
    keeps_decimal_casts = False  # a cast to DECIMAL with no size does not round
    fractions_are_floats = False  # whatever the column's type

    # Text
    keeps_text_casts = False  # a cast of text to TEXT or VARCHAR, or to its column's type, changes nothing

    # Times
    keeps_microseconds = False  # whatever the column's precision
    reads_zones = False  # the offset in a time is applied
    reads_iso_instants = False  # a string with an ISO time compares with a zoned timestamp as in Haulage
    has_time_settings = True  # such as the order of day and month, and the language of their names
    reads_year_first = False  # whatever those settings are
    clock_words: str | None = r"\b(now|today|tomorrow|yesterday)\b"  # strings that may read the clock
    strings_take_types = True  # a string is read as the type of what it is compared with
    setting_types: tuple[str, ...] = ()  # those, beside times, whose text depends on a setting
    timeless_types: tuple[str, ...] = ()  # patterns for its own types that cannot hold a time

    def reads_quoted_number(self, text: str, column: Column) -> bool:
        """Whether a quoted number is neither rounded to the column's type nor compared as a float."""
        return False

    def misreads_number(self, value: Decimal, column: Column) -> bool:
        """Whether this number stands for another when it is compared with the column."""
        return False

    def is_own_type(self, type_name: str, column: Column) -> bool:
        """Whether a cast's type, in lower case and without quotes, is that of the column."""
        return type_name == column.source_type.replace('"', "").lower()

    def deciding_setting(self, token: Token, table: Table) -> str | None:
        """Return the server's setting that decides what a token of a condition on the table means, if any."""
        return None

    def strict(self, condition: str) -> str:
        """Write a condition so that it fails on a table that lacks one of its columns."""
        return condition


def fits_column(text: str, column: Column) -> bool:
    """Whether the text is exactly a value of the column's type."""
    return not parse_each(pa.array([text]), column.type)[1].any()
