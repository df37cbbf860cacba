"""The outline of a script of COPY statements. Queries and expressions stay text, for sql.py."""

from typing import Any

from haulage.compat.syntax import unescaped

GRAMMAR = r"""
    start: ";"* (statement (";"+ statement)* ";"*)?
    ?statement: "USE"i dotted -> use
        | "COPY"i (dotted | group) ["AS"i? NAME] "TO"i NAME "PATH"i group ["OVER"i group] [schema] settings -> to
        | "COPY"i "INTO"i? dotted ["AS"i? columns] "FROM"i NAME "PATH"i "(" STRING ")" settings -> from_
    dotted: NAME ("." NAME)*
    !group: "(" (_TEXT | inner)* ")"
    inner: "(" (_TEXT | inner)* ")"
    ?schema: "AS"i columns | "TYPE"i "(" record ")"
    columns: "(" column ("," column)* ")"
    column: NAME type [NOT ("UNKNOWN"i | "NULL"i)]
    record: "{" field ("," field)* "}"
    field: (NAME | STRING) ":" type "?"?
    ?type: NAME | record | "[" type "]" -> list
    settings: pair* "WITH"i "{" (setting ("," setting)*)? "}"
    pair: NAME STRING
    setting: STRING ":" (STRING | NUMBER | BOOLEAN)
    NOT: "NOT"i
    BOOLEAN: /true|false/i
    NAME: /[^\W\d][\w$]*|`[^`]+`/
    STRING: /"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'/s
    NUMBER: /-?\d+(\.\d+)?/
    _TEXT.-1: /"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*`|[^()"'`\/\s-]+|-|\/(?!\*)/s
    %ignore /\s+|(--|\/\/)[^\n]*|\/\*[\s\S]*?\*\//
"""
TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "int64", "date", "time", "uuid")},
    "tinyint": "int8",
    "smallint": "int16",
    "integer": "int32",
    "int": "int64",
    "bigint": "int64",
    "float": "float32",
    "double": "float64",
    "string": "text",
    "boolean": "bool",
    "datetime": "timestamptz",
    "binary": "bytes",
}


def value_of(token: Any) -> str:
    """Return a token's text without its quotes and escapes."""
    return unescaped(token) if token.type == "STRING" else str(token).strip("`")
