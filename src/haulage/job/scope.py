"""Which part of a database belongs in an archive, and what goes in beside its tables."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal

from haulage.errors import UsageError
from haulage.job.options import REQUIRED, build, inherited_options, option, options

_ROOT = re.compile(r'((?:"[^"]*"|[^":])+):(?!:)(.*\S.*)', re.DOTALL)
_LIST_RULES = ("owned_by", "exclude")


def instant(value: str | int | date) -> str:
    """Parse a year, month, date or ISO 8601 time into an ISO 8601 time in UTC. No offset means UTC."""
    text = str(value).strip()
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = f"{text}-01-01"[:10]
    try:
        if text.isdigit() and len(text) > 8:  # a count from 1970 could pass for a date and time
            raise ValueError
        moment = datetime.fromisoformat(text)
        return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2026, 2026-03-01 or 2026-03-01T09:00+01:00") from None


def _null_time(value: str | int | date) -> str:
    try:
        return str(value) if value in ("keep", "drop") else instant(value)
    except ValueError:
        raise ValueError("expected keep, drop, or a time such as 2026-03-01") from None


def _root(text: str) -> str:
    if not _ROOT.fullmatch(text):
        raise ValueError('expected a table and a condition, such as "sites: id = 7"')
    return text


@options
class Rule:
    """What the foreign keys do not say about one table."""

    where: str | None = option(
        None, "The rows that belong to the scope, in the source's own SQL.", "SQL", kind="sql"
    )
    match: dict[str, tuple[str, ...]] = option(
        {}, "The rows whose column fits a pattern, such as urn:point:{prefixes.prefix}/*."
    )
    owned_by: tuple[str, ...] | None = option(
        None, "Only foreign keys on these columns say who owns a row; `none` for no key."
    )
    shared: Literal["keep", "drop", "bring"] | None = option(
        None, "Rows that another owner has too: keep them, drop them, or also bring what they refer to."
    )
    whole: bool = option(False, "Take every row: the table holds nothing of any one owner's.")
    leave_out: str | None = option(None, "Leave the table out, for this reason.")
    exclude: tuple[str, ...] = option((), "Leave out these columns.")
    null_time: str | None = option(
        None, "Rows with no time: keep, drop, or the time that they count as.", parse=_null_time
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = option(
        None, "The time column counts these since 1970."
    )
    order_by: str | None = option(None, "Row order, in place of --order-by.", "LIST", kind="sql_list")

    def __post_init__(self) -> None:
        if self.whole and (self.picks_rows or self.owned_by):
            raise UsageError("a rule with whole takes every row, so it has no where, match or owned_by")

    @property
    def picks_rows(self) -> bool:
        """Whether the rule itself says which rows belong to the scope."""
        return bool(self.where or self.match)


def _rules(value: Mapping[str, Rule | Mapping[str, Any]] | str | Sequence[str]) -> dict[str, Rule]:
    """Parse rules by table: a mapping from Python or a pipeline, or texts from the command line."""
    if not isinstance(value, Mapping):
        value = _rules_from_texts([value] if isinstance(value, str) else value)
    return {
        str(table): rule if isinstance(rule, Rule) else build(Rule, dict(rule))
        for table, rule in value.items()
    }


def _rules_from_texts(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Parse TABLE.KEY=VALUE and TABLE.match=COL=PATTERN."""
    rules: dict[str, dict[str, Any]] = {}
    for text in texts:
        if not (parts := re.fullmatch(r"([^=]+)\.([\w-]+)=(.*)", text, re.DOTALL)):
            raise ValueError("expected TABLE.KEY=VALUE, such as transfers.shared=keep")
        rule, key, value = rules.setdefault(parts[1], {}), parts[2].replace("-", "_"), parts[3]
        if key == "match":
            column, _, pattern = value.partition("=")
            rule.setdefault(key, {}).setdefault(column, []).append(pattern)
        elif key in _LIST_RULES:
            rule.setdefault(key, []).extend(value.split(","))
        else:
            rule[key] = value
    return rules


