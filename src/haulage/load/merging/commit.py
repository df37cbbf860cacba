"""Runs a load's one transaction, on every route: under its locks, and with a mark that proves its commit."""

import logging
import random
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from haulage import progress
from haulage.databases import OWN_PREFIX
from haulage.databases.target import (
    Contended,
    Disconnected,
    Locks,
    Reach,
    Refused,
    Target,
    connect_target,
    short_name,
)
from haulage.errors import HaulageError
from haulage.load.result import TableCounts
from haulage.load.staging.table_load import TableLoad
from haulage.reporting import receipts
from haulage.results import some
from haulage.schema import Table

T = TypeVar("T")
_RECONNECTS, _RECONNECT_SECONDS = 6, 0.5


class OutcomeUnknown(Disconnected):
    """The reply to a commit was lost, and its mark could not be looked up."""


def under_locks(target: Target, locks: Callable[[int], Locks], work: Callable[[], T]) -> T:
    """Do `work` in a transaction, which it ends. Where that would wait for another writer, give way and try again.

    `locks` is told how often that has happened.
    """
    began, retries = time.monotonic(), 0
    while True:
        wanted, tried = locks(retries), time.monotonic()
        try:
            target.locks.begin_merge(wanted, retries)
            return work()
        except Exception as error:
            with suppress(HaulageError):
                target.session.rollback()
            if not isinstance(error, Contended):
                raise
        if target.address.timeout and time.monotonic() - began > target.address.timeout:
            tables = some(table.label for table, _ in wanted) or "the database"
            raise HaulageError(
                f"other transactions kept their locks on {tables}. Allow more time with --timeout"
            )
        retries += 1
        # The others get at least as long as they were held up. Chance keeps two loads from staying in step.
        pause = max(time.monotonic() - tried, min(0.01 * 2 ** min(retries, 7), 1) * random.uniform(0.5, 1))
        resume = time.monotonic() + pause
        while (left := resume - time.monotonic()) > 0:
            progress.advance(0)
            time.sleep(min(left, 0.1))


class _MarkContent(msgspec.Struct):
    """The text of a mark, as JSON."""

    token: str  # of the one transaction that wrote it
    tables: list[TableCounts]


class CommitMark:
    """A record that commits with the load's rows, and so tells whether they did.

    An append's mark is named for its input and stays until the result has been reported: a rerun that finds it
    must not add the rows again. It is then a `Receipt`. Any other load's is dropped at once.
    """

    def __init__(self, staged: Sequence[TableLoad], is_append: bool, target: Target) -> None:
        self._target: Target | None = target
        self._address, self._is_append = target.address, is_append
        self._tables = sorted((each.plan.table for each in staged), key=lambda table: table.label)
        identity = self._tables[0].label
        if is_append:
            identity = repr(sorted((each.label, each.tally.rows, each.tally.digest) for each in staged))
        self.name = f"{OWN_PREFIX}_commit_{short_name(identity)}"
        if is_append:  # a pipeline may append the same rows twice
            self.name += f"_{sum(receipt.name.startswith(self.name) for receipt in receipts())}"
        self._table = Table(self.name, (), target.work.namespace(self._tables[0], self.name))
        # Only a server's reply can be lost.
        self._is_kept = (is_append or target.reach == Reach.NETWORK) and target.marks.can_keep(self._table)
        self._token = uuid.uuid4().hex
        self.earlier = self._read(target).tables if is_append and self._is_kept else []
        self.may_be_committed = bool(self.earlier)

    def create(self, target: Target) -> None:
        """Run the DDL that the mark needs."""
        if self._is_kept:
            target.marks.create(self._table)

    def commit(self, counts: Sequence[TableCounts], target: Target) -> None:
        """Commit the open transaction. If the reply is lost, another connection looks for the mark."""
        if self._is_kept:
            if target.tables.is_transactional:
                self.create(target)
            listed = {each.name: each for each in (*self.earlier, *counts)} if self._is_append else {}
            content = _MarkContent(self._token, list(listed.values()))
            target.marks.write(self._table, msgspec.json.encode(content).decode())
        self.may_be_committed = True
        listening = progress.listener.set(lambda rows: None)  # it is too late to cancel
        try:
            target.session.commit()
        except (Refused, Contended):
            self.may_be_committed = bool(self.earlier)
            raise
        except HaulageError as error:
            if target.reach != Reach.NETWORK:
                raise
            self._look_up(error, target)
        finally:
            progress.listener.reset(listening)

    def drop(self, target: Target) -> None:
        """Remove the mark through this connection."""
        if self._is_kept and not target.address.dry_run:
            target.marks.drop(self._table)

    def release(self) -> None:
        """Close the load's connection, which gives up its locks. The mark stays."""
        if target := self._target:
            self._target = None
            target.close()

    def discard(self) -> None:
        """Remove the mark once the result has been reported, on a new connection if need be."""
        if self._target:
            with suppress(HaulageError):
                return self.drop(self._target)
        try:
            with closing(connect_target(self._address)) as other:
                self.drop(other)
        except HaulageError as error:
            logging.getLogger("haulage").warning(
                f"The rows were appended, but the table {self._table.label} could not be dropped ({error}). "
                "While it is there, appending the same rows adds nothing"
            )
        return None

    def _read(self, target: Target) -> _MarkContent:
        text = target.marks.read(self._table)
        return msgspec.json.decode(text, type=_MarkContent) if text else _MarkContent("", [])

    def _look_up(self, lost: HaulageError, target: Target) -> None:
        """Returns only if the transaction did commit."""
        target.close()
        for _ in range(_RECONNECTS if self._is_kept else 0):
            try:
                with closing(connect_target(self._address)) as other:
                    other.locks.exclude_imports(self._tables)  # once it has them, the old session has ended
                    has_landed = self._read(other).token == self._token
            except HaulageError:
                time.sleep(_RECONNECT_SECONDS)
                continue
            if has_landed:
                return
            self.may_be_committed = bool(self.earlier)
            raise Disconnected(f"{lost}. The load did not commit, so nothing changed; run it again") from None
        advice = "Run the same command again, which is safe either way"
        if self._is_append and not self._is_kept:
            advice = "Look for its rows before you append them again"
        raise OutcomeUnknown(f"{lost}. Whether the load committed is unknown. {advice}") from None
