"""Spark's JSON reader options, as options of Haulage's own readers."""

import re
from collections.abc import Mapping
from typing import Any

from haulage.errors import UsageError, unknown
from haulage.job.parsers import truth

_JSON_EXTENSIONS = {
    "allowComments": "comments",
    "allowSingleQuotes": "single-quotes",
    "allowUnquotedFieldNames": "unquoted-names",
    "allowNumericLeadingZeros": "leading-zeros",
    "allowNonNumericNumbers": "non-finite",
    "allowBackslashEscapingAnyCharacter": "any-escape",
    "allowUnquotedControlChars": "control-characters",
}
_SWITCHES = {
    "primitivesAsString": "all_text",
    "prefersDecimal": "prefer_decimal",
    "dropFieldIfAllNull": "drop_empty_columns",
    "inferTimestamp": "infer_timestamps",
    "recursiveFileLookup": "recursive",
}
_VALUES = {
    "encoding": "encoding",
    "charset": "encoding",
    "timeZone": "time_zone",
    "pathGlobFilter": "name_filter",
}
_PATTERNS = {"dateFormat": "date_format", "timestampFormat": "timestamp_format"}
_OTHERS = ("lineSep", "multiLine", "compression", "mode", "samplingRatio", "locale")
_NAMES = {name.lower(): name for name in (*_JSON_EXTENSIONS, *_SWITCHES, *_VALUES, *_PATTERNS, *_OTHERS)}
_DEFAULTS = {"allowSingleQuotes": "true", "allowNonNumericNumbers": "true"}
_ISO_TIMESTAMP = "yyyy-MM-dd'T'HH:mm:ss[.SSS][XXX]"
_DIRECTIVES = {
    "yyyy|uuuu|y": "%Y", "yy|uu": "%y", "MMMM": "%B", "MMM": "%b", "MM?": "%m", "dd?": "%d", "DDD": "%j",
    "EEEE": "%A", "E{1,3}": "%a", "HH?": "%H", "hh?": "%I", "mm?": "%M", "ss?": "%S", "S{1,6}": "%f", "a": "%p",
    "X{1,3}|x{1,3}|Z{1,3}": "%z",
}  # fmt: skip


def reader_options(properties: Mapping[str, str]) -> dict[str, Any]:
    """Translate Spark's reader options. Their names ignore letter case, as in Spark."""
    for name in properties:
        if name.lower() not in _NAMES:
            raise UsageError(unknown("reader option", name, _NAMES.values()))
    values: dict[str, Any] = {"json_allow": []}
    given = {_NAMES[name.lower()]: value for name, value in properties.items()}
    for name, value in (_DEFAULTS | given).items():
        try:
            if name not in _JSON_EXTENSIONS:
                values |= _translated(name, value)
            elif truth(value):
                values["json_allow"].append(_JSON_EXTENSIONS[name])
        except ValueError as error:
            raise UsageError(f"reader option {name}={value}: {error}") from None
    return values


def _translated(name: str, value: str) -> dict[str, Any]:
    if name in _SWITCHES:
        return {_SWITCHES[name]: truth(value)}
    if name in _VALUES:
        return {_VALUES[name]: value}
    if name in _PATTERNS:
        return {"infer_timestamps": True} if value == _ISO_TIMESTAMP else {_PATTERNS[name]: _strptime(value)}
    match name, value.lower():
        case "lineSep", _ if value:
            return {"line_separator": value}
        case "multiLine", _:
            return {"input_format": "json" if truth(value) else "jsonl"}
        case "compression", "gzip" | "zstd" | "none" | "uncompressed" as codec:
            return {"input_compression": codec.replace("uncompressed", "none")}
        case "compression", _:
            raise ValueError("expected gzip, zstd or none")
        case "mode", "failfast":
            return {}
        case "mode", _:
            raise ValueError("Haulage drops no record, so the only mode is FAILFAST")
        case "samplingRatio", _ if 0 < float(value) <= 1:
            return {}  # every record is looked at
        case "locale", language if re.match(r"en\b", language):
            return {}
        case "locale", _:
            raise ValueError("names of months and days are read only in English")
    raise ValueError("that is no value for it")


def _strptime(pattern: str) -> str:
    """Translate Java's pattern letters into strptime's codes."""

    def directive(match: re.Match[str]) -> str:
        if match[0].startswith("'"):
            return match[0][1:-1].replace("%", "%%") or "'"
        for letters, spelled in _DIRECTIVES.items():
            if re.fullmatch(letters, match[0]):
                return spelled
        raise ValueError(f"{match[0]!r} is not supported in a pattern")

    return re.sub(r"'[^']*'|([A-Za-z])\1*|[\[\]%]", directive, pattern)
