"""Reading a call's arguments from the raw request that carries it."""

import json
import re
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

from .broker import Refused

SLOT = re.compile(r"\{(\w+)(:int)?\}")
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,15}")


class Route:
    """Such as `GET /payments/{id}` or `GET /payments?status&limit:int`. Without `:int`, a value is a string."""

    def __init__(self, text: str) -> None:
        self._method, _, address = text.partition(" ")
        path, _, query = address.partition("?")
        literals, slots = SLOT.split(path)[::3], SLOT.findall(path)
        names = [it.partition(":") for it in query.split("&") if it]
        has_other_types = "{" in "".join(literals) or any(kind not in ("", "int") for *_, kind in names)
        if not self._method.isupper() or not path.startswith("/") or has_other_types:
            raise ValueError(f"write the route {text!r} like 'GET /payments/{{id}}?status&limit:int'")
        self._path = re.compile("([^/]+)".join(map(re.escape, literals)))
        self._in_path, self._query = [name for name, _ in slots], {name for name, *_ in names}
        self._integers = {name for name, *_, kind in [*slots, *names] if kind}

    def match(self, method: str, path: str) -> list[tuple[str, str]] | None:
        """The path's arguments, if the request is for this route. `path` is decoded, as frameworks route it."""
        found = self._path.fullmatch(path) if method == self._method else None
        return list(zip(self._in_path, found.groups(), strict=True)) if found else None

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
            is_integer = name in self._integers and INTEGER.fullmatch(text)
            value = members.setdefault(name, int(text) if is_integer else text)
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
