"""A blocking connection. asyncpg runs on a loop in its own thread, so a notebook's loop is no obstacle."""

import asyncio
import functools
import logging
import re
import socket
import threading
from collections.abc import Coroutine, Mapping
from concurrent import futures
from typing import Any, Self, TypeVar
from urllib.parse import quote as escape
from urllib.parse import unquote, urlencode

import asyncpg

from haulage import progress
from haulage.databases import CONNECT_SECONDS
from haulage.errors import HaulageError
from haulage.schema import Table
from haulage.secrets import redact, scrub
from haulage.values.sql_text import literal, quote

T = TypeVar("T")
DEFAULT_SCHEMA = "public"
_PATIENCE_SECONDS = 0.25
_THREAD = "haulage-postgres"
_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# The password runs to the first "@" that a whole address follows.
_URL = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??"
    r"(?P<place>(?:\[[^\]@]*\]|[\w.%,-]|:\d{1,5}(?![^,/?]))*(?:/[^?@]*)?)(?:\?(?P<settings>[^@]*|[a-z_]{4,}=.*))?",
    re.DOTALL,
)
_UNSUPPORTED = ("channel_binding", "gssencmode")
_TUNING = re.compile(
    r"keepalives\w*|tcp_user_timeout|fallback_application_name|sslsni|sslcompression|client_encoding"
)

# The text of a value must not depend on the server's or the user's settings.
_SETTINGS = {
    "client_encoding": "UTF8",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "standard_conforming_strings": "on",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "row_security": "off",  # a policy that would hide rows raises an error instead
    "jit": "off",
}
_LATER_TIMEOUTS = {"idle_session_timeout": 14, "transaction_timeout": 17}  # with the version that has each


