"""What a written file says about the values in each of its columns."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class ColumnStatistics:
    """Counts and bounds of one column of one file. None means that the file does not state it.

    The bounds are values of the column's own type that occur in the file. They ignore NULL and NaN, and
    text is compared by its UTF-8 bytes.
    """

    value_count: int  # including NULLs, as Iceberg counts
    null_count: int | None = None
    min: pa.Scalar | None = None
    max: pa.Scalar | None = None
