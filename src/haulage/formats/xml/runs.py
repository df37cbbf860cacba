"""Cuts a run of XML records into columns with numpy, without a step of Python for each element.

It takes only the usual markup. Expat reads any other, and checks that even this is XML. On 300,000 flat
records (42 MB) it took 1.2 s, expat's callbacks 6.6 s, and lxml's iterparse 1.9 s without lines or nesting.
See benchmarks/libraries.py.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import (
    Numbers,
    bytes_and_offsets,
    from_bytes_and_offsets,
    from_numpy,
    holds_any,
    index_array,
    to_numpy,
    valid_mask,
)
from haulage.arrow.json_tokens import from_slices, from_utf8
from haulage.arrow.masks import matches, only, picked, replaced
from haulage.arrow.text import json_escaped
from haulage.formats.reading.base import MAX_KEYS, Cells, Repeated
from haulage.formats.reading.streams import find, line_ends
from haulage.schema import TEXT

OWN_TEXT = "#text"  # the name of an element's text, beside its attributes
_NAME = r"""[^\s<>/!?="']+"""
_START = rf"""<{_NAME}(?:\s+{_NAME}="[^"<>\t\r\n]*")*\s*"""
_TAGS = rf"(?:\s*(?:{_START}(?:/>|>|>[^<]*</{_NAME}>)|</{_NAME}>))+"  # with no text beside an element
# But not one whose removal would let a CR meet a LF.
_CDATA = re.compile(rb"<(?<!\r<)!\[CDATA\[((?:[^\]]++|\](?!\]>))*+)(?<!\r)\]\]>")
_NAMED = {"lt": "<", "gt": ">", "quot": '"', "apos": "'", "amp": "&"}  # the last must be undone last
_MOST_CELLS = 1 << 22  # sparse records take room for every name of every other
_DEEPEST = 100
_ENDS = [b'"', b'"]', b"}", b"}]"]


@dataclass(frozen=True)
class _Nodes:
    """Elements and their members, in the order of the text. A record's depth is 0."""

    names: list[str]
    codes: Numbers  # places among the names
    depths: Numbers
    values: pa.Array  # as written
    follows: Numbers  # marks a node that has the name of the sibling before it
    leads: Numbers  # marks one that has the name of the sibling after it
    in_array: Numbers  # marks one that is an item of an array: either of those, or like them elsewhere

    @cached_property
    def member_codes(self) -> Numbers:
        """Each node's name and its parent's as one number. A record counts as the parent with no name."""
        parents = np.full(len(self.codes), len(self.names), np.int64)
        for depth in range(2, int(self.depths.max()) + 1):
            above, here = np.flatnonzero(self.depths == depth - 1), np.flatnonzero(self.depths == depth)
            parents[here] = self.codes[above[np.searchsorted(above, here) - 1]]
        return parents * len(self.names) + self.codes

    @property
    def repeated(self) -> Repeated:
        """The members that occur more than once in some parent."""
        if not self.follows.any():
            return frozenset()
        pairs = (divmod(code, len(self.names)) for code in set(self.member_codes[self.follows].tolist()))
        return frozenset(([*self.names, ""][parent], self.names[own]) for parent, own in pairs)

    @cached_property
    def has_members(self) -> Numbers:
        return np.diff(self.depths, append=0) > 0

    def only(self, mask: Numbers) -> "_Nodes":
        values = picked(self.values, mask)
        return _Nodes(
            self.names,
            self.codes[mask],
            self.depths[mask],
            values,
            self.follows[mask],
            self.leads[mask],
            self.in_array[mask],
        )


class RecordRun:
    """Records in which the elements of one name are next to each other, and none is beside text."""

    def __init__(self, nodes: _Nodes, lines: Numbers, markup: pa.Array) -> None:
        self.nodes, self.lines, self.markup = nodes, lines, markup
        is_cell = (nodes.depths == 1) & ~nodes.follows
        self._is_nested = np.append(is_cell & (nodes.has_members | nodes.in_array), False)
        self._cells = cells = np.flatnonzero(is_cell)
        codes, firsts, columns = np.unique(nodes.codes[cells], return_index=True, return_inverse=True)
        places = np.full((len(codes), len(lines)), -1, np.int32)
        places[columns, np.cumsum(nodes.depths == 0)[cells] - 1] = cells
        # For each name and record, the node that begins its value, or -1.
        self.places = {nodes.names[codes[column]]: places[column] for column in np.argsort(firsts)}

    def with_arrays(self, members: Repeated) -> "RecordRun":
        """Returns the same records, with these members as arrays even where they occur once."""
        nodes = self.nodes
        codes = {name: code for code, name in enumerate([*nodes.names, ""])}
        wanted = [codes[a] * len(nodes.names) + codes[b] for a, b in members if a in codes and b in codes]
        if not wanted:
            return self
        in_array = np.isin(nodes.member_codes, wanted) & (nodes.depths > 0) & valid_mask(nodes.values)
        if not (in_array & ~nodes.in_array).any():
            return self
        return RecordRun(replace(nodes, in_array=in_array | nodes.in_array), self.lines, self.markup)

    @property
    def is_flat(self) -> bool:
        """Whether no column is nested or repeated."""
        return not self._is_nested.any()

    def cells(self, name: str) -> Cells:
        """Returns a column, with its nested values as JSON."""
        places = self.places.get(name, np.full(len(self.lines), -1, np.int32))
        text = _as_read(self.nodes.values.take(from_numpy(pa.int32(), places, places >= 0)))
        if (nested := self._is_nested[places]).any():
            text = replaced(text, nested, self._json.take(index_array(self._ranks[places[nested]])))
        return Cells(text, nested=nested)

    @cached_property
    def _ranks(self) -> Numbers:
        return self._is_nested.cumsum() - 1  # type: ignore[no-any-return]

    @cached_property
    def _json(self) -> pa.Array:
        """Of the nested cells, in order."""
        sizes = np.diff(self._cells, prepend=0, append=len(self.nodes.depths))
        inside = np.repeat(np.append(False, self._is_nested[self._cells]), sizes)
        return _as_json(self.nodes.only(inside & (self.nodes.depths > 0)))


def cut(text: bytes, record: str, line: int, longest: int, nils: Collection[str]) -> RecordRun | None:
    """Takes `text`, which begins on `line`, apart.

    Returns None unless it is all such records of that name.
    """
    data, shifts = _without_cdata(text)
    if not matches(from_utf8([data]).view(pa.binary()), _TAGS)[0]:
        return None
    view, opens, closes = np.frombuffer(data, np.uint8), find(data, ord("<")), find(data, ord(">"))
    if len(closes) > len(opens):
        closes = closes[np.searchsorted(closes, opens)]
    is_end = view[opens + 1] == ord("/")
    steps = 1 - 2 * is_end - (view[closes - 1] == ord("/"))
    after = np.cumsum(steps)
    if after[-1] or after.min() < 0 or after.max() > _DEEPEST:
        return None
    starts, ends = opens[(after == steps) & ~is_end], closes[after == 0] + 1
    starts, ends = (at - shifts[1][np.searchsorted(shifts[0], at, "right") - 1] for at in (starts, ends))
    nodes = _nodes(data, opens, closes, steps, after - steps)
    for name in nils:
        if nodes and name in nodes.names:
            nodes = None if f"<{name}".encode() in data else _with_nulls(nodes, nodes.names.index(name))
    if (
        not nodes
        or (ends - starts).max() > longest
        or len(nodes.names) > min(MAX_KEYS, _MOST_CELLS // len(starts))
        or any(name.startswith("xmlns") for name in nodes.names)
        or nodes.names[0] != record
        or nodes.codes[nodes.depths == 0].any()
    ):
        return None
    return RecordRun(nodes, line + np.searchsorted(line_ends(text), starts), from_slices(text, starts, ends))


def _without_cdata(text: bytes) -> tuple[bytes, Numbers]:
    """With escapes instead. Also places in the result, and how far the text from there on has moved."""
    parts = _CDATA.split(text) if b"<![" in text else [text]
    before = np.cumsum([0, *map(len, parts)])[::2] + len("<![CDATA[]]>") * np.arange(len(parts) // 2 + 1)
    parts[1::2] = [part.replace(b"&", b"&amp;").replace(b"<", b"&lt;") for part in parts[1::2]]
    after = np.cumsum([0, *map(len, parts)])[::2]
    return b"".join(parts), np.stack([after, after - before])


def _with_nulls(nodes: _Nodes, nil: int) -> _Nodes | None:
    """None unless each `nil` attribute is true, and is all that a column's only element holds."""
    marks = nodes.codes == nil
    owners, is_last = np.roll(marks, -1), np.diff(nodes.depths, append=0) < 0
    plain = (
        is_last[marks]
        & (nodes.depths[owners] == 1)
        & (nodes.has_members & ~nodes.follows & ~nodes.leads)[owners]
    )
    if not plain.all() or not matches(picked(nodes.values, marks), "true|1").all():
        return None
    return replace(nodes, values=only(nodes.values, ~owners)).only(~marks)


def _nodes(data: bytes, opens: Numbers, closes: Numbers, steps: Numbers, depths: Numbers) -> _Nodes | None:
    """From each tag's bounds, what it adds to the depth, and the depth before it."""
    spaces = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) <= ord(" ")), len(data))
    quotes = find(data, ord('"'))
    owners = np.searchsorted(opens, quotes) - 1
    inside = quotes < closes[owners]
    left, right, owners = quotes[inside][::2], quotes[inside][1::2], owners[inside][::2]
    text_ends = np.where((steps == 1) & (np.roll(steps, -1) == -1), np.roll(opens, -1), closes + 1)
    has_text = text_ends > closes + 1
    if (has_text & (depths == 0)).any():
        return None
    name_ends = np.minimum(closes - (steps == 0), spaces[np.searchsorted(spaces, opens)])
    # The tags whose text stands beside attributes.
    beside = owners[has_text[owners] & (np.diff(owners, prepend=-1) > 0)]
    # Where each name and each value begins and ends, and the depth. Elements come first.
    elements = np.stack([opens + 1, name_ends, closes + 1, text_ends, depths])
    elements[2:4, owners] = name_ends[owners]
    name_starts = spaces[np.searchsorted(spaces, left) - 1] + 1
    attributes = [name_starts, left - 1, left + 1, right, depths[owners] + 1]
    texts = [*[closes[beside] + 1] * 3, text_ends[beside], depths[beside] + 1]
    bounds = np.hstack([elements[:, steps >= 0], attributes, texts])
    order = np.argsort(bounds[0], kind="stable")
    bounds, is_element = bounds[:, order], order < np.count_nonzero(steps >= 0)
    coded = from_slices(data, bounds[0], bounds[1]).view(pa.binary()).dictionary_encode()
    names = [name.decode(errors="replace") or OWN_TEXT for name in coded.dictionary.to_pylist()]
    codes, depths = to_numpy(coded.indices, np.int32), bounds[4].astype(np.int8)

    by_depth = np.argsort(depths, kind="stable")  # which puts siblings next to each other
    is_first = (np.diff(depths, prepend=0) > 0) | (depths == 0)
    members = np.cumsum(is_first[by_depth]) * len(names) + codes[by_depth]
    again = np.flatnonzero(members[1:] == members[:-1])
    follows, leads = np.zeros((2, len(codes)), bool)
    follows[by_depth[again + 1]] = leads[by_depth[again]] = True
    is_scattered = np.count_nonzero(np.diff(np.sort(members, kind="stable")) == 0) > len(again)
    if is_scattered or (leads & ~is_element).any():  # or an attribute has a child's name
        return None
    return _Nodes(
        names, codes, depths, from_slices(data, bounds[2], bounds[3]), follows, leads, follows | leads
    )


