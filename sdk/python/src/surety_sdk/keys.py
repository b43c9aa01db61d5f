"""The broker's signing keys."""

import threading
import time
from typing import Any

import jwt

from .broker import Broker, Refused

MAX_TOKEN_BYTES = 64 << 10
# So long may a withdrawn key still pass.
KEYS_LAST = 60.0
# So that tokens with made-up keys cannot flood the broker.
SHORTEST_REFRESH = 1.0
# The claims are judged by the caller, and an access token's times by the broker's clock.
SIGNATURE_ONLY: Any = {"verify_exp": False, "verify_iat": False, "verify_nbf": False, "verify_aud": False}


class Keys:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._lock = broker, threading.Lock()
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._asked = -float("inf")
        self._refresh()

    def signed_claims(self, token: str, kind: str) -> dict[str, Any]:
        """`kind` is the `typ` that its header must have."""
        try:
            header = jwt.get_unverified_header(token if len(token) <= MAX_TOKEN_BYTES else "")
            if header.get("typ") != kind:
                raise invalid(f"it is not of the type {kind}")
            key = self._key(header.get("kid"))
            claims: dict[str, Any] = jwt.decode(token, key, ["ES256", "RS256"], SIGNATURE_ONLY)
        except (jwt.PyJWTError, ValueError) as error:
            raise invalid("it is not a JWT that the broker signed") from error
        return claims

    def _key(self, id: str | None) -> jwt.PyJWK:
        known = self._keys.get(id)
        if time.monotonic() - self._asked > (KEYS_LAST if known else SHORTEST_REFRESH):
            try:
                self._refresh()
            except Refused:
                # A short outage refuses no token. A verifier's feed bounds a long one.
                if known is None:
                    raise
        if id not in self._keys:
            raise invalid("no current key of the broker signed it")
        return self._keys[id]

    def _refresh(self) -> None:
        with self._lock:
            if time.monotonic() - self._asked > SHORTEST_REFRESH:
                try:
                    found = self._broker.request("GET", "/.well-known/jwks.json", timeout=5)
                    self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_dict(found).keys}
                finally:
                    self._asked = time.monotonic()


def invalid(why: str) -> Refused:
    return Refused("invalid_token", f"the token is refused: {why}", 401)
