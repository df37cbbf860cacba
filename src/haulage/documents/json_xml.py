"""Spells JSON as XML: a key is an element, an array repeats its key's element, and null is an empty one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, boolean_array, concatenate, index_array, valid_mask
from haulage.arrow.json_tokens import token_text, without_nulls
from haulage.arrow.masks import only
from haulage.documents.json_tree import children, is_array, is_object
from haulage.formats.writing import markup
from haulage.schema import TEXT

_ITEM = "item"  # the element of an item whose array has no key of its own


class UnfitForXml(Exception):
    """The value in one row of a batch cannot be written as XML."""

    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason


def as_xml(json: pa.Array, root: str, namespace: str | None) -> pa.Array:
    """Write each JSON value as an XML document with this root element."""
    declared = f" xmlns={markup.attribute(namespace)}" if namespace else ""
    content = _content(json, np.arange(len(json)), pa.nulls(len(json), TEXT))
    return concatenate(f"<{root}{declared}>", content, f"</{root}>")


def _content(json: pa.Array, rows: Numbers, tags: pa.Array) -> pa.Array:
    """What stands inside each value's element. For an array, that is an element of `tags` for each item."""
    nested = is_object(json) | is_array(json)
    text = token_text(without_nulls(only(json, ~nested))).fill_null("")
    if (unfit := markup.forbidden(text)).any():
        at = int(unfit.argmax())
        reason = f"{tags[at].as_py() or 'the record'} has a control character, which XML cannot hold"
        raise UnfitForXml(int(rows[at]), f"{reason}; without --xml-root-name it would be kept")
    found = children(json)
    if not len(found.values):
        return markup.escaped(text)
    names = found.names.dictionary_encode()
    own = pa.array(map(markup.element_name, names.dictionary.to_pylist()), TEXT).take(names.indices)
    inner_tags = pc.coalesce(own, tags.take(index_array(found.owners)), _ITEM)
    content = _content(found.values, rows[found.owners], inner_tags)
    repeats = boolean_array(is_array(found.values) & valid_mask(found.keys))
    elements = pc.if_else(repeats, content, concatenate("<", inner_tags, ">", content, "</", inner_tags, ">"))
    return concatenate(markup.escaped(text), found.joined(elements, ""))
