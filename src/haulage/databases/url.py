"""Parses the URL of any database server. Unlike `urllib`, this takes a password that is not escaped."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

from haulage.errors import UsageError
from haulage.secrets import redact

# The password runs to the first "@" that a whole address follows.
_URL = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??"
    r"(?P<hosts>(?:\[[^\]@]*\]|[\w.%,\\$()-]|:\d{1,5}(?![^,/?]))*)(?P<path>/[^?@]*)?"
    r"(?:\?(?P<settings>[^@]*|[a-z_]{4,}=.*))?",
    re.DOTALL,
)


class BadUrl(UsageError):
    """A URL cannot be parsed. `reason` says why without repeating it."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"{redact(url)}: {reason}")
        self.url, self.reason = url, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (redact(self.url), self.reason)


@dataclass(frozen=True, repr=False)
class Url:
    """The parts of a URL. The user, the password and the settings are unescaped."""

    user: str
    password: str | None
    hosts: str  # as written, with any ports. Some drivers take several, between commas
    path: str  # as written, with its slash
    settings: dict[str, str]

    @property
    def host(self) -> str:
        """The host, for a driver that takes only one."""
        return unquote(re.sub(r":\d+$", "", self.hosts)).strip("[]")

    @property
    def port(self) -> int | None:
        """The port of that host, if it is given."""
        found = re.search(r":(\d+)$", self.hosts)
        return int(found[1]) if found else None

    @property
    def database(self) -> str:
        """The database's name, or nothing."""
        return unquote(self.path[1:])


def split_url(url: str, plus_is_space: bool = True) -> Url:
    """Parse a URL, or raise `BadUrl`. `plus_is_space` is for the values of its settings."""
    if not (found := _URL.fullmatch(url)):
        scheme = url.partition("://")[0] if "://" in url else "SCHEME"
        raise BadUrl(url, f"expected {scheme}://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE")
    unescape = unquote_plus if plus_is_space else unquote
    pairs = (pair.partition("=") for pair in re.split(r"&(?=[\w%+-]+=)", found["settings"] or "") if pair)
    settings = {unescape(name): unescape(value) for name, _, value in pairs if value}
    ports = re.sub(r"\[[^\]]*\]", "", found["hosts"]) + "," + settings.get("port", "")
    for port in re.findall(r"[:,](\d+)(?![^,])", ports):
        if int(port) > 65535:  # the resolver would wrap it round to another
            raise BadUrl(url, f"{port} is no port: none is above 65535")
    password = None if found["password"] is None else unquote(found["password"])
    return Url(unquote(found["user"] or ""), password, found["hosts"], found["path"] or "", settings)
