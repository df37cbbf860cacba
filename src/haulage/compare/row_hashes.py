"""Reads one side of a comparison once, and spills a fixed-size hash of each row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from haulage import progress
from haulage.arrow.arrays import Numbers, boolean_array, bytes_and_offsets, from_numpy, storage_of, valid_mask
from haulage.arrow.hashing import row_hashes, value_hashes
from haulage.compare.normalize import Normalizer
from haulage.execution.partitioning.partitioner import Partitioner, key_hash
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.spill import Page, PageWriter, new_name, read_page
from haulage.source import BATCH_BYTES, Part
from haulage.storage import Store

BUCKET_BITS = 12
BUCKETS = 1 << BUCKET_BITS
_COLUMN_BYTES = 32 << 10
_LONG_VALUE = 256
_KeyedBatch = tuple[PartitionKey, pa.RecordBatch]


@dataclass(frozen=True)
class RowHasher:
    """Hashes one side's rows. The key's columns come first in `normalizers`."""

    normalizers: Sequence[Normalizer]
    key_length: int  # 0: a row is its own key
    seed: int
    mismatch_salt: int  # goes into the hash of a row that can match nothing. Each side has its own
    partitioner: Partitioner | None = None

    def texts(self, row: pa.RecordBatch) -> list[str | None]:
        """Return one row's values, as a report shows them."""
        return [normalizer.text(row.column(normalizer.column.name)) for normalizer in self.normalizers]

    def hashes(self, batch: pa.RecordBatch) -> tuple[Numbers, Numbers]:
        """Return the hash of each row's key, and of each whole row."""
        normalized = [
            normalizer.apply(batch.column(normalizer.column.name)) for normalizer in self.normalizers
        ]
        arrays = [_hash_long_values(array, self.seed) for array, _ in normalized]
        if 0 < self.key_length < len(arrays):
            keys = row_hashes(arrays[: self.key_length], self.seed)
            rows = row_hashes(arrays[self.key_length :], self.seed, keys)
        else:
            keys = rows = row_hashes(arrays, self.seed)
        if masks := [refused for _, refused in normalized if refused is not None]:
            rows[np.logical_or.reduce(masks)] ^= np.uint64(self.mismatch_salt)
        return keys, rows


@dataclass
class RowHashes:
    """A part's hashes, spilled as pages of three rows: key hashes, row hashes and partition hashes."""

    name: str
    pages: list[Page] = field(default_factory=list)
    partitions: dict[int, PartitionKey] = field(default_factory=dict)
    # By the first bits of the key's hash: how many rows, and the sum of their hashes.
    totals: Numbers = field(default_factory=lambda: np.zeros((2, BUCKETS), np.uint64))

    def read(self, store: Store) -> Iterator[Numbers]:
        """Yield each page as an array."""
        with store.open(self.name) as file:
            for page in self.pages:
                yield np.frombuffer(read_page(file, page), np.uint64).reshape(3, -1)


def hash_part(hasher: RowHasher, part: Part, store: Store) -> RowHashes:
    """Hash and spill a part's rows, and total the hashes by bucket."""
    hashes = RowHashes(new_name())
    with store.create(hashes.name) as file:
        writer = PageWriter(file)
        for batch, partitions in _with_partitions(hasher.partitioner, part, hashes.partitions):
            keys, rows = hasher.hashes(batch)
            buckets = bucket_of(keys)
            hashes.totals[0] += np.bincount(buckets, minlength=BUCKETS).astype(np.uint64)
            np.add.at(hashes.totals[1], buckets, rows)
            hashes.pages.append(writer.write(keys.data, rows.data, partitions.data))
    return hashes


def bucket_of(keys: Numbers) -> Numbers:
    """Return the bucket of each key hash."""
    return (keys >> (64 - BUCKET_BITS)).view(np.int64)


def _with_partitions(
    partitioner: Partitioner | None, part: Part, known: dict[int, PartitionKey]
) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
    """Yield each batch with the hash of each row's partition, and add to `known` the key of each hash."""
    hashes: dict[PartitionKey, int] = {}

    def hashed(keys: Sequence[PartitionKey]) -> Numbers:
        hashes.update((key, key_hash(key)) for key in keys if key not in hashes)
        return np.array([hashes[key] for key in keys], np.uint64)

    for group in _groups(partitioned_batches(part)):
        keys, batches = zip(*group, strict=True)
        batch = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
        if partitioner:
            places, distinct = partitioner.group(batch)
            yield batch, hashed(distinct).take(places)
        else:
            yield batch, hashed(keys).repeat(list(map(len, batches)))
    known.update((hash, key) for key, hash in hashes.items())


def _groups(batches: Iterable[_KeyedBatch]) -> Iterator[list[_KeyedBatch]]:
    """Group small batches. Hashing has a cost for each column of a batch, which they would pay too often."""
    group, size = [], 0
    for partition, batch in batches:
        progress.advance(len(batch))
        if len(batch):
            group.append((partition, batch))
            size += batch.get_total_buffer_size()
        if size > min(_COLUMN_BYTES * batch.num_columns, 4 * BATCH_BYTES):
            yield group
            group, size = [], 0
    if group:
        yield group


def _hash_long_values(array: pa.Array, seed: int) -> pa.Array:
    """Replace text or bytes by their hashes, if any value is so long that xxhash is quicker than numpy."""
    if storage_of(array).type not in (pa.string(), pa.binary()):
        return array
    data, offsets = bytes_and_offsets(array := storage_of(array))
    is_long = np.diff(offsets) >= _LONG_VALUE
    if not is_long.any():
        return array
    is_long &= valid_mask(array)
    hashes, view = np.empty(len(array), np.uint64), data.data
    bounds = zip(offsets[:-1][is_long].tolist(), offsets[1:][is_long].tolist(), strict=True)
    hashes[is_long] = [xxh3_64_intdigest(view[start:end], seed) for start, end in bounds]
    hashes[~is_long] = value_hashes(array.filter(boolean_array(~is_long)), seed)
    return from_numpy(pa.uint64(), hashes)


def partitioned_batches(part: Part) -> Iterator[tuple[PartitionKey, pa.RecordBatch]]:
    """Yield each batch with its partition's key. Only an export's parts know it; others give an empty key."""
    if hasattr(part, "partitioned_batches"):
        yield from part.partitioned_batches()
    else:
        for batch in part.batches():
            yield (), batch
