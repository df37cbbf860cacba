"""Requests to one MarkLogic server, with the retries that the vendor's Java client makes."""

import random
import threading
import time
from collections.abc import Generator, Mapping
from itertools import count
from typing import Any

import httpx

from haulage.documents.marklogic.address import ServerAddress
from haulage.errors import Cancelled, HaulageError
from haulage.secrets import remember

# A busy or restarting server. A 500 can be permanent, so it is not among them.
_TRANSIENT = (502, 503, 504)
# A request is given up once it has had both this many tries and this long.
LEAST_TRIES, LEAST_SECONDS = 8, 120.0
FIRST_WAIT, _LONGEST_WAIT = 0.125, 2.0
_TIMEOUT = httpx.Timeout(660, connect=30)  # a server's own limit on a request is ten minutes by default
_HINTS = {
    401: "check the user and password, and whether the server expects auth=digest or auth=basic",
    403: "the user may lack the rest-reader or rest-writer privilege, or the server may expect tls=true",
    404: "check that the port is a REST API server's, and the database and base_path",
}


class RequestRefused(HaulageError):
    """The server answered a request with an error."""

    def __init__(self, host: str, response: httpx.Response) -> None:
        self.status = response.status_code
        try:
            error = response.json()["errorResponse"]
            code, message = str(error.get("messageCode", "")), str(error.get("message", ""))
            self.reason = message if code in message else f"{code}: {message}"
        except (ValueError, KeyError, TypeError, AttributeError):
            self.reason = " ".join(response.text[:200].split()) or response.reason_phrase
        hint = f"; {_HINTS[self.status]}" if self.status in _HINTS else ""
        super().__init__(f"MarkLogic at {host} answered {self.status}: {self.reason}{hint}")


class RestClient:
    """Sends requests to one server. Each thread has its own session, since digest authentication numbers them."""

    def __init__(self, url: str) -> None:
        self.address = ServerAddress.of(url)
        self.stopping = threading.Event()  # ends the waits between tries
        self._tls = self.address.tls_context()
        self._clients: dict[int, httpx.Client] = {}

    def request(
        self, method: str, path: str, params: Mapping[str, Any] | None = None, **rest: Any
    ) -> httpx.Response:
        """Send a request, with retries while the server is busy. Raises `RequestRefused` if it fails."""
        params = {"database": self.address.database, **(params or {})}
        given = {name: value for name, value in params.items() if value is not None}
        return self._retried(self._client(), method, path, params=given, **rest)

    def ping(self) -> None:
        """Connect and authenticate now."""
        self._client()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _client(self) -> httpx.Client:
        if (client := self._clients.get(threading.get_ident())) is None:
            client = self._clients[threading.get_ident()] = httpx.Client(
                base_url=self.address.base_url,
                auth=_auth(self.address),
                headers={"Accept": "application/json", "X-Error-Accept": "application/json"},
                verify=self._tls,
                timeout=_TIMEOUT,
                trust_env=False,
            )
            # So that no upload is wasted on the challenge. Not every user may ping.
            self._retried(client, "HEAD", "v1/ping", tolerated=(403, 404, 405))
        return client

    def _retried(
        self, client: httpx.Client, method: str, path: str, tolerated: tuple[int, ...] = (), **rest: Any
    ) -> httpx.Response:
        began, tries = time.monotonic(), count(1)
        while not self.stopping.is_set():
            try:
                response = client.request(method, path, **rest)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                hint = "; name its authority with ca=FILE" if "CERTIFICATE_VERIFY" in str(error) else ""
                problem = str(error) or type(error).__name__
                raise HaulageError(
                    f"no answer from MarkLogic at {self.address.origin}: {problem}{hint}"
                ) from None
            if response.is_success or response.status_code in tolerated:
                return response
            spent = (tried := next(tries)) >= LEAST_TRIES and time.monotonic() - began >= LEAST_SECONDS
            if spent or response.status_code not in _TRANSIENT:
                raise RequestRefused(self.address.host, response)
            asked = response.headers.get("Retry-After", "")
            backoff = min(FIRST_WAIT * 2 ** min(tried - 1, 10) * random.uniform(1, 2), _LONGEST_WAIT)
            self.stopping.wait(max(backoff, int(asked[:9]) if asked.isdecimal() else 0))
        raise Cancelled("the job has stopped")


def _auth(address: ServerAddress) -> httpx.Auth | None:
    if address.auth in ("digest", "basic"):
        return (httpx.DigestAuth if address.auth == "digest" else httpx.BasicAuth)(
            address.user, address.password
        )
    return None if address.auth == "certificate" else _TokenAuth(address)


class _TokenAuth(httpx.Auth):
    """An OAuth or SAML token, or one that Progress Data Cloud gives for an API key and lets expire."""

    requires_response_body = True

    def __init__(self, address: ServerAddress) -> None:
        self.address = address
        self.token = None if address.auth == "cloud" else address.settings["token"]

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self.token:
            response = yield self._signed(request)
            if response.status_code != 401 or self.address.auth != "cloud":
                return
        form = {"grant_type": "apikey", "key": self.address.settings["token"]}
        url = f"{self.address.origin}/token"
        response = yield httpx.Request("POST", url, data=form, extensions=request.extensions)
        try:
            self.token = remember(response.json()["access_token"])
        except (ValueError, KeyError, TypeError):
            raise HaulageError(
                f"{url} answered {response.status_code}, with no token for the API key"
            ) from None
        yield self._signed(request)

    def _signed(self, request: httpx.Request) -> httpx.Request:
        scheme = "SAML token=" if self.address.auth == "saml" else "Bearer "
        request.headers["Authorization"] = f"{scheme}{self.token}"
        return request
