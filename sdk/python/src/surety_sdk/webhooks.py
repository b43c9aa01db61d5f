"""Checking the messages that a broker posts to a webhook."""

import time
from dataclasses import dataclass
from typing import Any

from .broker import Broker, Refused
from .keys import Keys, invalid

# The broker signs a message afresh each time that it sends it.
MAX_AGE = 300
EVENT_PREFIX = "urn:surety:event:"


@dataclass(frozen=True)
class WebhookMessage:
    id: str
    """A message may come twice, with the same id."""
    type: str
    """`wait`, `alert`, `wait_ended` or `run_ended`."""
    data: dict[str, Any]


class Webhooks:
    def __init__(self, broker: Broker, name: str, issuer: str | None = None) -> None:
        """`name` is that of the table in `broker.toml`. Any tenant but the broker's first needs its `issuer`."""
        self._name, self._keys = name, Keys(broker)
        self._issuer = issuer or broker.request("GET", "/.well-known/oauth-authorization-server")["issuer"]

    def verify(self, body: bytes | str) -> WebhookMessage:
        """Takes the request's raw body. Raises `Refused`."""
        token = body.decode("latin-1") if isinstance(body, bytes) else body
        claims = self._keys.signed_claims(token, "secevent+jwt")
        if (claims["iss"], claims["aud"]) != (self._issuer, self._name):
            raise Refused("wrong_audience", "the message is for another webhook, or another tenant", 401)
        if abs(time.time() - claims["iat"]) > MAX_AGE:
            raise invalid("it was not signed within five minutes of this machine's time")
        [(kind, data)] = claims["events"].items()
        return WebhookMessage(claims["jti"], kind.removeprefix(EVENT_PREFIX), data)