def _as_json(nodes: _Nodes) -> pa.Array:
    """Prints nested nodes as JSON.

    Each gives its opening, and a leaf also its text, its end, and the ends of what it closes.
    """
    depths, follows, is_object = nodes.depths, nodes.follows, nodes.has_members
    has_key = (depths > 1) & ~follows
    has_comma = follows | (has_key & (np.diff(depths, prepend=0) <= 0))
    forms = nodes.codes * 16 + has_comma + 2 * has_key + 4 * (nodes.in_array & ~follows) + 8 * is_object
    used = np.bincount(forms) > 0
    openings = [_opening(nodes.names[form // 16], form) for form in np.flatnonzero(used).tolist()]
    ends_list = nodes.in_array & ~nodes.leads
    closed = np.maximum(-np.diff(depths.astype(np.int64), append=1), 0)
    counts = np.where(is_object, 1, 3 + closed)
    firsts = np.cumsum(counts) - counts

    fragments = np.full(counts.sum(), -1)  # places among the ends, the openings and the values
    fragments[firsts] = len(_ENDS) + np.cumsum(used)[forms] - 1
    fragments[firsts[~is_object] + 1] = len(_ENDS) + len(openings) + np.flatnonzero(~is_object)
    fragments[firsts[~is_object] + 2] = ends_list[~is_object]
    closings = np.flatnonzero(fragments < 0)
    levels = np.repeat(depths + firsts + 2, closed) - closings
    # At any one depth, objects end in the order in which they begin.
    closings = closings[np.argsort(levels.astype(np.int8), kind="stable")]
    fragments[closings] = 2 + ends_list[is_object][np.argsort(depths[is_object], kind="stable")]
    stock = pa.concat_arrays([from_utf8(_ENDS + openings), json_escaped(_as_read(nodes.values))])
    data, offsets = bytes_and_offsets(stock.take(index_array(fragments)))
    return from_bytes_and_offsets(
        TEXT, data, offsets[np.append(firsts[(depths == 1) & ~follows], len(fragments))]
    )


def _opening(name: str, form: int) -> bytes:
    comma, key, is_list, is_object = (form >> bit & 1 for bit in range(4))
    parts = [(comma, b","), (key, msgspec.json.encode(name) + b":"), (is_list, b"[")]
    return b"".join(text for is_used, text in parts if is_used) + (b"{" if is_object else b'"')


def _as_read(text: pa.Array) -> pa.Array:
    """With XML's line ends and references undone."""
    if holds_any(text, b"\r"):
        text = pc.replace_substring_regex(text, "\r\n?", "\n")
    if not holds_any(text, b"&"):
        return text
    numbered = matches(text, "(?s).*&#.*")
    values = [re.sub("&(.+?);", _character, value).encode() for value in picked(text, numbered).to_pylist()]
    for name, character in _NAMED.items():
        text = pc.replace_substring(text, f"&{name};", character)
    return replaced(text, numbered, from_utf8(values)) if values else text


def _character(reference: re.Match[str]) -> str:
    name = reference[1]
    return _NAMED.get(name) or chr(int(name[2:], 16) if name[1] == "x" else int(name[1:].lstrip("0")))
