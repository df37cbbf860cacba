"""Finds which rows of two scans differ.

Each side's row hashes are totalled by bucket. Only the hashes in buckets whose totals disagree are read again.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from haulage import progress
from haulage.arrow.arrays import Numbers
from haulage.compare.matching import EXAMPLES, KINDS, Kind, Matched, Sample, match_share, spill_by_share
from haulage.compare.normalize import Normalizer, Normalizers, as_exported
from haulage.compare.row_hashes import BUCKETS, RowHasher, RowHashes, hash_part
from haulage.execution.buckets import BucketSpill
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey
from haulage.schema import Column
from haulage.source import Part, Scan
from haulage.storage import Store

_BYTES_PER_ROW = 64  # while it is matched
_LONGEST_VALUE = 200


@dataclass
class Example:
    """One row that differs, with its values as text."""

    kind: Kind
    key: dict[str, str | None]  # the whole row, if the table has no key
    columns: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # ours, theirs


@dataclass
class Differences:
    """How many rows differ, by partition and kind, with a few examples.

    A missing row is only theirs, an extra one only ours, and a changed one has its key on both sides.
    """

    our_rows: int = 0
    their_rows: int = 0
    counts: dict[PartitionKey, Counter[Kind]] = field(default_factory=lambda: defaultdict(Counter))
    examples: list[Example] = field(default_factory=list)


@dataclass(frozen=True)
class _HashedSide:
    """One scan, with its spilled hashes and their totals by bucket."""

    scan: Scan
    hasher: RowHasher
    hashes: list[RowHashes]
    totals: Numbers


def compare(
    ours: Scan,
    theirs: Scan,
    key: Sequence[str],
    context: Context,
    partitioner: Partitioner | None = None,
    kinds: Sequence[Kind] = KINDS,
    forms: Callable[[Column, Column], Normalizers] = as_exported,
) -> Differences:
    """Compare two scans as bags of rows, matching them by `key` if there is one.

    Both scans have our visible columns, by name. `partitioner` places their rows.

    `forms` says how a column of ours compares with theirs. Differences of other `kinds` are ignored.
    """
    store, seed = context.spill_store(), secrets.randbits(63)  # so that no values are known to collide
    names = [*key, *(name for name in ours.table.visible().names if name not in key)]
    pairs = [forms(ours.table.column(name), theirs.table.column(name)) for name in names]

    def read(scan: Scan, own: list[Normalizer], partitioner: Partitioner | None) -> _HashedSide:
        is_local = scan.local or any(normalizer.is_local for normalizer in own)
        scan = replace(scan, local=is_local, parts=scan.parts or [scan])
        hasher = RowHasher(own, len(key), seed, secrets.randbits(63), partitioner)
        side = _HashedSide(scan, hasher, [], np.zeros((2, BUCKETS), np.uint64))
        for hashes in context.run(
            [partial(hash_part, hasher, part, store) for part in scan.parts], scan.local
        ):
            side.totals[:] += hashes.totals
            partitions.update(hashes.partitions)
            side.hashes.append(RowHashes(hashes.name, hashes.pages, {}, side.totals[:0]))
        return side

    partitions: dict[int, PartitionKey] = {}
    # Theirs first, since it is the likelier to turn out to need other types.
    their_side = read(theirs, [their for _, their in pairs], partitioner)
    sides = read(ours, [our for our, _ in pairs], None), their_side
    result = Differences(int(sides[0].totals[0].sum()), int(sides[1].totals[0].sum()))
    suspect = (sides[0].totals != sides[1].totals).any(axis=0)
    if suspect.any():
        samples: dict[Kind, list[Sample]] = defaultdict(list)
        for counts, found in _match_buckets(sides, suspect, store, context):
            for (partition, kind), number in counts.items():
                if kind in kinds:
                    result.counts[partitions[partition]][kind] += number
            for kind in kinds:
                samples[kind] = [*samples[kind], *found[kind]][:EXAMPLES]
        result.examples = _examples(sides, samples, context)
    for side in sides:
        for hashes in side.hashes:
            store.delete(hashes.name)
    return result


def _match_buckets(
    sides: Sequence[_HashedSide], suspect: Numbers, store: Store, context: Context
) -> Iterator[Matched]:
    """Match the suspect buckets, in shares that fit in memory. Keys are spread evenly, so buckets are too."""
    sizes = np.where(suspect, (sides[0].totals[0] + sides[1].totals[0]).astype(np.int64), 0)
    shares = np.where(suspect, np.cumsum(sizes) // (context.buffer_bytes // _BYTES_PER_ROW), -1)
    spills = []
    for side in sides:
        tasks = [
            partial(spill_by_share, hashes, number, shares, store, context.buffer_bytes)
            for number, hashes in enumerate(side.hashes)
        ]
        spills.append(BucketSpill.concatenate(list(context.run(tasks))))
    ours, theirs = spills
    yield from context.run(
        partial(match_share, ours.narrowed(share, share), theirs.narrowed(share, share), share)
        for share in np.unique(shares[suspect]).tolist()
    )
    ours.delete()
    theirs.delete()


def _examples(
    sides: Sequence[_HashedSide], samples: Mapping[Kind, list[Sample]], context: Context
) -> list[Example]:
    """Fetch the values of the sampled rows, by reading again just the parts that hold them."""
    rows: list[dict[int, list[str | None]]] = [{}, {}]
    for place, side in enumerate(sides):
        wanted = defaultdict(list)
        for found in (sample[place] for group in samples.values() for sample in group):
            if found:
                wanted[found.part].append(found.row)
        tasks = [
            partial(_find_rows, side.hasher, side.scan.parts[part], hashes) for part, hashes in wanted.items()
        ]
        for values in context.run(tasks, side.scan.local):
            rows[place].update(values)
    hasher = sides[0].hasher
    names = [normalizer.column.name for normalizer in hasher.normalizers]
    examples = []
    for kind, group in samples.items():
        for sample in group:
            ours, theirs = (
                rows[place].get(found.row) if found else None for place, found in enumerate(sample)
            )
            row = ours or theirs
            if not row:  # without a snapshot, it may be gone
                continue
            key_names = names[: hasher.key_length] or names
            example = Example(kind, dict(zip(key_names, map(_shortened, row), strict=False)))
            if ours and theirs:
                for name, our_value, their_value in zip(names, ours, theirs, strict=True):
                    if our_value != their_value:
                        example.columns[name] = _shortened(our_value), _shortened(their_value)
            examples.append(example)
    return examples


def _find_rows(hasher: RowHasher, part: Part, hashes: list[int]) -> dict[int, list[str | None]]:
    found: dict[int, list[str | None]] = {}
    for batch in filter(len, part.batches()):
        distinct = hasher.hashes(batch)[1]
        for wanted in set(hashes) - found.keys():
            places = np.flatnonzero(distinct == np.uint64(wanted))
            if len(places):
                found[wanted] = hasher.texts(batch.slice(int(places[0]), 1))
        progress.advance(0)
        if len(found) == len(set(hashes)):
            break
    return found


def _shortened(value: str | None) -> str | None:
    return value if value is None or len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"
