"""Middleware for FastAPI, Starlette and any other ASGI application."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any

from .broker import Refused
from .routes import Route
from .verifier import Verifier

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_BODY_BYTES = 8 << 20
CHALLENGES = {401: b'Bearer error="invalid_token"', 403: b'Bearer error="insufficient_scope"'}


class Guard:
    """Refuses every request but a call that the broker allowed. A handler finds that in `request.state.surety`."""

    def __init__(
        self, app: App, verifier: Verifier, routes: Mapping[str, str], public: Iterable[str] = ()
    ) -> None:
        """`routes` gives each one's capability, in the application's own order. `public` ones need no token."""
        self._app, self._verifier = app, verifier
        self._routes = [(Route(route), capability) for route, capability in routes.items()]
        self._public = [Route(route) for route in public]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            scope, receive = await self._check(scope, receive)
        except Refused as refused:
            return await _refuse(refused, send)
        await self._app(scope, receive, send)

    async def _check(self, scope: Message, receive: Receive) -> tuple[Message, Receive]:
        method, path = scope["method"], scope["path"]
        # Behind a proxy, the application's routes start after this.
        if path.startswith(f"{scope.get('root_path', '')}/"):
            path = path.removeprefix(scope.get("root_path", ""))
        for route, capability in self._routes:
            if (in_path := route.match(method, path)) is None:
                continue
            token = _bearer_token(scope)
            claims = await asyncio.to_thread(self._verifier.authenticate, token, _certificate(scope))
            body = await _read_body(receive)
            arguments = route.arguments(in_path, scope["query_string"].decode("latin-1"), body)
            call = await asyncio.to_thread(self._verifier.admit, claims, token, capability, arguments)
            # The token is taken out, so that no handler can log it or pass it on.
            headers = [(name, value) for name, value in scope["headers"] if name != b"authorization"]
            state = {**scope.get("state", {}), "surety": call}
            return {**scope, "headers": headers, "state": state}, _replaying(body, receive)
        if any(route.match(method, path) is not None for route in self._public):
            return scope, receive
        raise Refused("not_found", "this route has no capability, and is not listed as public", 404)


def _bearer_token(scope: Message) -> str:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, token = header.decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        raise Refused("not_signed_in", "the request has no bearer token", 401)
    return token.strip()


def _certificate(scope: Message) -> bytes | None:
    """From a server that has ASGI's TLS extension."""
    chain = (scope.get("extensions") or {}).get("tls", {}).get("client_cert_chain", ())
    return next((ssl.PEM_cert_to_DER_cert(pem) for pem in chain), None)


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            break
        if not message.get("more_body"):
            return bytes(body)
    raise Refused("too_large", "the request is over 8 MiB, or was cut short", 413)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


async def _refuse(refused: Refused, send: Send) -> None:
    headers = [(b"content-type", b"application/json")]
    if refused.status in CHALLENGES:
        headers.append((b"www-authenticate", CHALLENGES[refused.status]))
    body = json.dumps({"error": {"code": refused.code, "message": refused.message}})
    await send({"type": "http.response.start", "status": refused.status, "headers": headers})
    await send({"type": "http.response.body", "body": body.encode()})
