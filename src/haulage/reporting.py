"""What a job must keep until its result has been reported, in case it is killed before then."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Receipt(Protocol):
    """Proof, kept in a target, of work that must not be done twice. A rerun that finds it only reports."""

    name: str

    def release(self) -> None:
        """Give up any connection and lock, and keep the proof."""

    def discard(self) -> None:
        """Remove the proof, so that the same command does the work again."""


_receipts: ContextVar[list[Receipt] | None] = ContextVar("receipts", default=None)


@contextmanager
def reporting() -> Iterator[None]:
    """Surround a job and the report of its result.

    The outermost use discards the receipts, if all went well.
    """
    if _receipts.get() is not None:
        yield
        return
    kept: list[Receipt] = []
    token = _receipts.set(kept)
    try:
        yield
        for receipt in kept:
            receipt.discard()
    finally:
        _receipts.reset(token)
        for receipt in kept:
            receipt.release()


def receipts() -> list[Receipt]:
    """Return the running job's receipts. Append to the list to keep another."""
    kept = _receipts.get()
    assert kept is not None, "a job runs inside reporting()"
    return kept


def release_receipts() -> None:
    """Give up the connections and locks of the running job's receipts, and keep their proofs."""
    for receipt in _receipts.get() or []:
        receipt.release()
