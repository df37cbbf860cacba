"""The types of what Python code may give as a source or a destination."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol


class ArrowStream(Protocol):
    """Anything that gives Arrow batches: a table, batch or reader of pyarrow, or a pandas or Polars frame."""

    def __arrow_c_stream__(self, *arguments: Any, **keywords: Any) -> Any: ...


Location = str | os.PathLike[str]  # a path, a URL or a connection string
# An iterable holds dicts, Arrow tables or paths. Type checkers infer `object` for dicts of unlike shapes.
SourceLike = Location | ArrowStream | Iterable[object] | Callable[[], ArrowStream | Iterable[object]]
TargetLike = Location | Callable[[Any], object]  # a function is called with each `pyarrow.RecordBatch`
