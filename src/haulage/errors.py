"""The failures a user can meet. Each message says what failed, where, and what to do next."""

import errno
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Self

from haulage.secrets import scrub


class HaulageError(Exception):
    """The job failed, and left nothing that looks finished."""

    exit_code = 1
    place = ""  # in a pipeline or script
    is_excludable = False
    quoted_from: str | None = (
        None  # SQL that failed on a value, which the message may quote; "" for a server's
    )

    def quoting(self, sql: str = "") -> Self:
        """Marked, so that a job which withholds a column of that SQL does not show the message."""
        self.quoted_from = sql
        return self

    def excludable(self) -> Self:
        """Marked as being about one table or file, which --exclude would leave out."""
        self.is_excludable = True
        return self

    def at(self, place: str) -> Self:
        """With the place before its message, unless it has a more exact one already."""
        if place and not self.place and not isinstance(self, Cancelled):
            self.args, self.place = (f"{place}: {self}",), place
        return self


class UsageError(HaulageError):
    """The job is wrong as written, whatever the data."""

    exit_code = 2


class DataError(HaulageError):
    """A value or record cannot be carried exactly."""


class UnknownName(HaulageError):
    """The job names a table, a column or a field that the source does not have."""

    kind = ""
    name = ""

    @classmethod
    def of(cls, kind: str, name: str, known: Iterable[str], place: str = "") -> Self:
        """With a message that suggests the nearest of the `known` names."""
        error = cls(unknown(kind, name, known, place))
        error.kind, error.name = kind, name
        return error

    def worded(self, before: str = "", after: str = "") -> Self:
        """With this text around its message."""
        self.args = (f"{before}{self}{after}",)
        return self


class Cancelled(HaulageError):
    """The job was stopped on request."""


@contextmanager
def placed(place: str) -> Iterator[None]:
    try:
        yield
    except HaulageError as error:
        error.at(place)
        raise


@contextmanager
def explained() -> Iterator[None]:
    """At the edge of the package: failures of the system become Haulage's own, and none shows a secret."""
    try:
        yield
    except HaulageError as error:
        if (message := scrub(str(error))) != str(error):
            error.args = (message,)
        raise error from None
    except UnicodeEncodeError as error:  # Python keeps a name's undecodable bytes as surrogates
        if error.reason != "surrogates not allowed":
            raise
        shown = scrub(error.object)[-200:]
        raise HaulageError(f"{shown!a} has bytes that are not UTF-8; rename or retype it") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = (
            ". Free some space at the destination, or in --temp-dir, and run this again" if is_full else ""
        )
        raise HaulageError(scrub(f"{place}{error.strerror or error}{advice}")) from None


def unknown(kind: str, name: str, known: Iterable[str], place: str = "") -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    names = list(dict.fromkeys(known))
    message = f"unknown {kind} {name!r}" + (f" in {place}" if place else "")
    if meant := nearest(name, names):
        return f"{message}; did you mean {meant!r}?"
    return f"{message}; there is {', '.join(names[:12])}{', ...' * (len(names) > 12)}" if names else message


def nearest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    return next((by_folded[match] for match in get_close_matches(name.casefold(), by_folded, n=1)), None)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise HaulageError(f"{error}. Install Haulage's extra: pip install 'haulage[{extra}]'") from None
