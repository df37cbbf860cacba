"""Changes a scan's batches as they are read, and says which step of a pipeline failed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from haulage import progress
from haulage.errors import placed
from haulage.schema import Table
from haulage.source import Part, Scan

Change = Callable[[pa.RecordBatch], pa.RecordBatch]


def each_batch(scan: Scan, table: Table, change: Change) -> Scan:
    """`change` must be picklable, and give the columns of `table`."""
    parts = [replace(part, changes=(*part.changes, change)) for part in map(_Changed.of, scan.parts)]
    return replace(scan, table=table, parts=parts)


def blamed(scan: Scan, place: str) -> Scan:
    """A step does its work while a later one reads. All that has no place yet is the work of this one."""
    parts = [replace(part, places=part.padded_places(place)) for part in map(_Changed.of, scan.parts)]
    return replace(scan, parts=parts)


@dataclass(frozen=True)
class _Changed:
    """Holds its changes side by side, since hundreds of steps would nest too deep to read or pickle."""

    part: Part
    changes: tuple[Change, ...] = ()
    places: tuple[str, ...] = ()  # of the part, and then of each change

    @classmethod
    def of(cls, part: Part) -> "_Changed":
        return part if isinstance(part, cls) else cls(part)

    def padded_places(self, place: str = "") -> tuple[str, ...]:
        return self.places + (place,) * (1 + len(self.changes) - len(self.places))

    def batches(self) -> Iterator[pa.RecordBatch]:
        origin, *places = self.padded_places()
        with placed(origin):
            for batch in self.part.batches():
                progress.advance(0)
                for change, place in zip(self.changes, places, strict=True):
                    with placed(place):
                        batch = change(batch) if len(batch) else batch
                if len(batch):
                    yield batch
