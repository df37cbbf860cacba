"""Restates one comparison of a column with constants, so that the target answers it as the source did."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from haulage.databases.convert import convert_one
from haulage.databases.dialect import EXACT, Kind, TextEquality, dialect_of, kind_of
from haulage.databases.sqlite.dialect import affinity
from haulage.databases.target import Target
from haulage.errors import DataError
from haulage.load import constants
from haulage.load.constants import NotPortable
from haulage.schema import TEXT, Column, type_name

EQUALITIES = ("=", "<>", "IN")
_DIGITS = re.compile(r"[\s+-]*(\d|\.\d)[\d.eE+\s-]*")
_PRINTABLE_ASCII = re.compile(r"[ -~]*")
_ANY_DAY = "2000-01-01"


@dataclass(frozen=True)
class Guard:
    """A restated comparison is exact only for the target's rows that meet this."""

    sql: str  # never NULL
    fault: str  # what the other rows have, as in "the target has ..."


class Operand:
    """One column, as the source compared it and as the target holds it."""

    def __init__(self, source: Column, dialect: str, held: Column, target: Target, is_new: bool) -> None:
        """`is_new`: the table is Haulage's own design, so its values are spelled in Haulage's way."""
        self.source, self.dialect, self.held, self.target, self.is_new = source, dialect, held, target, is_new
        self.theirs, self.ours = dialect_of(dialect), dialect_of(target.dialect)
        self.name = target.quote(held.name)
        self.guards: list[Guard] = []

    def compared(self, operator: str, nodes: Sequence[Any]) -> str:
        """`nodes` is one constant, or the list of an IN."""
        if self.source.inferred and self.source.type != TEXT and self._held_kind() == "text":
            raise NotPortable(
                f"the target has {self.held.name} as text, in the file's own spelling, and the filter took it "
                f"for {type_name(self.source.type)}; --type {self.source.name}=text compares it as text"
            )
        try:
            match self.theirs.kind(self.source), self._held_kind():
                case "number", "number":
                    return self._numbers(operator, nodes)
                case "number", "text" if operator in EQUALITIES and pa.types.is_integer(self.source.type):
                    return self._texts(operator, [str(self._integer(node)) for node in nodes], EXACT)
                case "time", "time" | "text":
                    values = [constants.time_constant(node, self.source, self.dialect) for node in nodes]
                    return self._times(operator, values)
                case "text", "time":
                    return self._times(operator, [self._day_bound(operator, nodes[0])])
                case "text", "text" if operator in EQUALITIES:
                    return self._source_texts(operator, nodes)
                case "uuid", "uuid" | "text" if operator in EQUALITIES:
                    return self._uuids(operator, list(map(constants.uuid_constant, nodes)))
                case "text", "text":
                    raise NotPortable(f"the two sides may order the text of {self.held.name} differently")
        except DataError:
            raise NotPortable(f"the target's {self.held.name} cannot hold that value") from None
        raise NotPortable(f"the two sides may compare {self.held.name} as different types")

    def _held_kind(self) -> Kind | None:
        if self.target.dialect != "sqlite":
            return self.ours.kind(self.held)
        if affinity(self.held) == "none":  # it holds what it was given
            return self.theirs.kind(self.source)
        kind = kind_of(self.held.type)
        return None if kind == "number" and affinity(self.held) == "text" else kind

    def _guard(self, sql: str, fault: str) -> None:
        self.guards.append(Guard(f"({self.name} IS NULL OR {sql})", f"{fault} in {self.held.name}"))

    def _constant(self, text: str, column: Column, given: pa.DataType = TEXT) -> str:
        slot = self.target.slot(column, Column("", given), False)
        return self.target.constant(convert_one(text, slot, column.name), slot.column)

    # Numbers

    def _numbers(self, operator: str, nodes: Sequence[Any]) -> str:
        values = [constants.number_constant(node, self.source, self.dialect) for node in nodes]
        for value in values:
            constants.require_exact_float(value, self.held.type)
        if self.target.dialect != "sqlite":
            return _comparison(self.name, operator, [self._constant(f"{v:f}", self.held) for v in values])
        # SQLite keeps a text that is no number, and orders it after them all.
        is_typeless = affinity(self.held) == "none"
        if is_typeless or (operator not in EQUALITIES and not self.is_new):
            self._guard(f"typeof({self.name}) IN ('integer', 'real')", "values that are not numbers")
        return _comparison(self.name, operator, list(map(_sqlite_number, values)))

    def _integer(self, node: Any) -> int:
        value = constants.number_constant(node, self.source, self.dialect)
        if value != int(value):
            raise NotPortable
        written = constants.unwrapped(node)[0]
        if written.is_string and written.this != str(int(value)):
            raise NotPortable(
                f"{written.sql()} and {int(value)} differ in {self.held.name}, which is text there"
            )
        return int(value)

    # Times

    def _day_bound(self, operator: str, node: Any) -> datetime:
        """SQLite compares times as text. Only the start of a day parts all spellings as it parts the times."""
        if self.dialect == "sqlite" and operator in (">=", "<") and node.is_string:
            try:
                if (day := date.fromisoformat(node.this)).isoformat() == node.this:
                    return datetime.combine(day, time())
            except ValueError:
                pass
        advice = (
            ", which picks the same rows only with >= or < and a plain date"
            if self.dialect == "sqlite"
            else ""
        )
        raise NotPortable(f"the source compares {self.held.name} as text{advice}")

    def _times(self, operator: str, values: Sequence[datetime | time]) -> str:
        kind = self.source.near or self.source.type
        is_zoned = bool(getattr(kind, "tz", None)) and self.theirs.kind(self.source) == "time"
        if self.target.dialect == "sqlite" and self.theirs.kind(self.source) == "time" and not self.is_new:
            return self._times_as_text(operator, values, is_zoned)
        loaded = self.target.slot(self.held, Column("", kind), False).column.type
        if kind_of(loaded) != "time" or pa.types.is_time(loaded) != isinstance(values[0], time):
            raise NotPortable(f"the two sides may compare {self.held.name} as different types")
        if bool(getattr(loaded, "tz", None)) != is_zoned:
            raise NotPortable(f"{self.held.name} has a zone on one side only")
        if self.target.dialect == "sqlite" and not self.is_new:
            return self._times_as_text(operator, values, is_zoned)
        texts = [value.isoformat() + ("Z" if is_zoned else "") for value in values]
        return _comparison(self.name, operator, [self._constant(text, self.held, kind) for text in texts])

    def _times_as_text(self, operator: str, values: Sequence[datetime | time], is_zoned: bool) -> str:
        """As whole seconds in UTC and a fraction, since SQLite's functions would round to the millisecond."""
        text = f"('{_ANY_DAY} ' || {self.name})" if isinstance(values[0], time) else self.name
        seconds = f"datetime(substr({text}, 1, 19) || ltrim(substr({text}, 20), '.0123456789'))"
        is_time = f"{text} GLOB '????-??-??*' AND {seconds} IS NOT NULL"
        if not is_zoned:
            is_time += f" AND substr({text}, 11) NOT GLOB '*[+-]*'"
        self._guard(is_time, "values that are not times" + ("" if is_zoned else " without a zone"))
        day = date.fromisoformat(_ANY_DAY)
        moments = [datetime.combine(day, value) if isinstance(value, time) else value for value in values]
        wholes = [f"'{moment.isoformat(' ', 'seconds')}'" for moment in moments]
        if operator in (">=", "<") and not moments[0].microsecond:
            return _comparison(seconds, operator, wholes)
        ours = f"({seconds}, CAST('0' || substr({text}, 20) AS REAL))"
        pairs = [
            f"({whole}, 0.{moment.microsecond:06})" for whole, moment in zip(wholes, moments, strict=True)
        ]
        return (
            f"{ours} IN (VALUES {', '.join(pairs)})" if operator == "IN" else f"{ours} {operator} {pairs[0]}"
        )

    # Text

    def _uuids(self, operator: str, texts: list[str]) -> str:
        if self.target.dialect != "sqlite" and self.ours.kind(self.held) == "uuid":
            return _comparison(self.name, operator, [self._constant(text, self.held) for text in texts])
        exact = self.target.exact_text(self.held, self.name)
        return _comparison(f"lower({exact})", operator, list(map(self._text, texts)))

    def _source_texts(self, operator: str, nodes: Sequence[Any]) -> str:
        texts = [constants.text_constant(node, self.source, self.dialect) for node in nodes]
        if not (equality := self.theirs.text_equality(self.source)):
            raise NotPortable(f"the source's collation of {self.held.name} cannot be matched in the target")
        if self.theirs.converts_digits(self.source) and any(map(_DIGITS.fullmatch, texts)):
            raise NotPortable(f"the source may hold numbers in {self.held.name}")
        if equality != EXACT and any(text.endswith(" ") for text in texts):
            raise NotPortable(f"the source may ignore spaces at the end of {self.held.name}")
        return self._texts(operator, texts, equality)

    def _texts(self, operator: str, texts: list[str], equality: TextEquality) -> str:
        """Compares exactly, in a form in which just those texts are the same that the source takes for equal."""
        if self.ours.converts_digits(self.held) and any(map(_DIGITS.fullmatch, texts)):
            raise NotPortable(f"the target may hold numbers in {self.held.name}")
        if self.ours.pads_values(self.held) and not equality.pads:
            self._require_full_width(texts)
        ours = self.target.exact_text(self.held, self.name)
        if equality.holds_for == "ascii" or (equality.folds_case and not self.ours.lowers_only_ascii):
            if not all(map(_PRINTABLE_ASCII.fullmatch, texts)):
                raise NotPortable(f"the source's collation of {self.held.name} is matched only for ASCII")
            self._guard(self.ours.is_ascii(ours), "text outside ASCII")
        if equality.holds_for == "unpadded":
            self._guard(f"{ours} NOT LIKE '% '", "text that ends in a space")
        if equality.folds_case:
            ours, texts = f"lower({ours})", [text.encode().lower().decode() for text in texts]
        if equality.pads:
            return _comparison(f"rtrim({ours})", operator, list(map(self._text, texts)))
        return _comparison(
            self.ours.ended(ours), operator, [self.ours.ended(self._text(text)) for text in texts]
        )

    def _require_full_width(self, texts: list[str]) -> None:
        """A char(n) has lost the difference between 'a' and 'a ', which the source still sees."""
        for text in texts:
            if text.endswith(" ") or not self.held.source_type.endswith(f"({len(text)})"):
                raise NotPortable(f"the target pads {self.held.name} with spaces, and the source does not")

    def _text(self, text: str) -> str:
        return self._constant(text, self.target.own_column("text", TEXT))


def _comparison(left: str, operator: str, right: Sequence[str]) -> str:
    return f"{left} IN ({', '.join(right)})" if operator == "IN" else f"{left} {operator} {right[0]}"


def _sqlite_number(value: Decimal) -> str:
    """SQLite compares an integer with a float exactly, whatever the column."""
    if value == int(value) and abs(value) < 2**63:
        return str(int(value))
    constants.require_exact_float(value, pa.float64())
    return f"{value:f}"
