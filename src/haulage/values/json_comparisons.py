"""Makes SQL compare a JSON value as the scalar that it holds.

DuckDB would round JSON's 3.4 to compare it with an integer, and take 'a' for malformed JSON.
"""

import re
from collections.abc import Sequence

import pyarrow as pa

from haulage.schema import JSON
from haulage.values.sql_text import NAME, STRING, plain_column

_PATH = rf"{NAME}(?:\.{NAME}|\[(?:{STRING}|-?[0-9]+)\])*+"
_ALONE = r"(?!\s*(?:[(\[.:]|->))"  # not a call, a cast or the start of a longer path
_TEST = r"(?:[<>=!]=|<>|[<>=]|IS\s+(?:NOT\s+)?DISTINCT\s+FROM|(?:NOT\s+)?(?:I?LIKE|BETWEEN|IN\s*[(\[]))"
# A name and what it is compared with, on either side. All else that matches is only passed over.
_COMPARED = (
    rf"(?P<left>{STRING}|[0-9][\w.]*+)(?:\s*{_TEST}\s*(?P<after>{_PATH}){_ALONE})?"
    rf"|(?P<before>{_PATH})(?=\s*{_TEST}[-+(\s]*+(?P<right>[0-9]|'.))"
    rf"|(?P<one>{_PATH})(?P<test>\s*{_TEST}\s*)(?P<other>{_PATH}){_ALONE}"
    rf"|(?:\.|::)?{_PATH}|--[^\n]*|/\*.*?(?:\*/|\Z)"
)


def comparing_scalars(sql: str, fields: Sequence[pa.Field], is_qualified: bool = False) -> str:
    """`fields` are the columns that it may use. If `is_qualified`, a table's name may stand before each."""
    documents = [field.name for field in fields if field.type == JSON]
    exact = [
        field.name for field in fields if pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)
    ]
    number = "DECIMAL(38, 10)" if re.search(r"(?<![.0-9])[0-9]{16}", sql) else "DOUBLE"

    def begins_with(columns: Sequence[str], path: str | None) -> bool:
        names = re.findall(rf"{STRING}|({NAME})", path or "")[: 1 + is_qualified]
        return any(name and plain_column(name, columns) for name in names)

    def beside(path: str, other: str) -> str:
        return (
            f"TRY_CAST({path} AS DECIMAL(38, 18))"
            if begins_with(documents, path) and begins_with(exact, other)
            else path
        )

    def rewritten(match: re.Match[str]) -> str:
        if match["one"]:
            return beside(match["one"], match["other"]) + match["test"] + beside(match["other"], match["one"])
        path, constant = match["before"] or match["after"], match["left"] or match["right"]
        if not begins_with(documents, path) or constant[1:2] in ("{", "[", '"'):
            return match[0]
        value = f"({path} ->> '$')" if constant[0] == "'" else f"TRY_CAST({path} AS {number})"
        return match[0].removesuffix(path) + value

    return re.sub(_COMPARED, rewritten, sql, flags=re.IGNORECASE | re.DOTALL) if documents else sql
