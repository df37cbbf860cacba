"""Finds which rows differ. Only buckets whose totals disagree are looked at again, and only their prints."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from haulage import progress
from haulage.arrow.arrays import Numbers
from haulage.compare.matching import EXAMPLES, KINDS, Kind, Matched, Sample, SharePage, deal_out, match_share
from haulage.compare.normalize import Form, Forms, as_exported
from haulage.compare.row_hashes import BUCKETS, RowHasher, RowHashes, take_prints
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey
from haulage.schema import Column
from haulage.source import Part, Scan
from haulage.storage import Store

_BYTES_PER_PRINT = 64  # while it is matched
_LONGEST_VALUE = 200


@dataclass
class Example:
    kind: Kind
    key: dict[str, str | None]  # the whole row, if the table has no key
    columns: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # ours, theirs


@dataclass
class Differences:
    """A missing row is only theirs, an extra one only ours, and a changed one has its key on both sides."""

    our_rows: int = 0
    their_rows: int = 0
    counts: dict[PartitionKey, Counter[Kind]] = field(default_factory=lambda: defaultdict(Counter))
    examples: list[Example] = field(default_factory=list)


@dataclass(frozen=True)
class _Side:
    scan: Scan
    printer: RowHasher
    prints: list[RowHashes]
    totals: Numbers


def compare(
    ours: Scan,
    theirs: Scan,
    key: Sequence[str],
    context: Context,
    partitioner: Partitioner | None = None,
    kinds: Sequence[Kind] = KINDS,
    forms: Callable[[Column, Column], Forms] = as_exported,
) -> Differences:
    """Both scans have our visible columns, by name. `partitioner` places their rows.

    `forms` says how a column of ours compares with theirs. Differences of other `kinds` are ignored.
    """
    store, seed = context.spill_store(), secrets.randbits(63)  # so that no values are known to collide
    names = [*key, *(name for name in ours.table.visible().names if name not in key)]
    pairs = [forms(ours.table.column(name), theirs.table.column(name)) for name in names]

    def read(scan: Scan, own: list[Form], partitioner: Partitioner | None) -> _Side:
        scan = replace(scan, local=scan.local or any(form.is_local for form in own))
        printer = RowHasher(own, len(key), seed, secrets.randbits(63), partitioner)
        side = _Side(scan, printer, [], np.zeros((2, BUCKETS), np.uint64))
        for prints in context.run(
            [partial(take_prints, printer, part, store) for part in scan.parts], scan.local
        ):
            side.totals[:] += prints.totals
            partitions.update(prints.partitions)
            side.prints.append(RowHashes(prints.name, prints.pages, {}, side.totals[:0]))
        return side

    partitions: dict[int, PartitionKey] = {}
    # Theirs first, since it is the likelier to turn out to need other types.
    their_side = read(theirs, [form for _, form in pairs], partitioner)
    sides = read(ours, [form for form, _ in pairs], None), their_side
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
        for prints in side.prints:
            store.delete(prints.name)
    return result


def _match_buckets(
    sides: Sequence[_Side], suspect: Numbers, store: Store, context: Context
) -> Iterator[Matched]:
    """The suspect buckets in shares that fit in memory. Keys are spread evenly, so buckets are too."""
    sizes = (sides[0].totals[0] + sides[1].totals[0]).astype(np.int64) * suspect
    shares = np.where(suspect, np.cumsum(sizes) // (context.buffer_bytes // _BYTES_PER_PRINT), -1)
    pages: dict[int, tuple[list[SharePage], list[SharePage]]] = defaultdict(lambda: ([], []))
    for place, side in enumerate(sides):
        tasks = [
            partial(deal_out, prints, number, shares, store, context.buffer_bytes)
            for number, prints in enumerate(side.prints)
        ]
        for dealt in context.run(tasks):
            for share, page in dealt:
                pages[share][place].append(page)
    return context.run([partial(match_share, *pages[share], store) for share in sorted(pages)])


def _examples(
    sides: Sequence[_Side], samples: Mapping[Kind, list[Sample]], context: Context
) -> list[Example]:
    """Reads again just the parts that hold the sampled rows."""
    rows: list[dict[int, list[str | None]]] = [{}, {}]
    for place, side in enumerate(sides):
        wanted = defaultdict(list)
        for found in (sample[place] for group in samples.values() for sample in group):
            if found:
                wanted[found.part].append(found.row)
        tasks = [
            partial(_find_rows, side.printer, side.scan.parts[part], hashes)
            for part, hashes in wanted.items()
        ]
        for values in context.run(tasks, side.scan.local):
            rows[place].update(values)
    printer = sides[0].printer
    names = [form.column.name for form in printer.forms]
    examples = []
    for kind, group in samples.items():
        for sample in group:
            ours, theirs = (found and rows[place].get(found.row) for place, found in enumerate(sample))
            if row := ours or theirs:  # without a snapshot, it may be gone
                key = dict(zip(names[: printer.key_length or None], map(_shortened, row), strict=False))
                pairs = zip(names, ours, theirs, strict=True) if ours and theirs else ()
                examples.append(
                    Example(kind, key, {n: (_shortened(a), _shortened(b)) for n, a, b in pairs if a != b})
                )
    return examples


def _find_rows(printer: RowHasher, part: Part, hashes: list[int]) -> dict[int, list[str | None]]:
    found: dict[int, list[str | None]] = {}
    for batch in filter(len, part.batches()):
        distinct = printer.hashes(batch)[1]
        for wanted in set(hashes) - found.keys():
            for place in np.flatnonzero(distinct == np.uint64(wanted))[:1].tolist():
                found[wanted] = printer.texts(batch.slice(place, 1))
        progress.advance(0)
        if len(found) == len(set(hashes)):
            break
    return found


def _shortened(value: str | None) -> str | None:
    return value if value is None or len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"
