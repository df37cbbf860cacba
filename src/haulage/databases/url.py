"""The parts of a database's URL, for drivers that take none."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from haulage.errors import UsageError
from haulage.secrets import redact

# As in `redact`, the password runs to the last "@".
_URL = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<host>\[[^\]]*\]|[^:/?@]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<database>[^?@]*))?(?:\?(?P<settings>[^@]*))?",
    re.DOTALL,
)


@dataclass(frozen=True, repr=False)
class Url:
    user: str
    password: str
    host: str
    port: int | None
    database: str
    settings: dict[str, str]


def split_url(url: str) -> Url:
    if not (found := _URL.fullmatch(url)):
        raise UsageError(f"{redact(url)} is not like SCHEME://USER:PASSWORD@HOST:PORT/DATABASE")
    user, password, host, database = (
        unquote(found[part] or "") for part in ("user", "password", "host", "database")
    )
    port = int(found["port"]) if found["port"] else None
    if port and port > 65535:  # which would wrap round to another
        raise UsageError(f"{redact(url)}: {port} is no port")
    return Url(user, password, host.strip("[]"), port, database, dict(parse_qsl(found["settings"] or "")))
