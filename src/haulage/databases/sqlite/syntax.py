"""The rules by which SQLite's SQL is read."""

from haulage.sql.syntax import (
    BACKTICKED,
    COMMON_FUNCTIONS,
    DOUBLE_QUOTED,
    STRING,
    UNESCAPED_NAME,
    UNESCAPED_STRING,
    ClockRules,
    Grammar,
    HarmlessSql,
    Syntax,
    TokenRules,
    words,
)

SYNTAX = Syntax(
    "sqlite",
    parser="sqlite",
    default_schema="main",
    tokens=TokenRules(
        string=rf"[xX]?{STRING}",
        quoted=rf"{DOUBLE_QUOTED}|{BACKTICKED}|\[[^\]]*\]",
        comment=r"--[^\n]*",
        nests_comments=False,
        hints=("`", "["),
    ),
    grammar=Grammar(
        prefix_words=frozenset(),
        value_words=frozenset(),
        type_words=frozenset(),
        is_takes_operand=True,
        defaults_use_columns=False,  # a name there is a string
    ),
    clock=ClockRules(
        functions={"chance": words("random randomblob")},
        default_to_now={"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1},
        now_functions=words("date time datetime julianday unixepoch strftime timediff"),
        has_clock_strings=False,
        moments={"date": "'{0:%Y-%m-%d}'", "timestamp": "'{0:%Y-%m-%d %H:%M:%S}'"},
    ),
    harmless=HarmlessSql(
        COMMON_FUNCTIONS | words("julianday total unixepoch"),
        string=UNESCAPED_STRING,
        quoted=rf"{UNESCAPED_NAME}|`(?:[^`\0]|``)*`|\[[^\]\0]*\]",
        operator_marks="@#",
        constraint_words=words(
            "as check collate constraint default generated not null primary references unique"
        ),
        calls_without_brackets=False,
    ),
)
