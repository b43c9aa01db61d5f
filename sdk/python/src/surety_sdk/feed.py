"""Following the revocation feed. It also tells the broker's time, so a service's own clock does not matter."""

import threading
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from .broker import Broker, Refused

# Twice as long as any token lasts.
MATTERS_FOR = 120.0
FULL_PAGE = 1000
LONGEST_POLL = 20.0
RETRY_PAUSE = 0.25


@dataclass(frozen=True)
class _Revocation:
    target: str
    at_ms: int
    lifted_ms: int | None
    heard: float


class Feed:
    def __init__(self, broker: Broker, service_key: str, max_staleness: float) -> None:
        self._broker, self._key, self._max_staleness = broker, service_key, max(max_staleness, 1)
        self._cursor: dict[str, int] = {}
        self._revocations: dict[str, _Revocation] = {}
        self._clock = (0, 0.0)
        # Every revocation from before this is known.
        self._complete_at = -float("inf")
        self._closed = threading.Event()
        while self._complete_at == -float("inf"):
            self._read(wait=0)
        self._started_ms = self.now_ms()
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def now_ms(self) -> int:
        """The broker's time, unless the feed is stale."""
        if time.monotonic() - self._complete_at > self._max_staleness:
            raise Refused("unavailable", "the revocation feed is stale, so no token passes", 503)
        then_ms, heard = self._clock
        return then_ms + int((time.monotonic() - heard) * 1000)

    def standing(self, targets: list[str], issued_ms: int) -> Literal["clear", "unknown", "revoked"]:
        """`unknown` means that only the broker can say."""
        against = [it for it in self._revocations.values() if it.target in targets]
        if any(issued_ms <= it.at_ms for it in against):
            return "revoked"
        # It may have raced a revocation, or have been used at an earlier process.
        raced = any(it.lifted_ms is None or issued_ms <= it.lifted_ms for it in against)
        return "unknown" if raced or issued_ms <= self._started_ms else "clear"

    def _follow(self) -> None:
        wait = 0.0
        while not self._closed.is_set():
            try:
                self._read(wait)
                # What one reading vouches for must last through the next.
                wait = min(self._max_staleness / 4, LONGEST_POLL)
            except (Refused, ValueError):
                wait = 0
                self._closed.wait(RETRY_PAUSE)

    def _read(self, wait: float) -> None:
        asked, query = time.monotonic(), {**self._cursor, "wait_ms": int(wait * 1000)}
        page = self._broker.request("GET", "/v1/revocation-feed", self._key, params=query, timeout=wait + 5)
        heard = time.monotonic()
        known = {id: it for id, it in self._revocations.items() if heard - it.heard < MATTERS_FOR}
        for it in page["events"]:
            lifted = it["lifted"] and _millis(it["lifted"])
            known[it["id"]] = _Revocation(f"{it['scope']}:{it['target']}", _millis(it["at"]), lifted, heard)
        # Replaced whole, so that other threads read it without a lock.
        self._revocations, self._clock = known, (_millis(page["now"]), heard)
        self._cursor = {"after": page["next"]}
        if len(page["events"]) < FULL_PAGE:
            self._complete_at = asked


def _millis(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)
