"""Which rows of a table an input stands for. A load updates and deletes only inside that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from haulage.schema import Column


@dataclass(frozen=True)
class Condition:
    """A filter that chose rows."""

    sql: str
    dialect: str  # of the engine that evaluated it
    columns: tuple[Column, ...] = ()  # those that it names, as that engine had them
    is_recorded: bool = False  # it comes from a manifest, so it is not trusted


@dataclass(frozen=True)
class Coverage:
    """All rows, those that meet some conditions, or unknown. The default is unknown."""

    unknown: str | None = "nothing says how its rows were chosen"  # the reason; None if they are known
    conditions: tuple[Condition, ...] = ()
    is_incomplete: bool = False  # rows that belong are missing, so no condition that a user states can help
    is_borrowed: bool = False  # the rows only came along with a scope, as parents: it stands for no others

    @classmethod
    def incomplete(cls, reason: str) -> Self:
        """For an input that was cut short, as by a limit or a file that could not be read."""
        return cls(reason, is_incomplete=True)

    @property
    def is_all(self) -> bool:
        return self == ALL

    def where(self, condition: Condition) -> Self:
        """Of the rows that also meet this condition."""
        return replace(self, conditions=(*self.conditions, condition))

    def forgotten(self, reason: str) -> Self:
        """Unknown from here on. An earlier reason stands."""
        return replace(self, unknown=self.unknown or reason, conditions=(), is_borrowed=False)

    def changing(self, names: Iterable[str]) -> Self:
        """After these columns got other values, or were dropped. A condition on one no longer holds."""
        changed = set(names)
        for condition in self.conditions:
            for column in condition.columns:
                if column.name in changed:
                    return self.forgotten(
                        f"its rows were chosen by {column.name}, which a step or --columns then changed"
                    )
        return self


ALL = Coverage(unknown=None)
