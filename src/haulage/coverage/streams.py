"""Marks an Arrow stream that holds only some rows of a table, so that a load does not take it for all."""

from collections.abc import Mapping

import msgspec

from haulage.coverage import ALL, Coverage

_KEY = b"haulage.coverage"


def as_metadata(coverage: Coverage) -> dict[bytes, bytes] | None:
    """Encode a coverage for a schema's metadata.

    No condition goes along, since the program may change the columns that it names.
    """
    if coverage == ALL:
        return None
    if not coverage.is_all:
        coverage = coverage.forgotten("haulage.read took only some rows of its source")
    return {_KEY: msgspec.json.encode([coverage.unknown, coverage.is_incomplete, coverage.computed])}


def from_metadata(metadata: Mapping[bytes, bytes] | None) -> Coverage:
    """Decode a schema's coverage. Rows that a program made itself have none, and stand for the whole table."""
    if not metadata or _KEY not in metadata:
        return ALL
    try:
        reason, is_cut, computed = msgspec.json.decode(
            metadata[_KEY], type=tuple[str | None, bool, tuple[str, ...]]
        )
    except msgspec.DecodeError:
        return Coverage()
    return Coverage(reason, is_incomplete=is_cut, computed=computed)
