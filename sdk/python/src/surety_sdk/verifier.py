"""Checking Surety's tokens at a service."""

import base64
import hashlib
import heapq
import threading
from dataclasses import dataclass, field
from typing import Any, Literal

import rfc8785

from .broker import Broker, Refused
from .feed import Feed
from .keys import Keys, invalid


@dataclass(frozen=True)
class Authorized:
    """A call that has passed."""

    subject: str
    """Whom the agent acts for."""
    agent: str
    run: str
    purpose: str
    assurance: str
    claims: dict[str, Any] = field(repr=False)


class Verifier:
    """Lets each request that the broker allowed through once. Make one in each process, after any fork."""

    def __init__(
        self,
        broker: Broker,
        audience: str,
        service_key: str,
        *,
        environment: Literal["production", "staging", "development"] = "production",
        allow_simulated: bool = False,
        require_binding: bool = False,
        online_from: Literal["R0", "R1", "R2", "R3"] = "R3",
        max_staleness: float = 30,
    ) -> None:
        """`service_key` comes from `surety secrets service-key`, and names the tenant whose tokens pass."""
        if online_from not in ("R0", "R1", "R2", "R3"):
            raise ValueError("`online_from` is one of R0, R1, R2 and R3")
        self._broker, self._key = broker, service_key.strip()
        if self._key.count("~") < 2:
            raise ValueError(
                "this is not a service key: an admin makes one with `surety secrets service-key`"
            )
        self._issuer = broker.request("GET", "/.well-known/oauth-authorization-server", self._key)["issuer"]
        self._expected = {"aud": audience, "tenant": self._key.split("~")[1], "environment": environment}
        self._allow_simulated, self._require_binding = allow_simulated, require_binding
        self._online_from = online_from
        self._keys, self._feed = Keys(broker), Feed(broker, self._key, max_staleness)
        self._lock = threading.Lock()
        self._used: set[str] = set()
        self._expiries: list[tuple[int, str]] = []
        # If the clock goes back, no token that expires by this passes again.
        self._forgotten_ms = 0

    def close(self) -> None:
        self._feed.close()

    def verify(
        self, token: str, capability: str, arguments: Any, certificate: bytes | None = None
    ) -> Authorized:
        """Passes the token once, for exactly this call, or raises `Refused`. `certificate` is the TLS client's DER."""
        return self.admit(self.authenticate(token, certificate), token, capability, arguments)

    def authenticate(self, token: str, certificate: bytes | None) -> dict[str, Any]:
        """The checks that need no body. The call has not passed until `admit` says so."""
        claims = self._keys.signed_claims(token, "at+jwt")
        if claims.get("format") != 1 or claims.get("iss") != self._issuer:
            raise invalid("another issuer made it, or it is of a format that this package does not know")
        for name, expected in self._expected.items():
            if claims[name] != expected:
                raise Refused("wrong_audience", f"the token's `{name}` is not this service's", 401)
        if claims["attestation"]["simulated"] and not self._allow_simulated:
            raise Refused("simulated_evidence", "the token rests on simulated hardware", 401)
        bound_to = claims.get("cnf", {}).get("x5t#S256")
        if (bound_to or self._require_binding) and (not certificate or bound_to != _thumbprint(certificate)):
            raise Refused("wrong_certificate", "the token is not bound to this client's certificate", 401)
        if claims["exp"] * 1000 <= self._feed.now_ms():
            raise invalid("it has expired")
        return claims

    def admit(self, claims: dict[str, Any], token: str, capability: str, arguments: Any) -> Authorized:
        if claims["action_digest"] != _action_digest(capability, arguments):
            raise Refused("wrong_action", "the token is for another capability, or other arguments", 403)
        standing = self._feed.standing(claims["rests_on"], claims["iat_ms"])
        must_ask = standing == "unknown" or claims["risk"] >= self._online_from
        if standing == "revoked" or (must_ask and not self._is_active(token)):
            raise Refused("revoked", "the token has been revoked, or its call has ended", 401)
        self._use(claims["jti"], claims["exp"] * 1000)
        act = claims["act"]
        return Authorized(
            claims["sub"], act["agent"], act["run"], claims["purpose"], claims["assurance"], claims
        )

    def _use(self, id: str, expires_ms: int) -> None:
        # Under one lock with the clock, so that no token is forgotten while it could still pass.
        with self._lock:
            now_ms = self._feed.now_ms()
            while self._expiries and self._expiries[0][0] <= now_ms:
                self._forgotten_ms, old = heapq.heappop(self._expiries)
                self._used.remove(old)
            if expires_ms <= max(now_ms, self._forgotten_ms):
                raise invalid("it has expired")
            if id in self._used:
                raise Refused("token_replayed", "the token has been used already", 401)
            self._used.add(id)
            heapq.heappush(self._expiries, (expires_ms, id))

    def _is_active(self, token: str) -> bool:
        try:
            form = {"token": token}
            answer = self._broker.request("POST", "/v1/oauth/introspect", self._key, data=form, timeout=5)
        except Refused as refused:
            raise Refused("unavailable", f"the token cannot be checked now: {refused}", 503) from refused
        return answer["active"] is True


def _thumbprint(certificate: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(certificate).digest()).decode().rstrip("=")


def _action_digest(capability: str, arguments: Any) -> str | None:
    try:
        action = rfc8785.dumps({"format": 1, "capability": capability, "arguments": arguments})
    except (rfc8785.CanonicalizationError, UnicodeError, RecursionError):
        return None
    return f"sha256:{hashlib.sha256(action).hexdigest()}"
