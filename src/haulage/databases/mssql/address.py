"""A URL, or a connection string in ODBC's or .NET's words, as the driver's settings."""

import os
import re

from haulage.databases.url import split_url
from haulage.errors import UsageError, unknown
from haulage.secrets import remember

_PAIR = re.compile(
    r"""\s*([^=;]+?)\s*=\s*(?:\{((?:[^}]|\}\})*)\}|"((?:[^"]|"")*)"|'((?:[^']|'')*)'|([^;]*?))\s*(?:;[;\s]*|$)"""
)
_KEYWORDS = (
    "Server", "Database", "UID", "PWD", "Trusted_Connection", "Authentication", "Encrypt", "TrustServerCertificate",
    "HostnameInCertificate", "ServerCertificate", "ServerSPN", "MultiSubnetFailover", "ApplicationIntent",
    "PacketSize", "KeepAlive", "KeepAliveInterval", "IpAddressPreference",
)  # fmt: skip
_SYNONYMS = {
    **{re.sub("_", "", name.lower()): name for name in _KEYWORDS},
    **dict.fromkeys(("datasource", "address", "addr"), "Server"),
    **dict.fromkeys(("userid", "user", "username"), "UID"),
    "initialcatalog": "Database",
    "password": "PWD",
    "integratedsecurity": "Trusted_Connection",
}
# These tune another client, and say nothing of where or how safely to connect.
_IGNORED = re.compile(
    r"driver|provider|app(?:licationname)?|pooling|m(?:in|ax)poolsize|persistsecurityinfo|multipleactiveresultsets"
    r"|(?:connect(?:ion)?|command|login)timeout|connectretry\w+|workstationid"
)
_SWITCHES = ("Trusted_Connection", "Encrypt", "TrustServerCertificate", "MultiSubnetFailover")
_ANSWERS = {"true": "yes", "sspi": "yes", "false": "no"}


def connection_string(location: str) -> str:
    """Return the driver's connection string for a URL or a user's own."""
    settings = {}
    for given, value in _from_url(location) if re.match(r"[\w+]+://", location) else _from_pairs(location):
        word = re.sub(r"[\s_]", "", given.lower())
        if name := _SYNONYMS.get(word):
            settings[name] = _ANSWERS.get(value.lower(), value) if name in _SWITCHES else value
        elif not _IGNORED.fullmatch(word):
            # The word itself is not shown: it may be the rest of a password that holds a semicolon.
            nearest = unknown("setting", given, _KEYWORDS).rpartition("; ")[2]
            raise UsageError(f"the connection string has an unknown setting; {nearest}")
    if "Authentication" in settings:
        settings["Authentication"] = settings["Authentication"].replace(" ", "")
    if "UID" in settings and "PWD" not in settings and "SQLCMDPASSWORD" in os.environ:
        settings["PWD"] = os.environ["SQLCMDPASSWORD"]
    if not settings.keys() & {"UID", "Authentication"}:
        settings.setdefault("Trusted_Connection", "yes")
    remember(settings.get("PWD", ""))
    settings["ConnectRetryCount"] = "0"  # a session that came back unseen would have lost its locks
    return ";".join(f"{name}={_braced(value)}" for name, value in settings.items())


def _from_url(location: str) -> list[tuple[str, str]]:
    url = split_url(location)
    server = (url.host or "localhost") + (f",{url.port}" if url.port else "")
    parts = {"Server": server, "Database": url.database, "UID": url.user, "PWD": url.password}
    return [(name, value) for name, value in (parts | url.settings).items() if value]


def _from_pairs(location: str) -> list[tuple[str, str]]:
    pairs, position, location = [], 0, location.strip("; \t\r\n")
    while position < len(location):
        if not (found := _PAIR.match(location, position)):
            raise UsageError(
                "the connection string is not a list of NAME=VALUE. Put a value that holds ; in {braces}"
            )
        form = found.lastindex or 0
        mark = {2: "}", 3: '"', 4: "'"}.get(form, "")
        pairs.append((found[1], found[form].replace(mark * 2, mark)))
        position = found.end()
    return pairs


def _braced(value: str) -> str:
    return value if re.fullmatch(r"[\w.,:\\-]+", value) else "{" + value.replace("}", "}}") + "}"
