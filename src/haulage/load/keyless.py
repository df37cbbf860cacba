"""Which staged rows are new to a table that has no key.

Two inputs may well share a row by chance. So a row counts as loaded only if the ledger explains it, and a
row that looks loaded but is not explained stops the load.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from haulage.errors import DataError
from haulage.load.ledger import HASH, Details, Digest, Entry, Ledger
from haulage.load.result import TableCounts
from haulage.load.stage import ORIGIN
from haulage.load.staged import Staged
from haulage.load.statements import Statements
from haulage.results import count

_CHOICES = (
    "Use --mode skip to add only the rows that it lacks, --mode append to add all, or name a key with --key"
)
# A staged row's mark. The last two are the first two, for a row that the table has.
_NEW, _KNOWN, _NEW_BUT_THERE, _KNOWN_AND_THERE = 0, -1, -2, -3
_LISTED = 1000


class KeylessRows:
    """One table's staged rows, against its ledger."""

    def __init__(self, staged: Staged, sql: Statements, ledger: Ledger) -> None:
        self.staged, self.sql, self.ledger, self.target = staged, sql, ledger, sql.target
        self._origin = self.target.sql.quote(ORIGIN)
        self._known: dict[int, Digest] = {}  # by origin: the rows that left the stage, as the table had them
        self._is_sifted = False

    def unstage_all(self) -> None:
        """For an input that the table holds exactly."""
        before = self._staged()
        self.target.session.execute(f"DELETE FROM {self.sql.stage}")
        self._note_known(before)

    def unstage_rows_in_table(self) -> None:
        """Goes by the table's rows alone, as --mode skip does."""
        before = self._staged()
        self.target.session.execute(self.sql.unstage(self.sql.already_there(self.staged.never_null)))
        self._note_known(before)

    def unstage_known_rows(self) -> list[str]:
        """Leaves only the new rows in the stage. Returns notes for the summary."""
        sql, target, label = self.sql, self.target, self.sql.plan.table.label
        before = self._staged()
        explaining = self._mark_known(before)
        there = sql.already_there(self.staged.never_null)
        target.session.execute(sql.mark(there, f"{sql.deletes} + {_NEW_BUT_THERE}"))
        marked = defaultdict(Digest, Digest.grouped(sql.stage, sql.deletes, target))
        if marked[_NEW_BUT_THERE].rows:
            explaining += self._explain_overlap(marked[_NEW_BUT_THERE], before, explaining)
        self._refuse_changed_lookalikes(explaining)
        gone, notes = marked[_KNOWN].rows, []
        if any(entry.details.altered or entry.details.diverted for entry in explaining):
            notes.append(
                f"{label} took rows of this input before, through its trigger; --mode append offers them again"
            )
        elif gone and not marked[_KNOWN_AND_THERE].rows:
            raise DataError(
                f"{label} has no key, and took {count(gone, 'row')} of this input before, "
                f"which have all been changed or deleted since. {_CHOICES}"
            )
        elif gone:
            notes.append(
                f"{label} took this input before, and {count(gone, 'row')} of it have been changed or deleted "
                "since; --mode skip adds those again"
            )
        if any(entry.details.origin not in (None, *before) for entry in explaining):
            notes.append(
                f"{label} took the very same rows before under another name; --mode append adds them again"
            )
        target.session.execute(f"DELETE FROM {sql.stage} WHERE {sql.deletes} < 0")
        self._note_known(before)
        return notes

    def record(self, counts: TableCounts, is_bare: bool) -> None:
        """Enter each origin that the ledger does not have just so already."""
        contents, moment = self.staged.tally.contents, self.sql.plan.clock.moment.isoformat()
        added = {origin: content.digest for origin, content in contents.items()}
        if not is_bare and (self._is_sifted or counts.rejected):
            added = self._staged()
        latest, entries = self._latest(), []
        for origin, content in contents.items():
            new = added.get(origin, Digest())
            taken = new + self._known.get(origin, Digest())
            if new.rows or (taken.rows and (origin not in latest or latest[origin].taken != taken)):
                details = Details(
                    origin, content.ends, content.offered - taken.rows, counts.altered, counts.diverted
                )
                entries.append(Entry(taken, new, moment, details))
        self.ledger.record(entries)

    def _staged(self) -> dict[int, Digest]:
        return Digest.grouped(self.sql.stage, self._origin, self.target)

    def _note_known(self, before: dict[int, Digest]) -> None:
        left = self._staged()
        self._known = {origin: digest - left.get(origin, Digest()) for origin, digest in before.items()}
        self._is_sifted = True

    def _latest(self) -> dict[int | None, Entry]:
        return {entry.details.origin: entry for entry in self.ledger.entries}

    def _mark_known(self, staged: dict[int, Digest]) -> list[Entry]:
        """Marks the rows that the ledger has, whatever became of them. Returns the entries that have them."""
        sql, entries = self.sql, self.ledger.entries
        by_origin, by_digest = defaultdict(list), defaultdict(list)
        for entry in entries:
            by_origin[entry.details.origin].append(entry)
            by_digest[entry.taken].append(entry)
        explaining, same = [], []
        for origin, digest in staged.items():
            own = [entry for entry in by_digest[digest] if entry.details.origin == origin]
            # Another origin's entry stands for a file that was renamed, so not for a copy beside it.
            renamed = [entry for entry in by_digest[digest] if entry.details.origin not in staged]
            if found := own or renamed:
                explaining.append(found[-1])
                by_digest[digest].remove(found[-1])
                same.append(origin)
        if len(same) < len(staged) and (together := _same_as(_total(staged.values()), entries)):
            explaining, same = together, list(staged)
        for start in range(0, len(same), _LISTED):
            listed = ", ".join(map(str, same[start : start + _LISTED]))
            self._mark(f"{self._origin} IN ({listed})")
        for origin in staged.keys() - set(same):
            explaining += self._mark_grown(f"{self._origin} = {origin}", staged[origin], by_origin[origin])
        if not explaining:  # an entry of 0.2.0 does not say where its rows came from
            explaining = self._mark_grown(f"{sql.deletes} = {_NEW}", _total(staged.values()), by_origin[None])
        return explaining

    def _mark_grown(self, rows: str, digest: Digest, earlier: Sequence[Entry]) -> list[Entry]:
        """Marks the first or the last of these rows, if they are all that their origin had before."""
        sql = self.sql
        columns = f"{sql.number}, {self.target.sql.quote(HASH)}, {sql.deletes}"
        for known, entries in _versions(earlier):
            if not 0 < known.rows < digest.rows:
                continue
            for direction in ("ASC", "DESC"):
                place = f"ROW_NUMBER() OVER (ORDER BY {sql.number} {direction})"
                placed = f"SELECT {columns}, {place} AS place FROM {sql.stage} WHERE {rows}"
                end = f"({placed}) AS p WHERE place <= {known.rows}"
                if Digest.grouped(end, sql.deletes, self.target).get(_NEW) == known:
                    self.target.session.execute(sql.mark(f"SELECT {sql.number} FROM {end}", _KNOWN))
                    return list(entries)
        return []

    def _mark(self, rows: str) -> None:
        self.target.session.execute(f"UPDATE {self.sql.stage} SET {self.sql.deletes} = {_KNOWN} WHERE {rows}")

    def _explain_overlap(
        self, there: Digest, staged: dict[int, Digest], used: Sequence[Entry]
    ) -> list[Entry]:
        """The entries that have the rows which the table holds, scattered among new ones. Refuses if none do."""
        whole, spent = _total(staged.values()), {entry.details.origin for entry in used}
        unused = [entry for origin, entry in self._latest().items() if origin not in spent]
        # Rejected rows that were mended come back in their old places.
        with_rejects = [entry for entry in unused if entry.details.rejected]
        mended = [entry for entry in with_rejects if entry.details.origin in staged]
        versions = [(_total(entry.taken for entry in mended), mended)]
        for entry in with_rejects:
            if entry.taken.rows + entry.details.rejected == whole.rows:
                versions.append((entry.taken, [entry]))
        if not self.staged.keeps_order:  # a database's new rows may come anywhere among its old ones
            versions += _versions([e for e in self.ledger.entries if e.details.origin in (None, *staged)])
        for known, entries in versions:
            if known == there:
                return list(entries)
        if there == whole and self.target.session.count(self.sql.table) == whole.rows:
            return []
        raise DataError(
            f"{self.sql.plan.table.label} has no key, and already holds {there.rows:,} of the input's "
            f"{count(whole.rows, 'row')}, which may or may not be the same records. {_CHOICES}"
        )

    def _refuse_changed_lookalikes(self, explaining: Sequence[Entry]) -> None:
        """The table cannot show an overlap with rows that have since changed. Each entry's two ends can."""
        sql, explained = self.sql, {entry.details.origin for entry in explaining}
        others = (entry for entry in self.ledger.entries if entry.details.origin not in explained)
        ends = sorted({end for entry in others for end in entry.details.ends})
        for start in range(0, len(ends), 20 * _LISTED):
            listed = ", ".join(map(str, ends[start : start + 20 * _LISTED]))
            if self.target.session.any_row(
                f"{sql.stage} WHERE {sql.deletes} = {_NEW} AND {self.target.sql.quote(HASH)} IN ({listed})"
            ):
                raise DataError(
                    f"{sql.plan.table.label} has no key, and once took rows like some of this input's, which have "
                    f"been changed or deleted since. They may or may not be the same records. {_CHOICES}"
                )


def _total(digests: Iterable[Digest]) -> Digest:
    return sum(digests, Digest())


def _versions(entries: Sequence[Entry]) -> list[tuple[Digest, list[Entry]]]:
    """What an origin may have grown from: its latest rows, or all that it ever brought."""
    if not entries:
        return []
    versions = {_total(entry.added for entry in entries): list(entries)}
    versions.setdefault(entries[-1].taken, [entries[-1]])
    return list(versions.items())


def _same_as(whole: Digest, entries: Sequence[Entry]) -> list[Entry]:
    """The entries that have just these rows, however they were shared among files: of one load, or of all."""
    loads = defaultdict(list)
    for entry in entries:
        loads[entry.moment].append(entry)
    for load in loads.values():
        if _total(entry.taken for entry in load) == whole:
            return load
    same = [entry for entry in entries if entry.taken == whole]
    return same or (list(entries) if _total(entry.added for entry in entries) == whole else [])
