"""Checks Surety's tokens with PyJWT. It makes the same checks as the Rust verifier."""

import base64
import hashlib
import http.client
import json
import ssl
import threading
import time
import urllib.parse
import urllib.request
from typing import Any

import jwt
import rfc8785

MAX_STALENESS = 30.0
# Twice as long as any token lasts.
MEMORY = 120.0
FULL_PAGE = 1000
UNREACHABLE = (OSError, ValueError, http.client.HTTPException, jwt.PyJWKClientError)


class Refused(Exception):
    def __init__(self, code: str, status: int = 401) -> None:
        super().__init__(code)
        self.code, self.status = code, status


class Verifier:
    def __init__(
        self,
        broker: str,
        ca: str,
        key: str,
        audience: str,
        environment: str = "production",
        simulated: bool = False,
        max_staleness: float = MAX_STALENESS,
    ) -> None:
        self.broker, self.key, self.audience = broker, key, audience
        self.tenant, self.environment = key.split("~")[1], environment
        self.simulated, self.max_staleness = simulated, max_staleness
        self.tls = ssl.create_default_context(cafile=ca)
        self.issuer = self.ask("/.well-known/oauth-authorization-server")["issuer"]
        self.keys = jwt.PyJWKClient(f"{broker}/.well-known/jwks.json", ssl_context=self.tls)
        self.lock = threading.Lock()
        # Each by when it was last seen.
        self.revoked: dict[str, float] = {}
        self.used: dict[str, float] = {}
        self.cursor: dict[str, int] = {}
        self.complete_at = -float("inf")
        self.read_feed(wait=0)
        self.started = time.time()
        threading.Thread(target=self.follow_feed, daemon=True).start()

    def verify(
        self, token: str, capability: str, arguments: object, certificate: bytes | None = None
    ) -> dict[str, Any]:
        """Passes the token once, if it is for exactly this call. `certificate` is the TLS client's, in DER."""
        if time.monotonic() - self.complete_at > self.max_staleness:
            raise Refused("unavailable", 503)
        claims = self.signed_claims(token)
        if (claims["tenant"], claims["environment"]) != (self.tenant, self.environment):
            raise Refused("wrong_audience")
        if claims["attestation"]["simulated"] and not self.simulated:
            raise Refused("simulated_evidence")
        if "cnf" in claims and claims["cnf"]["x5t#S256"] != thumbprint(certificate):
            raise Refused("wrong_certificate")
        if claims["action_digest"] != action_digest(capability, arguments):
            raise Refused("wrong_action", 403)
        # A revocation may have been lifted since, and an earlier process may have seen an older token.
        doubtful = any(target in self.revoked for target in claims["rests_on"])
        doubtful |= claims["iat_ms"] / 1000 <= self.started
        if (doubtful or claims["risk"] >= "R3") and not self.is_active(token):
            raise Refused("revoked")
        with self.lock:
            if claims["jti"] in self.used:
                raise Refused("token_replayed")
            self.used[claims["jti"]] = time.monotonic()
        return claims

    def signed_claims(self, token: str) -> dict[str, Any]:
        try:
            if jwt.get_unverified_header(token).get("typ") != "at+jwt":
                raise Refused("invalid_token")
            claims: dict[str, Any] = jwt.decode(
                token,
                self.keys.get_signing_key_from_jwt(token),
                algorithms=["ES256", "RS256"],
                issuer=self.issuer,
                audience=self.audience,
                options={"require": ["exp"], "verify_iat": False},
            )
        except jwt.PyJWKClientConnectionError as error:
            raise Refused("unavailable", 503) from error
        except jwt.InvalidAudienceError as error:
            raise Refused("wrong_audience") from error
        except jwt.PyJWTError as error:
            raise Refused("invalid_token") from error
        return claims

    def is_active(self, token: str) -> bool:
        try:
            form = urllib.parse.urlencode({"token": token}).encode()
            return self.ask("/v1/oauth/introspect", form)["active"] is True
        except UNREACHABLE as error:
            raise Refused("unavailable", 503) from error

    def follow_feed(self) -> None:
        while True:
            try:
                self.read_feed(wait=min(self.max_staleness / 4, 2))
                # PyJWT is slow to ask about a key that it does not know, so learn new ones before they sign.
                self.keys.get_jwk_set(refresh=True)
            except UNREACHABLE:
                time.sleep(0.25)

    def read_feed(self, wait: float) -> None:
        asked = time.monotonic()
        query = urllib.parse.urlencode({**self.cursor, "wait_ms": int(wait * 1000)})
        page = self.ask(f"/v1/revocation-feed?{query}")
        heard = {f"{it['scope']}:{it['target']}": time.monotonic() for it in page["events"]}
        with self.lock:
            self.revoked, self.used = recent(self.revoked) | heard, recent(self.used)
        self.cursor = {"after": page["next"]}
        if len(page["events"]) < FULL_PAGE:
            self.complete_at = asked

    def ask(self, route: str, form: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(self.broker + route, form, headers)
        with urllib.request.urlopen(request, context=self.tls, timeout=MAX_STALENESS) as reply:
            return json.load(reply)


def recent(seen: dict[str, float]) -> dict[str, float]:
    return {name: at for name, at in seen.items() if time.monotonic() - at < MEMORY}


def thumbprint(certificate: bytes | None) -> str:
    digest = hashlib.sha256(certificate).digest() if certificate else b""
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def action_digest(capability: str, arguments: Any) -> str | None:
    try:
        action = rfc8785.dumps({"format": 1, "capability": capability, "arguments": arguments})
    except rfc8785.CanonicalizationError:
        return None
    return f"sha256:{hashlib.sha256(action).hexdigest()}"
