"""Requests to a broker, and its refusals."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx

# Above the 30 seconds for which a broker may hold a request.
TIMEOUT = httpx.Timeout(45, connect=10, pool=None)


class Refused(Exception):
    """`code` is stable. `status` is the HTTP status that the broker gave, or that a service should give."""

    def __init__(self, code: str, message: str, status: int) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status

    @property
    def is_temporary(self) -> bool:
        return self.status >= 500


class Broker:
    """A broker's address. Make one, and share it: it keeps the connections."""

    def __init__(self, url: str, ca: str | os.PathLike[str] | None = None) -> None:
        """`ca` is the broker's `ca.pem`. Without it, the system's roots are trusted."""
        if not url.startswith("https://"):
            raise ValueError("a broker's address starts with https://")
        # Each follower of a run holds a connection, so their number has no limit.
        limits = httpx.Limits(max_connections=None)
        tls = ssl.create_default_context(cafile=ca)
        self._http = httpx.Client(base_url=url, verify=tls, timeout=TIMEOUT, limits=limits)

    @classmethod
    def from_environment(cls) -> Self:
        """From `SURETY_URL` and `SURETY_CA`."""
        return cls(os.environ["SURETY_URL"], os.environ.get("SURETY_CA"))

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, route: str, token: str | None = None, **options: Any) -> Any:
        """The JSON of any route. `options` are those of httpx, such as `json` and `params`."""
        with self.open(method, route, token, **options) as reply:
            reply.read()
            return reply.json()

    @contextmanager
    def open(self, method: str, route: str, token: str | None, **options: Any) -> Iterator[httpx.Response]:
        """A successful reply whose body has not been read yet."""
        headers = options.pop("headers", {})
        if token is not None:
            # The HTTP library's own error would quote the token.
            if not (token := token.strip()).isascii() or not token.isprintable() or not token:
                raise Refused("invalid_token", "the token is empty, or holds a character that none has", 401)
            headers = {**headers, "authorization": f"Bearer {token}"}
        try:
            with self._http.stream(method, route, headers=headers, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise _refusal(reply)
                yield reply
        except httpx.TransportError as error:
            raise Refused("unavailable", f"the broker cannot be reached: {error}", 503) from error


def _refusal(reply: httpx.Response) -> Refused:
    try:
        error = reply.json()["error"]
        return Refused(error["code"], error["message"], reply.status_code)
    except (ValueError, LookupError, TypeError):
        return Refused("unavailable", f"something other than a broker answered {reply.status_code}", 503)
