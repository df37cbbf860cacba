"""Pairs off the row hashes of two sides, one share of the keys at a time.

The arrays here have a column for each distinct row of a table, and five rows: the hashes of its key, of the
whole row and of its partition, the number of the part that holds it, and how many copies of it there are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from haulage import progress
from haulage.arrow.arrays import Numbers, index_array, to_numpy
from haulage.compare.row_hashes import RowHashes, bucket_of
from haulage.execution.buckets import BucketSpill, bucket_writer
from haulage.storage import Store

Kind = Literal["missing", "extra", "changed"]
KINDS: tuple[Kind, ...] = ("changed", "missing", "extra")
EXAMPLES = 5  # of each kind
_KEY, _ROW, _PARTITION, _PART, _COUNT = range(5)
_SCHEMA = pa.schema(dict.fromkeys(["key", "row", "partition", "part", "count"], pa.uint64()))


class RowLocation(NamedTuple):
    """What it takes to find a row again."""

    row: int  # its hash
    part: int


Sample = tuple[RowLocation | None, RowLocation | None]  # ours and theirs
Matched = tuple[Counter[tuple[int, Kind]], dict[Kind, list[Sample]]]  # counts are by partition


def spill_by_share(
    hashes: RowHashes, part: int, shares: Numbers, store: Store, buffer_bytes: int
) -> BucketSpill:
    """Spill a part's hashes again, by the share that `shares` gives their bucket. A share of -1 is dropped."""
    wanted = (page[:, shares.take(bucket_of(page[_KEY])) >= 0] for page in hashes.read(store))
    with bucket_writer(store, _SCHEMA) as writer:
        for load in _loads(wanted, buffer_bytes // 4):
            part_and_count = np.broadcast_to(np.array([[part], [1]], np.uint64), (2, load.shape[1]))
            load = _collapse_duplicates(np.vstack([load, part_and_count]))
            rows = pa.record_batch([index_array(values) for values in load], _SCHEMA)
            writer.add(rows, shares.take(bucket_of(load[_KEY])), np.arange(shares.max() + 1))
    return writer.spill()


def match_share(our_spill: BucketSpill, their_spill: BucketSpill, share: int) -> Matched:
    """Count the changed, missing and extra rows of one share, and pick a few of each kind."""
    ours, theirs = _read(our_spill, share), _read(their_spill, share)
    ours, theirs = _unmatched(ours, theirs, _ROW), _unmatched(theirs, ours, _ROW)
    extra, missing = _unmatched(ours, theirs, _KEY), _unmatched(theirs, ours, _KEY)
    changed = _unmatched(ours, extra, _ROW)
    counts: Counter[tuple[int, Kind]] = Counter()
    groups: dict[Kind, Numbers] = {"changed": changed, "missing": missing, "extra": extra}
    for kind, hashes in groups.items():
        partitions, places = np.unique(hashes[_PARTITION], return_inverse=True)
        totals = np.bincount(places, hashes[_COUNT].astype(np.float64)).astype(np.int64)
        for partition, total in zip(partitions.tolist(), totals.tolist(), strict=True):
            counts[partition, kind] = total
    samples: dict[Kind, list[Sample]] = {
        "changed": [
            (_location(one), _location(theirs.T[theirs[_KEY] == one[_KEY]][0]))
            for one in changed.T[:EXAMPLES]
        ],
        "missing": [(None, _location(one)) for one in missing.T[:EXAMPLES]],
        "extra": [(_location(one), None) for one in extra.T[:EXAMPLES]],
    }
    progress.advance(0)
    return counts, samples


def _location(one: Numbers) -> RowLocation:
    return RowLocation(int(one[_ROW]), int(one[_PART]))


def _loads(pages: Iterable[Numbers], size: int) -> Iterator[Numbers]:
    """Join pages into arrays of about `size` bytes."""
    held, filled = [], 0
    for page in pages:
        held.append(page)
        filled += page.nbytes
        if filled >= size:
            yield np.hstack(held)
            held, filled = [], 0
    if filled:
        yield np.hstack(held)


def _collapse_duplicates(hashes: Numbers) -> Numbers:
    """Sort by key, and count neighbouring duplicates as one, so that a million copies of a row take no room."""
    hashes = hashes[:, np.argsort(hashes[_KEY])]
    starts = np.flatnonzero(np.concatenate([[True], (hashes[:_PART, 1:] != hashes[:_PART, :-1]).any(axis=0)]))
    return np.vstack([hashes[:_COUNT, starts], np.add.reduceat(hashes[_COUNT], starts)])


def _read(spill: BucketSpill, share: int) -> Numbers:
    arrays = [np.empty((len(_SCHEMA), 0), np.uint64)]
    for batch in spill.batches(share):
        arrays.append(np.vstack([to_numpy(column, np.uint64) for column in batch.columns]))
    return np.hstack(arrays)


def _unmatched(ours: Numbers, theirs: Numbers, by: int) -> Numbers:
    """Return what is left of our rows when each of theirs cancels one of ours with the same hash."""
    ours, their_order = ours[:, np.argsort(ours[by])], np.argsort(theirs[by])
    hashes, their_hashes = ours[by], theirs[by][their_order]
    their_sums, our_sums = _running_totals(theirs[_COUNT][their_order]), _running_totals(ours[_COUNT])
    cancelled = (
        their_sums[their_hashes.searchsorted(hashes, "right")] - their_sums[their_hashes.searchsorted(hashes)]
    )
    up_to_here = our_sums[1:] - our_sums[hashes.searchsorted(hashes)]
    ours[_COUNT] = np.clip(up_to_here - cancelled, 0, np.diff(our_sums))
    return ours[:, ours[_COUNT] > 0]


def _running_totals(counts: Numbers) -> Numbers:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
