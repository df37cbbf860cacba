"""Sets of rows, given as conditions or as hashed keys, and the operations on scans that use them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage import progress
from haulage.arrow.arrays import Numbers, boolean_array, valid_mask
from haulage.arrow.expressions import evaluate
from haulage.arrow.hashing import row_hashes
from haulage.arrow.masks import as_mask
from haulage.execution.context import Context
from haulage.plan.parts import map_batches
from haulage.source import Part, Scan

_PLAIN_LETTERS = {"ß": "s", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h"}


class Mask(Protocol):
    """A set of rows, given as a test on batches."""

    @property
    def columns(self) -> Sequence[str]:
        """The columns that the test reads."""

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        """Says of each row whether it is in the set."""


@dataclass(frozen=True)
class Where:
    """The rows that meet a condition in DuckDB's SQL."""

    condition: str
    columns: Sequence[str]

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        return as_mask(evaluate(batch, [self.condition])[0])


@dataclass(frozen=True)
class NotNull:
    """The rows that have a value in each of the columns."""

    columns: Sequence[str]

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        has_all: Numbers = np.all([valid_mask(batch.column(name)) for name in self.columns], axis=0)
        return has_all


@dataclass(frozen=True)
class AnyOf:
    """The union of some sets of rows."""

    masks: tuple[Mask, ...]

    @property
    def columns(self) -> Sequence[str]:
        """The columns that any of the sets reads."""
        return list(dict.fromkeys(name for mask in self.masks for name in mask.columns))

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        found: Numbers = np.zeros(len(batch), bool)
        for mask in self.masks:
            found |= mask(batch)
        return found


NO_ROWS: Mask = AnyOf(())


@dataclass(frozen=True)
class Not:
    """The rows that are not in a set."""

    mask: Mask

    @property
    def columns(self) -> Sequence[str]:
        """The columns that the set reads."""
        return self.mask.columns

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        return ~self.mask(batch)


@dataclass(frozen=True)
class Except:
    """The rows of one set that are not in another."""

    included: Mask
    excluded: Mask

    @property
    def columns(self) -> Sequence[str]:
        """The columns that either set reads."""
        return AnyOf((self.included, self.excluded)).columns

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        return self.included(batch) & ~self.excluded(batch)


class BelongsTo(AnyOf):
    """The rows whose foreign keys refer to rows of these sets, and to no others. A NULL refers to none."""

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        strays = AnyOf(tuple(Except(NotNull(keys.columns), keys) for keys in self.masks))
        return super().__call__(batch) & ~strays(batch)


