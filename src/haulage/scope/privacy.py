"""What a scope must not carry besides other owners' rows: secrets, and what the schema tells of others."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.job.read import Read
from haulage.plan.table_plan import TablePlan
from haulage.privacy.withheld import Withheld, types_of
from haulage.schema import Catalog, Column, Enum, LeftOut, Table
from haulage.schema import Sequence as Counter
from haulage.scope.patterns import Pattern
from haulage.scope.rows import Rows
from haulage.source import Scan, Source
from haulage.sql.conditions import ALWAYS
from haulage.sql.names import literal, quote
from haulage.sql.references import mentioned
from haulage.sql.tokens import tokenize

# Each is matched against a name's words, in small letters and joined by underscores.
_SECRET = re.compile(
    r"passw(or)?d|pass_?(word|phrase|code|hash)|secret(?!ar)|token(?!iz|is)|credential|connection_string"
    r"|(^|_)(pass|pwd?|pw_?hash|salt|t?otp|jwt|dsn|cvv|cvc|psk|pin_(code|hash))(_|$)"
    r"|(recovery|backup|reset|auth)_codes?(_|$)|(api|priv|private|access|auth|ssh|signing)key"
    r"|(^|_)keys?_(hash|digest|material|pem|data|value)$"
)
_HARMLESS_KEY = (
    "sort|foreign|primary|partition|idempotency|cache|natural|business|surrogate|lookup|public|pub|object|"
    "storage|s3|file|row|group|routing|dedupe?|unique|config|setting|meta|translation|issue|project"
)
_KEY = re.compile(rf"(^|_)(?!({_HARMLESS_KEY})_)[a-z0-9]+_keys?$")
_ABOUT_A_SECRET = re.compile(r"_(at|on|date|time|type|kind|count|name|expires|expiry|url|algorithm)$")
_HOLDS_THE_SECRET = re.compile(r"(^|_)(key|value|hash|hashed|digest|data|encrypted|ciphertext)(_|$)")
_TELLING = ("large objects", "policy")  # a count of everyone's, and names that often name an owner


class DiscreetRows(Rows):
    """Names no row, in a message, by an excluded column."""

    def __init__(
        self, source: Source, tables: Sequence[Table], context: Context, excluded: Mapping[str, Sequence[str]]
    ) -> None:
        super().__init__(source, tables, context)
        self.excluded = excluded

    def named(self, label: str, where: str) -> str:
        table, found = self.tables[label], super().named(label, where)
        naming = [name for key in table.keys[:1] or table.foreign_keys for name in key.columns]
        if found and set(naming or table.names[:1]) & set(self.excluded.get(label, ())):
            return "rows whose key is excluded"
        return found


def check_patterns(read: Read, rows: Rows, withheld: Withheld) -> None:
    """The manifest and README list what a pattern was filled with."""
    matches = [text for rule in read.rules.values() for texts in rule.match.values() for text in texts]
    for text in (*matches, *read.graph_subjects):
        if (pattern := Pattern(text, rows)).column:
            withheld.check([(rows.tables[pattern.table], pattern.column.name)], f"the pattern {text}")


def guard(
    feeds: Sequence[TablePlan], withheld: Withheld, reach: Callable[[str], str | None]
) -> tuple[list[TablePlan], Withheld]:
    """Refuses secrets, and keeps dotted paths from them and from the rows of a table that are out of `reach`.

    Gives the plans so restricted, and a `Withheld` that refuses secrets too.
    """
    refuse = partial(_refuse_secrets, allowed=withheld.allowed)

    def within_reach(parent: Table, paths: Sequence[str]) -> str | None:
        names = mentioned(", ".join(quote(path.partition(".")[0]) for path in paths), parent.names)
        refuse((parent, name) for name in names)
        return reach(parent.label)

    refuse(each for feed in feeds for each in _shown_columns(feed))
    guarded = replace(withheld, refuse_secrets=refuse)
    restricted = [feed.restricted(within_reach) for feed in feeds]
    for feed in restricted:
        guarded.check_columns(feed)
    return restricted, guarded


def _refuse_secrets(shown: Iterable[tuple[Table, str]], allowed: Mapping[str, Container[str]]) -> None:
    found = list(
        dict.fromkeys(
            f"{table.label}.{name}"
            for table, name in shown
            if name not in allowed.get(table.label, ()) and looks_secret(table, name)
        )
    )
    if found:
        raise HaulageError(
            f"the scope would include columns that look like secrets: {', '.join(found)}. Leave them out with "
            f"--exclude {' --exclude '.join(found)}, or let each through with --allow-secret {found[0]}"
        )


def looks_secret(table: Table, name: str) -> bool:
    column = table.column(name)
    if any(_names_a_secret(_words(field)) for field in _fields(column.type)):
        return True
    kind = column.type.value_type if pa.types.is_list(column.type) else column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):  # flags, counts and times
        return _words(name) in ("pin", "password", "passcode", "otp")
    if _names_a_secret(_words(name)):
        return True
    is_store = _names_a_secret(_words(table.name)) or _words(table.name) == "keys"
    return bool(is_store and _HOLDS_THE_SECRET.search(_words(name)))


def without_private_indexes(table: Table, owning: set[str]) -> tuple[Table, list[LeftOut]]:
    """An index made for one owner (`WHERE site_id = 8`) names that owner, and may be named after it."""
    private = [
        index
        for index in table.indexes
        if index.where and mentioned(index.where, owning) and _has_constant(index.where, table.dialect)
    ]
    reason = "it has a condition on who owns the rows"
    left_out = [LeftOut("index", f"a partial index on {table.label}", reason)] * bool(private)
    return replace(table, indexes=tuple(index for index in table.indexes if index not in private)), left_out


def _has_constant(sql: str, dialect: str) -> bool:
    return any(token.kind in ("string", "number") for token in tokenize(sql, dialect))


def trimmed(catalog: Catalog, feeds: Sequence[TablePlan], rows: Rows, root: Table) -> Catalog:
    """With only the types and sequences that the tables use, and no count of other owners' rows."""
    columns = [(feed, column) for feed in feeds for column in feed.table().visible().columns]
    used = types_of((column for _, column in columns), catalog)
    owners = {root.column(key.columns[0]).source_type for key in root.keys if len(key.columns) == 1}
    owners -= {domain.base_type.rstrip("[]") for domain in catalog.domains}
    enums = [
        _own_labels(e, columns, rows) if e.name in owners else e for e in catalog.enums if e.name in used
    ]
    labels = {feed.label for feed in feeds}
    sequences = []
    for sequence in catalog.sequences:
        users = [(feed, c.name) for feed, c in columns if literal(sequence.name) in (c.default or "")]
        borrowers = [(feed, name) for feed, name in users if (feed.label, name) != sequence.owner]
        is_owned = bool(sequence.owner and sequence.owner[0] in labels)
        if is_owned or users:
            last = _last_value(sequence, users, rows) if borrowers else None
            sequences.append(replace(sequence, last_value=last, owner=sequence.owner if is_owned else None))
    left_out = (replace(item, name="all") if item.kind in _TELLING else item for item in catalog.left_out)
    return replace(
        catalog,
        enums=tuple(enums),
        domains=tuple(domain for domain in catalog.domains if domain.name in used),
        sequences=tuple(sequences),
        left_out=tuple(dict.fromkeys(left_out)),
    )


