"""Reads the SQL literals that stand for the values of a column that holds several kinds."""

import pyarrow as pa
import pyarrow.compute as pc


def literal_text(literals: pa.Array) -> pa.Array:
    """Convert SQL literals to the text of their values."""
    strings = pc.replace_substring(pc.utf8_slice_codeunits(literals, 1, -1), "''", "'")
    blobs = pc.utf8_lower(pc.replace_substring_regex(literals, r"^X'(.*)'$", r"\\x\1"))
    others = pc.if_else(pc.starts_with(literals, "X'"), blobs, literals)
    return pc.if_else(pc.starts_with(literals, "'"), strings, others)