@dataclass(frozen=True)
class KeySet:
    """The rows whose `columns` hold one of some keys. It takes 16 bytes for each key."""

    columns: Sequence[str]
    hashes: Numbers  # see `_hashes`; sorted, and with any repeats
    # Text columns in which values that merely look alike match, each with whether it holds numbers.
    loose: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def of(
        cls, scan: Scan, columns: Sequence[str], context: Context, loose: Mapping[str, bool] | None = None
    ) -> "KeySet":
        """The keys that a scan's rows have in these columns."""
        loose = loose or {}
        found = context.run([partial(_part_hashes, part, columns, loose) for part in scan.parts], scan.local)
        return cls(columns, _sorted(found), loose)

    @classmethod
    def of_batches(cls, batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> "KeySet":
        """The keys that these batches have in these columns."""
        return cls(columns, _sorted(_hashes(batch, columns, {}) for batch in batches))

    def repeats(self) -> "KeySet":
        """The keys that were given more than once, each one time fewer."""
        is_repeat = (self.hashes[:, 1:] == self.hashes[:, :-1]).all(axis=0)
        return replace(self, hashes=self.hashes[:, 1:][:, is_repeat].copy())

    def __len__(self) -> int:
        return int(self.hashes.shape[1])

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        if not self:
            return np.zeros(len(batch), bool)
        hashes = _hashes(batch, self.columns, self.loose)
        nearest = self.hashes.take(self.hashes[0].searchsorted(hashes[0]), axis=1, mode="clip")
        is_held: Numbers = (nearest == hashes).all(axis=0)
        return is_held

    def on(self, columns: Sequence[str]) -> "KeySet":
        """The same keys, looked for in other columns, as at the other end of a foreign key."""
        return replace(self, columns=columns)


def picked(scan: Scan, mask: Mask) -> Scan:
    """The scan's rows that are in the set."""
    return map_batches(scan, scan.table, partial(_filtered, mask, True))


def without(scan: Scan, mask: Mask) -> Scan:
    """The scan's rows that are not in the set."""
    return map_batches(scan, scan.table, partial(_filtered, mask, False))


def joined(first: Scan, second: Scan) -> Scan:
    """The rows of one scan, and then those of the other."""
    return Scan(first.table, [*first.parts, *second.parts], (first.rows or 0) + (second.rows or 0))


def _filtered(mask: Mask, wanted: bool, batch: pa.RecordBatch) -> pa.RecordBatch:
    progress.advance(0)
    return batch.filter(boolean_array(mask(batch) == wanted))


def surplus(scan: Scan, other: Scan, context: Context, columns: Sequence[str] = ()) -> Scan:
    """SQL's EXCEPT ALL: each row of `other` cancels one of `scan` that is equal, in `columns` if any are given.

    It reads `scan` twice.
    """
    names = columns or scan.table.visible().names
    if not (ours := KeySet.of(scan, names, context)):
        return scan
    cancelling = KeySet.of(picked(other, ours), names, context)
    return replace(scan, parts=[_Surplus(scan.parts, cancelling)]) if cancelling else scan


@dataclass(frozen=True)
class _Surplus:
    """The rows that remain after each cancelling key has taken away one."""

    parts: Sequence[Part]
    cancelling: KeySet

    def batches(self) -> Iterator[pa.RecordBatch]:
        known = self.cancelling.hashes[0]
        seen = np.zeros(len(known), np.int64)  # at the first place of each hash: how often it has come
        for batch in (batch for part in self.parts for batch in part.batches() if len(batch)):
            goes = self.cancelling(batch)
            hashes = _hashes(batch, self.cancelling.columns, {})[0][goes]
            first, end = known.searchsorted(hashes), known.searchsorted(hashes, "right")
            goes[goes.copy()] = seen[first] + _earlier_repeats(first) < end - first
            np.add.at(seen, first, 1)
            progress.advance(0)
            if len(kept := batch.filter(boolean_array(~goes))):
                yield kept


def _earlier_repeats(values: Numbers) -> Numbers:
    """For each value, how many equal ones come before it."""
    order = values.argsort(kind="stable")
    repeats = np.empty(len(values), np.int64)
    repeats[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return repeats


_NONE: Numbers = np.empty((2, 0), np.uint64)


def _sorted(hashes: Iterable[Numbers]) -> Numbers:
    joined: Numbers = np.concatenate([_NONE, *hashes], axis=1)
    return joined[:, joined[0].argsort()].copy()  # each row contiguous


def _part_hashes(part: Part, columns: Sequence[str], loose: Mapping[str, bool]) -> Numbers:
    hashes = (_hashes(batch, columns, loose) for batch in filter(len, part.batches()))
    return np.concatenate([_NONE, *hashes], axis=1)


def _folded(text: pa.Array, is_number: bool) -> pa.Array:
    """Drops what collations commonly ignore: case, accents, spaces and punctuation. Or a number's last zeros."""
    if is_number:
        return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if not pc.string_is_ascii(text).false_count:
        text = pc.ascii_lower(text)
    else:
        text = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(text, "NFKD")))
        for letter, plain in _PLAIN_LETTERS.items():
            text = pc.replace_substring(text, letter, plain)
    text = pc.replace_substring_regex(text, r"[^\pL\pN]+", "")
    return pc.replace_substring_regex(text, "ss+", "s")  # ß equals s in some collations, and ss in others


def _hashes(batch: pa.RecordBatch, columns: Sequence[str], loose: Mapping[str, bool]) -> Numbers:
    """Two rows of 64 bits for each key, since with one, two keys in a large table could agree by chance."""
    arrays = [_folded(batch[name], loose[name]) if name in loose else batch[name] for name in columns]
    # The two ends of a foreign key may be integers of different widths.
    arrays = [a.cast(pa.int64(), safe=False) if pa.types.is_integer(a.type) else a for a in arrays]
    return np.stack([row_hashes(arrays, seed) for seed in (1, 2)])