@inherited_options
class Scope:
    """The options that cut a database by owner and by time."""

    scope: str | None = option(
        None, 'Only these rows, what belongs to them and the parents that they need: "sites: id = 7".',
        '"TABLE: SQL"', kind="sql", parse=_root,
    )  # fmt: skip
    since: str | None = option(None, "Only rows from this time on.", "T", parse=instant)
    until: str | None = option(None, "Only rows before this time (default: the start).", "T", parse=instant)
    time_columns: tuple[str, ...] = option(
        (), "A column to cut by; a foreign key takes its parent's time.", "[TABLE.]COL",
        flags=("--time-column",),
    )  # fmt: skip
    rules: dict[str, Rule] = option(
        {}, "A rule for one table, such as transfers.shared=keep.", "TABLE.KEY=VALUE",
        flags=("--rule",), parse=_rules,
    )  # fmt: skip
    allow_secrets: tuple[str, ...] = option(
        (),
        "Let through a column that looks like a secret, or repeats an excluded one.",
        "TABLE.COL",
        flags=("--allow-secret",),
    )
    graph: str | None = option(
        None, "A SPARQL endpoint or Oxigraph folder: an export copies its graph, an import loads it.", "URL",
        kind="location",
    )  # fmt: skip
    graph_subjects: tuple[str, ...] = option(
        (), "Only the triples whose subject fits, such as urn:site:{sites.id}/*.", "PATTERN",
        flags=("--graph-subject",),
    )  # fmt: skip

    @property
    def root(self) -> tuple[str, str]:
        """The scope's table and condition."""
        parts = _ROOT.fullmatch(self.scope or "")
        assert parts
        return parts[1].strip(), parts[2].strip()

    def check_scope(self) -> None:
        """Refuse options that contradict each other, or that lack the option they go with."""
        if (self.since or self.until) and not self.time_columns:
            raise UsageError(
                "--since and --until cut the columns that --time-column names; name at least one"
            )
        if self.since and self.until and self.since >= self.until:
            raise UsageError(f"--since {self.since} is not before --until {self.until}")
        if self.graph_subjects and not self.graph:
            raise UsageError("--graph-subject goes with --graph")
        if self.scope and self.graph and not self.graph_subjects:
            raise UsageError(
                "with --scope, --graph would take every owner's triples; say which subjects are the scope's, "
                'as in --graph-subject "urn:site:{sites.id}/*"'
            )
        for table, rule in self.rules.items():
            if not self.scope and (rule.picks_rows or rule.whole or rule.shared or rule.owned_by is not None):
                raise UsageError(f"the rule for {table} says who owns its rows, so it goes with --scope")


@options
class Spreadsheet:
    """A second copy of a table's rows, for people."""

    table: str = option(REQUIRED, "The table whose exported rows it shows.")
    columns: str | None = option(None, "Columns or DuckDB expressions.", "LIST", kind="sql_list")
    order_by: str | None = option(None, "Row order.", "LIST", kind="sql_list")


@options
class DocumentFiles:
    """The documents that a table's rows describe. With no `content` or `file`, they are only listed."""

    sha256: str | None = option(None, "The column with each document's SHA-256.")
    content: str | None = option(None, "The column that holds each document.")
    file: str | None = option(None, "The column with each document's path inside `folder`.")
    folder: str | None = option(None, "The folder or store URL that holds the files.", kind="location")
    columns: tuple[str, ...] = option((), "More columns for the list, such as the name and type.")

    def __post_init__(self) -> None:
        if bool(self.file) != bool(self.folder) or (self.file and self.content):
            raise UsageError("document_files takes either content, or file with folder")
        if not (self.sha256 or self.content or self.file):
            raise UsageError("document_files needs a sha256, content or file column")


@inherited_options
class Sidecars:
    """The options for an export's files that hold no table."""

    indexes: bool = option(False, "Add CSV lists of each partitioned table's folders and files.")
    schema_file: bool = option(False, "Add schema.json: every column, with its type and comment.")
    spreadsheets: dict[str, Spreadsheet] = option(
        {}, "By path (.csv or .xlsx): a copy of a table for people to read.", flags=()
    )
    document_files: dict[str, DocumentFiles] = option(
        {}, "By table: documents to list, and to include, under their SHA-256.", flags=()
    )
