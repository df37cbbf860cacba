"""XML with an element for each row and one inside it for each value. NULL has no element."""

import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import boolean_array
from haulage.arrow.text import to_text
from haulage.errors import UsageError
from haulage.formats.registry import FORMATS
from haulage.formats.writing import markup
from haulage.formats.writing.text import NESTED_VALUES, TextFormat
from haulage.job.file_output import FileOutput
from haulage.schema import Table

# Of the attributes `columns`, on the root, and `coded`, on a value.
NAMESPACE = FORMATS["haulage-xml"].xml_namespace


class XmlWriter(TextFormat):
    """Writes rows as elements, under a root that states the columns' types."""

    description = (
        "**XML** files hold an element for each row, and in it one for each value that is not NULL. In a "
        "name, and in a value marked `haulage:coded`, `_x0020_` stands for the character with that "
        f"hexadecimal code. {NESTED_VALUES}"
    )
    takes = (*TextFormat.takes, "xml_root", "xml_row")

    def __init__(self, name: str, table: Table, options: FileOutput) -> None:
        super().__init__(name, table, options)
        root, self.row = options.xml_root or "rows", options.xml_row or "row"
        for given in (root, self.row):
            if markup.element_name(given) != given:
                raise UsageError(
                    f"--xml-root and --xml-row take a plain element name, which {given!r} is not"
                )
        self.tags = tags(self.names)
        declared = markup.attribute(self.declaration)[1:-1].replace("'", "&apos;").replace("&quot;", '"')
        self.head = (
            f"{markup.DECLARATION}<{root} xmlns:haulage=\"{NAMESPACE}\" haulage:columns='{declared}'>\n"
        )
        self.tail = f"</{root}>\n"

    def lines(self, rows: pa.Table) -> pa.Array:
        parts: markup.Parts = [f"<{self.row}>"]
        for name, tag in zip(self.names, self.tags, strict=True):
            text, start = to_text(rows[name]), f"<{tag}>"
            if (unfit := markup.forbidden(text)).any():
                start = pc.if_else(boolean_array(unfit), f'<{tag} haulage:coded="true">', start)
            parts += markup.element(start, markup.escaped(markup.coded(text, unfit)), f"</{tag}>")
        return markup.joined([*parts, f"</{self.row}>\n"])


def tags(names: list[str]) -> list[str]:
    """Returns each column's element name. No name but the empty one gives `_x0_`."""
    return [markup.element_name(name).replace("_x0_", "_x005F_x0_") if name else "_x0_" for name in names]