class PostgresError(HaulageError):
    """An error from the server. `fields` holds its detail, hint, context, column_name and so on."""

    def __init__(self, message: str, sqlstate: str = "", fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.fields = dict(fields or {})

    @property
    def is_disconnection(self) -> bool:
        return not self.sqlstate or self.sqlstate.startswith(("08", "57P"))


def server_error(fields: Mapping[str, str]) -> PostgresError:
    message = ". ".join(
        fields[name].rstrip(".") for name in ("message", "detail", "hint") if fields.get(name)
    )
    error = PostgresError(scrub(f"PostgreSQL: {message}"), fields.get("sqlstate", ""), fields)
    if fields.get("severity_en") in ("FATAL", "PANIC") and not error.is_disconnection:
        return connection_lost(message)  # whatever its cause, the server has ended the session
    return error


def connection_lost(cause: object = "") -> PostgresError:
    detail = f" ({cause})" if str(cause) else ""
    return PostgresError(scrub(f"PostgreSQL: the connection was lost{detail}"))


def qualified(table: Table) -> str:
    return f"{quote(table.namespace or DEFAULT_SCHEMA)}.{quote(table.name)}"


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()
    # Each failure reaches the caller of `wait`. The loop would also log it, with a traceback.
    loop.set_exception_handler(lambda loop, context: None)
    logging.getLogger("asyncio").addFilter(lambda record: record.threadName != _THREAD)
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop


_LOOP_STARTS = threading.Lock()


def wait(call: Coroutine[Any, Any, T], cancellable: bool = True) -> T:
    """Run one of the driver's calls to its end. Whatever the driver raises becomes a `PostgresError`."""
    with _LOOP_STARTS:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        while cancellable and futures.wait([future], _PATIENCE_SECONDS).not_done:
            progress.advance(0)  # raises if the job was cancelled
        return _result(future)
    finally:
        future.cancel()  # after Ctrl-C


def _result(future: futures.Future[T]) -> T:
    try:
        return future.result()
    except (asyncpg.ConnectionDoesNotExistError, asyncpg.InternalClientError, futures.CancelledError):
        # The driver's words for a server that spoke or hung up out of turn describe only its own state.
        raise connection_lost() from None
    except asyncpg.PostgresError as error:
        raise server_error({"message": str(error), **error.as_dict()}) from None
    except asyncpg.InterfaceError as error:
        raise PostgresError(scrub(f"PostgreSQL: {error}")) from None
    except OSError as error:  # also a timeout, or a failure of TLS
        raise connection_lost(error.strerror or error) from None


class Connection:
    def __init__(self, url: str, settings: Mapping[str, str] | None = None) -> None:
        self.driver = wait(_connect(url))
        self.version: int = self.driver.get_server_version().major
        timeouts = {name: "0" for name, since in _LATER_TIMEOUTS.items() if self.version >= since}
        chosen = {**_SETTINGS, **timeouts, **(settings or {})}
        self.execute("; ".join(f"SET {name} = {literal(value)}" for name, value in chosen.items()))

    def execute(self, sql: str, *arguments: Any) -> str:
        """With no arguments, this takes several statements: not for SQL from outside."""
        return wait(self.driver.execute(sql, *arguments))  # type: ignore[no-any-return]

    def fetch(self, sql: str, *arguments: Any) -> list[Any]:
        """Takes one statement only."""
        return wait(self.driver.fetch(sql, *arguments))  # type: ignore[no-any-return]

    def value(self, sql: str, *arguments: Any) -> Any:
        return wait(self.driver.fetchval(sql, *arguments))

    def close(self) -> None:
        """Ends any transaction, uncommitted."""
        wait(_terminate(self.driver), cancellable=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _connect(url: str) -> Any:
    try:
        address, timeout = for_driver(url)
        driver = await asyncpg.connect(address, timeout=timeout, statement_cache_size=0)
    except (*_DRIVER_ERRORS, OSError, ValueError) as error:
        cause = scrub(str(error)) or "timed out"
        if "Connect call failed" in cause:  # asyncio's words for each address that refused
            cause = "nothing answers there. Check the host and port, and that the server is running"
        if (sqlstate := getattr(error, "sqlstate", None) or "") == "28P01":
            cause += ". The password comes from the URL, PGPASSWORD or ~/.pgpass"
        raise PostgresError(f"cannot connect to {redact(url)}: {cause}", sqlstate) from None
    if driver.is_closed():
        raise connection_lost()
    # As libpq does. Without it, a server that vanished would be waited for without end.
    driver._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # The driver would never wake a COPY that waits for room in a connection that has ended.
    protocol = driver._protocol
    driver.add_termination_listener(lambda _: protocol.resume_writing())
    return driver


def for_driver(url: str) -> tuple[str, float | None]:
    """The URL and a time limit. The driver would misread a raw password, and libpq's own settings."""
    if not (found := _URL.fullmatch(url)):
        raise ValueError("expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE")
    login = ":".join(
        escape(unquote(part), safe="") for part in found.group("user", "password") if part is not None
    )
    pairs = (pair.partition("=") for pair in re.split(r"&(?=\w+=)", found["settings"] or "") if pair)
    given = {"application_name": "haulage"} | {name: unquote(value) for name, _, value in pairs}
    for name in _UNSUPPORTED:
        if given.pop(name, None) == "require":
            raise ValueError(f"{name}=require is not supported; use sslmode=verify-full in its place")
    hosts = re.sub(r"\[[^\]]*\]", "", found["place"].partition("/")[0])
    if any(
        int(port) > 65535 for port in re.findall(r"[:,](\d+)(?![^,])", f"{hosts},{given.get('port', '')}")
    ):
        raise ValueError("a port cannot be above 65535")  # the resolver would wrap it round to another
    timeout = float(given.pop("connect_timeout", CONNECT_SECONDS))
    settings = urlencode({name: value for name, value in given.items() if not _TUNING.fullmatch(name)})
    return f"postgresql://{login}{login and '@'}{found['place']}?{settings}", timeout if timeout > 0 else None


async def _terminate(driver: Any) -> None:
    driver.terminate()
