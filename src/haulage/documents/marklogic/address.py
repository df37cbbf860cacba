"""What a marklogic:// URL says: where the server is, and how to be let in."""

import os
import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from haulage.errors import UsageError, unknown
from haulage.secrets import remember

_CHOICES = {
    "auth": ("digest", "basic", "certificate", "oauth", "saml", "cloud"),
    "tls": ("false", "true"),
    "check_hostname": ("true", "false"),
    "tls_version": ("1.2", "1.3"),
}
_FOR_TLS = ("ca", "cert", "cert_password", "check_hostname", "tls_version")
_SETTINGS = {*_CHOICES, *_FOR_TLS, "base_path", "token"}
_FORM = "marklogic://user:password@host:port/database"


@dataclass(frozen=True)
class ServerAddress:
    """A parsed marklogic:// URL."""

    host: str  # with its port
    user: str
    password: str = field(repr=False)
    database: str | None
    settings: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, url: str) -> "ServerAddress":
        """Parse a URL. The environment supplies a password or a token that it lacks."""
        try:
            parts = urlsplit(url)
            settings = dict(parse_qsl(parts.query.replace("+", "%2B"), strict_parsing=True))
            if not parts.hostname or parts.port == 0 or parts.fragment or "@" in parts.path:
                raise ValueError
        except ValueError:
            raise UsageError(
                f"expected {_FORM}, with any / ? # or % in the password percent-encoded"
            ) from None
        for name, value in settings.items():
            if name not in _SETTINGS:
                raise UsageError(unknown("setting", name, sorted(_SETTINGS), "the marklogic:// URL"))
            if value not in _CHOICES.get(name, (value,)):
                raise UsageError(unknown(name, value, _CHOICES[name], "the marklogic:// URL"))
        if token := settings.get("token") or os.environ.get("MARKLOGIC_TOKEN"):
            settings["token"] = remember(token)
        password = remember(unquote(parts.password or "") or os.environ.get("MARKLOGIC_PASSWORD", ""))
        database = unquote(parts.path.strip("/")) or None
        address = cls(
            parts.netloc.rpartition("@")[2], unquote(parts.username or ""), password, database, settings
        )
        needed = {"digest": "user", "basic": "user", "certificate": "cert"}.get(address.auth, "token")
        if not (address.user if needed == "user" else settings.get(needed)):
            raise UsageError(f"{address.auth} authentication needs a {needed}, as in {_FORM}?name=value")
        return address

    @property
    def auth(self) -> str:
        """The kind of authentication."""
        return self.settings.get("auth", "digest")

    @property
    def uses_tls(self) -> bool:
        """Whether the settings ask for TLS, or imply it."""
        implied = self.auth == "cloud" or any(name in self.settings for name in _FOR_TLS)
        return implied or self.settings.get("tls") == "true"

    @property
    def origin(self) -> str:
        """The scheme, host and port."""
        return f"{'https' if self.uses_tls else 'http'}://{self.host}"

    @property
    def base_url(self) -> str:
        """The URL under which the REST API lies."""
        return f"{self.origin}/{self.settings.get('base_path', '').strip('/')}"

    def tls_context(self) -> ssl.SSLContext:
        """Set up TLS. The certificate is always checked: against `ca`, or else the system's authorities."""
        settings, name = self.settings, "ca"
        if not self.uses_tls:
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # trusts no one, and is quick to make
        try:
            context = ssl.create_default_context(cafile=settings.get(name))
            if (name := "cert") in settings:
                context.load_cert_chain(settings[name], password=settings.get("cert_password", ""))
        except OSError as error:
            more = " with the key in it, and the password must be right" if name == "cert" else ""
            raise UsageError(
                f"cannot use {settings[name]}: {error.strerror}. It must be a PEM file{more}; "
                "keytool and openssl pkcs12 convert a Java store"
            ) from None
        context.check_hostname = settings.get("check_hostname") != "false"
        if settings.get("tls_version") == "1.3":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        return context
