"""The rules by which SQL Server's SQL is read."""

from haulage.sql.syntax import (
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

_KEYWORD_FIRST = words("convert try_convert dateadd datediff datediff_big datename datepart datetrunc")
_HARMLESS = words("""
    charindex datalength dateadd getdate getutcdate isjson newid newsequentialid sysdatetime sysdatetimeoffset
    sysutcdatetime
""")

SYNTAX = Syntax(
    "tsql",
    parser="tsql",
    default_schema="dbo",
    tokens=TokenRules(
        string=rf"[nN]?{STRING}",
        quoted=rf"{DOUBLE_QUOTED}|\[(?:[^\]]|\]\])*+\]",
        name_quotes=("[", "]"),
        unicode_prefix="N",
    ),
    grammar=Grammar(
        limit_keywords=("top",),
        keyword_arguments=dict.fromkeys(_KEYWORD_FIRST, 0),
        defaults_use_columns=False,
    ),
    clock=ClockRules(
        functions={
            "timestamp": words("getutcdate sysutcdatetime"),
            "clock": words("getdate sysdatetime sysdatetimeoffset"),
            "chance": words("rand crypt_gen_random newid"),
        },
        has_clock_strings=False,
    ),
    harmless=HarmlessSql(
        COMMON_FUNCTIONS | _HARMLESS,
        string=UNESCAPED_STRING,
        quoted=rf"{UNESCAPED_NAME}|\[(?:[^\]\0]|\]\])*\]",
        calls_without_brackets=False,
    ),
)
