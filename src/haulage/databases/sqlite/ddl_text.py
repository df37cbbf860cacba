"""What SQLite keeps only in a CREATE statement's text: checks, collations and expressions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from haulage.schema import Check
from haulage.sql.tokens import Token, tokenize

_CONSTRAINT_WORDS = {"constraint", "primary", "unique", "check", "foreign"}


@dataclass
class TableText:
    """What only the text of CREATE TABLE says."""

    checks: list[Check] = field(default_factory=list)
    generated: dict[str, str] = field(default_factory=dict)
    collations: dict[str, str] = field(default_factory=dict)
    deferred: list[bool] = field(default_factory=list)  # for each foreign key, as declared
    autoincrement: bool = False
    not_carried: list[str] = field(default_factory=list)  # clauses that a `Table` has no place for


def read_table(sql: str) -> TableText:
    """Parse a CREATE TABLE statement."""
    found = TableText()
    for definition in _items(tokenize(sql, "sqlite")):
        tokens = [token for token in definition if token.depth == 1]  # so brackets come in adjacent pairs
        words = [token.word for token in tokens]
        column = "" if words[0] in _CONSTRAINT_WORDS else tokens[0].value
        for place, word in enumerate(words[:-1]):
            following = tokens[place + 1]
            inside = sql[following.end : tokens[place + 2].start].strip(" ") if following.text == "(" else ""
            if word == "check":
                name = tokens[place - 1].value if place > 1 and words[place - 2] == "constraint" else None
                found.checks.append(Check(inside, name))
            elif word == "as" and inside:
                found.generated[column] = inside
                if words[place + 3 : place + 4] == ["stored"]:
                    found.not_carried.append("STORED")
            elif word == "collate":
                found.collations[column] = following.value
            elif word == "references":
                found.deferred.append("deferred" in words[place:])
            elif word == "on" and following.word == "conflict" and words[place + 2] != "abort":
                found.not_carried.append(f"ON CONFLICT {words[place + 2].upper()}")
        found.autoincrement |= "autoincrement" in words
    return found


def read_index(sql: str) -> tuple[list[str], str | None]:
    """Each term's SQL without its direction, and the condition of a partial index."""
    tokens = tokenize(sql, "sqlite")
    terms = []
    for item in _items(tokens):
        last = item[-2] if len(item) > 1 and item[-1].word in ("asc", "desc") else item[-1]
        terms.append(sql[item[0].start : last.end])
    where = next((place for place, t in enumerate(tokens) if t.word == "where" and t.depth == 0), None)
    return terms, None if where is None else sql[tokens[where + 1].start : tokens[-1].end]


def read_module(sql: str) -> tuple[str, list[list[str]]]:
    """Return a virtual table's module, and the words of each of its arguments."""
    tokens = tokenize(sql, "sqlite")
    start = next(place for place, token in enumerate(tokens) if token.word == "using")
    arguments: list[list[str]] = [[]]
    for token in tokens[start + 2 :]:
        if token.text == "," and token.depth == 1:
            arguments.append([])
        elif token.depth > 0:
            arguments[-1].append(token.value)
    return tokens[start + 1].value.lower(), arguments


def module_option(arguments: list[list[str]], name: str) -> str | None:
    """Return the value of a module's argument `name=value`, if it has that."""
    for words in arguments:
        if len(words) > 1 and (words[0].lower(), words[1]) == (name, "="):
            return "".join(words[2:])
    return None


def _items(tokens: Sequence[Token]) -> list[list[Token]]:
    """The tokens of each item between the statement's first brackets."""
    items: list[list[Token]] = [[]]
    for token in tokens:
        if token.depth == 0 and token.text == ")":
            break
        if token.depth == 1 and token.text == ",":
            items.append([])
        elif token.depth > 0:
            items[-1].append(token)
    return [item for item in items if item]
