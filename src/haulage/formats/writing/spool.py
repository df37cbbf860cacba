"""Holds a file's pieces back, for formats whose beginning depends on all of their rows."""

import tempfile
import weakref

_IN_MEMORY = 4 << 20
Place = tuple[int, int]  # offset and size


class Spool:
    """A temporary file of byte strings. It has no name, so not even a kill leaves it behind."""

    def __init__(self, folder: str | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def hold(self, data: bytes | memoryview) -> Place:
        """Appends data, and returns where it lies."""
        return self._file.seek(0, 2), self._file.write(data)

    def read(self, place: Place) -> bytes:
        """Returns what `hold` put at that place."""
        self._file.seek(place[0])
        return self._file.read(place[1])