def _last_value(sequence: Counter, users: Sequence[tuple[TablePlan, str]], rows: Rows) -> int | None:
    """An import moves a column's own sequence past its rows, but cannot know who shares one."""

    def extremes(scan: Scan) -> list[int]:
        ends = (pc.min_max(batch.column(0)).as_py().values() for batch in scan.batches())
        return [end for pair in ends for end in pair if isinstance(end, int)]

    values = [
        value
        for feed, name in users
        for value in rows.read(feed.label, [name], feed.selection.where or ALWAYS, extremes)
    ]
    return (max if sequence.increment > 0 else min)(values, default=None)


def _shown_columns(feed: TablePlan) -> Iterator[tuple[Table, str]]:
    """Those that reach the output under any name, or the manifest as a file's first and last values."""
    names, selection = feed.stored.visible().names, feed.selection
    if selection.columns:
        names = mentioned(f"{selection.columns}, {selection.order_by or ''}", names)
    return ((feed.stored, name) for name in names if name not in selection.excluded)


def _own_labels(enum: Enum, columns: Sequence[tuple[TablePlan, Column]], rows: Rows) -> Enum:
    """An enum that tells the owners apart is a list of them all. The schema's own SQL keeps those it names."""
    users = [(feed, column) for feed, column in columns if column.source_type.rstrip("[]") == enum.name]
    if any(column.source_type != enum.name for _, column in users):  # arrays, which `keys` cannot list
        return enum
    used = {key[0] for f, c in users for key in rows.keys(f.label, [c.name], f.selection.where or ALWAYS)}
    sql = [part for f, c in users for part in (c.default, *(check.sql for check in f.stored.checks))]
    sql += [index.where for feed, _ in users for index in feed.stored.indexes]
    named = " ".join(filter(None, sql))
    return replace(enum, labels=tuple(x for x in enum.labels if literal(x) in used or literal(x) in named))


def _names_a_secret(words: str) -> bool:
    return bool(_SECRET.search(words) or _KEY.search(words)) and not _ABOUT_A_SECRET.search(words)


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+", name)).lower()


def _fields(kind: pa.DataType) -> Iterator[str]:
    for place in range(kind.num_fields):
        field = kind.field(place)
        if pa.types.is_struct(kind):
            yield field.name
        yield from _fields(field.type)
