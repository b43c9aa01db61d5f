"""Reading a call's arguments from the raw request that carries it."""

import json
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, unquote

from .broker import Refused


class Route:
    """Written as `GET /payments/{id}`, with any query parameters after it: `GET /payments?status&limit`."""

    def __init__(self, text: str) -> None:
        self._method, _, address = text.partition(" ")
        if not self._method.isupper() or not address.startswith("/"):
            raise ValueError(f"write the route {text!r} like 'GET /payments/{{id}}'")
        path, _, query = address.partition("?")
        self._parts, self._query = path.split("/"), set(query.split("&")) - {""}

    def match(self, method: str, raw_path: str) -> list[tuple[str, str]] | None:
        """The path's arguments, if the request is for this route."""
        segments = [unquote(it) for it in raw_path.split("/")]
        # A framework routes by the decoded path, in which an escaped slash would lead to another handler.
        if method != self._method or len(segments) != len(self._parts) or any("/" in it for it in segments):
            return None
        pairs = list(zip(self._parts, segments, strict=True))
        if any(part != segment for part, segment in pairs if not part.startswith("{")):
            return None
        return [(part.strip("{}"), segment) for part, segment in pairs if part.startswith("{")]

    def arguments(self, in_path: list[tuple[str, str]], query: str, body: bytes) -> dict[str, Any]:
        try:
            members = _parse_exact(body) if body else {}
            in_query = parse_qsl(query, keep_blank_values=True, errors="strict")
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise _misplaced() from error
        given = {name for name, _ in in_query}
        if not isinstance(members, dict) or (body and self._method in ("GET", "HEAD", "OPTIONS", "TRACE")):
            raise _misplaced()
        # A handler must not be able to miss an argument, or to read one that was not checked.
        if given - self._query or (self._query - given) & members.keys():
            raise _misplaced()
        for name, text in in_query + in_path:
            value = members.setdefault(name, text)
            if text != (value if isinstance(value, str) else json.dumps(value)):
                raise _misplaced()
        return members


def _misplaced() -> Refused:
    return Refused("wrong_action", "the request's arguments cannot be read, or are not in their places", 403)


def _parse_exact(body: bytes) -> Any:
    """Refuses what two parsers could read differently: a repeated member, or a number that would be rounded."""

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a member is repeated")
        return found

    def number(text: str) -> float:
        if Decimal(text) != Decimal(repr(float(text))):
            raise ValueError("a number would be rounded")
        return float(text)

    return json.loads(body.decode(), object_pairs_hook=members, parse_float=number)
