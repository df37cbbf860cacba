"""JSON Lines, and a JSON array with one object to a line."""

import pyarrow as pa

from haulage.formats.text import VALUES, TextFormat
from haulage.values.arrays import whole
from haulage.values.text import json_objects

_VALUES = (
    "NaN and the infinities are strings. In a column of type json, an absent key is NULL and `null` is JSON's "
    f"null. {VALUES}"
)


class JsonLines(TextFormat):
    description = f"**JSON Lines** files hold one row to a line, as a JSON object. {_VALUES}"

    def lines(self, rows: pa.Table) -> pa.Array:
        columns = [whole(rows[name]) for name in self.names]
        return json_objects(self.names, columns, len(rows), self.separator or "\n")


class JsonArray(JsonLines):
    description = f"**JSON** files hold an array with an object for each row. {_VALUES}"
    head, separator, tail = "[\n", ",\n", "\n]\n"
