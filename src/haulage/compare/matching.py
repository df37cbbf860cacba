"""Pairs off the prints of two sides, one share of the keys at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from haulage import progress
from haulage.arrow.arrays import Numbers
from haulage.compare.row_hashes import RowHashes, bucket_of
from haulage.execution.spill import Page, PageWriter, new_name, read_page
from haulage.storage import Store

Kind = Literal["missing", "extra", "changed"]
KINDS: tuple[Kind, ...] = ("changed", "missing", "extra")
EXAMPLES = 5  # of each kind
_KEY, _ROW, _PARTITION, _PART, _COUNT = range(5)  # the rows of an array of prints


class Found(NamedTuple):
    row: int  # its hash
    part: int


SharePage = tuple[str, Page]
Sample = tuple[Found | None, Found | None]  # ours and theirs
Matched = tuple[Counter[tuple[int, Kind]], dict[Kind, list[Sample]]]  # counts are by partition


def deal_out(
    prints: RowHashes, part: int, shares: Numbers, store: Store, buffer_bytes: int
) -> list[tuple[int, SharePage]]:
    """Write a part's prints again, by the share of their bucket. A share of -1 is not wanted."""
    name, dealt = new_name(), []
    wanted = (page[:, shares.take(bucket_of(page[_KEY])) >= 0] for page in prints.read(store))
    with store.create(name) as file:
        writer = PageWriter(file)
        for load in _loads(wanted, buffer_bytes // 4):
            load = _counted_once(
                np.vstack([load, np.broadcast_to(np.array([[part], [1]], np.uint64), (2, load.shape[1]))])
            )
            numbers, starts = np.unique(shares.take(bucket_of(load[_KEY])), return_index=True)
            for share, piece in zip(numbers.tolist(), np.split(load, starts[1:], axis=1), strict=True):
                dealt.append((share, (name, writer.write(piece.tobytes()))))
    return dealt


def match_share(our_pages: Sequence[SharePage], their_pages: Sequence[SharePage], store: Store) -> Matched:
    ours, theirs = (_read(pages, store) for pages in (our_pages, their_pages))
    ours, theirs = _unmatched(ours, theirs, _ROW), _unmatched(theirs, ours, _ROW)
    extra, missing = _unmatched(ours, theirs, _KEY), _unmatched(theirs, ours, _KEY)
    changed = _unmatched(ours, extra, _ROW)
    counts: Counter[tuple[int, Kind]] = Counter()
    groups: dict[Kind, Numbers] = {"changed": changed, "missing": missing, "extra": extra}
    for kind, prints in groups.items():
        partitions, places = np.unique(prints[_PARTITION], return_inverse=True)
        totals = np.bincount(places, prints[_COUNT].astype(np.float64)).astype(np.int64)
        counts.update(
            {(p, kind): total for p, total in zip(partitions.tolist(), totals.tolist(), strict=True)}
        )
    samples: dict[Kind, list[Sample]] = {
        "changed": [
            (_found(one), _found(theirs.T[theirs[_KEY] == one[_KEY]][0])) for one in changed.T[:EXAMPLES]
        ],
        "missing": [(None, _found(one)) for one in missing.T[:EXAMPLES]],
        "extra": [(_found(one), None) for one in extra.T[:EXAMPLES]],
    }
    progress.advance(0)
    return counts, samples


def _found(one: Numbers) -> Found:
    return Found(int(one[_ROW]), int(one[_PART]))


def _loads(pages: Iterable[Numbers], size: int) -> Iterator[Numbers]:
    held, filled = [], 0
    for page in pages:
        held.append(page)
        filled += page.nbytes
        if filled >= size:
            yield np.hstack(held)
            held, filled = [], 0
    if filled:
        yield np.hstack(held)


def _counted_once(prints: Numbers) -> Numbers:
    """In key order, with neighbouring duplicates as one print, so that a million copies of a row take no room."""
    prints = prints[:, np.argsort(prints[_KEY])]
    starts = np.flatnonzero(np.concatenate([[True], (prints[:_PART, 1:] != prints[:_PART, :-1]).any(axis=0)]))
    return np.vstack([prints[:_COUNT, starts], np.add.reduceat(prints[_COUNT], starts)])


def _read(pages: Sequence[SharePage], store: Store) -> Numbers:
    arrays = [np.empty((5, 0), np.uint64)]
    for name, page in pages:
        with store.open(name) as file:
            arrays.append(np.frombuffer(read_page(file, page), np.uint64).reshape(5, -1))
    return np.hstack(arrays)


def _unmatched(ours: Numbers, theirs: Numbers, by: int) -> Numbers:
    """What is left of our prints when each of theirs cancels one of ours with the same hash."""
    ours, their_order = ours[:, np.argsort(ours[by])], np.argsort(theirs[by])
    hashes, their_hashes = ours[by], theirs[by][their_order]
    their_sums, our_sums = (
        np.concatenate([[0], np.cumsum(c, dtype=np.int64)])
        for c in (theirs[_COUNT][their_order], ours[_COUNT])
    )
    cancelled = (
        their_sums[their_hashes.searchsorted(hashes, "right")] - their_sums[their_hashes.searchsorted(hashes)]
    )
    up_to_here = our_sums[1:] - our_sums[hashes.searchsorted(hashes)]
    ours[_COUNT] = np.clip(up_to_here - cancelled, 0, np.diff(our_sums))
    return ours[:, ours[_COUNT] > 0]
