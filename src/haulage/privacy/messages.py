"""Keeps the values of withheld columns out of error messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from haulage.errors import HaulageError
from haulage.job.read import Read
from haulage.sql import Expr
from haulage.sql.references import mentioned


@contextmanager
def withholding_errors(read: Read, derived: Sequence[str] = ()) -> Iterator[None]:
    """Replaces a message that may quote a value of a column which the read excludes, or replaces in --columns.

    `derived` are the names of the columns that repeat those.
    """
    try:
        yield
    except HaulageError as error:
        if error.quoted_from is None:
            raise
        names = [*derived, *(name.rpartition(".")[2] for name in read.exclude)]
        names += [name for rule in read.rules.values() for name in rule.exclude]
        tokens = Expr(read.columns or "").tokens
        read_names = {token.value for before, token in pairwise(tokens) if before.word != "as"}
        read_names.update(token.value for token in tokens[:1])
        names += [
            name.value
            for before, name in pairwise(tokens)
            if before.word == "as" and name.value in read_names
        ]
        in_source = [read.where, read.query, read.scope, *(rule.where for rule in read.rules.values())]
        sql = error.quoted_from or "\n".join(filter(None, in_source))
        if not (withheld := mentioned(sql, names)):
            raise
        raise HaulageError(
            f"cannot evaluate {' '.join(sql.split())[:400]} for some row. The reason is not shown, since it may "
            f"quote a value of {withheld[0]}, which is excluded or masked"
        ).at(error.place) from None
